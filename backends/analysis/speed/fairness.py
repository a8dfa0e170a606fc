"""When two sides did not have the same job, so that their figures cannot be compared.

These rules hold for every comparison: of two sides of a duel, and of an old recording with a new one.
"""

from enum import Enum
from itertools import combinations
from urllib.parse import urlsplit

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.prompts.lost_text import shifted_tokens
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.replies.agreement import whole
from backends.analysis.replies.tool_calls import normalised, parsed_arguments
from backends.analysis.run import Run
from backends.analysis.setups.server_change import server_change
from backends.analysis.speed.figures import DECODE, TOTAL, TTFT, Figure
from backends.analysis.speed.metrics import cache_hit, output_tokens, output_tokens_exact
from backends.analysis.speed.same_work import LENGTH_TOLERANCE, Basis, Pairs, length
from backends.model.requests import Prompt, Side, ToolCall

_OPENING_CHARS = 16
"""Of a streamed call's arguments, so many may come along with its name."""
_TUNNELLED = object()


class Unfair(Enum):
    """Why the two sides' figures cannot be compared."""

    CONCURRENT = "several requests at once"
    SWEEP = "a sweep"
    NO_TOKEN_COUNT = "a server gives no token count"
    THROTTLING = "the {culprit} was throttling"
    SHARED_DEVICE = "both sides ran at once on one device"
    SHARED_BY_SEVERAL = "sides ran at once on one device"
    SHARED_WITH_A_THIRD = "{culprit} ran at once on one device"
    SHARED_IN_RECORDING = "{culprit} ran at once with another side on one device"
    SERVER_CHANGED = "{culprit}'s server changed midway"
    DRAFTS_REPEATED = "{culprit} drafted from its earlier replies"
    TRUNCATED = "{culprit}'s prompt was truncated"
    CONTEXT_SHIFT = "{culprit}'s context shifted"
    CACHE_HIT = "{culprit}'s prompt came from its cache"
    HELD_CALL = "{culprit}'s TTFT includes more of a tool call"
    OTHER_PROMPTS = "the prompts differ"
    REPLY_LENGTHS = "the replies differ in length"


class Sample(Struct, frozen=True):
    """One side's runs in one duel, or at one point of a sweep."""

    part: Duel
    side: Side
    name: str
    """What a reason calls it: its letter, or the age of its recording."""

    @property
    def runs(self) -> list[Run]:
        return self.part.measured(self.side)

    @property
    def prompts(self) -> list[Prompt]:
        found: list[Prompt] = []
        found += (run.prompt for run in self.runs if run.prompt not in found)
        return found


Objection = tuple[Unfair, *tuple[str, ...]]
"""The cause, and then the samples or the device that it is about."""


def tokens_unknown(figure: Figure, pairs: Pairs) -> bool:
    """Chunks stand in for tokens only where both sides split the same text into as many."""
    for a, b in pairs if figure is DECODE else ():
        counted = output_tokens_exact(a) and output_tokens_exact(b)
        if not counted and (whole(a), output_tokens(a)) != (whole(b), output_tokens(b)):
            return True
    return False


def objection(figure: Figure, samples: tuple[Sample, Sample], pairs: Pairs, basis: Basis) -> Objection | None:
    """`pairs` are the runs that count, each with the other sample's run of the same prompt."""
    return _against_every_figure(samples) or _against_figure(figure, samples, pairs, basis)


def _against_every_figure(samples: tuple[Sample, Sample]) -> Objection | None:
    for sample in samples:
        if hot := next((run for run in sample.runs if "thermal" in run.peaks.limits), None):
            return Unfair.THROTTLING, hot.peaks.throttled_device
    if crowded := _crowding(*samples):
        return crowded
    for sample in samples:
        if server_change(sample.runs):
            return Unfair.SERVER_CHANGED, sample.name
        if any(check_prompt(run).state == "truncated" for run in sample.runs):
            return Unfair.TRUNCATED, sample.name
    return None


