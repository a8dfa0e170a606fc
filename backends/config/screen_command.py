"""The command line that repeats what was set up on the live screen, where prompts are typed and sides are changed."""

from backends.config.command_line import CommandLine, Texts, command_line
from backends.config.loading import Config, new_layer
from backends.config.side_editor import SideEditor
from backends.duel.comparison import Comparison
from backends.duel.plan import Plan
from backends.duel.planner import Planner
from backends.model.invocation import Invocation
from backends.model.requests import Message, Prompt, Side


class ScreenCommand:
    def __init__(self, config: Config, comparison: Comparison, planner: Planner, side_editor: SideEditor) -> None:
        self._config = config
        self._comparison = comparison
        self._planner = planner
        self._side_editor = side_editor
        self._from_files: dict[Message, Texts] = {}
        """By a prompt's last message: the file that it came from, and what was typed after it."""

    def note_file(self, prompt: Prompt, path: str | None, typed: str | None) -> None:
        """The line then names the file, in the place of its text."""
        self._from_files[prompt.messages[-1]] = Texts(None, path, typed)

    def line(self, plan: Plan) -> CommandLine:
        return command_line(self._config, self._names, self._comparison.targets, plan, self._texts(plan))

    def invocation(self, plan: Plan, command: str = "") -> Invocation:
        """The line for a duel's recording. That keeps the text, which a report can then leave out."""
        if plan.turn > 1:
            return Invocation(gap="conversation")
        with_text = self._config.with_layers([*self._config.layers, new_layer(no_text=False)])
        names = self._names
        texts = Texts() if command else self._texts(plan)
        line = command_line(with_text, names, self._comparison.targets, plan, texts, command)
        servers = dict.fromkeys(name.partition("#")[0] for name in names.values())
        backends = tuple(server for server in servers if server in self._config.backends)
        return Invocation(line.words, backends=backends, lacks_keys=line.lacks_keys)

    @property
    def _names(self) -> dict[Side, str]:
        return {side: f"{entry.server}#{entry.model}" for side, entry in self._side_editor.entries({}).items()}

    def _texts(self, plan: Plan) -> Texts:
        if not plan.prompt:
            return Texts(self._planner.system)
        last = plan.prompt.messages[-1]
        sent = self._from_files.get(last) or Texts(prompt=last.content)
        return Texts(self._planner.system, sent.prompt_file, sent.prompt)
