"""What one side came to, and what it was set up with, as JSON."""

from backends.analysis.duel import Duel
from backends.analysis.setups.side_by_side import setup
from backends.analysis.setups.start_settings import effective, sources
from backends.analysis.speed.summary import summarise
from backends.model.reasons import NoEnergyCause
from backends.model.requests import Side
from backends.model.setup import SetupKey, Source
from tui.reports.json_object import FigureKey, JsonObject, rounded


class BackendJson(JsonObject):
    """A server

    All but the label are `null` for a side that was not reached.
    """

    engine: str | None
    version: str | None
    """Its [engine](engines.md), and that engine's version."""
    model: str | None
    """The model that answers."""
    context: int | None
    """The context length really loaded."""
    url: str | None
    api: str | None
    """Its address, and the API that llmduel used."""
    origin: dict[str, str] | None
    """For a server that llmduel started: its `package` (with its source), `build` and `variant`, and `sha256` for a
    [makers' release](builds.md#the-makers-releases), or its `program`. `--args` and `--env` are `args` and `env`.
    For any other server, `origin` is `null`."""
    runner: str | None
    """The runner, where Ollama names one."""
    remote_host: str | None
    """The host of a model that [runs elsewhere](engines.md#models-that-run-elsewhere)."""
    label: str
    """The side's name in tables."""


def backend_json(duel: Duel, side: Side, label: str) -> BackendJson:
    backend = duel.backends.get(side)
    return BackendJson(
        engine=backend.engine if backend else None,
        version=backend.version if backend else None,
        model=backend.model if backend else None,
        context=backend.context if backend else None,
        url=backend.url if backend else None,
        api=backend.api if backend else None,
        origin=backend.origin if backend else None,
        runner=backend.runner if backend else None,
        remote_host=backend.remote_host if backend else None,
        label=label,
    )


class SpreadJson(JsonObject):
    """A figure over a side's runs"""

    median: float | None
    """The median of the runs that count."""
    p95: float | None
    """The value that 95% of them equal or beat, which for a speed is the low end; `null` with fewer than 20."""


class ExpectedJson(JsonObject):
    """Expected answers

    The replies to prompts that have an [`expect`](files.md#expected-answers).
    """

    passed: int
    failed: int
    unfinished: int
    """How many contained it, lacked it, or were unfinished without it."""
    rate: float | None
    """The share that passed, of those that passed or failed."""


class SummaryJson(JsonObject):
    """A side's summary"""

    inlined = ("figures",)

    figures: dict[FigureKey, SpreadJson]
    """Its median and 95th percentile."""
    runs: int
    finished: int
    counted: int
    """How many measured runs there were, how many of them finished, and how many count towards a verdict."""
    output_tokens: float | None
    """The median length of a reply."""
    output_tokens_exact: bool
    """Whether every reply's count is exact."""
    stalls: int | None
    """The stalls of all runs together."""
    longest_gap_ms: float | None
    """The longest gap of any run."""
    server_prefill_ms: float | None
    server_decode_ms: float | None
    overhead_ms: float | None
    """The medians of the server's own times, and of what they leave unexplained."""
    cold_start_ms: float | None
    """The median of the cold starts that were measured."""
    peak_vram_bytes: int | None
    peak_rss_bytes: int | None
    """The highest peaks of any run."""
    peak_rss_anonymous_bytes: int | None
    peak_rss_file_bytes: int | None
    """The two parts of that RSS."""
    gpu_power_w: float | None
    """The median of the runs."""
    gpu_power_includes_cpu: bool
    """Whether that holds for any run."""
    gpu_utilisation_percent: float | None
    energy_per_token_j: float | None
    """The medians of the runs."""
    energy_missing: NoEnergyCause | None
    """The commonest reason, if no run has an energy."""
    draft_acceptance: float | None
    """The share of the runs' draft tokens that were accepted, from 0 to 1."""
    expected: ExpectedJson | None
    """`null` if no prompt has an `expect`."""


def summary_json(duel: Duel, side: Side) -> SummaryJson:
    summary = summarise(duel, side)
    seen = summary.expected
    return SummaryJson(
        figures={key: SpreadJson(rounded(each.median), rounded(each.p95)) for key, each in summary.spreads.items()},
        runs=summary.runs,
        finished=summary.finished,
        counted=summary.counted,
        output_tokens=rounded(summary.output_tokens),
        output_tokens_exact=summary.output_tokens_exact,
        stalls=summary.stalls,
        longest_gap_ms=rounded(summary.longest_gap_ms),
        server_prefill_ms=rounded(summary.server_prefill_ms),
        server_decode_ms=rounded(summary.server_decode_ms),
        overhead_ms=rounded(summary.overhead_ms),
        cold_start_ms=rounded(summary.cold_start_ms),
        peak_vram_bytes=summary.peak_vram_bytes,
        peak_rss_bytes=summary.peak_rss_bytes,
        peak_rss_anonymous_bytes=summary.peak_rss_anonymous_bytes,
        peak_rss_file_bytes=summary.peak_rss_file_bytes,
        gpu_power_w=rounded(summary.gpu_power_w),
        gpu_power_includes_cpu=summary.gpu_power_includes_cpu,
        gpu_utilisation_percent=rounded(summary.gpu_utilisation_percent),
        energy_per_token_j=rounded(summary.energy_per_token_j),
        energy_missing=summary.energy_missing,
        draft_acceptance=rounded(summary.draft_acceptance),
        expected=ExpectedJson(seen.passed, seen.failed, seen.unfinished, rounded(seen.rate)) if seen else None,
    )


def setup_json(duel: Duel, side: Side) -> dict[str, str | None]:
    known: dict[str, str | None] = dict(setup(duel, side))
    if duel.private:
        known["template"] = None
    return known


class SettingJson(JsonObject):
    """An effective setting"""

    value: object
    """What the server runs with."""
    source: Source | None
    """Where llmduel read that."""


def effective_json(duel: Duel, side: Side) -> dict[str, SettingJson]:
    values = dict(effective(duel, side))
    seen = duel.setups[side].setup if side in duel.setups else {}
    for key in (SetupKey.DEVICE, SetupKey.CPU_FEATURES):
        if key in seen:
            values[str(key)] = seen[key]
    read_at = sources(duel, side)
    return {name: SettingJson(value, read_at.get(name)) for name, value in values.items()}