def _crowding(a: Sample, b: Sample) -> Objection | None:
    if a.part is not b.part:
        for sample in (a, b):
            if any(sample.side in pair for pair in sharing_a_device(sample.part)):
                return Unfair.SHARED_IN_RECORDING, sample.name
        return None
    sharing = sharing_a_device(a.part)
    if (a.side, b.side) in sharing:
        return (Unfair.SHARED_DEVICE if len(a.part.sides) == 2 else Unfair.SHARED_BY_SEVERAL,)
    with_a_third = next((pair for pair in sharing if a.side in pair or b.side in pair), None)
    return (Unfair.SHARED_WITH_A_THIRD, *with_a_third) if with_a_third else None


def _against_figure(figure: Figure, samples: tuple[Sample, Sample], pairs: Pairs, basis: Basis) -> Objection | None:
    for pair in pairs:
        # A shorter context decodes faster. Two sides that shift at one length have the same job.
        if figure in (DECODE, TOTAL) and _context(pair[0]) != _context(pair[1]):
            for sample, run in zip(samples, pair, strict=True):
                if shifted_tokens(run):
                    return Unfair.CONTEXT_SHIFT, sample.name
    for sample in samples:
        if figure is not DECODE and any(map(cache_hit, sample.runs)):
            return Unfair.CACHE_HIT, sample.name
    for a, b in pairs if figure is TTFT else ():
        if _held(a) != _held(b):
            of_a, of_b = (sum(len(call.name + call.arguments) for call in _held(run)) for run in (a, b))
            return Unfair.HELD_CALL, samples[1 if of_b > of_a else 0].name
    if figure is TOTAL and pairs:
        unit = basis if all(output_tokens_exact(run) for pair in pairs for run in pair) else Basis.TEXT
        length_a, length_b = (sum(length(run, unit) for run in runs) for runs in zip(*pairs, strict=True))
        if abs(length_b - length_a) > LENGTH_TOLERANCE * length_a:
            return (Unfair.REPLY_LENGTHS,)
    return None


def _held(run: Run) -> list[ToolCall]:
    """What the server had decoded before its first output: a streamed call's name, or whole calls."""
    return [
        ToolCall(call.name) if _only_begun(call) else normalised(call) for call in run.stream.opening_calls.values()
    ]


def _only_begun(call: ToolCall) -> bool:
    return not call.arguments or (len(call.arguments) <= _OPENING_CHARS and parsed_arguments(call) is None)


def _context(run: Run) -> int | None:
    return run.counted.context if run.counted else None


def sharing_a_device(duel: Duel) -> list[tuple[Side, Side]]:
    """The pairs of sides that ran at once on one machine, unless each is seen on GPUs of its own."""
    if not duel.started or duel.started.mode != "parallel":
        return []
    runs = {
        side: [run for run in duel.measured(side) if run.stream.chunks and run.backend and not run.backend.remote_host]
        for side in duel.sides
    }
    return [(x, y) for x, y in combinations(duel.sides, 2) if runs[x] and runs[y] and _one_device(runs[x], runs[y])]


def _one_device(a: list[Run], b: list[Run]) -> bool:
    exporters_a, exporters_b = (set(seen.exporters if (seen := runs[0].peaks.location) else ()) for runs in (a, b))
    machine = _machine(a[0])
    if machine != _machine(b[0]):
        # One machine can go by two names.
        return bool(exporters_a & exporters_b)
    if machine == _TUNNELLED and exporters_a and exporters_b:
        return not exporters_a.isdisjoint(exporters_b)
    gpus_a, gpus_b = (set[int]().union(*(run.peaks.gpus for run in runs)) for runs in (a, b))
    return not (gpus_a and gpus_b and gpus_a.isdisjoint(gpus_b))


def _machine(run: Run) -> object:
    """None is this one, and so is what lies behind a local proxy, unless exporters say otherwise."""
    seen = run.peaks.location
    if run.backend is None or (seen and (not seen.elsewhere or (seen.relayed and not seen.exporters))):
        return None
    if run.backend.local:
        return _TUNNELLED if seen else None
    return urlsplit(run.backend.url).hostname
