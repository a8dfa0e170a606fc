"""A short name for each side: the one that it was given, or else whatever tells it from the others."""

from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from backends.analysis.setups import setup_rows
from backends.analysis.state import Duel
from backends.engines.table import engine_of
from backends.model.requests import Side
from backends.model.setup import SetupKey

_LONGEST = 32
_FOLLOW_FROM_THE_MODEL = (
    *(SetupKey.QUANTISATION, SetupKey.WEIGHTS, SetupKey.WEIGHTS_DIGEST),
    *(SetupKey.PARAMETERS, SetupKey.LAYERS, SetupKey.TEMPLATE),
)


def label(duel: Duel, side: Side) -> str:
    return labels(duel).get(side, side.upper())


def labels(duel: Duel) -> dict[Side, str]:
    """No two are the same. They hold text from users and servers, which is not escaped."""
    if duel.running and duel.earlier_setups:
        # A set-up is read anew after a side's first run, and its label should not change meanwhile.
        duel = duel.snapshot()
        duel.setups = duel.earlier_setups | duel.setups
    given = {side: backend.label for side, backend in duel.backends.items() if backend.label}
    given = (duel.started.labels if duel.started else {}) | given
    words: dict[Side, tuple[str, ...]] = dict.fromkeys(duel.backends, ())
    for trait in _traits(duel):
        # A trait is named only where it parts sides that nothing has parted yet.
        words = {
            side: (*mine, word)
            if (word := trait.get(side)) and len({trait.get(other) for other in words if words[other] == mine}) > 1
            else mine
            for side, mine in words.items()
        }
    told = {side: _short(" ".join(words[side]) or engine_of(seen).title) for side, seen in duel.backends.items()}
    for side in given.keys() & words.keys():
        # One backend of llmduel.toml may be several sides, each with its own model or flags.
        told[side] = " ".join((given[side], *words[side]))
    own = {side: name for side, name in given.items() if list(given.values()).count(name) == 1 or side not in told}
    names = {side: own.get(side) or told.get(side) or side.upper() for side in duel.sides}
    taken = list(names.values())
    return {side: f"{name} ({side.upper()})" if taken.count(name) > 1 else name for side, name in names.items()}


def _traits(duel: Duel) -> Iterator[Mapping[Side, str | None]]:
    """The most telling first."""
    backends, rows = duel.backends, setup_rows(duel)
    yield {side: engine_of(backend).title for side, backend in backends.items()}
    yield {side: backend.version for side, backend in backends.items()}
    yield from (row.values for row in rows if row.key == SetupKey.QUANTISATION and row.differs)
    yield {side: backend.model.rpartition("/")[2].removesuffix(".gguf") for side, backend in backends.items()}
    yield from (row.values for row in rows if row.key in ("args", "env"))
    for row in rows:
        if row.differs and row.key not in _FOLLOW_FROM_THE_MODEL:
            yield {side: value and f"{row.name} {value}" for side, value in row.values.items()}
    yield {side: backend.api for side, backend in backends.items()}
    # The port of a server that llmduel starts is chosen by chance.
    yield {side: urlsplit(backend.url).netloc for side, backend in backends.items() if not backend.origin}


def _short(name: str) -> str:
    """Keeps both ends: names of models differ at either."""
    half = _LONGEST // 2
    return name if len(name) <= _LONGEST else f"{name[: half - 1]}…{name[-half:]}"
