"""The sentences on how a result was measured. Each is said only where the recorded runs bear it out."""

from collections.abc import Iterator, Sequence

from backends.analysis.duel import Duel
from backends.analysis.speed.figures import MEMORY, PEAK_RSS, PEAK_VRAM
from backends.analysis.speed.metrics import output_tokens_exact
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.verdicts import asked_figures, verdict
from tui.wording import plural


def timing_method(parts: Sequence[Duel]) -> list[str]:
    """For the timed duels of one command. Empty if nothing was measured."""
    parts = [part for part in parts if part.measured() and not part.untimed]
    if not parts:
        return []
    return [_rounds(parts), *_requests(parts), *_figures(parts), *_gaps(parts)]


def _span(counts: Sequence[int], noun: str) -> str:
    return plural(max(counts), noun) if min(counts) == max(counts) else f"{min(counts):,} to {max(counts):,} {noun}s"


def _rounds(parts: Sequence[Duel]) -> str:
    rounds = _span([len({run.started.round for run in part.measured()}) for part in parts], "round")
    said = f"llmduel ran {rounds}"
    if len(parts) > 1:
        said = f"llmduel made {len(parts):,} measurements of {rounds} each"
    if all(any(run.started.purpose == "warmup" and not run.started.round for run in part.runs) for part in parts):
        said += ", after a warm-up that does not count"
    elif not any(run.started.purpose == "warmup" for part in parts for run in part.runs):
        said += ", with no warm-up"
    return f"{said}."


def _requests(parts: Sequence[Duel]) -> Iterator[str]:
    duels = [part for part in parts if part.candidates and part.started]
    if any(part.turn > 1 for part in parts):
        yield "The prompt continued a conversation, in which each side had its own earlier replies."
    elif any(part.started and part.started.mode == "parallel" for part in duels):
        yield "In each round the sides got the same prompt at the same time."
    elif duels:
        changing = ", in changing order" if any(map(_changes_order, duels)) else ""
        yield f"In each round the sides got the same prompt, one after another{changing}."
    busts_cache = all(part.started and part.started.cache == "bust" for part in parts)
    if busts_cache and all(run.started.marker for part in parts for run in part.measured()):
        yield "A new marker opened each prompt, so that no cache could answer for it."
    elif all(part.started and part.started.cache == "allow" for part in parts):
        yield "Prompts were sent as given, so a server could reuse its cache."


def _changes_order(duel: Duel) -> bool:
    first_in_round = {run.started.round: run.side for run in reversed(duel.measured())}
    return len(set(first_in_round.values())) > 1


def _figures(parts: Sequence[Duel]) -> Iterator[str]:
    yield (
        "Times were taken at the client's socket: TTFT runs from the request to the first output, "
        "and decode speed from there to the last."
    )
    if not all(output_tokens_exact(run) for part in parts for run in part.measured() if run.ok):
        yield "A figure with ~ counts chunks, as the server gave no count of tokens."
    summaries = (summarise(part, side) for part in parts for side in part.sides)
    if any(summary.value(figure) for summary in summaries for figure in (MEMORY, PEAK_RSS, PEAK_VRAM)):
        yield "Memory is that of the server's processes, read twice a second."


def _gaps(parts: Sequence[Duel]) -> Iterator[str]:
    judged = [
        verdict(part, figure, side) for part in parts for side in part.candidates for figure in asked_figures(part)
    ]
    if not (started := parts[-1].started) or not any(each.ratio and not each.unfair for each in judged):
        return
    said = "A gap is the geometric mean of the paired rounds' ratios, less any outliers"
    if any(each.low for each in judged):
        yield f"{said}, and its 95% interval stays valid wherever the rounds stop."
        yield f"An interval within {started.tolerance * 100:g}% either way counts as the same."
    else:
        yield f"{said}. There were too few rounds for an interval."
    if (starts := max(each.starts or 1 for each in judged)) > 1:
        up_to = "up to " if len(judged) > 1 else ""
        yield f"The servers that llmduel runs were measured over {up_to}{starts} fresh starts."
