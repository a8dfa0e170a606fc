"""Each side's figures at each depth, and the verdicts between the sides."""

from msgspec import Struct

from backends.analysis.ceiling.limit import Ceiling, ceiling
from backends.analysis.experiment import Experiment
from backends.analysis.speed.figures import DECODE, MEMORY
from backends.analysis.speed.judging import NO_FIGURES, Undecided, Verdict
from backends.analysis.speed.summary import Summary, summarise
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import verdict
from backends.commands.depth.part import DepthDuel, Stop, at_depth, is_too_short, overflow
from backends.commands.depth.reuse import Reuse, prompt_tokens, reuse
from backends.model.requests import Side


class Figures(Struct, frozen=True):
    """One side at one depth. What is not known is None."""

    tokens: int | None
    """How many the context held, by this side's count."""
    decode_tps: float | None
    exact: bool
    """False where chunks had to stand in for tokens."""
    reuse: Reuse
    memory_bytes: int | None
    ceiling: Ceiling
    recall: bool | None
    stop: Stop | None
    too_short: bool
    """Every reply ended too soon to be timed."""

    @property
    def ceiling_tps(self) -> float | None:
        """None also where the speed is not to be held against it."""
        return None if self.ceiling.no_limit or self.ceiling.exceeded else self.ceiling.tps


def curves(experiment: Experiment) -> list[list[DepthDuel]]:
    """The parts of each combination of the other keys, shallowest first."""
    found: list[list[DepthDuel]] = []
    for part in map(at_depth, experiment.parts):
        if part.point.first or not found:
            found.append([])
        found[-1].append(part)
    return found


def figures(part: DepthDuel, side: Side) -> Figures:
    rounds = part.rounds_of(side)
    held = [] if any(map(overflow, rounds)) else rounds
    summary, memory = summarise(part, side), Summary(held).value(MEMORY)
    return Figures(
        tokens=prompt_tokens(held[0]) if held and held[0].ok else None,
        decode_tps=summary.value(DECODE),
        exact=summary.output_tokens_exact,
        reuse=reuse(part, side),
        memory_bytes=round(memory) if memory else None,
        ceiling=ceiling(part, side),
        recall=recall(part, side),
        stop=part.stop_of(side),
        too_short=bool(held) and all(map(is_too_short, held)),
    )


def recall(part: DepthDuel, side: Side) -> bool | None:
    """A miss counts only for a model that gave the code at the curve's shallowest depth."""
    given = gave_code(part, side)
    if given is False and not (part.shallower and gave_code(part.shallower[0], side)):
        return None
    return given


def gave_code(part: DepthDuel, side: Side) -> bool | None:
    """None where it was not asked, or where its answer was cut off without the code."""
    run = next((run for run in part.answers(side) if run.prompt.expect), None)
    if run is None or run.ended is None or not run.ok or overflow(run):
        return None
    if run.prompt.expect in (run.reasoning + run.text).replace(",", ""):
        return True
    return None if run.ended.stop_reason == "length" else False


def ran_in_turns(part: DepthDuel) -> bool:
    """Whether each side had its rounds before the next had its own."""
    numbers = [run.started.round for run in part.rounds_of() if run.started.round > 1]
    sides = {run.side for run in part.rounds_of() if run.started.round > 1}
    return len(sides) > 1 and len(set(numbers)) == len(numbers)


def decode_verdict(part: DepthDuel, side: Side) -> Verdict:
    for each in ("a", side):
        if not part.measured(each):
            return NO_FIGURES.undecided(Undecided.NOT_MEASURABLE)
    if ran_in_turns(part):
        return NO_FIGURES.undecided(Unfair.IN_TURNS)
    judged = verdict(part, DECODE, side)
    if part.ended and judged.cause is Undecided.TOO_EARLY:
        return judged.undecided(Undecided.TOO_NOISY)
    return judged
