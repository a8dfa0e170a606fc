"""Takes keys out of events. Every event passes through here before the screen, a report or a recording has it.

In a prompt or a reply a key becomes as many stars, so that lengths and offsets still hold. Elsewhere it becomes [key].
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from backends.engines.api_keys import KEYS, MASK, SHORTEST_UNMISTAKABLE, masked_text, starred_text, without_keys
from backends.engines.key_search import keys_by_shape, masked_json
from backends.model import events
from backends.model.errors import Failure
from backends.model.events import AnyEvent, TextArrived
from backends.model.observations import OptionChange, Position
from backends.model.requests import Image, Prompt
from backends.recordings.key_stream import KeyStream
from backends.recordings.sharing import Copies
from backends.recordings.textless import ROLES, STOP_REASONS

_T = TypeVar("_T")
_OWN_WORDS = {"engine", "api", "mode", "cache", "purpose", "status", "test", "kind", "result", "outcome", "on"}
_OWN_WORDS |= {"date", "marker", "code", "flags", "severity", "key", "place", "long_message", "long_conversation"}
"""Fields that llmduel fills in and reads back. They stay as they are, even if a key is the same word."""
_USUAL_WORDS = {*ROLES, *STOP_REASONS}
_NAMED_VALUES = {"settings", "options", "extra", "extras"}
"""Fields whose names the user or an app chose, so that a name can show a key."""
_SCHEMAS = {"parameters", "response_format"}
_DEEPEST = 60


class Keyless:
    """Sees the events of one comparison, in order."""

    def __init__(self) -> None:
        self._streams: dict[int, KeyStream] = {}
        self._copies = Copies()
        self._swept: dict[str, list[object]] = {}

    def texts(self, chunks: list[TextArrived]) -> list[TextArrived]:
        """Those that may hold the start of a key wait for the next, or for their run's end."""
        if not KEYS.unmistakable and not self._streams:
            return chunks
        passed = []
        for chunk in chunks:
            if chunk.run not in self._streams:
                self._streams[chunk.run] = KeyStream(KEYS.unmistakable)
            passed += self._streams[chunk.run].pass_on(chunk)
        return passed

    def events(self, event: AnyEvent) -> Sequence[AnyEvent]:
        match event:
            case TextArrived():
                return self.texts([event])
            case events.SensorsRead():
                # It comes twice a second, during runs too, and has no setting whose name could show a key.
                return [_without_known_keys(event)]
            case events.RunEnded():
                stream = self._streams.pop(event.run, None)
                held = stream.release() if stream else []
                positions = () if _spell_a_key(event.positions) else event.positions
                return [*held, replace(without_keys_in(replace(event, positions=())), positions=positions)]
            case events.PromptAdded():
                return [replace(event, content=self._prompt(event.content))]
            case events.DuelStarted():
                answer = event.answer and starred_text(event.answer, KEYS.unmistakable)
                event = replace(event, step=event.step and event.step.with_values(self._numbered), answer=answer)
        return [without_keys_in(event)]

    def _prompt(self, prompt: Prompt) -> Prompt:
        """An app sends its whole history on each turn, so the search is one pass over the prompt's JSON."""
        named = _without_named_keys(prompt)
        encoded = msgspec.json.encode(named).decode()
        # A key at the start of a line would otherwise seem to follow an n.
        KEYS.add_likely(keys_by_shape(encoded.replace("\\n", " ").replace("\\t", " ")))
        present = [key for key in KEYS.unmistakable if key.core in encoded]
        starred = _with_texts(named, lambda text: starred_text(text, present)) if present else named
        return prompt if starred is prompt else self._copies.shared(starred)

    def _numbered(self, name: str, value: object) -> object:
        """A sweep's combinations are known by their values, so its keys must still differ."""
        value = _shallow(value)
        if without_keys_in(_masked_value(value, name)) == value:
            return value
        seen = self._swept.setdefault(name, [])
        if value not in seen:
            seen.append(value)
        return f"{MASK} {seen.index(value) + 1}"


def without_keys_in(value: _T) -> _T:
    """For an event that holds neither a prompt nor a reply, or for a part of one."""
    return _without_known_keys(_without_named_keys(value))


def _without_known_keys(value: _T) -> _T:
    keys = KEYS.unmistakable
    return _with_texts(value, lambda text: masked_text(text, keys)) if KEYS.all else value


def _masked_value(value: _T, name: str = "") -> _T:
    """What it finds is known from then on, as a prompt or a server may repeat it."""
    found: list[str] = []
    value = _shallow(value)
    shown: _T = masked_json(value, found, name)
    KEYS.add_likely(found)
    return value if shown == value else shown


def _shallow(value: _T, depth: int = 0) -> _T:
    """JSON can nest more deeply than a search, or a recording's reader, can follow."""
    if not isinstance(value, dict | list | tuple):
        return value
    if depth == _DEEPEST:
        return type(value)()
    return _rebuilt(value, lambda _, item: _shallow(item, depth + 1))


def _without_named_keys(value: _T) -> _T:
    def field(name: str, item: Any) -> Any:
        if name in _NAMED_VALUES or (isinstance(value, Image) and name == "url"):
            return _masked_value(item)
        if name in _SCHEMAS:
            return _shallow(item)
        if isinstance(value, OptionChange) and name != "name":
            return _masked_value(item, value.name)
        return item if isinstance(item, str) else _without_named_keys(item)

    return _rebuilt(value, field)


def _with_texts(value: _T, change: Callable[[str], str]) -> _T:
    def field(name: str, item: Any) -> Any:
        if name in _OWN_WORDS or (isinstance(value, Image) and name == "data"):
            return item
        if isinstance(value, Failure) and name in ("detail", "log"):
            return without_keys(item)
        return _with_texts(item, change)

    # An enum is a str too, but not of that very type.
    if type(value) is str and value not in _USUAL_WORDS:
        return cast(_T, change(str(value)))
    return _rebuilt(value, field)


def _rebuilt(value: _T, change: Callable[[str, Any], Any]) -> _T:
    """With each field or item changed; an item has no name. Where nothing changes, it is the same object."""
    result: Any = value
    if isinstance(value, msgspec.Struct):
        old = {name: item for name in value.__struct_fields__ if (item := getattr(value, name))}
        changes = {name: new for name, item in old.items() if (new := change(name, item)) is not item}
        if changes:
            result = replace(value, **changes)
    elif isinstance(value, dict):
        items = {key: change("", item) for key, item in value.items()}
        if any(items[key] is not item for key, item in value.items()):
            result = items
    elif isinstance(value, list | tuple):
        each = [change("", item) for item in value]
        if any(new is not item for new, item in zip(each, value, strict=True)):
            result = type(value)(each)
    return cast(_T, result)


def _spell_a_key(positions: Sequence[Position]) -> bool:
    """Tokens are compared between the sides, so none can be starred: such a reply's logprobs are left out."""
    chosen = b"".join(each.token for each in positions).decode(errors="replace")
    others = b" ".join(token for each in positions for token in each.top).decode(errors="replace")
    # A short key may be a word, which any list can hold.
    long_keys = [key for key in KEYS.unmistakable if len(key.text) >= SHORTEST_UNMISTAKABLE]
    return masked_text(chosen, KEYS.unmistakable) != chosen or masked_text(others, long_keys) != others
