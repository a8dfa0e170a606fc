"""The live screen: the panes, a prompt box, and the keys that start duels."""

import gc
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual.binding import BindingType
from textual.timer import Timer

from backends.analysis.experiment import Experiment
from backends.analysis.prompts.conversation import Conversation
from backends.commands import command_named
from backends.config.command_line import CommandLine
from backends.config.loading import Config
from backends.config.screen_command import ScreenCommand
from backends.config.side_editor import SideEditor
from backends.duel.comparison import Comparison, duel_job
from backends.duel.plan import Plan
from backends.duel.planner import Planner, larger_contexts
from backends.engines.target import ManagedServer
from backends.history import library
from backends.model.events import AnyEvent, DuelEnded, DuelStarted, now
from backends.model.invocation import Invocation
from backends.model.requests import Prompt, Side
from tui.keys import key_name
from tui.reports.view import view_of
from tui.screens.duel_keys import DUEL_KEYS
from tui.screens.panes import PanesScreen
from tui.widgets.compositor import paint_once_laid_out
from tui.widgets.prompt_box import PromptBox
from tui.widgets.spans import Row
from tui.widgets.summary import own_load, status_row
from tui.wording import side_labels, side_names

if TYPE_CHECKING:
    from tui.screens.setup import Setup

_TYPING_PAUSE_S = 0.3
_COMMAND_KEYS = {"quality": "quality", "diagnose": "explain"}
"""The commands that a key starts, each with its name on the command line."""


