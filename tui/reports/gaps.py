"""How far one side is from another, in per cent, as a person would say it."""

from collections.abc import Sequence
from dataclasses import replace

from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.same_work import Basis
from tui.wording import DASH, footing

TWOFOLD = 1.95
"""It rounds to "2.0 times"."""


def comparison(figure: JudgedFigure, ratios: Sequence[float]) -> str:
    """What stands between two sides' names, such as "decodes 25% to 40% faster than".

    The ratios are the first side's figure over the second's, and all lie on one side of 1.
    """
    is_higher, noun = min(ratios) > 1, figure.title.removesuffix(" use")
    if min(ratios) >= TWOFOLD:
        times = _span([f"{ratio:.1f}" for ratio in sorted(ratios)])
        if figure.higher_is_better:
            return f"{figure.on}s {times} times as fast as"
        return f"{'uses' if figure.verb == 'uses' else 'has'} {times} times the {noun} of"
    gap = _span([percent(gap) for gap in sorted(abs(ratio - 1) for ratio in ratios)])
    if figure.higher_is_better:
        return f"{figure.on}s {gap} {'faster' if is_higher else 'slower'} than"
    if figure.verb == "uses":
        return f"uses {gap} {'more' if is_higher else 'less'} {noun} than"
    return f"has {gap} {'longer' if is_higher else 'shorter'} {noun} than"


def equality(figure: JudgedFigure) -> str:
    """The same for sides that were shown to be alike."""
    if figure.higher_is_better:
        return f"{figure.on}s as fast as"
    return f"{'uses' if figure.verb == 'uses' else 'has'} the same {figure.title.removesuffix(' use')} as"


def gap_clause(figure: JudgedFigure, judged: Verdict, name: str, other: str) -> str:
    """How one side stands to another, from a verdict that has a ratio of the first to the second."""
    if judged.outcome == "same":
        return f"{name} {equality(figure)} {other}"
    return f"{name} {comparison(figure, [judged.ratio or 1])} {other}"


def sureness(judged: Verdict) -> str:
    """What follows a gap: its interval and what it was measured on, as in ", with a 95% interval of 23% to 27%"."""
    if not (judged.ratio and judged.low and judged.high):
        return footing(judged)
    starts = {None: "", 1: " in one start"}.get(judged.starts, f" over {judged.starts} starts")
    if judged.has_winner:
        interval = _interval_of_a_gap(judged.ratio, judged.low, judged.high)
    else:
        interval = _interval_of_a_change(judged.low, judged.high)
    return f"{footing(judged)}, with a 95% interval of {interval}{starts}"


def in_text(verdicts: Sequence[Verdict]) -> str:
    """What follows gaps that are not those of the sides' tok/s, as their tokens differ. Empty for any others."""
    by_text = [judged.basis is Basis.TEXT for judged in verdicts if judged.ratio]
    if not any(by_text):
        return ""
    return ", in text per second" if all(by_text) else ", partly in text per second"


def _interval_of_a_change(low: float, high: float) -> str:
    """With signs, as no word before it gives a direction."""
    if signed(low) == signed(high) == "0":
        return f"{low - 1:+.1%} to {high - 1:+.1%}".replace("-", "−")
    return f"{signed(low)}% to {signed(high)}%"


def _interval_of_a_gap(ratio: float, low: float, high: float) -> str:
    """In the terms of `comparison`."""
    if low <= 1 <= high:
        return _interval_of_a_change(low, high)
    if ratio >= TWOFOLD:
        return f"{' to '.join(_bounds_of_a_factor(ratio, low, high))} times"
    return " to ".join(percent(gap) for gap in sorted((abs(low - 1), abs(high - 1))))


def _bounds_of_a_factor(ratio: float, low: float, high: float) -> tuple[str, str]:
    """A factor has one decimal. Its bounds have two, unless the rounded factor would then lie outside them."""
    digits = 2 if round(low, 2) <= round(ratio, 1) <= round(high, 2) and low < 10 else 1
    return f"{low:.{digits}f}", f"{high:.{digits}f}"


def reversed_verdict(judged: Verdict) -> Verdict:
    """The same verdict with its ratio turned over, for a sentence about A."""
    if not (judged.ratio and judged.low and judged.high):
        return judged
    return replace(judged, ratio=1 / judged.ratio, low=1 / judged.high, high=1 / judged.low)


def percent(share: float) -> str:
    """A whole number, unless that would round a gap to nothing or to everything."""
    return f"{min(share, 0.999):.1%}" if share < 0.01 or 0.99 < share < 1 else f"{share:,.0%}"


def change_cell(judged: Verdict) -> str:
    """The ratio as a change, with its interval: "+25% (+23 to +27)". From twofold it is a factor, as in a headline."""
    if judged.ratio is None:
        return DASH
    if judged.ratio >= TWOFOLD:
        factor = f"{judged.ratio:.1f}×"
        if not (judged.low and judged.high):
            return factor
        return f"{factor} ({'–'.join(_bounds_of_a_factor(judged.ratio, judged.low, judged.high))})"
    change = f"{signed(judged.ratio)}%"
    return f"{change} ({signed(judged.low)} to {signed(judged.high)})" if judged.low and judged.high else change


def signed(ratio: float) -> str:
    """The change in per cent. A side that still took some time never shows as −100."""
    points: float = round((ratio - 1) * 100)
    if ratio < 0.01:
        points = max(-99.9, round((ratio - 1) * 100, 1))
    return f"{points:+,}".replace("-", "−") if points else "0"


def _span(texts: Sequence[str]) -> str:
    return texts[0] if texts[0] == texts[-1] else f"{texts[0]} to {texts[-1]}"
