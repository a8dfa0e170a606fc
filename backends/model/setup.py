"""How a server was set up, under names that are the same on every engine."""

from enum import StrEnum, auto

import msgspec


class SetupKey(StrEnum):
    MODEL = auto()
    CONTEXT = auto()
    SLOTS = auto()
    THREADS = auto()
    BATCH = auto()
    UBATCH = auto()
    FLASH_ATTENTION = auto()
    KV_CACHE = auto()
    KV_CACHE_VALUES = auto()
    SPECULATIVE_DECODING = auto()
    GPU_LAYERS = auto()
    CPU_MOE = auto()
    """Any weights that a flag keeps on the CPU: a count of expert layers, or gigabytes."""
    CPU_SHARE = auto()
    QUANTISATION = auto()
    WEIGHTS = auto()
    WEIGHTS_DIGEST = auto()
    PARAMETERS = auto()
    LAYERS = auto()
    TEMPLATE = auto()


class Weights(msgspec.Struct, frozen=True):
    megabytes: int
    id: str
    """A hash of samples from the file."""


SetupValue = int | float | str | Weights | None
"""Text is the server's own word, such as `q8_0`. None is the server's default."""
Setup = dict[SetupKey, SetupValue]
"""What could not be read is left out."""


def setup_value(word: str) -> int | str:
    """A word from a command line or a variable."""
    return int(word) if word.isascii() and word.removeprefix("-").isdigit() and len(word) < 19 else word
