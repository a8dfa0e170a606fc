"""The sentences that answer for a side by itself: its speed, its prompt, and what a soak did to it."""

from backends.analysis.devices.readings import gpus_of
from backends.analysis.duel import Duel
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.speed.figures import DECODE, TTFT
from backends.analysis.speed.soak import cold_and_hot
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.verdicts import asked_figures
from backends.model.requests import Side
from tui import wording
from tui.reports.figure_words import capitalised, side_text
from tui.reports.gaps import percent

_LIMITS = {"thermal": "THROTTLED by heat", "hardware": "slowed by the hardware", "power": "at its power cap"}


def of_one_side(duel: Duel, on_screen: bool) -> str:
    """What is not known is left out. The screen's line is shorter, and its pane names the side."""
    summary, lost = summarise(duel, "a"), _lost_prompt(duel)
    if not summary.finished:
        return lost or "No reply was finished."
    check = wording.worst_check(duel.measured())
    states = ["prompt intact" if check and check.state == "intact" else "", _throttling(duel, "a")]
    states.append(_failures(duel, "a"))
    others = [f"{each.title} {side_text(each, summary)}" for each in asked_figures(duel) if each not in (DECODE, TTFT)]
    decode = side_text(DECODE, summary) if summary.value(DECODE) else ""
    figures = ", ".join(filter(None, (*others, decode, f"TTFT {side_text(TTFT, summary)}")))
    if decode and not (on_screen or others or lost):
        figures = f"{_name(duel, 'a')} decodes {decode}, with a TTFT of {side_text(TTFT, summary)}"
    else:
        figures = capitalised(figures)
    return " ".join(filter(None, (lost, "; ".join(filter(None, (figures, *states))) + ".")))


def _lost_prompt(duel: Duel) -> str:
    check = wording.worst_check(duel.measured())
    if check is None or check.state not in ("truncated", "rejected"):
        return ""
    sent = f"{wording.about(check.exact)}{check.sent:,}" if check.sent else ""
    if check.state == "rejected":
        why = "the KV cache was full" if check.cache_full else "too long"
        return f"The prompt{sent and f' of {sent} tokens'} was REFUSED as {why}."
    if sent and check.read:
        return f"The prompt was TRUNCATED: the server read {check.read:,} of its {sent} tokens."
    return "The prompt was TRUNCATED."


def soak_sentences(duel: Duel) -> list[str]:
    """For each side of a soak: its speed when cold and when hot, and the loss."""
    sentences = []
    for side in duel.sides:
        if not (soak := cold_and_hot(duel, side)):
            continue
        name, time = _name(duel, side), wording.rough_time(soak.seconds)
        speeds = f"{wording.rate(soak.cold_tps, soak.exact)} tok/s cold, {wording.rate(soak.hot_tps, soak.exact)} hot"
        throttling = _throttling(duel, side)
        if soak.has_fallen:
            sentence = f"{name} lost {percent(soak.loss)} in {time}: {speeds}"
        elif abs(soak.loss) <= soak.tolerance:
            sentence = f"{name} kept its speed for {time}: {speeds}"
        else:
            sentence = f"{name} showed no steady fall in {time}: {speeds} ({-soak.loss:+.0%})"
        sentences.append("; ".join(filter(None, (sentence, throttling, _failures(duel, side)))) + ".")
    return [*filter(None, [_lost_prompt(duel)]), *sentences] if sentences and not duel.candidates else sentences


def _failures(duel: Duel, side: Side) -> str:
    """The speeds are those of the replies that finished, so they must not stand alone where others did not."""
    runs = duel.measured(side)
    failed = sum(run.failed and check_prompt(run).state != "rejected" for run in runs)
    return f"{failed:,} of its {len(runs):,} requests FAILED" if failed else ""


def _name(duel: Duel, side: Side) -> str:
    if duel.candidates:
        return wording.spoken_names(duel)[side]
    return wording.side_labels(duel)[side] or "The server"


def _throttling(duel: Duel, side: Side) -> str:
    """Empty where no sensor could tell."""
    seen = {limit for run in duel.measured(side) for limit in run.peaks.limits}
    for limit, words in _LIMITS.items():
        if limit in seen:
            return words
    # A CPU that counts no throttling may have no counter.
    watched = any(gpu.limits is not None for reading in duel.timeline for gpu in gpus_of(reading, side))
    return "not throttled" if watched else ""
