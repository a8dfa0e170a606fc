"""This machine's GPUs of every maker, numbered in one row, and which of them a server uses."""

from collections.abc import Collection

import psutil

from backends.model.reasons import Missing, MissingCause
from backends.sensors.amd import Amd
from backends.sensors.apple import Apple, is_apple_silicon
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.nvml import Nvml


class Gpus:
    def __init__(self) -> None:
        # NVIDIA's come first, so that they keep the numbers that nvidia-smi gives them.
        self.nvml = Nvml()
        self.amd = Amd(self.nvml.count)
        self.apple = Apple() if is_apple_silicon() else None

    def read(self, pids: Collection[int] = ()) -> list[GpuSample]:
        gpus = [*self.nvml.read(), *self.amd.read(pids)]
        return [*gpus, self.apple.read(len(gpus))] if self.apple else gpus

    def close(self) -> None:
        if self.apple:
            self.apple.close()

    def vram_of(
        self, gpus: list[GpuSample], pids: Collection[int], on_cpu: bool
    ) -> tuple[int | None, Missing | None, tuple[int, ...]]:
        """The VRAM of these processes, or why it is not known; and their GPUs."""
        if held := [(gpu.reading.index, used) for gpu in gpus for pid, used in gpu.users.items() if pid in pids]:
            known = [used for _, used in held if used is not None]
            indexes = tuple(sorted({index for index, _ in held}))
            if len(known) < len(held):
                return None, Missing(MissingCause.NOT_REPORTED), indexes
            return sum(known), None, indexes
        if self.nvml.fault:
            return None, Missing(MissingCause.DRIVER_ERROR), ()
        suspects = [] if on_cpu else _suspects(gpus, pids)
        cause = suspects[0].unlisted if suspects else MissingCause.NO_GPU_IN_USE if gpus else MissingCause.NO_GPU
        return None, Missing(cause), tuple(gpu.reading.index for gpu in suspects)


def _suspects(gpus: list[GpuSample], pids: Collection[int]) -> list[GpuSample]:
    """In a container the driver lists the host's process ids, so an unlisted server may still be on a GPU."""
    gpus = [gpu for gpu in gpus if not (pids and gpu.ruled_out.issuperset(pids))]
    with_strangers = [gpu for gpu in gpus if not all(map(psutil.pid_exists, gpu.users))]
    return with_strangers or [gpu for gpu in gpus if not gpu.reading.unified] or gpus
