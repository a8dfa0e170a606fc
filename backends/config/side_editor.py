"""The sides as text that can be edited on the screen, and the targets that an edit comes to."""

import asyncio
import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import Struct

from backends.config import values
from backends.config.loading import Config, new_layer
from backends.config.sides import is_started, model_of, target_of
from backends.config.trust import Question
from backends.engines.api_keys import KEYS
from backends.engines.detect import detect
from backends.engines.target import Target
from backends.launch.downloads import Download
from backends.launch.launcher import Launcher, missing_downloads, spec_of
from backends.launch.models import local_models
from backends.launch.spec import LaunchSpec
from backends.model.errors import UsageError
from backends.model.observations import Backend
from backends.model.requests import SIDES, Settings, Side
from backends.model.settings import checked_setting
from backends.model.setup import SERVER_DEFAULT

# These were given for one server, and say nothing of the next. Above all, its key must not travel.
_OF_ONE_SERVER = (
    "server",
    "label",
    "api_key",
    "api",
    "tokenizer",
    "process",
    "exporter",
    "bandwidth",
    "args",
    "env",
    "like",
)


@dataclass(frozen=True)
class Entry:
    server: str
    model: str = ""
    settings: str = ""
    key: str = field(default="", repr=False)
    """Empty keeps the one that this server has."""
    was: Side | None = None
    """The present side that it stands for, or is a copy of. None is the side with its letter."""
    copy: bool = False


class Change(Struct):
    entries: Mapping[Side, Entry]
    targets: dict[Side, Target] = {}
    questions: list[str] = []
    downloads: list[Download] = []


