"""A quality check on the HTML page: its chart, its table with a column for each side, and its method."""

from collections.abc import Callable, Mapping

from backends.analysis.duel import Duel
from backends.analysis.speed.figures import PEAK_RSS, PEAK_VRAM
from backends.analysis.speed.summary import Summary
from backends.commands.quality.grades import DAMAGED_KL, SHIFTED_KL, Quality
from backends.model.requests import Side
from backends.protocols.logprobs import TOP
from tui import wording
from tui.reports.charts import Bar, BarChart, Chart
from tui.reports.figure_tables import figure_rows
from tui.reports.method import timing_method
from tui.reports.overview import overview
from tui.reports.tables import Row, Table
from tui.wording import DASH, kl_text, plural


def _interval(each: Quality) -> str:
    return "" if each.low is None else f"{kl_text(each.low)} to {kl_text(each.high)}"


def kl_chart(duel: Duel, found: Mapping[Side, Quality]) -> list[Chart]:
    """The chart, unless no side has a figure."""
    if all(each.kl is None for each in found.values()):
        return []
    names = wording.side_names(duel)
    bars = [
        Bar("", side, names[side], each.kl, kl_text(each.kl), (), each.low, each.high, _grade(each))
        for side, each in found.items()
    ]
    limits = {f"shifted from {SHIFTED_KL}": SHIFTED_KL, f"damaged from {DAMAGED_KL}": DAMAGED_KL}
    note = (
        "The scale is logarithmic, and whiskers are 95% intervals over the prompts. "
        "A grade also allows for A's own noise, and for broken replies."
    )
    title = "Mean KL divergence from A, in nats (lower is closer)"
    return [BarChart(title, "nats", "", bars, note, limits, logarithmic_from=SHIFTED_KL / 100)]


def _grade(each: Quality) -> str:
    return "not graded" if each.outcome == "unknown" else each.outcome


def sides_table(duel: Duel, found: Mapping[Side, Quality], timed: Duel | None) -> Table:
    def row(title: str, cell: Callable[[Quality], str], of_a: str = "") -> tuple[str, ...]:
        return title, of_a, *(cell(found[side]) or DASH for side in duel.candidates)

    rows = [
        Row(row("grade", _grade, "baseline"), "differs"),
        Row(row("mean KL, nats", lambda each: kl_text(each.kl))),
        Row(row("95% interval", _interval), "minor"),
        Row(row("top-token match", lambda each: "" if each.top1 is None else f"{each.top1:.1%}")),
    ]
    if timed and timed.sides == duel.sides:
        speeds = overview(timed, detailed=False)
        rows += speeds.rows
        rounds = plural(len({run.started.round for run in timed.measured()}), "round")
        caption = f"Speed and memory are from a separate timed duel of {rounds}, with no logprobs · {speeds.caption}"
    else:
        rows += figure_rows((PEAK_VRAM, PEAK_RSS), [Summary(duel.judged(side)) for side in duel.sides], {})
        caption = "Logprobs can slow a server, so the check has no speed. With --rounds 5, a timed duel comes first."
    header = ("", *wording.side_names(duel).values())
    return Table(header, rows, range(1, len(header)), caption)


def method(duel: Duel, timed: Duel | None) -> list[str]:
    if not duel.judged():
        return timing_method([timed]) if timed else []
    prompts = plural(len({run.started.round for run in duel.judged()}), "prompt")
    sentences = [
        f"The sides answered up to {prompts}, untimed, and were asked for the logprobs of their top {TOP} tokens.",
        "Up to the first token at which a reply differs from A's, llmduel took the KL divergence at each position.",
        "A side's figure is the mean of its prompts' means, and its interval is over the prompts.",
    ]
    if timed and (timing := timing_method([timed])):
        sentences += ["Speed and memory were measured apart.", *timing]
    return sentences
