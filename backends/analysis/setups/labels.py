"""A short name for each side: the one that it was given, or else whatever tells it from the others."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from backends.analysis.duel import Duel
from backends.analysis.setups.short_names import short_names
from backends.analysis.setups.side_by_side import setup_rows
from backends.engines.table import engine_of
from backends.model.requests import Side
from backends.model.setup import SetupKey

_LONGEST = 32
_BEFORE_FLAG_OR_VARIABLE = re.compile(r" (?=--?[A-Za-z]|\w+=)")
_FOLLOW_FROM_THE_MODEL = (
    SetupKey.QUANTISATION,
    SetupKey.WEIGHTS,
    SetupKey.WEIGHTS_DIGEST,
    SetupKey.PARAMETERS,
    SetupKey.LAYERS,
    SetupKey.TEMPLATE,
)


def label(duel: Duel, side: Side) -> str:
    return labels(duel).get(side, side.upper())


def labels(duel: Duel) -> dict[Side, str]:
    """A different label for each side. Labels hold text from users and servers, which is not escaped."""
    names = {side: name or side.upper() for side, name in bare_labels(duel).items()}
    taken = list(names.values())
    return {side: f"{name} ({side.upper()})" if taken.count(name) > 1 else name for side, name in names.items()}


def bare_labels(duel: Duel) -> dict[Side, str]:
    """Labels to show beside the sides' letters: two may be the same, and one is empty while its side is unknown."""
    given = given_labels(duel)
    differences = short_names({side: " ".join(words) for side, words in distinctions(duel).items()}, _LONGEST)

    def of(side: Side) -> str:
        told = differences.get(side, "")
        if name := given.get(side):
            # One backend of llmduel.toml may be several sides, each with its own model or flags.
            return f"{name} {told}".rstrip() if list(given.values()).count(name) > 1 else name
        if not told and side in duel.backends:
            return engine_of(duel.backends[side]).title
        return told

    return {side: of(side) for side in duel.sides}


def given_labels(duel: Duel) -> dict[Side, str]:
    seen = {side: backend.label for side, backend in duel.backends.items() if backend.label}
    return (duel.started.labels if duel.started else {}) | seen


def distinctions(duel: Duel) -> dict[Side, tuple[str, ...]]:
    """What tells each side that was reached from the others."""
    if duel.running and duel.earlier_setups:
        # A set-up is read anew after a side's first run, and its label should not change meanwhile.
        duel = duel.snapshot()
        duel.setups = duel.earlier_setups | duel.setups
    words: dict[Side, tuple[str, ...]] = dict.fromkeys(duel.backends, ())
    traits = _traits(duel)
    while len(set(words.values())) < len(words):
        trait = next(traits, None)
        if trait is None:
            break
        words = _with_trait(words, trait)
    for elsewhere in map(distinctions, duel.siblings):
        words = {side: tuple(word for word in own if word in elsewhere.get(side, own)) for side, own in words.items()}
    return words


def _with_trait(words: dict[Side, tuple[str, ...]], trait: Mapping[Side, str | None]) -> dict[Side, tuple[str, ...]]:
    """Adds the trait to a side's words only where it parts sides that nothing has parted yet."""
    extended = dict(words)
    for side, own in words.items():
        word = trait.get(side)
        among_alike = {trait.get(other) for other in words if words[other] == own}
        if word and len(among_alike) > 1:
            extended[side] = (*own, word)
    return extended


def _traits(duel: Duel) -> Iterator[Mapping[Side, str | None]]:
    """Each way in which the sides may differ, with its word for each side. The most telling comes first."""
    backends = duel.backends
    yield {side: engine_of(backend).title for side, backend in backends.items()}
    yield {side: backend.version for side, backend in backends.items()}
    yield {side: (backend.origin or {}).get("package", "").partition(" ")[0] for side, backend in backends.items()}
    yield {side: f"like {source.upper()}" for side, source in (duel.started.like if duel.started else {}).items()}
    rows = setup_rows(duel, *(side for side in duel.sides if side in backends))
    yield from (row.values for row in rows if row.key == SetupKey.QUANTISATION and row.differs)
    yield {side: backend.model.rpartition("/")[2].removesuffix(".gguf") for side, backend in backends.items()}
    yield from (_unshared(row.values) for row in rows if row.key in ("args", "env"))
    for row in rows:
        if row.differs and row.key not in _FOLLOW_FROM_THE_MODEL:
            yield {side: value and f"{row.name} {value}" for side, value in row.values.items()}
    yield {side: backend.api for side, backend in backends.items()}
    # The port of a server that llmduel starts is chosen by chance.
    yield {side: urlsplit(backend.url).netloc for side, backend in backends.items() if not backend.origin}


def _unshared(lines: Mapping[Side, str | None]) -> dict[Side, str]:
    """Each side's flags or variables, less those that every side has."""
    parts = {side: _BEFORE_FLAG_OR_VARIABLE.split(line or "") for side, line in lines.items()}
    shared = set.intersection(*map(set, parts.values()))
    return {side: " ".join(part for part in own if part not in shared) for side, own in parts.items()}


def plain_name(model: str) -> str:
    """A model's name without Ollama's default tag, which some apps give and some leave out."""
    return model.removesuffix(":latest")
