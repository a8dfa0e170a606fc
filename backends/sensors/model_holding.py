"""Whether a listener can be holding the model, or only passes requests on to a server that does."""

import re
from collections.abc import Callable, Collection, Sequence

import psutil

from backends.sensors.process_usage import HAS_PROC, ProcessUsage
from backends.system.procfs import read_whole

_SMALLEST_SERVER = 48 * 2**20
"""No engine with a model in it takes less, with all its children and all that is swapped out."""
_LEAST_SHARE = 0.8
"""A server need not load every tensor of a file."""
_BILLIONS = re.compile(r"(?<![a-z0-9.])(\d{1,4}(?:\.\d+)?)b(?![a-z0-9])", re.IGNORECASE)
_MAPPING = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) (\S+) \S+ \S+ \S+ +(/.*)$", re.MULTILINE)
_ACCELERATOR = re.compile(r"/dev/(nvidia|dri/|kfd|dxg|accel|vfio/|mali|kgsl|neuron|tenstorrent)")


def least_bytes_by_name(model: str) -> int | None:
    """For a server that gives no size: one bit for each parameter of a model with a name such as Qwen3-32B."""
    billions = [float(number) for number in _BILLIONS.findall(model)]
    return int(min(billions) * 1e9 / 8) if billions else None


def is_too_small(
    family: Sequence[psutil.Process], stated_bytes: int | None, model: str, on_a_gpu: Callable[[Collection[int]], bool]
) -> bool:
    """`family` is a listener and its descendants, and `stated_bytes` is the model's size by the server's own word."""
    sizes = ProcessUsage().memory(family)
    if len(sizes) < len(family):
        return False
    held = sum(memory.rss + (memory.swap or 0) for memory in sizes.values())
    tables = [read_whole(f"/proc/{pid}/maps") if HAS_PROC else "" for pid in sizes]
    # Without the tables, a GPU that no sensor reads cannot be ruled out, and a name is too little to go by.
    model_bytes = stated_bytes or (least_bytes_by_name(model) if all(tables) else None)
    needed = max(_SMALLEST_SERVER, _LEAST_SHARE * (model_bytes or 0))
    if held >= needed:
        return False
    mapped = 0
    for start, end, access, path in _MAPPING.findall("".join(tables)):
        if _ACCELERATOR.match(path):
            return False
        # Mapped weights are in RSS only once they have been read. Libraries are private, and so are left out.
        if access.endswith("s") or path.endswith((".gguf", ".safetensors")):
            mapped += int(end, 16) - int(start, 16)
    return mapped < needed and not on_a_gpu(sizes.keys())
