"""What all the requests of a watch come to, in memory that does not grow with their number."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from backends.analysis.prompts import lost_text
from backends.analysis.prompts.truncation import PromptState, check_prompt
from backends.analysis.replies.tool_calls import Flaw
from backends.analysis.run import Run
from backends.analysis.setups.labels import plain_name
from backends.commands.watch.embeddings import Embeddings
from backends.model.events import RequestsPassed, Status
from backends.model.reasons import LoadCause, PassCause

_MOST_NAMES = 50
"""How many models or routes are named. An app can make up any number, so the rest share the empty name."""


def ignored_options(run: Run) -> list[str]:
    """Ollama's own options that the app sent to a route which has no place for them."""
    known = run.request and run.request.api not in ("chat", "generate") and run.engine.reads is not None
    return [name for name in ("num_ctx", "keep_alive") if known and name in run.prompt.options]


def cached_share(run: Run) -> float | None:
    """The share of the prompt that came from the cache, by the server's own counts."""
    read, cached = run.usage.prompt_tokens, run.usage.cached_tokens
    return cached / read if read and cached is not None and cached <= read else None


def _forwarded(run: Run) -> bool:
    """Whether the request's model ran on another host."""
    if not (run.backend and run.backend.remote_host and run.request):
        return False
    # A request that failed keeps the backend of the one before it, which may have been for another model.
    return plain_name(run.request.model) == plain_name(run.backend.model)


def _low_power(run: Run) -> bool:
    machine, gpus = run.peaks.signs.machine, run.peaks.signs.gpus
    return bool(machine.on_battery or machine.low_power_mode or (gpus.low_clock and not run.loaded_model))


FLAGS: dict[str, Callable[[Run], object]] = {
    "truncated": lambda run: check_prompt(run).state == "truncated",
    "rejected_too_long": lambda run: check_prompt(run).state == "rejected",
    "runs_elsewhere": _forwarded,
    "setting_ignored": ignored_options,
    "bad_tool_call": lambda run: run.ok and any(fault.flaw is not Flaw.UNCHECKED for fault in run.call_faults),
    "thermal_throttle": lambda run: "thermal" in run.peaks.limits,
    "timer_late": lambda run: run.streamed and run.mistimed,
    "swapping": lambda run: run.peaks.large_swap_bytes,
    # A load is short of memory for a moment, and its readings may be those of the model before.
    "vram_spill": lambda run: not run.loaded_model and run.peaks.signs.gpus.spill,
    "memory_pressure": lambda run: not run.loaded_model and run.peaks.signs.machine.shortage,
    "low_power": _low_power,
    "context_shift": lost_text.shifted_tokens,
    "prefix_changed": lambda run: run.cache and run.cache.code == "prefix_changed",
    "cache_missed": lambda run: run.cache and run.cache.code == "cache_missed",
    "model_loaded": lambda run: run.load and run.load.cause is not LoadCause.FIRST,
    "stopped_at_window": lambda run: lost_text.stopped_at(run) == "window",
}
"""The findings that a single request can have, each with whether a settled run has it."""


@dataclass
class Hits:
    """The requests that have one finding."""

    first: Run
    latest: Run
    longest: Run
    count: int = 0
    timed: int = 0
    load_ms: float = 0
    """The sum over the `timed` ones, for which the server gave it."""

    def add(self, run: Run) -> None:
        # Requests overlap, and so settle in any order.
        self.first, self.latest = min(self.first, run, key=_number), max(self.latest, run, key=_number)
        self.longest = max(self.longest, run, key=lambda each: check_prompt(each).sent or 0)
        self.count += 1
        if run.usage.load_ms:
            self.timed += 1
            self.load_ms += run.usage.load_ms


@dataclass
class Watch:
    address: str
    """The address that the app is to use."""
    requests: int = 0
    """How many requests became runs. The fields below cover those that have settled."""
    statuses: Counter[Status] = field(default_factory=Counter)
    prompts: Counter[PromptState] = field(default_factory=Counter)
    models: Counter[str] = field(default_factory=Counter)
    read_tokens: int = 0
    output_tokens: int = 0
    """Like `read_tokens`, a sum of the server's own counts, where it gave them."""
    cached_tokens: int = 0
    with_cached_count: int = 0
    without_cached_count: int = 0
    """Of the requests with a prompt count, how many the server gave a count of cached tokens for, and how many not."""
    embeddings: Embeddings = field(default_factory=Embeddings)
    hits: dict[str, Hits] = field(default_factory=dict)
    """The requests that have each finding, by its code."""
    loads: dict[LoadCause, Hits] = field(default_factory=dict)
    unchecked: int = 0
    doubt: str = ""
    """How many prompts reached the model and could not be checked, and the reason for the first."""
    without_context: int = 0
    """Replies for which the context length, or the server's count, is not known."""
    with_tools: int = 0
    passed: Counter[tuple[PassCause, str]] = field(default_factory=Counter)
    """The traffic that was only counted, by cause and route."""

    @property
    def has_several_models(self) -> bool:
        return len(set(map(plain_name, self.models))) > 1

    @property
    def cached_share(self) -> float | None:
        """The share of prompt tokens that came from the cache: a lower bound, where some requests had no count."""
        return self.cached_tokens / self.read_tokens if self.with_cached_count else None

    def settle(self, run: Run) -> None:
        if run.flags is None:
            run.flags = tuple(code for code, has in FLAGS.items() if has(run))
        for code in run.flags:
            self.hits.setdefault(code, Hits(run, run, run)).add(run)
        if run.load and run.load.cause:
            self.loads.setdefault(run.load.cause, Hits(run, run, run)).add(run)
        check = check_prompt(run)
        if run.counted and check.state == "unknown":
            self.unchecked += 1
            self.doubt = self.doubt or check.reason
        if run.ok and not lost_text.context_use(run):
            self.without_context += 1
        if run.ok and run.tools:
            self.with_tools += 1
        self.statuses[run.ended.status if run.ended else "cancelled"] += 1
        self.prompts[check.state] += 1
        model = run.request.model if run.request else ""
        if model not in self.models and len(self.models) >= _MOST_NAMES:
            model = ""
        self.models[model] += 1
        self.read_tokens += run.usage.prompt_tokens or 0
        if cached_share(run) is not None:
            self.with_cached_count += 1
            self.cached_tokens += run.usage.cached_tokens or 0
        elif run.usage.prompt_tokens:
            self.without_cached_count += 1
        self.output_tokens += run.usage.output_tokens or 0

    def flag_late(self, run: Run, code: str) -> None:
        """Gives a settled run a finding that only a later request has shown."""
        if run.flags is not None and code not in run.flags:
            run.flags = tuple(each for each in FLAGS if each in (*run.flags, code))
            self.hits.setdefault(code, Hits(run, run, run)).add(run)

    def note_passed(self, event: RequestsPassed) -> None:
        known = (event.cause, event.route) in self.passed or len(self.passed) < _MOST_NAMES
        self.passed[event.cause, event.route if known else ""] += event.count


def _number(run: Run) -> int:
    return run.started.round
