"""What fits, in words."""

from collections.abc import Iterator, Mapping

from backends.commands.fit.answer import Fit, Largest
from backends.model.requests import Side
from tui.wording import DASH, listed

_AGREES = 0.1


def per_thousand(bytes_per_token: float | None) -> str:
    return DASH if bytes_per_token is None else f"{1000 * bytes_per_token / 2**20:,.1f} MiB"


def answer(fits: Mapping[Side, Fit], names: Mapping[Side, str]) -> list[str]:
    """The headline's sentences."""
    lines = {side: fit.line for side, fit in fits.items() if fit.line}
    said = []
    if lines:
        costs = listed(f"{per_thousand(line.bytes_per_token)} on {names[side]}" for side, line in lines.items())
        predictions = [per_thousand(fits[side].predicted_per_token) for side in lines]
        if len(set(predictions)) == 1:
            predictions = predictions[:1]
        by_shape = "" if DASH in predictions else f"; the model's shape predicts {listed(predictions)}"
        said.append(f"Each 1,000 tokens of context take {costs}{by_shape}.")
    said += _once_each({side: [_what_fits(fit.largest)] for side, fit in fits.items() if fit.largest}, names)
    unknown = {side: [f"No figure for {{}}: {fit.reason}."] for side, fit in fits.items() if fit.line is None}
    return said + _once_each(unknown, names)


def remarks(fits: Mapping[Side, Fit], names: Mapping[Side, str]) -> list[str]:
    return _once_each({side: list(_remarks(fit)) for side, fit in fits.items()}, names)


def _once_each(sentences: Mapping[Side, list[str]], names: Mapping[Side, str]) -> list[str]:
    """Each sentence has {} in the place of the sides that it holds for."""
    sides_of: dict[str, list[str]] = {}
    for side, own in sentences.items():
        for sentence in own:
            sides_of.setdefault(sentence, []).append(names[side])
    return [sentence.replace("{}", listed(sides), 1) for sentence, sides in sides_of.items()]


def _what_fits(largest: Largest) -> str:
    if largest.bound == "trained":
        return f"On {{}}, all {largest.tokens:,} tokens that the model was trained on fit in {largest.room}."
    if not largest.checked:
        return f"On {{}}, about {largest.tokens:,} tokens fit in {largest.room}."
    if largest.bound == "failure":
        return f"The longest context that {{}} ran well with is {largest.tokens:,}."
    return f"On {{}}, {largest.tokens:,} tokens fit in {largest.room}."


def _remarks(fit: Fit) -> Iterator[str]:
    if fit.line is None:
        return
    if (largest := fit.largest) is None:
        yield f"No longest context for {{}}: {fit.reason}."
    elif largest.bound == "failure":
        yield "By the line, {} should hold a longer context, but did not when it was tried."
    elif largest.checked:
        yield "{} really ran with that length, or a longer one."
    else:
        yield "For {}, that length is worked out, and was not tried."
    if fit.untouched_per_token:
        more = per_thousand(fit.untouched_per_token)
        counted = " What fits allows for that." if largest else ""
        yield f"With flash attention off on {{}}, a full context takes {more} more for each 1,000 tokens.{counted}"
    if fit.predicted_per_token:
        yield from _against_shape(fit, fit.line.bytes_per_token / fit.predicted_per_token)
    elif fit.predicted_per_token is None:
        yield "No prediction for {}: llmduel does not know the model's shape, or the KV cache's type."


def _against_shape(fit: Fit, ratio: float) -> Iterator[str]:
    if ratio < 1 - _AGREES:
        counted = " What fits goes by the shape." if fit.largest else ""
        yield f"{{}} took {1 - ratio:.0%} less than the KV cache needs, and may take the rest later.{counted}"
    elif ratio > 1 + _AGREES:
        has_scores = fit.cost and fit.cost.score_bytes_per_token and not fit.untouched_per_token
        cause = " Without flash attention, a buffer grows with the context too." if has_scores else ""
        yield f"{{}} took {ratio - 1:.0%} more for each token than the KV cache needs.{cause}"
