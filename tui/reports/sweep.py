"""A sweep's rows, bars and sentences, for every format."""

from collections.abc import Iterator

from msgspec import Struct

from backends.analysis.findings.setup import unapplied_settings
from backends.analysis.speed.metrics import DECODE
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.verdicts import Undecided, verdict
from backends.analysis.state import Duel
from backends.analysis.sweep import CONCURRENCY, PROMPT_TOKENS, Figures, longest_queue, points
from backends.model.requests import Side
from tui import wording
from tui.reports.tables import Row, Table
from tui.wording import DASH

_TITLES = {
    "decode_tps": "request tok/s",
    "ttft_ms": "TTFT",
    "prefill_tps": "prefill tok/s",
    "total_tps": "total tok/s",
    "slowest_ttft_ms": "slowest TTFT",
    "served_at_once": "served at once",
}
_CHARTS = {
    "decode_tps": ("Decode speed", "tok/s"),
    "ttft_ms": ("Time to first token", "ms"),
    "total_tps": ("Total speed", "tok/s"),
    "slowest_ttft_ms": ("Slowest time to first token", "ms"),
}
_LABEL_CHARS = 11
_USUAL = ("decode_tps", "ttft_ms")
_COLUMNS = {
    CONCURRENCY: (*_USUAL, "total_tps", "slowest_ttft_ms", "served_at_once"),
    PROMPT_TOKENS: (*_USUAL, "prefill_tps"),
}
_CHARTED = {CONCURRENCY: ("total_tps", "slowest_ttft_ms")}


class Bar(Struct, frozen=True):
    point: str
    side: Side
    name: str
    """The side's letter and label."""
    value: float | None
    text: str
    marks: tuple[str, ...]


class BarChart(Struct, frozen=True):
    title: str
    unit: str
    key: str
    bars: list[Bar]


class _SideAtPoint(Struct, frozen=True):
    point: str
    side: Side
    part: Duel
    figures: Figures
    exact: bool

    @property
    def marks(self) -> tuple[str, ...]:
        figures, runs = self.figures, self.part.measured(self.side)
        failed = sum(run.failed and not (run.ended and run.ended.refusal) for run in runs)
        key, backend = self.part.point and self.part.point.key, self.part.backends.get(self.side)
        held = {
            "TRUNCATED": figures.truncated,
            "REFUSED": figures.rejected,
            "IGNORED": key in unapplied_settings(self.part, self.side),
            "unconfirmed": backend is not None and key in backend.unconfirmed,
            f"FAILED {failed}/{len(runs)}": failed,
            "unfinished": not any(run.ok or run.failed for run in runs),
        }
        return tuple(mark for mark, holds in held.items() if holds)

    def cell(self, name: str) -> str:
        value = getattr(self.figures, name)
        if name == "served_at_once":
            served = self.figures.served_at_once
            return DASH if served is None else f"{served} of {self.part.at_once}"
        if name.endswith("_ms"):
            return wording.duration(value)
        return wording.rate(value, self.exact or name != DECODE.key)


def sweep_table(duel: Duel) -> Table:
    key, entries = _key(duel), _entries(duel)
    names, sides = _COLUMNS.get(key, _USUAL), _short_names(duel)
    columns = [
        (key, [entry.point if entry.side == "a" else "" for entry in entries]),
        *([("side", [sides[entry.side] for entry in entries])] if duel.candidates else []),
        *((_TITLES[name], [entry.cell(name) for entry in entries]) for name in names),
    ]
    numeric = range(len(columns) - len(names), len(columns))
    caption = ""
    if key != CONCURRENCY and duel.candidates:
        title = "decode B / A (95%)" if len(duel.sides) == 2 else "decode vs A (95%)"
        columns.append((title, [_verdict(entry) for entry in entries]))
        judged = (verdict(part, DECODE, side) for part in duel.parts for side in duel.candidates)
        if len(duel.sides) > 2 and any(each.cause is Undecided.TOO_FEW_ROUNDS for each in judged):
            caption = "A ratio alone has too few rounds for a verdict. Give --rounds 5 or more."
    if any(entry.marks for entry in entries):
        columns.append(("problem", [", ".join(entry.marks) for entry in entries]))
    lines = zip(*(cells for _, cells in columns), strict=True)
    rows = [Row(cells, "main" if cells[0] else "continued") for cells in lines]
    return Table(tuple(title for title, _ in columns), rows, numeric, caption)


def sweep_charts(duel: Duel) -> list[BarChart]:
    key, entries, sides = _key(duel), _entries(duel), _short_names(duel)
    return [
        BarChart(
            *_CHARTS[name],
            key,
            [
                Bar(each.point, each.side, sides[each.side], getattr(each.figures, name), each.cell(name), each.marks)
                for each in entries
            ],
        )
        for name in _CHARTED.get(key, _USUAL)
    ]


def sweep_sentences(duel: Duel) -> Iterator[str]:
    found = points(duel)
    for side in duel.sides:
        if queue := longest_queue(found, side):
            figures = queue.sides[side]
            yield (
                f"{side.upper()} queues: of {queue.at_once} requests sent together it served {figures.served_at_once} "
                f"at a time, and the last waited {wording.duration(figures.slowest_ttft_ms)} for its first token."
            )
        elif (most := max((point.sides[side].served_at_once or 0 for point in found), default=0)) > 1:
            yield f"{side.upper()} served {most} requests at once, with no queue."
    starts = {side.upper(): summarise(duel.parts[0], side).cold_start_ms for side in duel.sides}
    if any(starts.values()):
        yield f"Cold start: {', '.join(f'{side} {wording.duration(ms)}' for side, ms in starts.items())}."


def _short_names(duel: Duel) -> dict[Side, str]:
    """A sweep has many columns."""
    labels = wording.side_labels(duel).items()
    return {side: f"{side.upper()} {wording.squeezed(label, _LABEL_CHARS)}".rstrip() for side, label in labels}


def _key(duel: Duel) -> str:
    return wording.one_line(duel.point.key, 40) if duel.point else ""


def _entries(duel: Duel) -> list[_SideAtPoint]:
    return [
        _SideAtPoint(wording.point_value(point.value), side, part, figures, summarise(part, side).output_tokens_exact)
        for part, point in zip(duel.parts, points(duel), strict=True)
        for side, figures in point.sides.items()
    ]


def _verdict(entry: _SideAtPoint) -> str:
    """With two sides it spans a point's rows: the ratio, and under it the outcome."""
    if len(entry.part.sides) == 2:
        return (wording.ratio if entry.side == "a" else wording.outcome)(verdict(entry.part, DECODE))
    if entry.side == "a":
        return ""
    judged = verdict(entry.part, DECODE, entry.side)
    # The caption says the one, and the next column the other.
    said = judged.cause is Undecided.TOO_FEW_ROUNDS or (entry.marks and judged.culprits == (entry.side,))
    return f"{wording.ratio(judged) if judged.ratio else ''} {'' if said else wording.against_baseline(judged)}".strip()
