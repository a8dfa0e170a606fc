"""`llmduel watch`: its screen, or a line for each request."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.text import Text

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.run import Run
from backends.commands import main_findings
from backends.commands.watch.job import watch_job
from backends.commands.watch.requests import Listed, watch_of
from backends.commands.watch.textless import textless
from backends.config.invocation import invocation_of
from backends.config.keys import Keys
from backends.config.loading import Config, load_keys
from backends.config.sides import named_sides
from backends.duel.comparison import Comparison
from backends.model import events
from backends.model.errors import ExitStatus, Failure, UsageError, sentence
from backends.model.observations import Embedding
from backends.proxy.messages import Access
from backends.recordings.format import recordings_folder
from backends.recordings.textless import without_details
from backends.system.ipc import ENDING_SIGNALS
from tui import wording
from tui.cli.live import has_terminal
from tui.cli.queued_output import queued
from tui.cli.results import conclude, result_console, writes_json
from tui.cli.sides import new_comparison
from tui.cli.startup import imports_without_gc, signals_calling
from tui.commands.watch import report as words
from tui.commands.watch.report import WatchReport
from tui.reports.privacy import redacted

_TICK_S = 0.1
_STUCK_S = 5
_FAILURE_CHARS = 200
_FINDINGS_S = 5
"""How often findings are sought, unless a request brings a new flag."""


VIEW = WatchReport()


@writes_json
def watch(config: Config) -> ExitStatus:
    keys = load_keys() if has_terminal(config) else None
    comparison = new_comparison(config, named_sides(config), record_as=textless if config.no_text else None)
    if not (target := comparison.targets["a"]).managed and target.strict:
        raise UsageError(
            f"--{min(target.strict)} works only on a server that llmduel starts: a watch never changes a request.",
            "Set it on the server or in the app, or let llmduel start one, as in `llmduel watch ollama@0.20.7`.",
        )
    comparison.invocation = invocation_of(config)
    experiment, stop = comparison.experiment, _Stop()
    experiment.private = config.no_text and keys is None
    with signals_calling(stop.ask):
        with contextlib.ExitStack() as outputs:
            if keys is None:
                outputs.enter_context(queued("stderr"))
                outputs.enter_context(queued("stdout"))
            crashed = _watch_to_the_end(comparison, config, keys, stop.asked)
        try:
            _summarise(comparison, config)
        finally:
            stop.concluding_since = time.monotonic()
            with queued("stderr"):
                status = conclude(config, experiment, interrupted=False)
    return ExitStatus.BACKEND_FAILED if crashed else status


class _Stop:
    """What a signal does. A second one must not cost the JSON, unless that is stuck in a pipe that nobody reads."""

    def __init__(self) -> None:
        self.asked = threading.Event()
        self.concluding_since = math.inf

    def ask(self) -> None:
        self.asked.set()
        if time.monotonic() - self.concluding_since > _STUCK_S:
            os._exit(ExitStatus.INTERRUPTED)


def _watch_to_the_end(comparison: Comparison, config: Config, keys: Keys | None, stop: threading.Event) -> bool:
    """Whether the screen failed."""
    crashed, lines = False, Lines(comparison.experiment, result_console(config))
    with comparison:
        comparison.start(watch_job(Access(*config.listen, config.allow_host, config.allow_all_routes)))
        if _wait_until_ready(comparison, lines, stop):
            duel = comparison.duel
            lines.say(_opening(duel, config))
            if keys is None:
                while not (duel.over or stop.wait(_TICK_S)):
                    lines.follow(comparison.take())
                comparison.cancel()
                while not duel.over:
                    lines.follow(comparison.take())
                    time.sleep(_TICK_S / 5)
            else:
                crashed = _on_screen(comparison, config, keys)
    if (ended := comparison.duel.ended) and ended.usage_error and ended.failure:
        raise UsageError(ended.failure.message, ended.failure.advice)
    comparison.experiment.private = config.no_text
    return crashed


def _wait_until_ready(comparison: Comparison, lines: "Lines", stop: threading.Event) -> bool:
    """Whether an app can now be pointed at the watch. What follows its start is left for the screen or the lines."""
    while not (comparison.duel.over or stop.wait(_TICK_S / 5)):
        for event in comparison.take():
            if isinstance(event, events.DuelStarted) and not comparison.duel.failures:
                return True
            if isinstance(event, events.BackendLoading | events.Noticed):
                lines.follow([event])
    return False


def _summarise(comparison: Comparison, config: Config) -> None:
    from tui.reports.terminal import closing_table

    lines = Lines(comparison.experiment, result_console(config))
    with queued("stderr"), queued("stdout"):
        lines.say(Text(), closing_table(comparison.experiment))
        if comparison.recorder and comparison.recorder.path:
            lines.say(Text(f"Recorded in {comparison.recorder.path}", "dim"))


def _on_screen(comparison: Comparison, config: Config, keys: Keys) -> bool:
    """Whether the screen failed."""
    with imports_without_gc():
        from tui.app import DuelApp
        from tui.commands.watch.screen import WatchScreen

    handlers = {number: signal.getsignal(number) for number in ENDING_SIGNALS}
    (app := DuelApp(WatchScreen(comparison, config, _privacy(config)), keys, config.no_text)).run()
    # The screen's loop leaves the default handlers, under which one more ctrl+c would cost the JSON.
    for number, handler in handlers.items():
        signal.signal(number, handler)
    return app.return_code == 1


def _privacy(config: Config) -> str:
    if config.no_save:
        return "Nothing is recorded."
    if config.no_text:
        return f"The recording, in {recordings_folder()}, holds no prompts or replies."
    return (
        f"The recording holds your real prompts and replies. It is in {recordings_folder()}, and only you can read it. "
        "--no-text leaves them out, and --no-save records nothing."
    )


def _opening(duel: Duel, config: Config) -> Text:
    watch = watch_of(duel)
    assert watch
    address = watch.address
    settings = "".join(f"  {setting}\n" for setting in words.client_settings(duel))
    privacy = wording.escape_controls(_privacy(config))
    return Text.assemble("Point your app at ", (address, "bold"), f"\n{settings}{privacy}\nctrl+c ends the watch.")


class Lines:
    """A line for each request once all is known of it, and each finding when it first appears."""

    def __init__(self, experiment: Experiment, console: Console) -> None:
        self._experiment, self._console = experiment, console
        self._open: dict[int, Run] = {}
        self._found: set[tuple[str, str | None]] = set()
        self._embedding_states: set[str] = set()
        self._flags: set[str] = set()
        self._findings_due: float | None = None
        self._server = ""
        self._failure: Failure | None = None

    def say(self, *parts: RenderableType) -> None:
        # A terminal that has gone away must end neither the app's traffic nor the JSON.
        with contextlib.suppress(OSError):
            for part in parts:
                self._console.print(part, soft_wrap=isinstance(part, Text), crop=False)

    def follow(self, taken: Iterable[events.AnyEvent]) -> None:
        duel = self._experiment.duel
        for event in taken:
            match event:
                case events.RunStarted():
                    self._open[event.run] = duel.runs[-1]
                case events.RunSettled() if run := self._open.pop(event.run, None):
                    self._tell_request(run, duel.private)
                case events.Embedded():
                    self._tell_embedding(event.embedding)
                case events.BackendLoading(starting=True):
                    self.say(Text(f"{wording.waiting_for(event).capitalize()}.", "dim"))
                case events.BackendSeen() if (server := wording.engine_name(event.backend)) != self._server:
                    self._server, self._failure, model = server, None, words.own_model(event.backend)
                    place = wording.one_line(event.backend.url)
                    if model:
                        place += f", with the model {model}"
                    self.say(Text(f"The server is {server} at {place}.", "dim"))
                case events.BackendFailed() | events.Noticed() if event.failure != self._failure:
                    self._failure = event.failure
                    failure = without_details(event.failure) if duel.private else event.failure
                    self._tell("warning", f"{sentence(failure.message)} {failure.advice}")
        if self._findings_due and events.now() >= self._findings_due:
            self._tell_findings()

    def _tell_request(self, run: Run, private: bool) -> None:
        self.say(_line(run, private))
        self._findings_due = self._findings_due or events.now() + _FINDINGS_S
        if not self._flags.issuperset(run.flags or ()):
            self._flags.update(run.flags or ())
            self._tell_findings()

    def _tell_embedding(self, embedding: Embedding) -> None:
        self.say(_line(embedding, private=False))
        if embedding.state not in self._embedding_states:
            self._embedding_states.add(embedding.state)
            self._tell_findings()

    def _tell_findings(self) -> None:
        self._findings_due = None
        for finding in main_findings(redacted(self._experiment)):
            if (finding.code, finding.side) not in self._found:
                self._found.add((finding.code, finding.side))
                self._tell(finding.severity, f"{finding.code}: {finding.message} {finding.advice}")

    def _tell(self, label: str, text: str) -> None:
        style = "bold yellow" if label == "warning" else ""
        self.say(Text.assemble((label, style), " ", wording.one_line(text, 2000)))


def _line(run: Listed, private: bool) -> Text:
    own = words.figures(run)
    figures = f"{own.time}  {'#' + own.number:<4} {own.model}  sent {own.sent:>6}  read {own.read:>6}"
    if isinstance(run, Run):
        figures += f"  cached {own.cached:>4}  ctx {own.ctx:>4}  TTFT {own.ttft:>8}  {own.tps:>5} tok/s"
    said = [(flag, "bold yellow") for flag in words.flags(run)] + [(note, "dim") for note in words.notes(run)]
    if isinstance(run, Run) and (failure := run.failure):
        said.append((wording.one_line(failure.summary if private else failure.message, _FAILURE_CHARS), ""))
    return Text.assemble(figures, *((f"  {text}", style) for text, style in said))
