"""One run as JSON. The CSV takes its cells from here too."""

from typing import Literal

from backends.analysis.duel import Duel
from backends.analysis.prompts import lost_text
from backends.analysis.replies.reply_faults import meets_expect
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.analysis.speed.figures import FIGURES
from backends.model.events import Purpose, Status
from backends.model.reasons import NoEnergyCause
from backends.model.requests import Side
from tui.reports.json_object import FigureKey, JsonObject, rounded
from tui.reports.json_prompt import CacheJson, PromptJson, cache_json, prompt_json


class RequestJson(JsonObject):
    """A watched request"""

    date: str
    """When it arrived, in ISO 8601."""
    model: str
    """The model as the app named it; empty where it named none."""
    api: str
    route: str
    """The API and the route that the app used."""
    streamed: bool
    """Whether the reply was streamed."""


class ToolCallJson(JsonObject):
    """A tool call"""

    name: str
    """The tool's name."""
    arguments: str
    """As they arrived, so they may not be valid JSON."""


class ServerTimesJson(JsonObject):
    """The server's own times"""

    load_ms: float | None
    prefill_ms: float | None
    decode_ms: float | None
    """What it says that loading the model, the prefill and the decoding took."""


class RunJson(JsonObject):
    """A run

    [Measurements](measurements.md) defines the figures.
    """

    inlined = ("figures",)

    side: Side
    """The side that was asked."""
    round: int
    """It counts from 1, and is 0 for a warm-up. In a watch it is the request's number."""
    warmup: bool
    """Also true for an [untimed round](method.md#caches)."""
    purpose: Purpose
    """`quality` and `repeat` are [a quality check's](#a-quality-check). No `probe` is listed."""
    turn: int
    """1 outside a conversation."""
    point: object
    """The sweep's value for this run, or what else its command varies."""
    request: RequestJson | None
    flags: tuple[str, ...] | None
    """In a watch: what the app asked for, and the codes of this request's findings."""
    marker: str | None
    """What `--cache bust` put before the prompt."""
    status: Status
    """`empty`, `incomplete` and `error` are failures."""
    error: str | None
    advice: str | None
    log: str | None
    """A failure's message, the next step, and the last lines of the server's log if llmduel started it."""
    text: str | None
    reasoning: str | None
    tool_calls: list[ToolCallJson] | None
    """All that arrived, also in a failed run; `null` with `--no-text`."""
    figures: dict[FigureKey, float | None]
    """Its value in this run."""
    output_tokens: int | None
    """The length of the reply."""
    output_tokens_exact: bool
    """False when chunks were counted, as the server gave no count or too low a one."""
    stop_reason: str | None
    """The server's word, such as `stop` or `length`."""
    stopped_at: Literal["max_tokens", "window", "limit"] | None
    """What ended an unfinished reply. `window` is the context length, and `limit` means that llmduel cannot tell."""
    runaway: bool
    """Whether llmduel closed the connection on a reply that ignored `max_tokens`."""
    expect_passed: bool | None
    """Whether the reply contains its prompt's `expect`; `null` with none, or if the reply was unfinished."""
    losses: list[lost_text.Loss]
    """The [kinds of loss](truncation.md#kinds-of-loss)."""
    model_loaded: bool
    """Whether the server loaded its model inside this run."""
    prompt: PromptJson
    """Whether the prompt reached the model."""
    cache: CacheJson | None
    """[What became of the prompt cache](watching.md#why-the-prompt-cache-was-missed), in a watch and from a
    conversation's second turn."""
    server: ServerTimesJson
    """The times that the server gave."""
    overhead_ms: float | None
    """The part of the total time that the server does not put down to prefill and decoding."""
    stalls: int | None
    """How many gaps between chunks were long, and out of step with the rest."""
    longest_gap_ms: float | None
    """The longest gap between two chunks."""
    peak_rss_bytes: int | None
    peak_rss_anonymous_bytes: int | None
    peak_rss_file_bytes: int | None
    """The peak of the server's RSS, and its two parts."""
    cpu_temp_max_c: float | None
    """The CPU's highest temperature. It may come from an [exporter](sensors.md#servers-on-other-machines)."""
    gpus: list[int]
    """The indexes of this side's GPUs on this machine."""
    peak_vram_bytes: int | None
    """The peak of the server's VRAM."""
    gpu_temp_max_c: float | None
    gpu_clock_min_mhz: float | None
    """The GPUs' highest temperature and lowest clock. They may come from an exporter."""
    gpu_power_w: float | None
    """The power of the side's whole GPUs while it decoded."""
    gpu_power_includes_cpu: bool
    """True on an AMD APU."""
    gpu_utilisation_percent: float | None
    energy_per_token_j: float | None
    """Likewise of the whole GPUs while it decoded."""
    energy_missing: NoEnergyCause | None
    """[The reason](measurements.md#energy-per-token) for no energy."""
    draft_tokens: int | None
    accepted_draft_tokens: int | None
    """The server's counts for speculative decoding."""
    draft_acceptance: float | None
    """The share of them that was accepted, from 0 to 1."""


