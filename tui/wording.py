"""How figures and other people's text are written, on every screen and in every report."""

import re

from backends.analysis.devices import temperature_c
from backends.analysis.metrics import DECODE
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.analysis.sweep import CONCURRENCY, Point, longest_queue, points
from backends.analysis.truncation import PromptCheck
from backends.analysis.verdicts import Verdict, verdict
from backends.engines.table import engine_of
from backends.model.observations import Backend, SweepPoint
from backends.model.readings import size_text

DASH = "–"
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str, keep_tabs: bool = False) -> str:
    """Shows the characters that a terminal would obey. All text from a server or a user passes through here."""
    text = _CONTROLS.sub(_picture, text)
    return text if keep_tabs else text.replace("\t", "    ")


def _picture(found: re.Match[str]) -> str:
    code = ord(found[0])
    return {0x0D: "", 0x2028: "\n", 0x2029: "\n"}.get(code, chr(0x2400 + code) if code < 0x20 else "\ufffd")


def one_line(text: str, most: int = 300) -> str:
    return " ".join(escape_controls(text[:most]).split()) + ("…" if len(text) > most else "")


def duration(ms: float | None) -> str:
    if ms is None:
        return DASH
    return f"{ms:.1f} ms" if ms < 10 else f"{ms:,.0f} ms" if ms < 10_000 else f"{ms / 1000:,.1f} s"


def rate(per_second: float | None, exact: bool = True) -> str:
    if per_second is None:
        return DASH
    return about(exact) + (f"{per_second:.1f}" if per_second < 1000 else f"{per_second:,.0f}")


def size(count: int | None) -> str:
    return DASH if count is None else size_text(count)


def about(exact: bool) -> str:
    return "" if exact else "~"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def round_name(run: Run, turn: int = 1) -> str:
    if turn > 1:
        return f"turn {turn}"
    if run.started.purpose == "warmup":
        return "untimed" if run.started.round else "warm-up"
    return f"round {run.started.round}"


def cooling(duel: Duel) -> str:
    """Empty unless a wait is on."""
    if not duel.cooling or not duel.readings:
        return ""
    temp = temperature_c(duel.readings[-1], duel.cooling.side, or_cpu=True)
    return (
        f"cooling {temp or DASH} → {duel.cooling.target_c:g} °C, {max(0, duel.readings[-1].t - duel.cooling.t):.0f} s"
    )


def sensor_source(exporters: list[str]) -> str:
    """Empty where every reading is of this machine."""
    names = ", ".join(one_line(name) or "this machine" for name in exporters)
    return f"whole devices, from {names}" if any(exporters) else ""


def engine_name(backend: Backend) -> str:
    return one_line(f"{engine_of(backend).title} {backend.version or ''}", 40)


def route(backend: Backend) -> str:
    """Empty for the engine's usual one."""
    usual = backend.api == engine_of(backend).apis[0]
    routes = {
        "openai": "/v1",
        "completions": "/v1/completions",
        "anthropic": "/v1/messages",
        "responses": "/v1/responses",
    }
    return "" if usual else routes.get(backend.api, f"/api/{backend.api}")


def context_length(backend: Backend) -> str:
    return f"ctx {backend.context:,}" if backend.context else f"ctx {DASH}"


def prompt_flag(check: PromptCheck) -> tuple[str, str]:
    """The state, and its figures or its reason."""
    sent = f"{about(check.exact)}{check.sent:,}" if check.sent else DASH
    if check.state == "intact":
        return "prompt intact", f"{sent} of {sent}"
    if check.state == "truncated":
        return "TRUNCATED", f"sent {sent} · read {f'{check.read:,}' if check.read else DASH}"
    if check.cache_full:
        return "CACHE FULL", f"sent {sent} · slots share {f'{check.context:,}' if check.context else DASH}"
    if check.state == "rejected":
        return "TOO LONG", f"sent {sent} · context {f'{check.context:,}' if check.context else DASH}"
    return "cannot tell", one_line(check.reason)


def ratio(judged: Verdict) -> str:
    if judged.ratio is None:
        return DASH
    interval = f" ({judged.low:.2f}–{judged.high:.2f})" if judged.low and judged.high else ""
    return f"{judged.ratio:.2f}{interval}"


def outcome(judged: Verdict) -> str:
    if judged.outcome == "undecided":
        return judged.reason or "undecided"
    return "the same" if judged.outcome == "same" else f"{judged.outcome.upper()} is faster"


def headline(duel: Duel) -> str:
    if not duel.started:
        limits = (
            f"{side.upper()} reads {found.limit:,} tokens" if found.limit else f"{side.upper()}'s was not found"
            for side, found in sorted(duel.context_reports.items())
        )
        return f"Context length: {'; '.join(limits)}." if duel.context_reports else "Nothing was measured."
    if point := duel.point:
        answer = _total_speeds(points(duel)) if point.key == CONCURRENCY else _outcomes_by_point(duel, point.key)
        stopped = duel.ended and duel.over and (duel.ended.cancelled or point.index + 1 < point.count)
        return answer + (f" Stopped in point {point.index + 1} of {point.count}." if stopped else "")
    judged = verdict(duel, DECODE)
    if duel.started and duel.started.noise and judged.low and not judged.unfair:
        return f"A against itself: {ratio(judged)}. A gap inside that range is noise on this machine."
    figures = "" if judged.ratio is None else f" B / A = {ratio(judged)}"
    if left_out := judged.outlier_rounds:
        figures += f", without outlying round{'s' * (len(left_out) > 1)} {one_line(', '.join(map(str, left_out)), 40)}"
    if judged.outcome == "undecided":
        return f"No verdict on decode speed: {judged.reason}.{'' if judged.unfair else figures}"
    return f"Decode speed: {outcome(judged)}.{figures}"


def point_value(value: object) -> str:
    return one_line(str(value), 40)


def point_name(point: SweepPoint) -> str:
    return one_line(point.name) if point.strategy else f"{one_line(point.key, 40)}={point_value(point.value)}"


def _total_speeds(found: list[Point]) -> str:
    queueing = [side.upper() for side in found[0].sides if longest_queue(found, side)]
    queues = " Both queue." if len(queueing) == 2 else "".join(f" {side} queues." for side in queueing)
    measured = [point for point in found if any(figures.total_tps for figures in point.sides.values())]
    if not (most := max(measured, key=lambda point: point.at_once, default=None)):
        return f"No total speed has been measured.{queues}"
    a, b = (rate(most.sides[side].total_tps) for side in most.sides)
    return f"Total tok/s with {plural(most.at_once, 'request')} at once: A {a}, B {b}.{queues}"


def _outcomes_by_point(duel: Duel, key: str) -> str:
    values: dict[str, list[str]] = {}
    for part in duel.parts:
        judged = verdict(part, DECODE)
        said = "no verdict" if judged.outcome == "undecided" else outcome(judged)
        values.setdefault(said, []).append(point_value(part.point and part.point.value))
    outcomes = "; ".join(f"{said} at {', '.join(each)}" for said, each in values.items())
    return f"Decode speed by {one_line(key, 40)}: {outcomes}."
