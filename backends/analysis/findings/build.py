"""Findings on whether a server's build suits the machine, and on how much of the model is on its GPU."""

from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.prompts.conversation import listed
from backends.engines.ollama import OLLAMA
from backends.model.observations import Finding
from backends.model.requests import Side
from backends.model.setup import SetupKey

_SUITED = "a release that was made for this hardware"
_OFFLOADING = {SetupKey.GPU_LAYERS, SetupKey.CPU_MOE, "num_gpu"}
_NO_BACK_END = "has no working back end for this machine's GPU"


def leaves_gpu_unused(duel: Duel, side: Side) -> bool:
    seen = duel.setups[side]
    on_cpu = seen.setup.get(SetupKey.DEVICE) == "CPU" and seen.cpu_asked is False
    return on_cpu and duel.has_gpus(side)


def gpu_unused(duel: Duel) -> Iterator[Finding]:
    for side in duel.setups:
        if not (leaves_gpu_unused(duel, side) and (reading := duel.reading_of(side))):
            continue
        gpus = [gpu for exporter in reading.exporters_of(side) for gpu in exporter.gpus] or reading.gpus
        has = listed(dict.fromkeys(gpu.name for gpu in gpus))
        message = f"{side.upper()} runs on the CPU alone, although its machine has a GPU ({has})."
        yield Finding("gpu_unused", side, "warning", message, _to_the_gpu(duel, side))


def cpu_offload(duel: Duel) -> Iterator[Finding]:
    for side, seen in duel.setups.items():
        if leaves_gpu_unused(duel, side):
            continue
        name, has_gpu = side.upper(), duel.has_gpus(side)
        advice = "Free some VRAM, lower the context length, or use a smaller quantisation."
        # With no GPU, the whole model is on the CPU as a matter of course.
        if seen.cpu_share and (seen.cpu_share < 1 or has_gpu):
            if side in duel.backends and duel.backends[side].engine == OLLAMA.name:
                message = f"{name} reports that {seen.cpu_share:.0%} of its model's memory is outside the GPU."
            else:
                message = f"{name} runs {seen.cpu_share:.0%} of its model's layers on the CPU."
                advice = f"Give it -ngl 999. If that does not fit: {advice[0].lower()}{advice[1:]}"
        elif seen.setup.get(SetupKey.CPU_MOE) and has_gpu:
            message = f"{name} was started with a flag that keeps some weights on the CPU."
            advice = "If the model fits the GPU, leave that flag out."
        else:
            continue
        detail = "That can make it several times slower."
        if seen.cpu_asked:
            advice = "That was asked for."
        tested = not _OFFLOADING.isdisjoint(duel.step.varied)
        yield Finding("cpu_offload", side, "warning", message, advice, detail, aside=bool(seen.cpu_asked) or tested)


def _release(duel: Duel, side: Side) -> tuple[str, str, str]:
    """The source of a side's release, its name as a side, and its variant. All are empty for any other server."""
    backend = duel.backends.get(side)
    origin = backend.origin if backend and backend.origin else {}
    source, _, release = origin.get("package", "").partition(" ")
    return source, release.replace(" ", "@"), origin.get("variant", "")


def _to_the_gpu(duel: Duel, side: Side) -> str:
    source, release, variant = _release(duel, side)
    if duel.setups[side].sees_gpu:
        return "It found the GPU, but put no layers on it. Free some VRAM, or lower the context length."
    if source == "conda-forge":
        return f"Try its makers' build, {release}+github."
    if variant == "cpu":
        return f"Try a variant for the GPU, such as {release}+vulkan."
    return "Check that the build has a back end for this GPU, and that the driver is new enough for it."


def generic_build(duel: Duel) -> Iterator[Finding]:
    faults = {side: fault for side in duel.setups if (fault := _fault(duel, side))}
    for side, fault in faults.items():
        alike = [each.upper() for each in sorted(faults) if faults[each] == fault]
        build = f"The build of {listed(alike)}" if len(alike) > 1 else f"{alike[0]}'s build"
        source, release, _ = _release(duel, side)
        other = f"its makers' build, {release}+github" if source == "conda-forge" else _SUITED
        advice = f"Build it on this machine, or use {other}."
        detail = "That can make it several times slower."
        told_as_gpu_unused = fault == _NO_BACK_END and leaves_gpu_unused(duel, side)
        yield Finding("generic_build", side, "warning", f"{build} {fault}.", advice, detail, aside=told_as_gpu_unused)


def _fault(duel: Duel, side: Side) -> str:
    """What keeps a side's build from suiting the machine, as the end of a sentence. Empty if nothing does."""
    seen, faults = duel.setups[side], []
    if seen.sees_gpu is False and duel.has_gpus(side):
        faults.append(_NO_BACK_END)
    if seen.unused_cpu_features and seen.cpu_share != 0 and seen.setup.get(SetupKey.GPU_LAYERS) != "all":
        faults.append(f"was compiled without {listed(seen.unused_cpu_features)}, which this CPU has")
    return ", and ".join(faults)
