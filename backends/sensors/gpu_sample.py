"""What the sources of GPU readings have in common."""

from collections.abc import Callable

from msgspec import Struct

from backends.model.readings import GpuReading
from backends.model.reasons import MissingCause

# By number, because the constants' names differ between releases of NVIDIA's binding.
_LIMIT_BITS = {"thermal": 0x60, "power": 0x84, "hardware": 0x8, "idle": 0x1}


class GpuSample(Struct, frozen=True):
    reading: GpuReading
    users: dict[int, int | None] = {}
    """The bytes that each process holds; None where the driver does not say."""
    ruled_out: frozenset[int] = frozenset()
    """Processes that are known not to use it."""
    unlisted: MissingCause = MissingCause.NOT_LISTED
    """Why a process that may use it has no figure."""
    load: Callable[[], dict[int, int] | None] | None = None
    """Asks for each process's utilisation of it, in per cent. That costs more than all other readings together."""
    shared: dict[int, int] = {}
    """The bytes of the machine's memory that each process holds through this GPU."""
    presumed: bool = True
    """A server that cannot be looked into is taken to use it."""
    pci_address: tuple[int, int] | None = None
    """Its bus and device numbers, by which another source finds the same GPU."""


def nvidia_limits(reasons: int | None) -> tuple[str, ...] | None:
    return None if reasons is None else tuple(name for name, bits in _LIMIT_BITS.items() if reasons & bits)


# Sources give 0, NaN or a huge number for a sensor that they lack.
def degrees(value: float | None, per_degree: float = 1) -> int | None:
    return round(value / per_degree) if value is not None and 1 <= value / per_degree < 150 else None


def megahertz(value: float | None, per_mhz: float = 1) -> int | None:
    return round(value / per_mhz) if value is not None and 1 <= value / per_mhz < 20_000 else None


def percent(value: float | None, per_percent: float = 1) -> int | None:
    return round(value / per_percent) if value is not None and 0 <= value / per_percent <= 100 else None


def watts(value: float | None, per_watt: float = 1) -> float | None:
    return round(value / per_watt, 3) if value is not None and 0.001 <= value / per_watt < 5000 else None
