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
    MMAP = auto()
    LOAD_MODE = auto()
    """llama.cpp's own word for how it reads the weights, which says more than whether it maps them."""
    DEVICE = auto()
    CPU_FEATURES = auto()
    """Those that the build was compiled for."""
    CPU_SHARE = auto()
    QUANTISATION = auto()
    WEIGHTS = auto()
    WEIGHTS_DIGEST = auto()
    PARAMETERS = auto()
    LAYERS = auto()
    TEMPLATE = auto()


START_SETTINGS = (
    SetupKey.THREADS,
    SetupKey.BATCH,
    SetupKey.UBATCH,
    SetupKey.FLASH_ATTENTION,
    SetupKey.KV_CACHE,
    SetupKey.KV_CACHE_VALUES,
    SetupKey.GPU_LAYERS,
    SetupKey.CPU_MOE,
    SetupKey.MMAP,
    SetupKey.CONTEXT,
    SetupKey.SLOTS,
    SetupKey.MODEL,
)
"""Those that llmduel can give to a server that it starts."""
SERVER_DEFAULT = "default"
"""As a context length or a number of slots: llmduel leaves it to the server."""
CONTEXT_PADDING = 256
"""llama.cpp rounds a context length up to a multiple of this."""
PLAIN_LOAD_MODES = ("auto", "mmap", "none")
"""These say no more than `mmap` does."""
_MAPS_FILE = {"mmap": True, "mmap+mlock": True, "none": False, "mlock": False, "dio": False}
ARG, ENV = "arg:", "env:"
"""Before a flag or a variable that has no common name."""


class Source(StrEnum):
    """Where a value was read."""

    LOG = auto()
    SERVER = auto()
    FLAG = auto()
    VARIABLE = auto()
    REQUEST = auto()
    HELP = auto()
    """The build's own --help gives it as the default, and nothing changes it."""
    DEFAULT = auto()
    """Assumed, and not seen: that release documents it as the default, and nothing was found that changes it."""
    FILE = auto()


class ContextSource(StrEnum):
    """What can set a context length. Each overrides those after it."""

    REQUEST = auto()
    MODELFILE = auto()
    FLAG = auto()
    VARIABLE = auto()
    LLMDUEL = auto()
    """`--context` or its default, for a server that llmduel starts."""


class ContextSetup(msgspec.Struct, frozen=True, omit_defaults=True):
    """What was seen of how a server gets its context length."""

    given: dict[ContextSource, int] = {}
    """0 for a place that was read and sets none. A place that could not be read is left out."""
    shares: int | None = None
    """Among how many slots the server divides its flag or variable, or may do if those could not be read."""
    v1_address: bool = False
    """The side's address ends in /v1, as an app for OpenAI's API has it."""


class Weights(msgspec.Struct, frozen=True):
    megabytes: int
    id: str
    """A hash of samples from the file."""


SetupValue = bool | int | float | str | Weights | None
"""Text is the server's own word, such as `q8_0`. None is the server's default."""
Setup = dict[SetupKey, SetupValue]
"""What could not be read is left out."""


def is_start_setting(name: str) -> bool:
    return name in START_SETTINGS or name.startswith((ARG, ENV))


def setup_value(word: str) -> int | str:
    """A word from a command line or a variable."""
    return int(word) if word.isascii() and word.removeprefix("-").isdigit() and len(word) < 19 else word


def normal(key: SetupKey, value: object) -> SetupValue:
    """One spelling for what engines and people write in several: a switch is a bool, and a count an int."""
    if value is None or isinstance(value, Weights):
        return value
    if key not in START_SETTINGS or key is SetupKey.MODEL:
        return value if isinstance(value, int | float) else str(value)
    word = str(value).strip().lower()
    if key in (SetupKey.FLASH_ATTENTION, SetupKey.MMAP) or (key is SetupKey.CPU_MOE and not word.isdigit()):
        if word in ("on", "true", "1", "enabled", "yes"):
            return True
        if word in ("off", "false", "0", "disabled", "no"):
            return False
    return setup_value(word)


def mmap_of(load_mode: object) -> bool | None:
    """None for `auto`, and for a mode that is not known."""
    return _MAPS_FILE.get(str(load_mode))


def setting_text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)
