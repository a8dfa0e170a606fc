"""What kind of machine this is. Its name and its user's are left out: a recording is made to be shared."""

import contextlib
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

from backends.sensors.gpus import Gpus


def describe_machine(gpus: Gpus) -> dict[str, str]:
    processor = platform.machine()
    with contextlib.suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = named[1]
    facts = {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": f"{processor}, {psutil.cpu_count()} threads",
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "gpu": ", ".join(card.reading.name for card in gpus.read()),
        "driver": gpus.nvml.driver(),
        "python": platform.python_version(),
        "llmduel": version("llmduel"),
    }
    return {name: fact for name, fact in facts.items() if fact}
