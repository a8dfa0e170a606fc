"""A watch in words: where to point the app, each request's figures, and what they all come to."""

from collections.abc import Iterator
from typing import NamedTuple

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings.cache import NOTICEABLE_MS
from backends.analysis.prompts import lost_text
from backends.analysis.prompts.truncation import PromptCheck, check_prompt
from backends.analysis.run import Run
from backends.analysis.setups.labels import plain_name
from backends.analysis.speed import metrics
from backends.analysis.speed.figures import DECODE, TTFT
from backends.analysis.speed.summary import summarise
from backends.commands.watch.embeddings import sent_tokens
from backends.commands.watch.requests import Listed, Requests, Watching, watch_of
from backends.commands.watch.totals import Watch, cached_share
from backends.model.observations import Backend, Embedding
from backends.model.reasons import CountMethod, PassCause
from tui import wording
from tui.commands.watch.headline import headline, share
from tui.commands.watch.json_types import EmbeddingsJson, FlagJson, PassedJson, WatchJson
from tui.reports.figure_words import side_text
from tui.reports.json_object import rounded
from tui.reports.tables import Row, Table
from tui.reports.view import Account, HistoryRow, View
from tui.wording import DASH, plural

_FLAGS = {
    "truncated": "TRUNCATED",
    "rejected_too_long": "TOO LONG",
    "thermal_throttle": "THROTTLED",
    "context_shift": "context shifted",
    "model_loaded": "model reloaded",
    "stopped_at_window": "context full",
}
"""The names of flags. Any other flag is its code with spaces."""
_ENDINGS = {"cancelled": "hung up", "empty": "no text", "incomplete": "INCOMPLETE", "error": "FAILED"}
_LISTED = 10
_TIME_OF_DAY = slice(11, 19)
"""The hours, minutes and seconds of a date in ISO 8601."""


class Figures(NamedTuple):
    number: str
    time: str
    model: str
    sent: str
    read: str
    cached: str
    ctx: str
    ttft: str
    tps: str


TITLES = Figures("#", "time", "model", "sent", "read", "cached", "ctx", "TTFT", "tok/s")
OF_REPLIES = ("cached", "ctx", "ttft", "tps")
"""The figures that an embedding request does not have."""


def client_settings(duel: Duel) -> list[str]:
    assert isinstance(duel.step, Watching)
    address, base = wording.one_line(duel.step.address), wording.one_line(duel.step.openai_base)
    openai = f"OPENAI_BASE_URL={address}{base}"
    if base != "/v1":
        # The other clients add routes of their own, which such a server does not have.
        return [openai]
    return [f"OLLAMA_HOST={address}", openai, f"ANTHROPIC_BASE_URL={address}"]


def own_model(backend: Backend) -> str:
    """For a server that llmduel started: the name under which the app can ask for its model."""
    return wording.one_line(backend.model, 80) if backend.origin else ""


def figures(run: Listed) -> Figures:
    if isinstance(run, Embedding):
        return _embedding_figures(run)
    check, use, request = check_prompt(run), lost_text.context_use(run), run.request
    model = (request and request.model) or (run.backend and run.backend.model) or DASH
    cached = cached_share(run)
    return Figures(
        number=str(run.started.round),
        time=wording.one_line(request.date[_TIME_OF_DAY]) if request else DASH,
        model=wording.one_line(model, 80),
        sent=f"{wording.about(check.exact)}{check.sent:,}" if check.sent and not _misleads(run, check) else DASH,
        read=f"{check.read:,}" if check.read else DASH,
        cached=DASH if cached is None else share(cached),
        ctx=f"{use[0] / use[1]:.0%}" if use else DASH,
        ttft=wording.duration(metrics.ttft_ms(run)),
        tps=wording.rate(metrics.decode_tps(run), metrics.output_tokens_exact(run)),
    )


def _misleads(run: Run, check: PromptCheck) -> bool:
    """Beside the server's count, an estimate that is lower is wrong, and a blind one would pass for a truncation."""
    blind = bool(run.counted and run.counted.count.method is CountMethod.LENGTH)
    return check.underestimated or (blind and check.state == "unknown" and bool(check.read))


def flag_name(code: str) -> str:
    return _FLAGS.get(code, code.replace("_", " "))


def _is_slight(run: Run, code: str) -> bool:
    """Whether this is a loss of the cache that cost too little time to warn of."""
    cache = run.cache
    return bool(cache and cache.code == code and cache.most_ms is not None and cache.most_ms < NOTICEABLE_MS)


def flags(run: Listed) -> list[str]:
    """What went wrong with a request, the worst first."""
    if isinstance(run, Embedding):
        return _embedding_flags(run)
    found = [flag_name(code) for code in run.flags or () if not _is_slight(run, code)]
    if (ended := run.ended) and not run.ok and not ended.refusal:
        status = f" {ended.http_status}" if ended.http_status and ended.http_status >= 400 else ""
        found.insert(0, _ENDINGS[ended.status] + status)
    return found


def notes(run: Listed) -> list[str]:
    """What qualifies a request's figures."""
    if isinstance(run, Embedding):
        return _embedding_notes(run)
    said = [flag_name(code) for code in run.flags or () if _is_slight(run, code)]
    if run.loaded_model and "model_loaded" not in (run.flags or ()):
        said.append("model load")
    if not run.streamed:
        total_ms = metrics.total_ms(run)
        said.append(f"{total_ms / 1000:,.1f} s, not streamed" if total_ms else "not streamed")
    if run.ok and run.flags is not None and check_prompt(run).state == "unknown":
        said.append("prompt not checked")
    return said


