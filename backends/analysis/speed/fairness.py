"""When two sides did not have the same job, so that their figures cannot be compared.

These rules hold for every comparison: of two sides of a duel, and of an old recording with a new one.
"""

from collections.abc import Callable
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
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.metrics import cache_hit, gpu_use, output_tokens, output_tokens_exact
from backends.analysis.speed.same_work import LENGTH_TOLERANCE, Basis, Pairs, length
from backends.analysis.speed.unfair import Unfair
from backends.model.requests import Prompt, Side, ToolCall

_OPENING_CHARS = 16
"""Of a streamed call's arguments, so many may come along with its name."""
_TUNNELLED = object()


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
    def is_started(self) -> bool:
        """Whether llmduel started its server."""
        return self.part.started is not None and self.side in self.part.started.own_servers

    @property
    def prompts(self) -> list[Prompt]:
        found: list[Prompt] = []
        for run in self.runs:
            if run.prompt not in found:
                found.append(run.prompt)
        return found


Objection = tuple[Unfair, *tuple[str, ...]]
"""The cause, and then the samples or the device that it is about."""


def objection_to_any_ratio(figure: JudgedFigure, samples: tuple[Sample, Sample], pairs: Pairs) -> Objection | None:
    """Why not even a ratio can be given. `pairs` are the runs that count, each with the other's of the same prompt."""
    if any(sample.part.at_once > 1 for sample in samples):
        return (Unfair.CONCURRENT,)
    if figure.needs_token_count and not all(_tokens_known(a, b) for a, b in pairs):
        return (Unfair.NO_TOKEN_COUNT,)
    return None


def _tokens_known(a: Run, b: Run) -> bool:
    """Chunks stand in for tokens only where both sides split the same text into as many."""
    if output_tokens_exact(a) and output_tokens_exact(b):
        return True
    return whole(a) == whole(b) and output_tokens(a) == output_tokens(b)


def objection(figure: JudgedFigure, samples: tuple[Sample, Sample], pairs: Pairs, basis: Basis) -> Objection | None:
    """Why the ratio of a figure, which can be given, names no winner."""
    if found := _against_every_figure(samples):
        return found
    for cause, rule in _RULES.items():
        if cause in figure.voided_by and (found := rule(samples, pairs, basis)):
            return found
    return None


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


def _context_shift(samples: tuple[Sample, Sample], pairs: Pairs, basis: Basis) -> Objection | None:
    """A shorter context decodes faster. Two sides that shift at one length have the same job."""
    for a, b in pairs:
        if _context(a) == _context(b):
            continue
        for sample, run in zip(samples, (a, b), strict=True):
            if shifted_tokens(run):
                return Unfair.CONTEXT_SHIFT, sample.name
    return None


def _cache_hit(samples: tuple[Sample, Sample], pairs: Pairs, basis: Basis) -> Objection | None:
    for sample in samples:
        if any(cache_hit(run) for run in sample.runs):
            return Unfair.CACHE_HIT, sample.name
    return None


def _held_call(samples: tuple[Sample, Sample], pairs: Pairs, basis: Basis) -> Objection | None:
    """The culprit is the side that decoded more of a tool call before it sent anything."""
    for a, b in pairs:
        if _held(a) != _held(b):
            culprit = samples[1] if _held_chars(b) > _held_chars(a) else samples[0]
            return Unfair.HELD_CALL, culprit.name
    return None


def _reply_lengths(samples: tuple[Sample, Sample], pairs: Pairs, basis: Basis) -> Objection | None:
    all_counted = all(output_tokens_exact(a) and output_tokens_exact(b) for a, b in pairs)
    unit = basis if all_counted else Basis.TEXT
    length_a = sum(length(a, unit) for a, _ in pairs)
    length_b = sum(length(b, unit) for _, b in pairs)
    if abs(length_b - length_a) > LENGTH_TOLERANCE * length_a:
        return (Unfair.REPLY_LENGTHS,)
    return None


def _other_devices(samples: tuple[Sample, Sample], pairs: Pairs, basis: Basis) -> Objection | None:
    """The power of a whole chip is no match for that of a GPU alone."""
    if any(gpu_use(a).includes_cpu != gpu_use(b).includes_cpu for a, b in pairs):
        return (Unfair.OTHER_DEVICES,)
    return None


def _server_start(samples: tuple[Sample, Sample], pairs: Pairs, basis: Basis) -> Objection | None:
    """A running Ollama only loads the model, where one of llmduel's own has to start first."""
    engines = {run.backend.engine for pair in pairs for run in pair if run.backend}
    started = [sample for sample in samples if sample.is_started]
    return (Unfair.SERVER_START, started[0].name) if len(started) == len(engines) == 1 else None


_RULES: dict[Unfair, Callable[[tuple[Sample, Sample], Pairs, Basis], Objection | None]] = {
    Unfair.CONTEXT_SHIFT: _context_shift,
    Unfair.CACHE_HIT: _cache_hit,
    Unfair.HELD_CALL: _held_call,
    Unfair.REPLY_LENGTHS: _reply_lengths,
    Unfair.OTHER_DEVICES: _other_devices,
    Unfair.SERVER_START: _server_start,
}
"""Each applies to the figures that have its cause in `voided_by`. The first that objects gives the reason."""


def _held_chars(run: Run) -> int:
    return sum(len(call.name + call.arguments) for call in _held(run))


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


def _exporters(run: Run) -> set[str]:
    return set(run.peaks.location.exporters) if run.peaks.location else set()


def _gpus(runs: list[Run]) -> set[int]:
    return {gpu for run in runs for gpu in run.peaks.gpus}


def _one_device(a: list[Run], b: list[Run]) -> bool:
    exporters_a, exporters_b = _exporters(a[0]), _exporters(b[0])
    machine = _machine(a[0])
    if machine != _machine(b[0]):
        # One machine can go by two names.
        return bool(exporters_a & exporters_b)
    if machine == _TUNNELLED and exporters_a and exporters_b:
        return not exporters_a.isdisjoint(exporters_b)
    gpus_a, gpus_b = _gpus(a), _gpus(b)
    return not (gpus_a and gpus_b and gpus_a.isdisjoint(gpus_b))


def _machine(run: Run) -> object:
    """None is this one, and so is what lies behind a local proxy, unless exporters say otherwise."""
    seen = run.peaks.location
    if run.backend is None or (seen and (not seen.elsewhere or (seen.relayed and not seen.exporters))):
        return None
    if run.backend.local:
        return _TUNNELLED if seen else None
    return urlsplit(run.backend.url).hostname
