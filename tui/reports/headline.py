"""The one sentence that answers a duel."""

from backends.analysis.devices.readings import gpus_of
from backends.analysis.duel import Duel
from backends.analysis.speed.figures import DECODE, TTFT
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.verdicts import verdict
from backends.model.requests import Side
from tui import wording
from tui.wording import listed, one_line, outcome, rate, ratio

_PROMPTS = {"truncated": "prompt TRUNCATED", "rejected": "prompt REFUSED", "intact": "prompt intact"}
_LIMITS = {"thermal": "THROTTLED by heat", "hardware": "slowed by the hardware", "power": "at its power cap"}


def duel_headline(duel: Duel, on_screen: bool = False) -> str:
    """On the screen it has one line, under a scoreboard that gives the ratios, and the labels of many sides."""
    if not duel.started:
        return "Nothing was measured."
    if len(duel.sides) == 2:
        return _of_two(duel, on_screen)
    return _of_many(duel, {} if on_screen else wording.side_labels(duel)) if duel.candidates else _of_one(duel)


def _of_one(duel: Duel) -> str:
    runs, summary = duel.measured(), summarise(duel, "a")
    check = wording.worst_check(runs)
    prompt = _PROMPTS.get(check.state if check else "", "truncation unknown")
    if not summary.finished:
        return f"No reply was finished{f': {prompt}' if check and check.state in ('truncated', 'rejected') else ''}."
    tps, ttft_ms = (summary.spreads[figure.key].median for figure in (DECODE, TTFT))
    speed = f"{rate(tps, summary.output_tokens_exact)} tok/s" if tps else "Speed unknown"
    held = {limit for run in runs for limit in run.peaks.limits}
    # A CPU that counts no throttling may have no counter.
    watched = any(gpu.limits is not None for reading in duel.timeline for gpu in gpus_of(reading, "a"))
    calm = "not throttled" if watched else "throttling unknown"
    limit = next((words for limit, words in _LIMITS.items() if limit in held), calm)
    return f"{speed}, TTFT {wording.duration(ttft_ms)}; {prompt}; {limit}."


def _of_two(duel: Duel, on_screen: bool) -> str:
    judged = verdict(duel, DECODE)
    if duel.started and duel.started.noise and judged.low and not judged.unfair:
        return f"A against itself: {ratio(judged)}. A gap inside that range is noise on this machine."
    figures = "" if judged.ratio is None else f" B / A = {ratio(judged)}{wording.footing(judged)}"
    without = ""
    if left_out := judged.outlier_rounds:
        without = f", without outlying round{'s' * (len(left_out) > 1)} {one_line(', '.join(map(str, left_out)), 40)}"
    if judged.outcome == "undecided":
        return f"No verdict on decode speed: {judged.reason}.{'' if judged.unfair or on_screen else figures + without}"
    if on_screen and judged.ratio:
        a, b = _names(duel, wording.side_labels(duel)).values()
        gap = "as fast as" if judged.outcome == "same" else _gap(judged.ratio)
        return f"{b} decodes {gap} {a}{wording.footing(judged)}{without}."
    return f"Decode speed: {outcome(judged)}.{figures}{without}"


def _gap(times: float) -> str:
    if times >= 2:
        return f"{times:.1f} times as fast as"
    gap = abs(times - 1)
    return f"{gap:.{0 if 0.01 <= gap <= 0.99 else 1}%} {'faster' if times > 1 else 'slower'} than"


def _names(duel: Duel, labels: dict[Side, str]) -> dict[Side, str]:
    return {side: side.upper() + (f" ({labels[side]})" if labels.get(side) else "") for side in duel.sides}


def _of_many(duel: Duel, labels: dict[Side, str]) -> str:
    """It names no overall winner, as each side is judged against A alone."""
    judged = {side: verdict(duel, DECODE, side) for side in duel.candidates}
    names = _names(duel, labels)
    groups: dict[str, list[Side]] = {"faster": [], "the same": [], "slower": []}
    for side in sorted(judged, key=lambda side: -(judged[side].ratio or 0)):
        if judged[side].outcome != "undecided":
            groups[wording.against_baseline(judged[side])].append(side)
    said = [
        f"{listed(names[side] for side in sides)} {'are' if sides[1:] else 'is'} {words}"
        for words, sides in groups.items()
        if sides
    ]
    if not said:
        reasons = dict.fromkeys(each.reason or "" for each in judged.values())
        return f"No verdict on decode speed: {'; '.join(reasons)}."
    if undecided := [names[side] for side in judged if judged[side].outcome == "undecided"]:
        said.append(f"no verdict on {listed(undecided)}")
    return f"Decode speed against {names['a']}: {'; '.join(said)}."
