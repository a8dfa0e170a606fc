"""A duel on one of a watched app's requests. It opens on top of the watch, which goes on beneath it."""

import asyncio
from dataclasses import replace
from typing import ClassVar

from textual.binding import BindingType

from backends.analysis.run import Run
from backends.config.loading import Config
from backends.config.plans import empty_plan
from backends.config.side_editor import SideEditor
from backends.duel.comparison import Comparison
from backends.duel.planner import Planner
from backends.engines.target import Target
from backends.model.requests import Side
from tui.keys import bind, key_name
from tui.screens.duel import DuelScreen
from tui.widgets.compositor import repaint_by_rows


class RequestDuelScreen(DuelScreen):
    """Its requests go straight to the server, and so the watch never takes them for the app's."""

    BINDINGS: ClassVar[list[BindingType]] = [
        bind("back", "Back", "Go back to the watch"),
        *DuelScreen.BINDINGS,
    ]

    def __init__(self, config: Config, watched: Target, run: Run) -> None:
        assert run.request
        model, api = run.request.model or watched.model, run.request.api
        raw = api == "completions" or bool(run.prompt.extra.get("raw"))
        # A server that the watch started is the watch's to stop.
        targets: dict[Side, Target] = {
            "a": replace(watched, model=model, api=None if raw else api, raw=raw, managed=None, strict=frozenset())
        }
        editor = SideEditor(config, [f"{watched.address.url}#{model or ''}"], targets)
        # A duel's recording would hold the app's prompt.
        save = not (config.no_save or config.no_text)
        comparison = Comparison(targets, config.timeouts, save)
        super().__init__(comparison, Planner(empty_plan(config, rounds=1, warmup=0), None), editor, None, "", config)
        self._request = f"request {run.started.round:,}", run.prompt
        repaint_by_rows(self)

    @property
    def _usual_hint(self) -> str:
        if not self.prompt.attached:
            return super()._usual_hint
        return f"Sending it uses the app's server and its prompt cache. {key_name('setup')} adds a side."

    def on_mount(self) -> None:
        self._comparison.__enter__()
        self.prompt.attach(*self._request)
        self.call_after_refresh(self._draft_changed)

    async def on_unmount(self) -> None:
        await asyncio.to_thread(self._comparison.__exit__)

    def offers(self, action: str) -> bool:
        # No command line can repeat a request that is in no file.
        return action != "command" and super().offers(action)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not super().check_action("cancel", ()) if action == "back" else super().check_action(action, parameters)

    def action_back(self) -> None:
        self.dismiss()
