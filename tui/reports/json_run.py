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

    [The method](../method.md#figures) defines the figures.
    """

    inlined = ("figures",)

    side: Side
    """The side that was asked."""
    round: int
    """It counts from 1, and is 0 for a warm-up. In a watch it is the request's number."""
    warmup: bool
    """Also true for an [untimed round](../method.md#caches)."""
    purpose: Purpose
    """`quality` and `repeat` are [a quality check's](#a-quality-check). No `probe` is listed."""
    start: int
    """Which [start](../method.md#starts) of llmduel's own servers it ran in, from 1."""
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
    """The [kinds of loss](../truncation.md#kinds-of-loss)."""
    model_loaded: bool
    """Whether the server loaded its model inside this run."""
    prompt: PromptJson
    """Whether the prompt reached the model."""
    cache: CacheJson | None
    """[What became of the prompt cache](../commands/watch.md#why-the-prompt-cache-was-missed), in a watch and from a
    conversation's second turn."""
    server: ServerTimesJson
    """The times that the server gave."""
    gpus: list[int]
    """The indexes of this side's GPUs on this machine."""
    gpu_power_includes_cpu: bool
    """True on an AMD APU."""
    energy_missing: NoEnergyCause | None
    """[The reason](../method.md#energy-per-token) for no energy."""
    draft_tokens: int | None
    accepted_draft_tokens: int | None
    """The server's counts for speculative decoding."""


def run_json(run: Run, part: Duel) -> RunJson:
    ended, failure, usage, peaks = run.ended, run.failure, run.usage, run.peaks
    asked, gpu = run.request, metrics.gpu_use(run)
    return RunJson(
        side=run.side,
        round=run.started.round,
        warmup=run.started.purpose == "warmup",
        purpose=run.started.purpose,
        start=run.start,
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
        gpus=sorted(peaks.gpus),
        gpu_power_includes_cpu=gpu.includes_cpu,
        energy_missing=gpu.no_energy,
        draft_tokens=usage.draft_tokens,
        accepted_draft_tokens=usage.accepted_draft_tokens,
    )


def _server_times(run: Run) -> ServerTimesJson:
    if not run.timed:
        return ServerTimesJson(None, None, None)
    return ServerTimesJson(rounded(run.usage.load_ms), rounded(run.usage.prefill_ms), rounded(run.usage.decode_ms))
