"""A watch, live or replayed: the server's gauges, the app's requests, the graphs and the warning that matters most."""

import os
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Size

from backends.analysis.prompts.conversation import Conversation
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.commands import main_findings
from backends.commands.watch.requests import watch_of
from backends.config.loading import Config
from backends.duel.comparison import Comparison
from backends.model.errors import UsageError, sentence
from backends.model.events import AnyEvent, now
from backends.model.observations import Embedding
from backends.prompts.saving import save_request
from tui import wording
from tui.colours import side_style
from tui.commands.watch import report as words
from tui.commands.watch.embedding_screen import EmbeddingScreen
from tui.commands.watch.headline import headline
from tui.commands.watch.request_list import RequestList
from tui.commands.watch.request_screen import REQUEST_KEYS, RequestScreen
from tui.keys import bind, key_name
from tui.screens.panes import PanesScreen
from tui.screens.replay import ReplayScreen
from tui.widgets.boxes import TITLE_MARGIN, boxed
from tui.widgets.context_rows import context_rows
from tui.widgets.gauges import resource_rows, speed_rows
from tui.widgets.key_row import KeyRow
from tui.widgets.rows import Rows
from tui.widgets.spans import Row, labelled, padded, shortened, spread, width_of, wrap
from tui.widgets.summary import own_load

_LEAST_LIST, _OTHER_ROWS = 12, 10
"""Before graphs may take any rows; and the top line, the gauges, the summary and the keys."""
_ABREAST_FROM, _GAP = 110, 4
_WIDEST_TEXT = 72
_FAR = 10**6

_LIST_KEYS = (
    bind("open_request", "Open", "Show the request's reply and findings, and where its tokens go"),
    *REQUEST_KEYS,
    bind("results", "Results", "Show the totals, every finding with its fix, and the heat"),
    bind("page_up", "Page up", "Go up a page", "page(-1)", show=False),
    bind("page_down", "Page down", "Go down a page", "page(1)", show=False),
    bind("top", "Top", "Go to the oldest request that is kept", f"move(-{_FAR})", show=False),
    bind("follow", "Follow", "Follow the newest request again", f"move({_FAR})"),
    # Like the keys above, or else an Enter that follows at once would overtake the move.
    Binding("up", "move(-1)", show=False, priority=True),
    Binding("down", "move(1)", show=False, priority=True),
    Binding("pageup", "page(-1)", show=False, priority=True),
    Binding("pagedown", "page(1)", show=False, priority=True),
)


