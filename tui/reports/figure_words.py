"""A figure's value and its verdict in words, the same in every table and headline."""

from backends.analysis.speed.figure import Figure, JudgedFigure, Unit
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.summary import Summary
from tui import wording

_SUFFIXES = {Unit.COUNT: "", Unit.PERCENT: "%", Unit.CELSIUS: " °C", Unit.MHZ: " MHz"}


def value_text(figure: Figure, value: float | None, exact: bool = True) -> str:
    """A value with its unit, or a dash."""
    if value is None:
        return wording.DASH
    match figure.unit:
        case Unit.MS:
            return wording.about(exact) + wording.duration(value)
        case Unit.TOKENS_PER_S:
            return f"{wording.rate(value, exact)} tok/s"
        case Unit.BYTES:
            return wording.size(round(value))
        case Unit.JOULES_PER_TOKEN:
            return wording.energy(value, exact)
        case Unit.WATTS:
            return f"{value:,.1f} W"
        case Unit.SHARE:
            return f"{value:.0%}"
    return f"{wording.about(exact)}{value:,.0f}{_SUFFIXES[figure.unit]}"


def cell_text(figure: Figure, value: float | None, exact: bool = True) -> str:
    """A value under a `column_title`, which may have its unit."""
    return value_text(figure, value, exact).removesuffix(" tok/s")


def column_title(figure: Figure) -> str:
    return figure.title.replace("speed", "tok/s")


def short_title(figure: JudgedFigure) -> str:
    return figure.title if figure.title.isupper() else figure.on


def capitalised(title: str) -> str:
    return title[0].upper() + title[1:]


def side_text(figure: Figure, summary: Summary) -> str:
    return value_text(figure, summary.value(figure), summary.is_exact(figure))


def side_cell(figure: Figure, summary: Summary) -> str:
    return cell_text(figure, summary.value(figure), summary.is_exact(figure))


def p95_text(figure: JudgedFigure, summary: Summary) -> str:
    return value_text(figure, summary.p95(figure), summary.is_exact(figure))


def outcome(judged: Verdict, figure: JudgedFigure) -> str:
    if judged.outcome == "undecided":
        return judged.reason or "undecided"
    return "the same" if judged.outcome == "same" else f"{judged.outcome.upper()} {figure.verb} {figure.better}"


def against_baseline(judged: Verdict, figure: JudgedFigure) -> str:
    """The outcome, for a row that is the side's own."""
    if not judged.has_winner:
        return outcome(judged, figure)
    return figure.worse if judged.outcome == "a" else figure.better