class DuelScreen(PanesScreen):
    AUTO_FOCUS = "PromptBox"
    BINDINGS: ClassVar[list[BindingType]] = [*DUEL_KEYS]

    def __init__(
        self,
        comparison: Comparison,
        planner: Planner,
        side_editor: SideEditor,
        first: Plan | None,
        overflow_prompt: str,
        config: Config,
    ) -> None:
        self.prompt = PromptBox(len(comparison.targets))
        super().__init__(
            comparison.experiment, {side: target.title for side, target in comparison.targets.items()}, self.prompt
        )
        self.cleared = Experiment()
        """The last duel, once it has been cleared from the screen."""
        self._chat = Conversation()
        """The planner's conversation as it may be shown: without keys."""
        self._comparison = comparison
        self._planner = planner
        self._side_editor = side_editor
        self._first = first
        self._starting = False
        self._after_download: Plan | None = None
        self._overflow_prompt = overflow_prompt
        self._typing_pause: Timer | None = None
        self._command = ScreenCommand(config, comparison, planner, side_editor)
        self.copied: CommandLine | None = None
        self._attached_path: str | None = None
        if first and first.prompt and (source := config.prompt_source).prompt_file:
            self._command.note_file(first.prompt, source.prompt_file, source.prompt)
        if not config.no_text:
            self.prompt.earlier = library.earlier_prompts()

    @property
    def _usual_hint(self) -> str:
        if len(self._comparison.targets) == 1:
            workload, why = key_name("workload"), key_name("diagnose")
            return f"Type a prompt. {workload} runs a workload, and {why} finds why it is slow."
        return f"Type a prompt, open a file with {key_name('open')}, or get a verdict with {key_name('workload')}."

    def on_mount(self) -> None:
        demo_hint = f"Press {key_name('overflow')} to send a prompt that is too long for side A and fits side B."
        self.hint = demo_hint if self._overflow_prompt else self._usual_hint
        # The first request leaves only once the screen is up, so that starting it slows no server.
        paint_once_laid_out(self, then=self._begin)

    def _begin(self) -> None:
        # The widgets and their styles last, and searching them for garbage would hold up a key for 60 ms.
        gc.freeze()
        gc.enable()
        if self._first:
            self._start(self._first)
        else:
            self._connect()

    def _connect(self) -> None:
        self._comparison.connect(start_own=not self._planner.one_at_a_time)

    def take(self) -> Iterator[AnyEvent]:
        for event in self._comparison.take():
            yield event
            self._starting &= not isinstance(event, DuelStarted)
            in_command = isinstance(event, DuelStarted | DuelEnded) and self.duel.step.command_name in _COMMAND_KEYS
            if in_command and isinstance(event, DuelStarted):
                self._announce_part()
            if isinstance(event, DuelEnded):
                self._planner.conversation.add(self._comparison.as_sent)
                self._chat.add(self.duel)
                self._draft_changed()
                ends_command = in_command and not event.more
                if ends_command and self.is_current and not (event.cancelled or event.failure or self.prompt.text):
                    self.call_after_refresh(self.action_results)
        if self._after_download and not self._downloading:
            self._start(self._after_download)

    def _announce_part(self) -> None:
        """Says what a command turns to after its first part."""
        place = len(self.experiment.parts) - 1
        if place and (said := view_of(self.experiment).announcement(self.experiment, place)):
            self.notify(said, markup=False)

    def moment(self) -> tuple[float, Row, Conversation]:
        status = status_row(
            self.experiment, self._planner.mode, self.status.size.width, own_load(self.duel, self.low_cpu_mode)
        )
        return now(), status, self._chat

    @property
    def kept_chat(self) -> Conversation | None:
        goes_on = self.duel.turn > 1 if self.duel.started else self._planner.conversing
        return self._chat if goes_on and self._chat.turn else None

    @property
    def to_report(self) -> Experiment:
        return self.cleared if self.kept_chat and not self.duel.started else self.experiment

    @property
    def low_cpu_mode(self) -> bool:
        return self.duel.running and self.duel.cpu_saturated

    @property
    def _downloading(self) -> bool:
        return any(wait.download for wait in self.duel.loading.values())

    def _start(self, plan: Plan | None) -> None:
        """A duel ends whatever came before it, so it waits for a download, which would have to begin again."""
        if plan:
            self._planner.last = plan
            self._after_download = plan if self._downloading else None
            if self._after_download:
                self.notify("The duel starts once the download has finished.")
            else:
                self._comparison.invocation = self._invocation(plan)
                self._comparison.start(duel_job(plan))
            self._starting = True
            self.wake()

    def _draft(self) -> Plan:
        return self._planner.next(self.prompt.attached, self.prompt.text if self.prompt.text.strip() else "")

    def _draft_changed(self) -> None:
        self.prompt.continue_with(self._planner.next_turn)
        self.wake()
        if self._typing_pause:
            self._typing_pause.stop()
        self._typing_pause = self.set_timer(_TYPING_PAUSE_S, lambda: self._comparison.count_draft(self._draft()))

    def offers(self, action: str) -> bool:
        if action.startswith("restart('"):
            return any(action == f"restart('{side}')" for side in self._managed)
        return {
            "overflow": bool(self._overflow_prompt),
            "mode": not self._planner.one_at_a_time and len(self._comparison.targets) > 1,
            "quality": len(self._comparison.targets) > 1,
            "diagnose": len(self._comparison.targets) == 1,
            "restart_pane": bool(self._managed),
            "logs": bool(self._managed),
        }.get(action, super().offers(action))

    @property
    def _managed(self) -> dict[Side, ManagedServer]:
        return {side: target.managed for side, target in self._comparison.targets.items() if target.managed}

    @property
    def _focused_side(self) -> Side | None:
        return next((pane.side for pane in self.panes if pane.has_focus_within), None)

    @property
    def _idle(self) -> bool:
        between_parts = self.duel.ended is not None and self.duel.ended.more
        return not (self.duel.running or between_parts or self._starting)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        match action:
            case "cancel":
                return not self._idle or self._downloading
            case "skip":
                return self.duel.cooling is not None
            case "fix":
                return self._can_fix
            case "repeat":
                return self._idle and self._planner.last is not None
            case "restart":
                return bool(parameters) and parameters[0] in self._managed
            case "restart_pane":
                return self._focused_side in self._managed
            case "clear" | "setup":
                return self._idle
            case "quality" | "diagnose":
                return self._idle and self.offers(action) and not self._downloading
        return super().check_action(action, parameters)

    @property
    def _can_fix(self) -> bool:
        if self.duel.step.command_name == "diagnose":
            # It would repeat the prompt that came before.
            return False
        return bool(self.duel.fitting_length or (self._idle and larger_contexts(self.duel)))

    def on_text_area_changed(self) -> None:
        self._draft_changed()

    def on_prompt_box_submitted(self) -> None:
        if self._planner.conversing and self.duel.running:
            self.notify(
                f"The sides are still replying. Wait, or press {key_name('cancel')} to stop them.", markup=False
            )
            return
        plan = self._draft()
        if self.prompt.attached:
            typed = self.prompt.text if self.prompt.text.strip() else None
            self._command.note_file(plan.prompt, self._attached_path, typed)
        self._start(plan)
        self.prompt.remember()
        self.prompt.reset()

    def action_cancel(self) -> None:
        self._comparison.cancel()
        self._starting, self._after_download = False, None
        self.wake()

    def action_overflow(self) -> None:
        self._start(self._planner.fresh(Prompt(), self._overflow_prompt))

    def action_repeat(self) -> None:
        self._start(self._planner.repeat())

    def action_fix(self) -> None:
        if not (fitted := self._planner.fitted(self.duel)):
            self._planner.enlarge_context(self.duel)
        self._start(fitted or self._planner.repeat())

    def action_skip(self) -> None:
        self._comparison.skip_cooling()

    def action_noise(self) -> None:
        self._start(self._planner.noise())

    def action_quality(self) -> None:
        self._run_command("quality")

    def action_diagnose(self) -> None:
        self._run_command("diagnose")

    def _run_command(self, name: str) -> None:
        plan = replace(self._planner.usual, rounds=None, warmup=1, noise=False, mode="alternating", on=Plan.on)
        self._comparison.invocation = self._invocation(plan, _COMMAND_KEYS[name])
        self._comparison.start(command_named(name).screen_job(self._planner.usual, self._comparison.targets["a"].raw))
        self._starting = True
        self.wake()

    def action_converse(self) -> None:
        self._planner.conversing = not self._planner.conversing
        self._draft_changed()
        self.draw()

    def action_open(self) -> None:
        from tui.screens.open_file import OpenFileScreen

        def attach(opened: tuple[Path, Prompt] | None) -> None:
            if opened:
                path, prompt = opened
                self._attached_path = str(path)
                self.prompt.attach(path.name, prompt)
                self.prompt.focus()
                self._draft_changed()

        self.app.push_screen(OpenFileScreen(self._comparison.targets["a"].raw), attach)

    def action_mode(self) -> None:
        self._planner.switch_mode()
        self.draw()

    def action_restart(self, side: Side) -> None:
        self._start(self._planner.restarted(side))

    def action_restart_pane(self) -> None:
        if side := self._focused_side:
            self.action_restart(side)

    def action_logs(self) -> None:
        from tui.screens.log import LogScreen

        logs = {side: partial(self._comparison.log_of, side) for side in self._managed}
        self.app.push_screen(LogScreen(logs, side_names(self.duel)))

    def action_history(self) -> None:
        from tui.screens.history import HistoryScreen

        self.app.push_screen(HistoryScreen())

    def action_command(self) -> None:
        from tui.screens.command import CommandScreen

        self.copied = self._command.line(self._planner.present())
        self.app.push_screen(CommandScreen(self.copied))

    def _invocation(self, plan: Plan, command: str = "") -> Invocation:
        """What is recorded as the command that repeats this duel."""
        if not self.offers("command"):
            return Invocation(gap="request")
        return self._command.invocation(plan, command)

    def action_workload(self) -> None:
        from tui.screens.workloads import WorkloadScreen

        def run(name: str | None) -> None:
            self._start(self._planner.workload(name, self._comparison.targets["a"].raw) if name else None)

        self.app.push_screen(WorkloadScreen(), run)

    def action_setup(self) -> None:
        from tui.screens.setup import SetupScreen

        planner = self._planner
        self._side_editor.seen = dict(self.duel.backends)
        entries = self._side_editor.entries(planner.overrides)
        labels = side_labels(self.duel)
        self.app.push_screen(
            SetupScreen(self._side_editor, entries, labels, planner.rounds, planner.system),
            self._set_up,
        )

    def _set_up(self, setup: "Setup | None") -> None:
        if setup:
            self._side_editor.adopt(setup.change)
            self._planner.set_up(setup.rounds, setup.system)
            for conversation in (self._planner.conversation, self._chat):
                conversation.hand_over(setup.change.sources, setup.change.changed)
            self._comparison.change_to(setup.change.targets)
            self.prompt.address(len(setup.change.targets))
            self._connect()
            self._clear()
            self.duel.forget_backends()
            self.hint = self._usual_hint
            if self.kept_chat:
                repeat, clear = key_name("repeat"), key_name("clear")
                self.hint = f"The conversation is kept. {repeat} resends the last prompt; {clear} starts over."
            for pane in self.panes:
                if target := setup.change.targets.get(pane.side):
                    pane.url = target.title
            self.draw()

    def action_clear(self) -> None:
        self.prompt.reset()
        self._planner.forget()
        self._chat = Conversation()
        self.hint = self._usual_hint
        self._clear()

    def _clear(self) -> None:
        if self.duel.started:
            self.cleared = self.experiment.snapshot()
        self.experiment.clear()
        # A against itself has two sides, however many there are.
        self.duel.sides = tuple(self._comparison.targets)
        self._draft_changed()
        self.draw()

    def action_editor(self) -> None:
        self.prompt.toggle_editor()
        self.prompt.focus()
