"""Builds and scripts the stand-in NVML library, which the real binding then loads."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.needs import unavailable

GIB = 2**30
COOL = {"temp": 61, "clock": 1695, "max_clock": 1695, "reasons": 0, "total": 24 * GIB, "used": 7 * GIB}
HOT = COOL | {"temp": 91, "clock": 1395, "reasons": 0x20}


def build(folder):
    if sys.platform != "linux" or not shutil.which("cc"):
        unavailable("The stand-in NVML library needs Linux and a C compiler.")
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


def write_script(path, cards, init_error=0):
    """A card's `compute` and `graphics` map process ids to bytes, and `load` to per cent. The rest are numbers."""
    lines = [f"-1 count {len(cards)}", f"-1 init_error {init_error}"]
    for index, card in enumerate(cards):
        for key, value in card.items():
            if not isinstance(value, dict):
                lines.append(f"{index} {key} {value}")
                continue
            for place, (pid, used) in enumerate(value.items()):
                lines += [f"{index} {key}_pid{place} {pid}", f"{index} {key}_used{place} {used}"]
    draft = path.with_suffix(".new")
    draft.write_text("\n".join(lines))
    draft.replace(path)
