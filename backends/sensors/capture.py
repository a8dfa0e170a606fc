"""What `llmduel doctor --capture` saves: the sensors' raw readings, and what llmduel made of them.

Each source lists what goes in, so that no serial number, user name or path of the user's can.
"""

import contextlib
import platform
import re
import time

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from backends.model.events import now
from backends.model.readings import CpuReading, GpuReading
from backends.sensors.sampler import Sampler, describe_machine

_FORMAT = 1
_APART_S = 1.1


class Sample(Struct, frozen=True):
    t: float
    """In seconds from the first sample."""
    raw: dict[str, object]
    """By source."""
    cpu: CpuReading
    gpus: tuple[GpuReading, ...]


class Capture(Struct, frozen=True):
    capture_format: int
    machine: dict[str, str]
    samples: list[Sample]
    """There are two, since power and some throttling show only as a counter's rise."""


def capture_sensors() -> bytes:
    """The capture as JSON. It blocks for a second or two."""
    with contextlib.closing(Sampler()) as sampler:
        sampler.gpus.wait_for_first_reading()
        start_t = now()
        first = _sample(sampler, start_t)
        time.sleep(_APART_S)
        capture = Capture(_FORMAT, _machine(sampler), [first, _sample(sampler, start_t)])
    return msgspec.json.format(msgspec.json.encode(capture)) + b"\n"


def _machine(sampler: Sampler) -> dict[str, str]:
    """Whoever builds a kernel can add any name to its version, so only the numbers are kept."""
    version = re.split(r"[^\d.]", platform.release(), maxsplit=1)[0]
    return describe_machine(sampler.gpus) | {"system": f"{platform.system()} {version} {platform.machine()}"}


def _sample(sampler: Sampler, start_t: float) -> Sample:
    t = round(now() - start_t, 3)
    reading = sampler.read(busy=False)
    raw = {"CPU": sampler.cpu.capture(), **sampler.gpus.capture()}
    # The name of the busiest program is the user's own business.
    return Sample(t, raw, replace(reading.cpu, busiest=None), reading.gpus)