class WatchView(PanesScreen):
    """It keeps the panes' beat, and has the list in their place."""

    AUTO_FOCUS = ""
    subject = "The watch"
    privacy = ""
    _found: Sequence[str] = ()

    def compose(self) -> ComposeResult:
        self.panes, self.gauges, self.requests = [], Rows("gauges"), RequestList()
        yield from (self.status, self.gauges, self.requests, self.dashboard, self.summary, self.controls, KeyRow())

    def _place_panes(self) -> None:
        """There are none."""

    def _top_line(self, end: Row = ()) -> Row:
        duel, width = self.duel, self.status.size.width
        start: Row = (("llmduel", "strong"), ("  watch", "plain"))
        if watch := watch_of(duel):
            start += ((" on ", "plain"), (wording.one_line(watch.address), "strong"))
        if busy := sum(not run.ended for run in duel.runs):
            start += ((f" · {busy:,} in progress", "plain"),)
        return spread(start, end if width_of(start + end) <= width else (), width)

    def _draw_heads(self, t: float, conversation: Conversation) -> None:
        self.gauges.fit(self._gauge_rows(t))
        if not self._has_results:
            self.requests.empty = self._welcome()
        self.requests.feed(self.duel, t)
        self.summary.fit(self._summary_rows())

    def _dashboard_room(self) -> Size:
        width, height = self.size
        return Size(width, max(0, min(height // 4, height - _LEAST_LIST - _OTHER_ROWS)))

    def _gauge_rows(self, t: float) -> list[Row]:
        duel, width = self.duel, max(self.size.width, _WIDEST_TEXT // 2)
        abreast = width >= _ABREAST_FROM
        each = (width - 4 - _GAP) // 2 if abreast else width - 4
        speed, resources = speed_rows(duel, "a", each, t)[0], resource_rows(duel, "a", each)[0]
        # The list has the flags, and a head of one height never moves it.
        flag, *more, context = context_rows(duel, "a", None, each)
        if more and (run := duel.latest("a")) and run.counted and check_prompt(run).state == "unknown":
            label, reason = wording.prompt_flag(check_prompt(run))
            (flag,) = labelled((f"{label}:", "warning"), (reason, "muted"), each, 1)
        rows = [speed, resources, context]
        if abreast:
            rows = [(*padded(speed, each + _GAP), *resources), (*padded(flag, each + _GAP), *context)]
        name = "waiting for the server"
        if backend := duel.backends.get("a"):
            model = words.figures(duel.runs[-1]).model if duel.runs else words.own_model(backend)
            label = wording.extra_label(wording.side_labels(duel)["a"], backend)
            name = " · ".join(filter(None, (label, wording.engine_name(backend), model, wording.one_line(backend.url))))
        title: Row = ((shortened(f"A  {name}", width - TITLE_MARGIN), side_style("a")),)
        return boxed([((" ", "plain"), *row) for row in rows], width, len(rows) + 2, [title])

    def _welcome(self) -> list[Row]:
        if not (watch := watch_of(self.duel)):
            return []
        address, width = wording.one_line(watch.address), min(_WIDEST_TEXT, self.size.width - 4)
        return [
            (("Point your app at ", "plain"), (address, "strong"), (". Its requests appear here.", "plain")),
            (),
            *(((f"  {setting}", "chart"),) for setting in words.client_settings(self.duel)),
            (),
            *(((line, "muted"),) for line in wrap(self.privacy, width)),
        ]

    def _draw_verdict(self) -> None:
        self._verdict_stale = False
        with self._verdict_budget.spending():
            self._found = [
                finding.summary for finding in main_findings(self.experiment) if finding.severity == "warning"
            ]

    def _summary_rows(self) -> list[Row]:
        """What stops the traffic comes before any finding."""
        duel, width = self.duel, self.status.size.width
        stopping = filter(None, (duel.ended.failure if duel.ended else None, *duel.failures.values()))
        warnings = [*(f"{sentence(each.message)} {each.advice}" for each in stopping), *self._found]
        warnings += (notice.message for notice in duel.notices)
        watch, count = watch_of(duel), ""
        if warnings and self._has_results:
            count = f"  {wording.plural(len(warnings), 'warning')} · {key_name('results')}"
        said = headline(watch) if watch and self._has_results else ""
        first, *rest = wrap(said, width - len(count)) or [""]
        top = [spread(((first, "strong"),), ((count, "warning"),), width)]
        if rest:
            top.append(((shortened(" ".join(rest), width), "strong"),))
        worst = labelled(("▲", "warning"), (wording.one_line(warnings[0]), "plain"), width, 3) if warnings else [()]
        return [*top, *worst]

    @property
    def _has_results(self) -> bool:
        return bool(self.duel.runs or self.duel.runs_shown)

    def offers(self, action: str) -> bool:
        if action in ("save_request", "duel_request"):
            return not self.duel.textless and (action == "save_request" or isinstance(self, WatchScreen))
        return action not in ("prompt", "fix") and super().offers(action)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("results", "open_request", "move", "page"):
            return self.offers(action) and self._has_results
        if action in ("save_request", "duel_request"):
            return self.offers(action) and bool(self.duel.runs)
        return self.offers(action) and not action.startswith("turn")

    def action_move(self, rows: int) -> None:
        self.requests.move(rows)

    def action_page(self, pages: int) -> None:
        self.requests.move(pages * self.requests.page)

    def on_request_list_chosen(self) -> None:
        self.action_open_request()

    def action_open_request(self) -> None:
        if isinstance(run := self.requests.current, Embedding):
            self.app.push_screen(EmbeddingScreen(self.duel, run))
        elif run:
            offered = (key.action for key in REQUEST_KEYS if self.offers(key.action))
            actions = {action: getattr(self, f"action_{action}") for action in offered}
            self.app.push_screen(RequestScreen(self.duel, run, actions))

    def _current_run(self) -> Run | None:
        """The request that the list is on. If that has no prompt to save or send, a notice says so."""
        if isinstance(current := self.requests.current, Embedding):
            self.notify("llmduel does not keep the texts of an embedding request. Pick a chat request.")
            return None
        return current

    def action_save_request(self, run: Run | None = None) -> None:
        if not ((run := run or self._current_run()) and run.request):
            return
        stem = f"request-{run.started.round}"
        names = (f"{stem}-{copy}.json" if copy > 1 else f"{stem}.json" for copy in count(1))
        path = Path(next(name for name in names if not os.path.lexists(name)))
        try:
            save_request(run.prompt, run.request.model, path)
        except UsageError as error:
            self.notify(wording.escape_controls(str(error)), severity="error", markup=False)
        else:
            self.notify(f"Saved {path} in this folder. Send it with --prompt-file {path}.", markup=False)


class WatchScreen(WatchView):
    BINDINGS: ClassVar[list[BindingType]] = [
        *_LIST_KEYS,
        bind("copy_address", "Copy address", "Copy the address for the app"),
    ]

    def __init__(self, comparison: Comparison, config: Config, privacy: str) -> None:
        nothing = Rows()
        nothing.display = False
        super().__init__(comparison.experiment, {}, nothing)
        self._comparison, self._config, self.privacy = comparison, config, privacy

    def take(self) -> Iterable[AnyEvent]:
        return self._comparison.take()

    @property
    def low_cpu_mode(self) -> bool:
        return self.duel.cpu_saturated and any(not run.ended for run in self.duel.runs)

    def moment(self) -> tuple[float, Row, Conversation]:
        return now(), self._top_line(own_load(self.duel, self.low_cpu_mode)), Conversation()

    def action_copy_address(self) -> None:
        if watch := watch_of(self.duel):
            self.app.copy_to_clipboard(watch.address)
            self.notify(f"Copied {watch.address}.", markup=False)

    def action_duel_request(self, run: Run | None = None) -> None:
        from tui.commands.watch.request_duel import RequestDuelScreen

        if run := run or self._current_run():
            self.app.push_screen(RequestDuelScreen(self._config, self._comparison.targets["a"], run))


class WatchReplayScreen(WatchView, ReplayScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        *(key for key in ReplayScreen.BINDINGS if isinstance(key, Binding) and key.id in ("back", "pause")),
        *_LIST_KEYS,
        *(
            key
            for key in ReplayScreen.BINDINGS
            if isinstance(key, Binding) and key.id not in ("back", "pause", "results")
        ),
    ]

    def moment(self) -> tuple[float, Row, Conversation]:
        return self._player.t, self._top_line(), Conversation()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self._spent(action) and super().check_action(action, parameters)
