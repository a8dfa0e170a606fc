"""The start-up settings that each side really ran with, as typed values that mean the same on every engine."""

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.model.requests import Side
from backends.model.setup import ARG, CONTEXT_PADDING, SERVER_DEFAULT, START_SETTINGS, SetupKey, Source, normal

_WEIGHTS = (SetupKey.WEIGHTS, SetupKey.WEIGHTS_DIGEST, SetupKey.QUANTISATION, SetupKey.PARAMETERS)


class Difference(Struct, frozen=True):
    name: str
    """A common name, `arg:FLAG` or `env:NAME`."""
    a: object
    b: object
    """`a` is the value on the first side, `b` on the second. None is a flag or a variable that it was not given."""


def effective(duel: Duel, side: Side) -> dict[str, object]:
    """A side's start-up settings under their common names, less the model. What could not be seen is left out."""
    found: dict[SetupKey, object] = dict(duel.setups[side].setup.items()) if side in duel.setups else {}
    counted = (run.counted.context for run in duel.measured(side) if run.counted)
    stated = duel.backends[side].context if side in duel.backends else None
    found[SetupKey.CONTEXT] = next(counted, None) or stated
    match found.get(SetupKey.GPU_LAYERS), found.get(SetupKey.LAYERS):
        # The output layer counts as one more.
        case int(on_gpu), int(layers) if on_gpu > layers:
            found[SetupKey.GPU_LAYERS] = "all"
    return {str(key): normal(key, found[key]) for key in START_SETTINGS if found.get(key) is not None}


def sources(duel: Duel, side: Side) -> dict[str, Source]:
    """Where each value of the side's set-up was read."""
    found = duel.setups[side].sources if side in duel.setups else {}
    if not found:
        return {}
    with_context = {SetupKey.CONTEXT: Source.SERVER} | found
    return {str(key): source for key, source in with_context.items()}


def assumed(duel: Duel, side: Side) -> set[str]:
    """The settings whose value is only that release's documented default."""
    return {name for name, source in sources(duel, side).items() if source is Source.DEFAULT}


def alike(name: str, first: object, second: object) -> bool:
    """Whether two values of a setting come to the same.

    Left to itself, a server turns flash attention on wherever it can, and puts all that fits on the GPU.
    """
    if name == SetupKey.FLASH_ATTENTION:
        return (first is False) == (second is False)
    if name == SetupKey.GPU_LAYERS:
        return first == second or {first, second} <= {"auto", "all", -1}
    return first == second


def took_effect(duel: Duel, side: Side, name: str, value: object) -> bool | None:
    """Whether the side really ran with this value of a setting. None where that cannot be seen."""
    seen = effective(duel, side).get(name)
    if seen is None:
        return None
    asked = normal(SetupKey(name), value)
    if asked == SERVER_DEFAULT:
        return True
    if name == SetupKey.CONTEXT and isinstance(asked, int) and isinstance(seen, int):
        return asked <= seen < asked + CONTEXT_PADDING
    if name == SetupKey.GPU_LAYERS and asked != seen:
        layers = duel.setups[side].setup.get(SetupKey.LAYERS)
        if asked in (-1, "auto") or seen in (-1, "auto") or not isinstance(layers, int):
            return None
        return seen == "all" and isinstance(asked, int) and asked > layers
    if asked == seen:
        return True
    return None if "auto" in (asked, seen) else False


def differences(duel: Duel, a: Side, b: Side) -> list[Difference]:
    """The start-up settings in which two sides differ, less any that is unknown on one of them.

    A model is given by its name; `weights_of` gives its file.
    """
    first, second = effective(duel, a), effective(duel, b)
    # One name sets both halves of the KV cache, so the values are named only where that would leave them apart.
    keys = first.get(SetupKey.KV_CACHE)
    if keys and keys != second.get(SetupKey.KV_CACHE, keys):
        second[SetupKey.KV_CACHE_VALUES] = keys
    found = [
        Difference(name, value, second[name])
        for name, value in first.items()
        if name in second and not alike(name, value, second[name])
    ]
    if a not in duel.setups or b not in duel.setups:
        return found
    one, other = duel.setups[a], duel.setups[b]
    telling = next((key for key in _WEIGHTS if one.setup.get(key) and other.setup.get(key)), None)
    if telling and one.setup[telling] != other.setup[telling]:
        found.insert(0, Difference(str(SetupKey.MODEL), duel.backends[a].model, duel.backends[b].model))
    mine, theirs = one.extras or {}, other.extras or {}
    names = list(mine | theirs)
    if None in (one.extras, other.extras):
        # A running server's own flags are unknown, but it has none of another engine's.
        names = [name for name in names if name.startswith(ARG) and duel.backends[a].engine != duel.backends[b].engine]
    pairs = (Difference(name, mine.get(name), theirs.get(name)) for name in names)
    return found + [pair for pair in pairs if pair.a != pair.b]
