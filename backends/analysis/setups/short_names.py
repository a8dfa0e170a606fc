"""Shortens names that are shown together, so that each keeps whole words and what tells it from the others."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_SETTING = re.compile(r"(^| )(--?[A-Za-z]|[A-Z][A-Z\d_]*=)")
_SEPARATORS = " -_/\\:=,"
_WORD = re.compile(r"[-\s_/\\:=,]*[^-\s_/\\:=,]+|.+", re.DOTALL)
"""A word with the separators before it."""


def short_names(names: Mapping[_Key, str], most: int) -> dict[_Key, str]:
    """Each has at most `most` characters, and names that differ still do."""
    most = max(most, 1)
    distinct = list(dict.fromkeys(names.values()))
    short = {name: name for name in distinct if len(name) <= most}
    for name in distinct:
        if name in short:
            continue
        others = [other for other in distinct if other != name]
        tries = (_by_words(name, others, most), _by_characters(name, others, most))
        numbered = (f"{tries[-1][: max(0, most - 2)]}#{number}"[-most:] for number in range(2, len(distinct) + 2))
        short[name] = next((text for text in (*tries, *numbered) if text and text not in short.values()), name)
    return {key: short[name] for key, name in names.items()}


def _by_words(name: str, others: Sequence[str], most: int) -> str:
    """Empty if the words that tell it from the others do not fit."""
    words = _WORD.findall(name)
    unshared = [_unshared(words, _WORD.findall(other)) for other in others]
    kept: set[int] = set()
    for places in sorted(filter(None, unshared), key=len):
        if kept.isdisjoint(places):
            kept.add(_most_telling(words, places))
    kept = kept or {_most_telling(words, range(len(words)))}
    if len(_joined(words, kept)) > most:
        return ""
    telling = {place for places in unshared for place in places}
    while True:
        beside = {place + step for place in kept for step in (-1, 1)}.intersection(range(len(words))) - kept
        fitting = [place for place in beside if len(_joined(words, kept | {place})) <= most]
        if not fitting:
            return _joined(words, kept)
        # A flag and its value belong together: the value is taken first, and then the words that lead up to it.
        values = [place for place in fitting if place - 1 in kept and _is_value(words[place])]
        kept.add(min(values or fitting, key=lambda place: (place not in telling, place)))


def _is_value(word: str) -> bool:
    return word.startswith((" ", "=")) and not word.startswith(" -")


def _unshared(words: list[str], other: list[str]) -> list[int]:
    """The places of the words between the start and the end that both have, less those that the other has too."""
    start, end = 0, 0
    shorter = min(len(words), len(other))
    while start < shorter and words[start] == other[start]:
        start += 1
    while start + end < shorter and words[-1 - end] == other[-1 - end]:
        end += 1
    between = range(start, len(words) - end)
    theirs = {word.lstrip(_SEPARATORS) for word in other[start : len(other) - end]}
    return [place for place in between if words[place].lstrip(_SEPARATORS) not in theirs] or list(between)


def _most_telling(words: list[str], places: Collection[int]) -> int:
    """In a name or a flag, the last word with a digit, or else a value. In a phrase, the first word."""
    is_setting = bool(_SETTING.search("".join(words)))
    if not is_setting and any(word.startswith(" ") for word in words):
        return min(places)
    numbers = [place for place in places if any(map(str.isdigit, words[place]))]
    values = [place for place in places if is_setting and _is_value(words[place])]
    return max(numbers or values, default=min(places))


def _joined(words: list[str], kept: set[int]) -> str:
    text = ""
    for place, word in enumerate(words):
        if place in kept:
            text += word.lstrip(_SEPARATORS) if text.endswith("…") else word
        elif not text.endswith("…"):
            text += "…"
    return text


def _by_characters(name: str, others: Sequence[str], most: int) -> str:
    """The stretch around the character at which it parts from the name that is most like it."""
    parts_at = max((_same_start(name, other) for other in others), default=0)
    if parts_at < most - 1:
        return name[: most - 1] + "…"
    if len(name) - parts_at < most:
        return "…" + name[len(name) - most + 1 :]
    room = max(1, most - 2)
    start = parts_at - room // 2
    return f"…{name[start : start + room]}…"[:most]


def _same_start(name: str, other: str) -> int:
    pairs = enumerate(zip(name, other, strict=False))
    return next((place for place, (own, theirs) in pairs if own != theirs), min(len(name), len(other)))
