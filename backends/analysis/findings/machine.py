"""Findings on a model that spilled out of VRAM, on a machine short of memory, and on one that saves power."""

from collections.abc import Iterator

from backends.analysis.devices import slow_states
from backends.analysis.devices.slow_signs import MachineSigns, MemoryShortage, Spill
from backends.analysis.duel import Duel
from backends.analysis.prompts.conversation import listed
from backends.model.observations import Finding
from backends.model.readings import GpuReading, size_text
from backends.model.requests import Side

_NOTABLE_SWAP_BYTES = 64 * 2**20
_HOLDS_A_MODEL_BYTES = 256 * 2**20


def vram_spill(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        if spill := slow_states.gpu_signs(duel, side).spill:
            seen = duel.setups.get(side)
            yield spill_finding(side, spill, all_on_gpu=seen is not None and seen.cpu_share == 0)


def memory_pressure(duel: Duel) -> Iterator[Finding]:
    if shortage := slow_states.machine_signs(duel).shortage:
        yield shortage_finding(shortage, "the runs", several_loaded=_holds_several_models(duel))


def low_power(duel: Duel) -> Iterator[Finding]:
    slow_gpus = {side: gpu for side in duel.sides if (gpu := slow_states.gpu_signs(duel, side).low_clock)}
    if finding := low_power_finding(slow_states.machine_signs(duel), slow_gpus, "the runs"):
        yield finding


def _holds_several_models(duel: Duel) -> bool:
    """Whether two servers on this machine held memory at once. Sides of one server have the same RSS."""
    for side in duel.sides:
        for reading in slow_states.readings_in_runs(duel, side):
            sizes = {memory.rss_bytes or 0 for memory in reading.memory.values() if not memory.elsewhere}
            if sum(size >= _HOLDS_A_MODEL_BYTES for size in sizes) > 1:
                return True
    return False


def spill_finding(side: Side, spill: Spill, all_on_gpu: bool) -> Finding:
    name, gpu = side.upper(), spill.gpu
    fill = f"{size_text(gpu.used_bytes or 0)} of {size_text(gpu.total_bytes or 0)}"
    message = f"GPU {gpu.index} is full ({fill}), and {name} holds {size_text(spill.shared_bytes)} in shared memory."
    if all_on_gpu:
        cause = "Its server has every layer on the GPU, so part of the model has probably spilled"
    else:
        cause = "Part of its model has probably spilled there, unless its server keeps layers on the CPU"
    detail = f"{cause}. A spill can make it several times slower."
    advice = "Free some VRAM, lower the context length, or use a smaller quantisation."
    if spill.neighbours:
        sharers = listed([each.upper() for each in sorted((side, *spill.neighbours))])
        advice = f"{sharers} share that GPU: use --one-at-a-time, or lower the context length."
    return Finding("vram_spill", side, "warning", message, advice, detail)


def shortage_finding(shortage: MemoryShortage, during: str, several_loaded: bool = False) -> Finding:
    message = f"This machine was short of memory for {shortage.share:.0%} of the time during {during}"
    if shortage.critical:
        message += ", at times critically"
    detail = "That makes speeds low and uneven."
    if shortage.swap_growth_bytes >= _NOTABLE_SWAP_BYTES:
        detail = f"Its swap grew by {size_text(shortage.swap_growth_bytes)}. {detail}"
    advice = "Close other programs, or use a smaller model or context length."
    if several_loaded:
        advice = "Close other programs, use --one-at-a-time, or use a smaller model or context length."
    return Finding("memory_pressure", None, "warning", f"{message}.", advice, detail)


def low_power_finding(signs: MachineSigns, slow_gpus: dict[Side, GpuReading], during: str) -> Finding | None:
    states, remedies = [], []
    if signs.on_battery:
        states.append("on battery")
        remedies.append("plug it in")
    if signs.low_power_mode:
        states.append("in low-power mode")
        remedies.append("turn low-power mode off")
    gpu = next(iter(slow_gpus.values()), None)
    if states:
        message = f"This machine was {' and '.join(states)} during {during}."
        detail = f"{_stayed_low(gpu)}." if gpu else "That can hold its clocks down."
        return Finding("low_power", None, "warning", message, f"{' and '.join(remedies).capitalize()}.", detail)
    if gpu is None:
        return None
    detail = "Neither heat nor a power limit explains that."
    advice = "Check the power plan, the driver's performance level, and whether its clock is locked."
    side = next(iter(slow_gpus)) if len(slow_gpus) == 1 else None
    return Finding("low_power", side, "warning", f"{_stayed_low(gpu)}.", advice, detail)


def _stayed_low(gpu: GpuReading) -> str:
    highest = f" of {gpu.max_clock_mhz:,}" if gpu.max_clock_mhz else ""
    return f"GPU {gpu.index} stayed near {gpu.clock_mhz:,}{highest} MHz while it was {gpu.busy_percent}% busy"
