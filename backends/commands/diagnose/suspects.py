"""What may be slowing one server, by the evidence of a short duel, and what could not be looked at."""

from collections.abc import Iterator

from msgspec import Struct

from backends.analysis.ceiling.limit import ceiling
from backends.analysis.devices.readings import gpus_of
from backends.analysis.duel import Duel
from backends.analysis.fail_on import duel_gaps
from backends.analysis.findings import RULES
from backends.analysis.findings.build import leaves_gpu_unused
from backends.analysis.setups.slow_settings import slow_settings, works_on_cpu
from backends.analysis.setups.start_settings import effective
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import DECODE, PREFILL
from backends.model.readings import size_text
from backends.model.requests import Settings
from backends.model.setup import SetupKey

_FROM_FINDINGS = {
    "gpu_unused": ("the GPU is not used", "5 to 20 times"),
    "vram_spill": ("VRAM has spilled into shared memory", "several times"),
    "swapping": ("the server is partly swapped out", "several times"),
    "memory_pressure": ("the machine is short of memory", "up to several times"),
    "thermal_throttle": ("thermal throttling", "10% to 40%"),
    "busy_machine": ("another process", "up to several times"),
    "low_power": ("a low-power state", "up to several times"),
    "generic_build": ("a generic build", "up to several times"),
    "power_cap": ("the GPU's power limit", "usually under 10%"),
}
"""By a finding's code: the suspect in a few words, and its expected cost."""
_LIKELIEST_FIRST = (
    *("gpu_unused", "cpu_offload", "vram_spill", "swapping", "memory_pressure", "thermal_throttle", "busy_machine"),
    *("threads", "batch", "low_power", "generic_build", "flash_attention", "power_cap"),
)
_CHECKS = {
    "cpu_offload": "the device",
    "vram_spill": "a spill",
    "swapping": "swap",
    "thermal_throttle": "throttling",
    "busy_machine": "other processes",
    "low_power": "low-power states",
    "generic_build": "the build",
}
_CPU_SLOWNESS = 8
"""About how many times as long a layer takes on the CPU as on a GPU, going by their bandwidths."""
_MODEST_CONTEXT = 8192
_OTHERS_VRAM_BYTES = 2 * 2**30
"""More than a desktop holds."""


class Suspect(Struct, frozen=True):
    code: str
    title: str
    """What was seen, in a few words."""
    cost: str
    """What it is expected to cost."""
    change: Settings = {}
    """What to try, by the settings' common names. Empty where no setting would help."""
    figure: JudgedFigure = DECODE
    """The figure that the change is judged on."""

    @property
    def alters_output(self) -> bool:
        return not {SetupKey.KV_CACHE, SetupKey.FLASH_ATTENTION}.isdisjoint(self.change)


def suspects(duel: Duel) -> list[Suspect]:
    """Likeliest first."""
    if "a" not in duel.backends or not any(run.ok for run in duel.measured()):
        return []
    found = [Suspect(code, *words) for code, words in _FROM_FINDINGS.items() if any(RULES[code](duel))]
    found += [Suspect(each.code, each.title, each.cost, each.change, each.figure) for each in slow_settings(duel, "a")]
    found += _offload(duel)
    if effective(duel, "a").get(SetupKey.FLASH_ATTENTION) is False and works_on_cpu(duel, "a") is False:
        change = {str(SetupKey.FLASH_ATTENTION): True}
        found.append(Suspect("flash_attention", "flash attention is off", "prefill, 5% to 30%", change, PREFILL))
    return sorted(found, key=lambda suspect: _LIKELIEST_FIRST.index(suspect.code))


def _offload(duel: Duel) -> Iterator[Suspect]:
    """One suspect for each thing that may have pushed part of the model off the GPU."""
    seen = duel.setups.get("a")
    if not (seen and duel.readings and duel.readings[-1].has_gpus("a")) or leaves_gpu_unused(duel, "a"):
        return
    share = seen.cpu_share if seen.cpu_share is not None else ceiling(duel, "a").cpu_share
    if not share:
        return
    title, cost = f"{share:.0%} of the model is on the CPU", f"about {1 + (_CPU_SLOWNESS - 1) * share:.1f} times"
    causes = list(_pushed_by(duel)) or [("it does not fit the GPU", {})]
    for cause, change in causes:
        yield Suspect("cpu_offload", f"{title}: {cause}", cost, change)


def _pushed_by(duel: Duel) -> Iterator[tuple[str, Settings]]:
    settings, seen = effective(duel, "a"), duel.setups["a"]
    layers, context, slots = (settings.get(key) for key in (SetupKey.GPU_LAYERS, SetupKey.CONTEXT, SetupKey.SLOTS))
    free_bytes, others_bytes = _vram(duel)
    if isinstance(layers, int) and (seen.cpu_asked or free_bytes >= _OTHERS_VRAM_BYTES):
        yield f"it keeps {layers} layers on the GPU", {str(SetupKey.GPU_LAYERS): "all"}
        return
    if others_bytes >= _OTHERS_VRAM_BYTES:
        yield f"another model or program holds {size_text(others_bytes)} of VRAM", {}
    if isinstance(slots, int) and slots > 1:
        yield f"it has {slots} slots", {str(SetupKey.SLOTS): 1}
    if isinstance(context, int) and context > _MODEST_CONTEXT:
        yield f"its context length is {context:,}", {str(SetupKey.CONTEXT): _MODEST_CONTEXT}
    if settings.get(SetupKey.KV_CACHE) in ("f16", "bf16", "f32"):
        change = {str(SetupKey.KV_CACHE): "q8_0", str(SetupKey.FLASH_ATTENTION): True}
        yield f"its KV cache is {settings[SetupKey.KV_CACHE]}", change


def _vram(duel: Duel) -> tuple[int, int]:
    """The bytes that are free on the side's GPUs, and those that others hold there. Each is 0 if it is not known."""
    reading = duel.timeline[-1] if duel.timeline else duel.readings[-1]
    gpus = [gpu for gpu in gpus_of(reading, "a") if not gpu.unified and gpu.total_bytes and gpu.used_bytes is not None]
    used, own = sum(gpu.used_bytes or 0 for gpu in gpus), reading.memory["a"].vram_bytes if gpus else None
    return sum(gpu.total_bytes or 0 for gpu in gpus) - used, 0 if own is None else used - own


def unchecked(duel: Duel) -> list[str]:
    """What the duel had no evidence on, each in a few words."""
    gaps = {gap.condition for gap in duel_gaps(duel)}
    missing = [words for code, words in _CHECKS.items() if code in gaps]
    settings, on_cpu = effective(duel, "a"), works_on_cpu(duel, "a")
    if on_cpu is not False and not (on_cpu and SetupKey.THREADS in settings and duel.setups["a"].fast_cores):
        missing.append("threads")
    if SetupKey.BATCH not in settings and SetupKey.UBATCH not in settings:
        missing.append("the batch size")
    if not on_cpu and SetupKey.FLASH_ATTENTION not in settings:
        missing.append("flash attention")
    return missing
