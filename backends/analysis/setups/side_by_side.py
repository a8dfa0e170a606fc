"""The set-ups side by side."""

from enum import Enum
from itertools import combinations

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.setups.start_settings import alike, sources
from backends.model.requests import Side
from backends.model.setup import START_SETTINGS, SetupKey, Source, Weights, mmap_of, normal

_LABELS: dict[str, str] = {
    SetupKey.UBATCH: "micro-batch",
    SetupKey.FLASH_ATTENTION: "flash attention",
    SetupKey.KV_CACHE: "KV cache",
    SetupKey.KV_CACHE_VALUES: "KV cache values",
    SetupKey.SPECULATIVE_DECODING: "speculative decoding",
    SetupKey.GPU_LAYERS: "GPU layers",
    SetupKey.CPU_MOE: "offload to the CPU",
    SetupKey.LOAD_MODE: "load mode",
    SetupKey.CPU_FEATURES: "built for",
    SetupKey.CPU_SHARE: "share on the CPU",
    SetupKey.WEIGHTS_DIGEST: "weights' digest",
}
"""The names of the rows, which are also the keys of the JSON report's `setups`."""
_NAMES_ONLY = (SetupKey.MODEL, "package", "build", "sha256", "commit", "program", "args", "env")
"""Rows that are shown, and never called a difference: weights can go by two names, and two builds are the point."""
# What came of these is shown, under its SetupKey, and not what was asked for.
_READ_BACK = ("num_ctx", "num_thread", "num_batch", "num_gpu", "use_mmap", "draft_num_predict")


class Unset(Enum):
    DEFAULT = "default"
    IGNORED = "not taken"


class SetupRow(Struct, frozen=True):
    key: str
    """A SetupKey, a key of the server's origin, or the name of a request setting."""
    name: str
    values: dict[Side, str | None]
    """Each side's value as text, or None where it could not be read."""
    differs: bool
    ignored: bool
    """A side does not read this setting."""
    sources: dict[Side, Source]
    """Where each value was read, if that is known."""


def setup_rows(duel: Duel, *sides: Side) -> list[SetupRow]:
    """The rows for these sides, or for all if none is given. The rows that differ come first."""
    found = {side: _values(duel, side) for side in sides or duel.sides}
    engines = {side: backend.engine for side, backend in duel.backends.items()}

    read_at = {side: sources(duel, side) for side in found}

    def comparable(key: str, x: Side, y: Side) -> bool:
        """Whether unequal values on these two sides would be a difference."""
        values = (found[x].get(key), found[y].get(key))
        if key in START_SETTINGS and Unset.DEFAULT not in values and alike(key, *values):
            return False
        if key == SetupKey.LOAD_MODE and mmap_of(values[0]) != mmap_of(values[1]):
            # The row for mmap says so.
            return False
        if None in values:
            return False
        # One engine's default, like its variant, means nothing to another.
        return engines.get(x) == engines.get(y) or (Unset.DEFAULT not in values and key != "variant")

    def row(key: str) -> SetupRow:
        values = {side: each.get(key) for side, each in found.items()}
        texts = {side: None if value is None else setup_text(key, value) for side, value in values.items()}
        differs = any(texts[x] != texts[y] and comparable(key, x, y) for x, y in combinations(found, 2))
        ignored = Unset.IGNORED in values.values()
        where = {side: each[key] for side, each in read_at.items() if key in each}
        return SetupRow(key, setup_label(key), texts, differs and key not in _NAMES_ONLY, ignored, where)

    keys = dict.fromkeys(key for each in found.values() for key in each)
    return sorted(map(row, keys), key=lambda each: not each.differs)


def setup(duel: Duel, side: Side) -> dict[str, str]:
    return {setup_label(key): setup_text(key, value) for key, value in _values(duel, side).items()}


def _values(duel: Duel, side: Side) -> dict[str, object]:
    found: dict[str, object] = {}
    if backend := duel.backends.get(side):
        found |= {SetupKey.MODEL: backend.model, **(backend.origin or {})}
    if seen := duel.setups.get(side):
        found |= {key: Unset.DEFAULT if value is None else normal(key, value) for key, value in seen.setup.items()}
        if seen.cpu_share is not None:
            found[SetupKey.CPU_SHARE] = seen.cpu_share
    counted = next((run.counted for run in duel.measured(side) if run.counted), None)
    if counted and counted.context:
        found[SetupKey.CONTEXT] = counted.context
    if duel.started and backend:
        names = (name for settings in duel.started.settings.values() for name in settings if name not in _READ_BACK)
        mine = {name: "None" if value is None else value for name, value in duel.started.settings[side].items()}
        found |= {name: Unset.IGNORED if name in backend.ignored else mine.get(name, Unset.DEFAULT) for name in names}
    if counted and counted.count.template and not duel.private:
        found[SetupKey.TEMPLATE] = counted.count.template
    return found


def setup_label(key: str) -> str:
    return _LABELS.get(key, str(key)) if isinstance(key, SetupKey) else key


def setup_text(key: str, value: object) -> str:
    match value:
        case Unset():
            return value.value
        case Weights():
            return f"{value.megabytes:,} MB, id {value.id}"
        case bool():
            return "on" if value else "off"
        case int() | float() if key is SetupKey.CPU_SHARE:
            return f"{value:.0%}"
        case int() if key is SetupKey.CONTEXT or key is SetupKey.PARAMETERS:
            return f"{value:,}"
        case float():
            return f"{value:g}"
    return str(value)
