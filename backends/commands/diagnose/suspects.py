"""What may be slowing one server, by the evidence of a short duel, and what could not be looked at."""

from collections.abc import Iterator

from msgspec import Struct

from backends.analysis.ceiling.limit import ceiling
from backends.analysis.devices.readings import gpus_of
from backends.analysis.devices.slow_signs import FEWEST_READINGS
from backends.analysis.duel import Duel
from backends.analysis.fail_on import duel_gaps
from backends.analysis.findings import RULES
from backends.analysis.findings.build import leaves_gpu_unused
from backends.analysis.setups.slow_settings import slow_settings, works_on_cpu
from backends.analysis.setups.start_settings import effective
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import DECODE, PREFILL
from backends.model.events import BUSY_PERCENT
from backends.model.readings import size_text
from backends.model.requests import Settings
from backends.model.setup import SetupKey

_FROM_FINDINGS = {
    "gpu_unused": ("an unused GPU", "5 to 20 times"),
    "vram_spill": ("a spill from VRAM into shared memory", "several times"),
    "swapping": ("swap", "several times"),
    "memory_pressure": ("a shortage of memory", "up to several times"),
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
    """What was seen, in a few words that can follow "slowed by"."""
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
    found = [Suspect(code, *words) for code, words in _FROM_FINDINGS.items() if _is_raised(code, duel)]
    if _busy_in_short_runs(duel) and not any(each.code == "busy_machine" for each in found):
        found.append(Suspect("busy_machine", *_FROM_FINDINGS["busy_machine"]))
    found += [Suspect(each.code, each.title, each.cost, each.change, each.figure) for each in slow_settings(duel, "a")]
    found += _offload(duel)
    if effective(duel, "a").get(SetupKey.FLASH_ATTENTION) is False and works_on_cpu(duel, "a") is False:
        change = {str(SetupKey.FLASH_ATTENTION): True}
        found.append(Suspect("flash_attention", "the lack of flash attention", "prefill, 5% to 30%", change, PREFILL))
    return sorted(found, key=lambda suspect: _LIKELIEST_FIRST.index(suspect.code))


def _is_raised(code: str, duel: Duel) -> bool:
    return any(not finding.aside for finding in RULES[code](duel))


def _background_percents(duel: Duel) -> list[float]:
    return [percent for run in duel.measured() for percent in run.peaks.background_percents]


def _busy_in_short_runs(duel: Duel) -> bool:
    """Whether a server on the CPU had to share it at every reading, of which there were too few for the finding."""
    percents = _background_percents(duel)
    return 2 <= len(percents) < FEWEST_READINGS and min(percents) >= BUSY_PERCENT and bool(works_on_cpu(duel, "a"))


def _offload(duel: Duel) -> Iterator[Suspect]:
    """One suspect for each thing that may have pushed part of the model off the GPU."""
    seen = duel.setups.get("a")
    if seen is None or leaves_gpu_unused(duel, "a"):
        return
    share = seen.cpu_share if seen.cpu_share is not None else ceiling(duel, "a").cpu_share
    # A server that says it has divided its model has a GPU, whether or not a sensor reads that.
    has_gpu = 0 < (seen.cpu_share or 0) < 1 or duel.has_gpus("a")
    if has_gpu and seen.setup.get(SetupKey.CPU_MOE):
        yield Suspect("cpu_offload", "a flag that keeps weights on the CPU", "up to several times")
    elif has_gpu and share:
        title, cost = f"{share:.0%} of the model on the CPU", f"about {1 + (_CPU_SLOWNESS - 1) * share:.1f} times"
        causes = [Suspect("cpu_offload", f"{title} ({cause})", cost, change) for cause, change in _pushed_by(duel)]
        yield from causes or [Suspect("cpu_offload", title, cost)]


def _pushed_by(duel: Duel) -> Iterator[tuple[str, Settings]]:
    settings, seen = effective(duel, "a"), duel.setups["a"]
    layers, context, slots = (settings.get(key) for key in (SetupKey.GPU_LAYERS, SetupKey.CONTEXT, SetupKey.SLOTS))
    free_bytes, others_bytes = _vram(duel)
    if isinstance(layers, int) and layers >= 0 and (seen.cpu_asked or free_bytes >= _OTHERS_VRAM_BYTES):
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
    if not duel.readings:
        return 0, 0
    reading = duel.timeline[-1] if duel.timeline else duel.readings[-1]
    gpus = [gpu for gpu in gpus_of(reading, "a") if not gpu.unified and gpu.total_bytes and gpu.used_bytes is not None]
    used, own = sum(gpu.used_bytes or 0 for gpu in gpus), reading.memory["a"].vram_bytes if gpus else None
    return sum(gpu.total_bytes or 0 for gpu in gpus) - used, 0 if own is None else used - own


def unchecked(duel: Duel) -> list[str]:
    """What the duel had no evidence on, each in a few words."""
    gaps = {gap.condition for gap in duel_gaps(duel)}
    if len(_background_percents(duel)) < FEWEST_READINGS and not _busy_in_short_runs(duel):
        gaps.add("busy_machine")
    missing = [words for code, words in _CHECKS.items() if code in gaps]
    settings, on_cpu = effective(duel, "a"), works_on_cpu(duel, "a")
    if on_cpu is not False and not (on_cpu and SetupKey.THREADS in settings and duel.setups["a"].fast_cores):
        missing.append("threads")
    if SetupKey.BATCH not in settings and SetupKey.UBATCH not in settings:
        missing.append("the batch size")
    if not on_cpu and SetupKey.FLASH_ATTENTION not in settings:
        missing.append("flash attention")
    return missing
