"""How a side's weights are divided between its GPUs and the CPU."""

from msgspec import Struct

from backends.analysis.ceiling.kv_cache import USUAL_BITS, cache_bits, kv_bytes_stored
from backends.analysis.run import Run
from backends.model.events import SetupSeen
from backends.model.readings import GpuReading
from backends.model.reasons import MissingCause
from backends.model.setup import SetupKey
from backends.model.shape import ModelShape

_LEAST_HELD = 0.95
"""VRAM that is less than this share of the weights cannot hold them."""
_LEAST_HELD_OF_A_PART = 0.8
"""The same for some of the layers, whose sizes differ."""


class Placement(Struct, frozen=True):
    """The shares that are on the CPU."""

    layers: float = 0
    """Of the layers, with their KV cache and without their experts."""
    experts: float = 0
    output: float = 0

    def stored_share(self, shape: ModelShape) -> float:
        on_cpu = self.layers * shape.layer_bytes + self.experts * shape.expert_bytes + self.output * shape.output_bytes
        return on_cpu / shape.stored_bytes

    def read_on_cpu(self, shape: ModelShape, kv_bytes: int) -> float:
        """The bytes that one token reads there."""
        in_layers = self.layers * (shape.layer_bytes + kv_bytes)
        return in_layers + self.experts * shape.active_expert_bytes + self.output * shape.output_bytes


class Unplaced(Struct, frozen=True):
    reason: str
    least_cpu_share: float | None = None


ON_GPU, ON_CPU = Placement(), Placement(1, 1, 1)
UNSEEN = Unplaced("llmduel cannot see where the weights are")


def placement(run: Run, seen: SetupSeen, shape: ModelShape, gpus: list[GpuReading]) -> Placement | Unplaced:
    """What the server or its flags say, as far as the VRAM that it holds bears that out."""
    if _is_on_cpu(run, seen):
        return ON_CPU
    stated, vram_bytes = _stated(seen, shape), run.peaks.vram_bytes
    if gpus and all(gpu.unified for gpu in gpus):
        return stated if isinstance(stated, Placement) else ON_GPU
    if vram_bytes is None:
        return stated
    least_cpu_share = round(max(0, 1 - vram_bytes / shape.stored_bytes), 2)
    too_little = Unplaced(
        f"at least {least_cpu_share:.0%} of the weights are outside the VRAM, and llmduel cannot see which",
        least_cpu_share,
    )
    if isinstance(stated, Placement):
        on_gpu_bytes = (1 - stated.stored_share(shape)) * shape.stored_bytes
        least_held = _LEAST_HELD if stated == ON_GPU else _LEAST_HELD_OF_A_PART
        return stated if vram_bytes >= least_held * on_gpu_bytes else too_little
    if stated is not UNSEEN:
        return stated
    if vram_bytes < _LEAST_HELD * shape.stored_bytes:
        return too_little
    context = run.counted.context if run.counted else None
    kv_bytes = kv_bytes_stored(shape, cache_bits(seen.setup) or USUAL_BITS, context or 0)
    if vram_bytes < _LEAST_HELD * (shape.stored_bytes + kv_bytes):
        return Unplaced("the VRAM that it holds is too little for both the weights and the KV cache")
    return ON_GPU


def _is_on_cpu(run: Run, seen: SetupSeen) -> bool:
    device = seen.setup.get(SetupKey.DEVICE)
    if device == "CPU" or seen.cpu_share == 1 or seen.setup.get(SetupKey.GPU_LAYERS) == 0:
        return True
    missing = run.peaks.location.vram_missing if run.peaks.location else None
    if missing is None or run.peaks.gpus:
        return False
    if missing.cause is MissingCause.NO_GPU_IN_USE:
        return not device and seen.cpu_share != 0
    # The server may know of a GPU that no sensor reads.
    return missing.cause is MissingCause.NO_GPU and not device and seen.cpu_share is None


def _stated(seen: SetupSeen, shape: ModelShape) -> Placement | Unplaced:
    gpu_layers, cpu_moe = seen.setup.get(SetupKey.GPU_LAYERS), seen.setup.get(SetupKey.CPU_MOE)
    if isinstance(gpu_layers, int) and 0 < gpu_layers <= shape.layers:
        stated = _of_layers(gpu_layers, shape)
    elif seen.cpu_share and shape.expert_bytes:
        reason = f"{seen.cpu_share:.0%} of the model is outside the GPU, and llmduel cannot see which part"
        return Unplaced(reason, seen.cpu_share)
    elif seen.cpu_share is not None:
        stated = Placement(seen.cpu_share, seen.cpu_share, seen.cpu_share)
    elif gpu_layers == "all" or (isinstance(gpu_layers, int) and gpu_layers > 0) or cpu_moe:
        stated = ON_GPU
    else:
        return UNSEEN
    if not (cpu_moe and shape.expert_bytes):
        return stated
    experts = min(1, cpu_moe / shape.layers) if isinstance(cpu_moe, int) and cpu_moe is not True else 1
    return Placement(stated.layers, max(stated.experts, experts), stated.output)


def _of_layers(gpu_layers: int, shape: ModelShape) -> Placement:
    """Some builds give the GPU the output layer first, and some last. A limit must allow for the faster of the two."""
    if shape.output_bytes * shape.layers > shape.layer_bytes + shape.active_expert_bytes:
        share = 1 - (gpu_layers - 1) / shape.layers
        return Placement(share, share, 0)
    share = 1 - gpu_layers / shape.layers
    return Placement(share, share, 1)
