"""A figure's value and its verdict in words, the same in every table and headline."""

from backends.analysis.speed.figures import Figure, Unit
from backends.analysis.speed.summary import Summary
from backends.analysis.speed.verdicts import Verdict
from tui import wording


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


def median_text(figure: Figure, summary: Summary) -> str:
    return value_text(figure, summary.median(figure), summary.is_exact(figure))


def p95_text(figure: Figure, summary: Summary) -> str:
    return value_text(figure, summary.p95(figure), summary.is_exact(figure))


def ratio_clause(judged: Verdict, name: str = "B / A") -> str:
    """The ratio that follows a headline, after a space. Empty where there is none, or the comparison was unfair."""
    if judged.ratio is None or judged.unfair:
        return ""
    return f" {name} = {wording.ratio(judged)}{wording.footing(judged)}"
