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
from backends.config.start_options import StartOptions, start_options_of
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
_OF_ONE_SERVER = ("server", "label", "api_key", "api", "tokenizer", "process", "exporter", "bandwidth")
_IN_THE_FORM = ("model", "set", "max_tokens", "args", "env", "like")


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
    flags: str = field(default="", repr=False)
    variables: str = field(default="", repr=False)
    """In these two, `[key]` stands for a key that the present side has."""
    like: str = ""
    """The letter of another entry."""


class Change(Struct):
    entries: Mapping[Side, Entry]
    targets: dict[Side, Target] = {}
    questions: list[str] = []
    downloads: list[Download] = []
    sources: dict[Side, Side] = {}
    """For each new side, the present one that it began as."""
    changed: set[Side] = set()
    """The new sides that were added, or have another server or model."""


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
        entries = {}
        for side, entry in self._entries.items():
            target = self._targets[side]
            settings, start = _as_text(target.chosen | overrides.get(side, {})), start_options_of(target)
            entries[side] = Entry(
                entry.server,
                entry.model,
                settings,
                was=side,
                flags=start.flags_text,
                variables=start.variables_text,
                like=(target.like or "").upper(),
            )
        return entries

    def models(self, entry: Entry) -> list[str]:
        """What its server has, or what llmduel can start it with. It blocks while it asks."""
        assert entry.was
        if is_started(self._config, entry.server):
            started = (self._entries[side].model for side, target in self._targets.items() if target.managed)
            return [*started, *local_models()]
        questions: list[str] = []
        bare = Entry(entry.server, self._entries[entry.was].model, key=entry.key, was=entry.was, copy=entry.copy)
        target = self._target(entry.was, bare, questions)
        if questions:
            raise UsageError(
                "This folder's llmduel.toml chose this server.", "Press Enter to confirm it, then list its models."
            )
        return [target.shown(name) for name in asyncio.run(detect(replace(target, model=None))).models]

    def change_to(self, entries: Mapping[Side, Entry]) -> Change:
        """Nothing is started or fetched yet. It blocks while it asks what a build or a model needs."""
        change = Change(entries)
        for side, entry in entries.items():
            source = change.sources[side] = entry.was or side
            old = self._targets[source]
            try:
                target = self._target(source, entry, change.questions)
                target = replace(target, like=_like(side, entries, target, old))
            except UsageError as error:
                raise UsageError(f"{side.upper()}: {error.message}", error.advice) from None
            change.targets[side] = target
            if entry.copy or (target.address, target.model) != (old.address, old.model):
                change.changed.add(side)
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
            raise UsageError("The server is missing.", "Give an address, a name from llmduel.toml or ollama@VERSION.")
        old, target = self._entries[side], _copy_of(self._targets[side]) if entry.copy else self._targets[side]
        typed, same_server = _from_text(entry.settings), entry.server == old.server
        spec = spec_of(target)
        seen = self.seen.get(side)
        if same_server and not spec and seen and seen.one_model and entry.model not in ("", old.model, seen.model):
            raise UsageError(
                f"This server runs only {seen.model}, whatever model is asked for.",
                f"Restart it with {entry.model}, or give its program's path as the server so that llmduel starts it.",
            )
        # Only Ollama takes its context length with each request.
        resized = spec and not spec.launch.model_store and typed.get("num_ctx", spec.context) != spec.context
        try:
            key = values.api_key(entry.key) if entry.key else None
        except ValueError as expected:
            raise UsageError("That does not look like an API key.", f"Give {expected}.") from None
        KEYS.add([key])
        present = start_options_of(target)
        start = present.edited(entry.flags, entry.variables, same_server)
        same_start = start == present and bool(entry.like) == bool(target.like) and not resized
        unchanged = same_server and entry.model == old.model and same_start
        if unchanged and (not key or spec):
            return replace(target, chosen=typed, api_key=key or target.api_key)

        def ask(question: Question) -> None:
            if not question.answered and question.text not in questions:
                questions.append(question.text)

        name = f"{entry.server}#{entry.model}".rstrip("#")
        fresh = target_of(self._config_for(side, entry, typed, spec, start), self._origins[side][0], name, ask, key)
        start.check_taken_by(fresh, present)
        if unchanged:
            return replace(target, chosen=typed, api_key=key)
        if not same_server:
            return fresh
        # New flags may tell the server to ask for another key.
        demanded = fresh.api_key if start != present else None
        return replace(fresh, api_key=key or demanded or target.api_key)

    def _config_for(
        self, side: Side, entry: Entry, typed: Settings, replaced: LaunchSpec | None, start: StartOptions
    ) -> Config:
        """The form stands in for the flags that it shows. A server that llmduel starts keeps the context length."""
        letter, copied = self._origin(side, entry)
        first = self._first_entries[letter]
        dropped = set(_IN_THE_FORM) | ({"label"} if copied else set())
        dropped |= set(_OF_ONE_SERVER) if entry.server != first.server else set()
        dropped |= {"tokenizer"} if entry.model != first.model else set()
        layers = [
            replace(layer, given={name: value for name, value in layer.given.items() if name not in dropped})
            for layer in self._config.layers
        ]
        # With `like`, a kept context length would pass for the side's own, and so not be copied.
        before = [new_layer("file", context=replaced.context or SERVER_DEFAULT)] if replaced and not entry.like else []
        resized = [new_layer(context=typed["num_ctx"])] if typed.get("num_ctx", 0) > 0 else []
        form = new_layer(set=tuple(typed.items()), args=start.flags, env=start.variables)
        return self._config.with_layers([*before, *layers, form, *resized])


def _like(side: Side, entries: Mapping[Side, Entry], target: Target, old: Target) -> Side | None:
    """The side whose settings this one is to take on."""
    typed = entries[side].like
    # One that is left from a server that llmduel started goes with that server.
    if not typed or (old.like and not target.managed):
        return None
    if not target.managed:
        raise UsageError(
            "This server is already running, so llmduel cannot start it like another.",
            "Empty `like`, or give a build such as llama.cpp@9222 as the server.",
        )
    other = next((each for each in entries if each == typed.lower() and each != side), None)
    if other is None:
        raise UsageError(
            f"`like` needs the letter of another side, and {typed!r} is not one.", "Change it, or empty it."
        )
    if further := entries[other].like:
        raise UsageError(
            f"It cannot be like {other.upper()}, which is itself like {further.upper()}.",
            "Choose a side that keeps its own settings.",
        )
    return other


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
