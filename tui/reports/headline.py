"""The one sentence that answers a duel."""

from backends.analysis.devices.readings import gpus_of
from backends.analysis.duel import Duel
from backends.analysis.speed.figures import DECODE, TTFT
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.verdicts import Verdict, verdict
from backends.model.requests import Side
from tui import wording
from tui.reports.figure_words import median_text, ratio_clause
from tui.wording import listed, one_line, outcome, ratio

_PROMPTS = {"truncated": "prompt TRUNCATED", "rejected": "prompt REFUSED", "intact": "prompt intact"}
_LIMITS = {"thermal": "THROTTLED by heat", "hardware": "slowed by the hardware", "power": "at its power cap"}


def duel_headline(duel: Duel, on_screen: bool = False) -> str:
    """The screen's headline is shorter: it has one line, under a scoreboard that gives the ratios and the labels."""
    if not duel.started:
        return "Nothing was measured."
    if not duel.candidates:
        return _of_one(duel)
    if len(duel.sides) == 2:
        return _of_two(duel, on_screen)
    return _of_many(duel, {} if on_screen else wording.side_labels(duel))


def _of_one(duel: Duel) -> str:
    summary, check = summarise(duel, "a"), wording.worst_check(duel.measured())
    state = check.state if check else "unknown"
    prompt = _PROMPTS.get(state, "truncation unknown")
    if not summary.finished:
        return f"No reply was finished: {prompt}." if state in ("truncated", "rejected") else "No reply was finished."
    speed = median_text(DECODE, summary) if summary.median(DECODE) else "Speed unknown"
    return f"{speed}, TTFT {median_text(TTFT, summary)}; {prompt}; {_throttling(duel)}."


def _throttling(duel: Duel) -> str:
    seen = {limit for run in duel.measured() for limit in run.peaks.limits}
    for limit, words in _LIMITS.items():
        if limit in seen:
            return words
    # A CPU that counts no throttling may have no counter.
    watched = any(gpu.limits is not None for reading in duel.timeline for gpu in gpus_of(reading, "a"))
    return "not throttled" if watched else "throttling unknown"


def _of_two(duel: Duel, on_screen: bool) -> str:
    judged = verdict(duel, DECODE)
    if duel.started and duel.started.noise and judged.low and not judged.unfair:
        return f"A against itself: {ratio(judged)}. A gap inside that range is noise on this machine."
    without = _without_outliers(judged)
    if judged.outcome == "undecided":
        figures = "" if judged.unfair or on_screen else ratio_clause(judged) + without
        return f"No verdict on decode speed: {judged.reason}.{figures}"
    if on_screen and judged.ratio:
        a, b = _names(duel, wording.side_labels(duel)).values()
        gap = "as fast as" if judged.outcome == "same" else _gap(judged.ratio)
        return f"{b} decodes {gap} {a}{wording.footing(judged)}{without}."
    return f"Decode speed: {outcome(judged)}.{ratio_clause(judged)}{without}"


def _without_outliers(judged: Verdict) -> str:
    if not judged.outlier_rounds:
        return ""
    noun = "rounds" if len(judged.outlier_rounds) > 1 else "round"
    numbers = ", ".join(map(str, judged.outlier_rounds))
    return f", without outlying {noun} {one_line(numbers, 40)}"


def _gap(times: float) -> str:
    if times >= 2:
        return f"{times:.1f} times as fast as"
    gap = abs(times - 1)
    percent = f"{gap:.0%}" if 0.01 <= gap <= 0.99 else f"{gap:.1%}"
    return f"{percent} {'faster' if times > 1 else 'slower'} than"


def _names(duel: Duel, labels: dict[Side, str]) -> dict[Side, str]:
    return {side: side.upper() + (f" ({labels[side]})" if labels.get(side) else "") for side in duel.sides}


def _of_many(duel: Duel, labels: dict[Side, str]) -> str:
    """The headline names no overall winner, as each side is judged against A alone."""
    judged = {side: verdict(duel, DECODE, side) for side in duel.candidates}
    names = _names(duel, labels)
    groups: dict[str, list[Side]] = {"faster": [], "the same": [], "slower": []}
    for side in sorted(judged, key=lambda side: -(judged[side].ratio or 0)):
        if judged[side].outcome != "undecided":
            groups[wording.against_baseline(judged[side])].append(side)
    said = [
        f"{listed(names[side] for side in sides)} {'are' if len(sides) > 1 else 'is'} {words}"
        for words, sides in groups.items()
        if sides
    ]
    if not said:
        reasons = dict.fromkeys(each.reason or "" for each in judged.values())
        return f"No verdict on decode speed: {'; '.join(reasons)}."
    if undecided := [names[side] for side in judged if judged[side].outcome == "undecided"]:
        said.append(f"no verdict on {listed(undecided)}")
    return f"Decode speed against {names['a']}: {'; '.join(said)}."
