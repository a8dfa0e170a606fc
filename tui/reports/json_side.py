"""What one side came to, and what it was set up with, as JSON."""

from backends.analysis.ceiling.limit import ceiling
from backends.analysis.ceiling.memories import BandwidthSource
from backends.analysis.duel import Duel
from backends.analysis.setups.side_by_side import setup
from backends.analysis.setups.start_settings import effective, sources
from backends.analysis.speed.figure import Figure, Group, JudgedFigure
from backends.analysis.speed.figures import FIGURES, FIRST_LOAD, LOAD
from backends.analysis.speed.summary import Summary, summarise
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
    [makers' release](../servers.md#releases), or its `program`. `--args` and `--env` are `args` and `env`.
    For any other server, `origin` is `null`."""
    runner: str | None
    """The runner, where Ollama names one."""
    remote_host: str | None
    """The host of a model that [runs elsewhere](../servers.md#models-that-run-elsewhere)."""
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

    The replies to prompts that have an [`expect`](../prompts.md#expected-answers).
    """

    passed: int
    failed: int
    unfinished: int
    """How many contained it, lacked it, or were unfinished without it."""
    rate: float | None
    """The share that passed, of those that passed or failed."""


class CeilingJson(JsonObject):
    """A side's ceiling

    The most that [its memory allows](../method.md#the-ceiling), at the depth of its middle run.
    """

    tps: float | None
    """Tokens a second."""
    share: float | None
    """The decode speed over the ceiling, from 0 to 1: the median of the runs."""
    bytes_per_token: int | None
    """What one token reads, of the weights and of the KV cache."""
    bandwidth_gbps: float | None
    """For a model that is divided, that of one memory which would take as long as all of them."""
    source: BandwidthSource | None
    """Where the bandwidth is from. For a model that is divided, this is the GPU's."""
    reason: str | None
    """Why there is no share."""


def _ceiling_json(duel: Duel, side: Side) -> CeilingJson:
    limit = ceiling(duel, side)
    return CeilingJson(
        tps=rounded(limit.tps),
        share=rounded(limit.share),
        bytes_per_token=limit.bytes_per_token,
        bandwidth_gbps=rounded(limit.bandwidth_gbps),
        source=limit.source,
        reason=limit.reason,
    )


class SummaryJson(JsonObject):
    """A side's summary"""

    inlined = ("figures",)

    figures: dict[FigureKey, SpreadJson | float | None]
    """The side's value, as the table of figures gives it."""
    runs: int
    finished: int
    counted: int
    """How many measured runs there were, how many of them finished, and how many count towards a verdict."""
    output_tokens_exact: bool
    """Whether every reply's count is exact."""
    gpu_power_includes_cpu: bool
    """Whether the power is that of a whole chip in any run."""
    energy_missing: NoEnergyCause | None
    """The commonest reason, if no run has an energy."""
    expected: ExpectedJson | None
    """`null` if no prompt has an `expect`."""
    ceiling: CeilingJson
    """Its speed against what its memory allows."""


def summary_json(duel: Duel, side: Side) -> SummaryJson:
    summary = summarise(duel, side)
    seen = summary.expected
    return SummaryJson(
        figures={figure.key: _figure_json(figure, summary) for figure in FIGURES},
        runs=summary.runs,
        finished=summary.finished,
        counted=summary.counted,
        output_tokens_exact=summary.output_tokens_exact,
        gpu_power_includes_cpu=summary.gpu_power_includes_cpu,
        energy_missing=summary.energy_missing,
        expected=ExpectedJson(seen.passed, seen.failed, seen.unfinished, rounded(seen.rate)) if seen else None,
        ceiling=_ceiling_json(duel, side),
    )


def has_spread(figure: Figure) -> bool:
    return isinstance(figure, JudgedFigure) and figure.group is Group.SPEED


def _figure_json(figure: Figure, summary: Summary) -> SpreadJson | float | None:
    value = summary.value(figure)
    if isinstance(figure, JudgedFigure) and has_spread(figure):
        return SpreadJson(rounded(value), rounded(summary.p95(figure)))
    return rounded(summary.value(FIRST_LOAD) if figure is LOAD and value is None else value)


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