class SideEditor:
    def __init__(self, config: Config, names: Sequence[str | LaunchSpec], targets: Mapping[Side, Target]) -> None:
        self._config = config
        self._entries = {side: self._entry(side, name) for side, name in zip(SIDES, names, strict=False)}
        self._targets = dict(targets)
        self._first_entries = self._entries
        self._origins = {side: (side, False) for side in self._entries}
        """The letter under which each side's options were given, and whether it is a copy of that side."""
        self.seen: Mapping[Side, Backend] = {}
        """What the present servers have said of themselves."""

    @property
    def named_backends(self) -> list[str]:
        return list(self._config.backends)

    def _entry(self, side: Side, name: str | LaunchSpec) -> Entry:
        if isinstance(name, str):
            return Entry(name.partition("#")[0].strip(), model_of(self._config, side, name) or "")
        assert name.build and name.model and name.model.hub
        return Entry(f"{name.build.package}@{name.build.version}", name.model.hub.repository)

    def entries(self, overrides: Mapping[Side, Settings]) -> dict[Side, Entry]:
        return {
            side: Entry(
                entry.server, entry.model, _as_text(self._targets[side].chosen | overrides.get(side, {})), was=side
            )
            for side, entry in self._entries.items()
        }

    def models(self, entry: Entry) -> list[str]:
        """What its server has, or what llmduel can start it with. It blocks while it asks."""
        assert entry.was
        if is_started(self._config, entry.server):
            started = (self._entries[side].model for side, target in self._targets.items() if target.managed)
            return [*started, *local_models()]
        questions: list[str] = []
        target = self._target(entry.was, replace(entry, model=self._entries[entry.was].model, settings=""), questions)
        if questions:
            raise UsageError("This folder's llmduel.toml chose this server.", "Apply the set-up to confirm it first.")
        return [target.shown(name) for name in asyncio.run(detect(replace(target, model=None))).models]

    def change_to(self, entries: Mapping[Side, Entry]) -> Change:
        """Nothing is started or fetched yet. It blocks while it asks what a build or a model needs."""
        change = Change(entries)
        moved = {entry.was or side: side for side, entry in entries.items() if not entry.copy}
        for side, entry in entries.items():
            try:
                target = self._target(entry.was or side, entry, change.questions)
            except UsageError as error:
                raise UsageError(f"{side.upper()}: {error.message}", error.advice) from None
            like = target.like and self._targets[entry.was or side].like
            change.targets[side] = replace(target, like=moved.get(like) if like else None)
        present = [target.managed for target in self._targets.values()]
        new = [target.managed for target in change.targets.values() if target.managed not in present]
        change.downloads = missing_downloads(managed.spec for managed in new if isinstance(managed, Launcher))
        return change

    def adopt(self, change: Change) -> None:
        self._origins = {side: self._origin(entry.was or side, entry) for side, entry in change.entries.items()}
        self._entries, self._targets = dict(change.entries), change.targets

    def _origin(self, side: Side, entry: Entry) -> tuple[Side, bool]:
        first, copied = self._origins[side]
        return first, copied or entry.copy

    def _target(self, side: Side, entry: Entry, questions: list[str]) -> Target:
        """`side` is the present one that the entry began as."""
        if not entry.server:
            raise UsageError("No server is named.", "Give its address, a name from llmduel.toml or ollama@VERSION.")
        old, target = self._entries[side], _copy_of(self._targets[side]) if entry.copy else self._targets[side]
        typed, same_server = _from_text(entry.settings), entry.server == old.server
        spec = spec_of(target)
        seen = self.seen.get(side)
        if same_server and not spec and seen and seen.one_model and entry.model not in ("", old.model, seen.model):
            raise UsageError(
                f"This server has one model, {seen.model}, and would answer with it under any name.",
                f"Start it with {entry.model}, or give the path of its program as the server.",
            )
        # Only Ollama takes its context length with each request.
        resized = spec and not spec.launch.model_store and typed.get("num_ctx", spec.context) != spec.context
        try:
            key = values.api_key(entry.key) if entry.key else None
        except ValueError as expected:
            raise UsageError("That does not look like an API key.", f"Give {expected}.") from None
        KEYS.add([key])
        unchanged = same_server and entry.model == old.model and not resized
        if unchanged and (not key or spec):
            return replace(target, chosen=typed, api_key=key or target.api_key)

        def ask(question: Question) -> None:
            if not question.answered and question.text not in questions:
                questions.append(question.text)

        name = f"{entry.server}#{entry.model}".rstrip("#")
        fresh = target_of(self._config_for(side, entry, typed, spec), self._origins[side][0], name, ask, key)
        if unchanged:
            return replace(target, chosen=typed, api_key=key)
        return replace(fresh, api_key=key or target.api_key) if same_server else fresh

    def _config_for(self, side: Side, entry: Entry, typed: Settings, replaced: LaunchSpec | None) -> Config:
        """The form stands in for the flags that it shows. A server that llmduel starts keeps the context length."""
        letter, copied = self._origin(side, entry)
        first = self._first_entries[letter]
        dropped = {"model", "set", "max_tokens"} | ({"label"} if copied else set())
        dropped |= set(_OF_ONE_SERVER) if entry.server != first.server else set()
        dropped |= {"tokenizer"} if entry.model != first.model else set()
        layers = [
            replace(layer, given={name: value for name, value in layer.given.items() if name not in dropped})
            for layer in self._config.layers
        ]
        before = [new_layer("file", context=replaced.context or SERVER_DEFAULT)] if replaced else []
        resized = [new_layer(context=typed["num_ctx"])] if typed.get("num_ctx", 0) > 0 else []
        return self._config.with_layers([*before, *layers, new_layer(set=tuple(typed.items())), *resized])


def _copy_of(target: Target) -> Target:
    """Neither a label nor a server that llmduel starts belongs to two sides."""
    if isinstance(target.managed, Launcher):
        launcher = Launcher(target.managed.spec)
        target = replace(target, managed=launcher, address=replace(target.address, port=launcher.port))
    return replace(target, label=None)


def _as_text(settings: Settings) -> str:
    return shlex.join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())


def _from_text(text: str) -> Settings:
    try:
        return dict(checked_setting(*values.setting(word)) for word in shlex.split(text))
    except ValueError:
        raise UsageError(
            "The settings cannot be read.", "Write KEY=VALUE, with spaces between, as in num_ctx=8192 temperature=0.7."
        ) from None
