"""Findings on a model that spilled out of VRAM, on a machine short of memory, and on one that saves power."""

from collections.abc import Iterator

from backends.analysis.devices import slow_states
from backends.analysis.duel import Duel
from backends.analysis.prompts.conversation import listed
from backends.model.observations import Finding
from backends.model.readings import GpuReading, size_text

_NOTABLE_SWAP_BYTES = 64 * 2**20


def vram_spill(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        spill = slow_states.spill_of(duel, side)
        if spill is None:
            continue
        name, gpu = side.upper(), spill.gpu
        fill = f"{size_text(gpu.used_bytes or 0)} of {size_text(gpu.total_bytes or 0)}"
        message = (
            f"GPU {gpu.index} is full ({fill}), and {name} holds {size_text(spill.shared_bytes)} in shared memory."
        )
        seen = duel.setups.get(side)
        if seen and seen.cpu_share == 0:
            cause = "Its server has every layer on the GPU, so part of the model has probably spilled"
        else:
            cause = "Part of its model has probably spilled there, unless its server keeps layers on the CPU"
        detail = f"{cause}. A spill can make it several times slower."
        advice = "Free some VRAM, lower the context length, or use a smaller quantisation."
        if spill.neighbours:
            sharers = listed([each.upper() for each in sorted((side, *spill.neighbours))])
            advice = f"{sharers} share that GPU: use --one-at-a-time, or lower the context length."
        yield Finding("vram_spill", side, "warning", message, advice, detail)


def memory_pressure(duel: Duel) -> Iterator[Finding]:
    shortage = slow_states.memory_shortage(duel)
    if shortage is None:
        return
    message = f"This machine was short of memory in {shortage.share:.0%} of the readings during the runs"
    if shortage.critical:
        message += ", at times critically"
    detail = "A server that waits for memory is slow, and not evenly."
    if shortage.swap_growth_bytes >= _NOTABLE_SWAP_BYTES:
        detail = f"Its swap grew by {size_text(shortage.swap_growth_bytes)}. {detail}"
    advice = "Close other programs, or use a smaller model or context length."
    if sum(bool(slow_states.machine_readings(duel, [side])) for side in duel.sides) > 1:
        advice = "Close other programs, use --one-at-a-time, or use a smaller model or context length."
    yield Finding("memory_pressure", None, "warning", f"{message}.", advice, detail)


def low_power(duel: Duel) -> Iterator[Finding]:
    slow_gpus = {side: gpu for side in duel.sides if (gpu := slow_states.low_clock_of(duel, side))}
    states, remedies = [], []
    if slow_states.on_battery(duel):
        states.append("on battery")
        remedies.append("plug it in")
    if slow_states.in_low_power_mode(duel):
        states.append("in low-power mode")
        remedies.append("turn low-power mode off")
    if not (states or slow_gpus):
        return
    gpu = next(iter(slow_gpus.values()), None)
    if states:
        message = f"This machine was {' and '.join(states)} during the runs."
        detail = f"{_stayed_low(gpu)}." if gpu else "That can hold its clocks down, so it may be capable of more."
        yield Finding("low_power", None, "warning", message, f"{' and '.join(remedies).capitalize()}.", detail)
    elif gpu:
        detail = "Its readings show neither heat nor a power limit as the cause."
        advice = "Check the power plan, the driver's performance level, and whether its clock is locked."
        side = next(iter(slow_gpus)) if len(slow_gpus) == 1 else None
        yield Finding("low_power", side, "warning", f"{_stayed_low(gpu)}.", advice, detail)


def _stayed_low(gpu: GpuReading) -> str:
    highest = f" of {gpu.max_clock_mhz:,}" if gpu.max_clock_mhz else ""
    return f"GPU {gpu.index} stayed near {gpu.clock_mhz:,}{highest} MHz while it was {gpu.busy_percent}% busy"
