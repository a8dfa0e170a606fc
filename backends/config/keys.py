"""The keys of every action on the screen, and the [keys] table that changes them."""

import difflib
import string
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

from backends.model.errors import UsageError

Keys = Mapping[str, tuple[str, ...]]
"""By an action's id. The first key is the one that is shown."""

IN_MENU = "menu "
"""Begins a key that is pressed after the menu's."""
MENU_KEYS = (*sorted(set(string.ascii_letters + string.digits + string.punctuation) - set(",+")), "enter")

# By where they work. A menu key comes first where the direct one is a function key, is missing from a laptop, or is
# taken by tmux or VS Code. Users' files hold the ids, so none may be renamed.
KEYS_BY_PLACE = {
    "prompt pane replay results history view picker watch": {
        "menu": "ctrl+x",
        "help": "menu h, f1",
        "palette": "menu :, ctrl+p",
        "save": "menu s",
        "quit": "menu q, ctrl+q",
    },
    "prompt": {"send": "menu enter, ctrl+j"},
    "prompt pane": {
        "cancel": "escape",
        "skip": "ctrl+s, menu k",
        "fix": "menu f, f9",
        "overflow": "menu v, f3",
        "repeat": "ctrl+r, menu g",
        "converse": "ctrl+n, menu t",
        "open": "ctrl+o, menu o",
        "setup": "menu u, f7",
        "workload": "menu w, ctrl+g",
        "mode": "ctrl+t, menu m",
        "restart_a": "menu a, f5",
        "restart_b": "menu b, f6",
        "logs": "menu l, f12",
        "history": "menu y, ctrl+f",
        "noise": "menu n, ctrl+b",
        "quality": "menu j",
        "diagnose": "menu i",
        "clear": "ctrl+l, menu x",
        "editor": "menu e, f4",
        "command": "menu c",
    },
    "prompt pane replay results watch": {"results": "menu r, f2"},
    "prompt pane replay results": {"prompt": "menu p, f8"},
    "prompt pane replay": {
        "next_sides": "menu >, pagedown",
        "previous_sides": "menu <, pageup",
    },
    "pane": {"restart": "r"},
    "pane replay": {"maximise": "m", "plain": "t", "copy": "c"},
    "pane replay view watch": {"page_up": "u", "page_down": "d", "top": "g, home", "follow": "G, end"},
    "replay": {"pause": "space", "faster": "+, =", "slower": "-", "again": "r, menu g", "end": "e, menu e"},
    "replay results history view form": {"back": "escape"},
    "results": {"next_view": "tab, right", "previous_view": "shift+tab, left", "copy_report": "c"},
    "watch replay view": {"open_request": "enter", "save_request": "s", "duel_request": "v"},
    "watch": {"copy_address": "c"},
    "history": {"replay": "enter", "delete": "d, delete"},
    "view": {"next_side": "tab"},
    "picker": {"pick_more": "tab", "start": "ctrl+s", "undo": "escape"},
    "form": {"add_side": "ctrl+n", "remove_side": "ctrl+r"},
}
DEFAULT_KEYS: Keys = {id: tuple(keys.split(", ")) for group in KEYS_BY_PLACE.values() for id, keys in group.items()}
_PLACES = {id: set(places.split()) for places, group in KEYS_BY_PLACE.items() for id in group}

_TYPED = {*string.ascii_letters, *string.digits, *string.punctuation, "space"} - {","}
_MOVING = ("up", "down", "left", "right", "home", "end", "delete")
_NAMED = (*_MOVING, "pageup", "pagedown", "insert", *(f"f{number}" for number in range(1, 13)))
_DISGUISED = {"ctrl+h": "backspace", "ctrl+i": "tab", "ctrl+m": "enter", "ctrl+[": "escape"}
_RESERVED = {*_MOVING, "enter", "tab", "shift+tab", "backspace", "ctrl+c"}
_NAMES = {
    *_TYPED,
    *_RESERVED,
    "escape",
    *(held + name for held in ("", "ctrl+", "shift+", "ctrl+shift+") for name in _NAMED),
    *(held + letter for held in ("ctrl+", "alt+") for letter in string.ascii_lowercase),
    *(IN_MENU + key for key in MENU_KEYS),
} - _DISGUISED.keys()


def rebound_keys(tables: Mapping[Path, Any]) -> Keys:
    """From each file's [keys], weakest first."""
    rebound: dict[str, tuple[str, ...]] = {}
    files: dict[str, Path] = {}
    for path, table in tables.items():
        if not isinstance(table, dict):
            raise UsageError(f"keys in {path} must be a table.", 'Write [keys], and below it results = "ctrl+e".')
        for written, given in table.items():
            if (id := written.replace("-", "_")) not in DEFAULT_KEYS:
                nearest = difflib.get_close_matches(id.lower(), DEFAULT_KEYS, 1)
                advice = f"Did you mean {nearest[0]}?" if nearest else f"The ids are {', '.join(DEFAULT_KEYS)}."
                raise UsageError(f"[keys] in {path} has an unknown id, {written!r}.", advice)
            rebound[id], files[id] = _keys(id, given, f"{written} under [keys] in {path}"), path
    keys = {**DEFAULT_KEYS, **rebound}
    for id, other in product(reversed(rebound), keys):
        if id != other and _PLACES[id] & _PLACES[other] and (shared := set(keys[id]) & set(keys[other])):
            raise UsageError(
                f"[keys] in {files[id]} gives {min(shared)} to {id}, but {other} has that key.",
                f"Choose another, or give {other} a new key too.",
            )
    return rebound


def _keys(id: str, given: Any, place: str) -> tuple[str, ...]:
    words = given.split(",") if isinstance(given, str) else given
    if not words or not isinstance(words, list) or not all(isinstance(word, str) and word.strip() for word in words):
        raise UsageError(f"{place} must be a key or a list of keys.", 'Write "ctrl+e", or ["menu r", "f2"].')
    return tuple(dict.fromkeys(_key(id, " ".join(word.split()), place) for word in words))


def _key(id: str, word: str, place: str) -> str:
    key = word if word in _NAMES else word.lower()
    if key in _DISGUISED:
        raise UsageError(f"{place} cannot be {key}, which terminals send as {_DISGUISED[key]}.", "Choose another.")
    if key not in _NAMES:
        nearest = difflib.get_close_matches(key, sorted(_NAMES), 1, 0.5)
        advice = f"Did you mean {nearest[0]}?" if nearest else "Write it like ctrl+e, f2, pagedown or menu r."
        raise UsageError(f"{place} is {word!r}, which is not a key that a terminal sends.", advice)
    if key in _RESERVED and key not in DEFAULT_KEYS[id]:
        raise UsageError(f"{place} cannot be {key}, which is kept for editing, moving or quitting.", "Choose another.")
    if id == "menu" and (key in _TYPED or key.startswith(IN_MENU)):
        raise UsageError(f"{place} cannot be {key}, as it must work while you type.", "Choose one such as ctrl+a.")
    if key in _TYPED and "prompt" in _PLACES[id]:
        example = IN_MENU + key if key in MENU_KEYS else "ctrl+e"
        raise UsageError(f"{place} cannot be {key}, which is typed into the prompt.", f'Write "{example}".')
    return key