def _embedding_figures(embedding: Embedding) -> Figures:
    sent = sent_tokens(embedding)
    return Figures(
        number=f"e{embedding.number}",
        time=wording.one_line(embedding.date[_TIME_OF_DAY]) or DASH,
        model=wording.one_line(embedding.model, 80) or DASH,
        sent=f"~{sent:,}" if sent else DASH,
        read=f"{embedding.read:,}" if embedding.read else DASH,
        cached=DASH,
        ctx=DASH,
        ttft=DASH,
        tps=DASH,
    )


def _embedding_flags(embedding: Embedding) -> list[str]:
    if embedding.state == "truncated":
        return ["TRUNCATED" if embedding.inputs == 1 else f"{embedding.cut:,} of {embedding.inputs:,} TRUNCATED"]
    if embedding.state == "failed":
        return [f"FAILED {embedding.http_status or ''}".rstrip()]
    return ["TOO LONG"] if embedding.state == "rejected" else []


def _embedding_notes(embedding: Embedding) -> list[str]:
    if embedding.state == "unknown":
        return ["not checked"]
    return [plural(embedding.inputs, "embedding")] if embedding.state == "intact" else []


class WatchReport(View):
    json_key = "watch"
    replay_screen = "tui.commands.watch.screen:WatchReplayScreen"

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        return headline(_totals(experiment))

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        duel, watch = experiment.duel, _totals(experiment)
        assert isinstance(duel, Requests)
        rows = [Row((wording.one_line(route, 80), f"{count:,}", cause.words)) for route, cause, count in _passed(watch)]
        passed = Table(("route", "requests", "why"), rows, range(1, 2))
        return Account(
            summary=list(_sentences(duel, watch)),
            method=f"a watch of {plural(duel.arrived, 'request')}",
            figures=_requests_table(duel),
            sections={"Other requests, passed on without a check": passed} if rows else {},
        )

    def method(self, experiment: Experiment) -> list[str]:
        return [
            "llmduel stood between an app and its server, passed the app's requests on, and timed them as they passed.",
            "The app chose the prompts and their timing, so the command repeats the watch and not the requests.",
        ]

    def json(self, experiment: Experiment) -> WatchJson:
        watch = _totals(experiment)
        embeddings = watch.embeddings
        return WatchJson(
            address=watch.address,
            requests=watch.requests,
            statuses=dict(watch.statuses),
            prompts=dict(watch.prompts),
            models=dict(watch.models),
            read_tokens=watch.read_tokens,
            output_tokens=watch.output_tokens,
            cached_tokens=watch.cached_tokens if watch.with_cached_count else None,
            cached_share=rounded(watch.cached_share),
            without_cached_count=watch.without_cached_count,
            embeddings=EmbeddingsJson(dict(embeddings.states), embeddings.inputs, embeddings.cut_inputs),
            flags={
                code: FlagJson(hits.count, hits.first.started.round, hits.latest.started.round)
                for code, hits in watch.hits.items()
            },
            passed=[PassedJson(route, cause, count) for route, cause, count in _passed(watch)],
        )

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        return usual._replace(sent="watch")


def _totals(experiment: Experiment) -> Watch:
    watch = watch_of(experiment.duel)
    assert watch
    return watch


def _passed(watch: Watch) -> list[tuple[str, PassCause, int]]:
    return [(route or DASH, cause, count) for (cause, route), count in watch.passed.most_common()]


def _sentences(duel: Duel, watch: Watch) -> Iterator[str]:
    if watch.read_tokens:
        cached = f", {watch.cached_tokens:,} of them from its cache," if watch.with_cached_count else ""
        yield f"The server read {plural(watch.read_tokens, 'prompt token')}{cached} and wrote {watch.output_tokens:,}."
    if watch.without_cached_count and watch.with_cached_count:
        yield f"It gave no count of cached tokens for {plural(watch.without_cached_count, 'request')}."
    elif watch.without_cached_count:
        yield "It does not say how many came from its cache, so llmduel can tell a miss only by the prefill time."
    if unknown := watch.embeddings.states["unknown"]:
        yield f"llmduel could not tell whether {plural(unknown, 'embedding request')} had an input cut short."
    own = summarise(duel, "a")
    if own.value(DECODE) or own.value(TTFT):
        which = "the chat requests" if watch.embeddings.states else "these requests"
        if len(duel.runs) < watch.requests:
            which = f"the latest {len(duel.runs):,}"
        speed = wording.rate(own.value(DECODE), own.is_exact(DECODE))
        yield f"Median of {which}: TTFT {side_text(TTFT, own)}, {speed} tok/s."


def empty_columns(watch: Watch) -> tuple[str, ...]:
    """The figures that no request has."""
    if not watch.requests:
        return OF_REPLIES
    return () if watch.with_cached_count else ("cached",)


def _requests_table(duel: Requests) -> Table:
    watch, requests = duel.watch, duel.listed(_LISTED)
    left_out = {*empty_columns(watch)}
    if not (watch.has_several_models or len({plain_name(figures(run).model) for run in requests}) > 1):
        left_out.add("model")
    # With every column, 80 characters leave the flags no room.
    columns = [name for name in Figures._fields if name not in (left_out or {"time"})]
    rows = []
    for run in requests:
        own = figures(run)
        cells = [getattr(own, name) for name in columns]
        remarks = ", ".join([*flags(run), *notes(run)])
        rows.append(Row((*cells, remarks), "differs" if flags(run) else "main"))
    caption = f"The first request with each flag, and the latest {_LISTED}." if len(rows) < duel.arrived else ""
    header = (*(getattr(TITLES, name) for name in columns), "flags")
    return Table(header, rows, range(columns.index("sent"), len(columns)), caption)