def run_json(run: Run, part: Duel) -> RunJson:
    ended, failure, usage, peaks = run.ended, run.failure, run.usage, run.peaks
    asked, gpu = run.request, metrics.gpu_use(run)
    return RunJson(
        side=run.side,
        round=run.started.round,
        warmup=run.started.purpose == "warmup",
        purpose=run.started.purpose,
        turn=part.turn,
        point=part.step.value_of(run.side),
        request=RequestJson(asked.date, asked.model, asked.api, asked.route, asked.streamed) if asked else None,
        flags=run.flags,
        marker=run.started.marker or None,
        status=ended.status if ended else "incomplete",
        error=failure.message if failure else None,
        advice=failure.advice if failure else None,
        log=failure.log if failure and failure.log else None,
        text=None if part.private else run.text,
        reasoning=None if part.private else run.reasoning,
        tool_calls=None if part.private else [ToolCallJson(call.name, call.arguments) for call in run.calls],
        figures={figure.key: rounded(figure.of(run)) for figure in FIGURES},
        output_tokens=metrics.output_tokens(run) or None,
        output_tokens_exact=metrics.output_tokens_exact(run),
        stop_reason=ended.stop_reason if ended else None,
        stopped_at=lost_text.stopped_at(run),
        runaway=run.runaway,
        expect_passed=meets_expect(run),
        losses=lost_text.losses(run),
        model_loaded=run.loaded_model,
        prompt=prompt_json(run),
        cache=cache_json(run.cache, part.private) if run.cache else None,
        server=_server_times(run),
        overhead_ms=rounded(metrics.overhead_ms(run)),
        stalls=metrics.stalls(run) if run.timed and run.stream.gaps_s else None,
        longest_gap_ms=rounded(metrics.longest_gap_ms(run)),
        peak_rss_bytes=peaks.rss_bytes,
        peak_rss_anonymous_bytes=peaks.rss_anonymous_bytes,
        peak_rss_file_bytes=peaks.rss_file_bytes,
        cpu_temp_max_c=peaks.cpu_temp_c,
        gpus=sorted(peaks.gpus),
        peak_vram_bytes=peaks.vram_bytes,
        gpu_temp_max_c=peaks.gpu_temp_c,
        gpu_clock_min_mhz=peaks.lowest_clock_mhz,
        gpu_power_w=rounded(gpu.power_w),
        gpu_power_includes_cpu=gpu.includes_cpu,
        gpu_utilisation_percent=rounded(gpu.utilisation_percent),
        energy_per_token_j=rounded(gpu.energy_per_token_j),
        energy_missing=gpu.no_energy,
        draft_tokens=usage.draft_tokens,
        accepted_draft_tokens=usage.accepted_draft_tokens,
        draft_acceptance=rounded(metrics.draft_acceptance(run)),
    )


def _server_times(run: Run) -> ServerTimesJson:
    if not run.timed:
        return ServerTimesJson(None, None, None)
    return ServerTimesJson(rounded(run.usage.load_ms), rounded(run.usage.prefill_ms), rounded(run.usage.decode_ms))
