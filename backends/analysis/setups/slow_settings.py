"""The settings that are known to slow a server, where a side is seen to run with one."""

from collections.abc import Iterator

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.setups.start_settings import effective
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import DECODE, PREFILL
from backends.engines.table import engine_of
from backends.model.requests import Settings, Side
from backends.model.setup import SetupKey

_ENOUGH_THREADS = 8
"""So many cores can fill the memory bus of most machines."""
_TINY_BATCH = 32
_USUAL_BATCHES = {SetupKey.UBATCH: 512, SetupKey.BATCH: 2048}


class SlowSetting(Struct, frozen=True):
    code: str
    title: str
    """What was seen, in a few words."""
    cost: str
    """What it is expected to cost."""
    figure: JudgedFigure
    """The figure that suffers most."""
    change: Settings
    """What to try, by the settings' common names."""


def works_on_cpu(duel: Duel, side: Side) -> bool | None:
    """Whether any of the model is on the CPU. None where that cannot be seen."""
    if (seen := duel.setups.get(side)) is None:
        return None
    if seen.cpu_share is not None:
        return seen.cpu_share > 0 or bool(seen.setup.get(SetupKey.CPU_MOE))
    if SetupKey.DEVICE in seen.setup:
        return seen.setup[SetupKey.DEVICE] == "CPU"
    if seen.fast_cores and (reading := duel.reading_of(side)) and not (reading.has_gpus(side) or reading.gpus):
        return True
    return None


def slow_settings(duel: Duel, side: Side) -> Iterator[SlowSetting]:
    if side not in duel.setups or side not in duel.backends:
        return
    settings = effective(duel, side)
    if works_on_cpu(duel, side) and (threads := _threads(duel, side, settings.get(SetupKey.THREADS))):
        yield threads
    if batch := _batch(duel, side, settings):
        yield batch


def _threads(duel: Duel, side: Side, threads: object) -> SlowSetting | None:
    seen = duel.setups[side]
    if not (isinstance(threads, int) and threads > 0 and seen.fast_cores):
        return None
    limits = (run.peaks.location.core_limit for run in duel.measured(side) if run.peaks.location)
    allowed = max(1, int(min(filter(None, limits), default=seen.fast_cores * 2)))
    usable = min(seen.fast_cores, allowed)
    cores = "1 core" if usable == 1 else f"{usable} cores"
    change = {str(SetupKey.THREADS): usable}
    if threads > allowed:
        return SlowSetting("threads", f"{threads} threads on {cores}", "several times", DECODE, change)
    if 2 * threads <= usable and threads < _ENOUGH_THREADS:
        title = f"{'1 thread' if threads == 1 else f'{threads} threads'} on {cores}"
        return SlowSetting(
            "threads", title, f"up to {min(usable, _ENOUGH_THREADS) / threads:.2g} times", DECODE, change
        )
    return None


def _batch(duel: Duel, side: Side, settings: dict[str, object]) -> SlowSetting | None:
    sizes = {key: size for key in _USUAL_BATCHES if isinstance(size := settings.get(key), int) and size > 0}
    if not sizes or min(sizes.values()) > _TINY_BATCH:
        return None
    engine = engine_of(duel.backends[side])
    change: Settings = {}
    for key, size in sizes.items():
        flag = engine.flag_for(key)
        if size < _USUAL_BATCHES[SetupKey.UBATCH] and flag and (flag.request_key or not engine.set_by_variables):
            change[str(key)] = flag.default or _USUAL_BATCHES[key]
    title = f"a batch of {min(sizes.values())} tokens"
    return SlowSetting("batch", title, "prefill, up to several times", PREFILL, change)


def in_requests(duel: Duel, side: Side, change: Settings) -> Settings | None:
    """The change as options of a request. None unless the side's route takes all of it that way."""
    backend = duel.backends[side]
    engine, options = engine_of(backend), {}
    for name, value in change.items():
        flag = engine.flag_for(name)
        key = engine.context_key if name == SetupKey.CONTEXT else flag and flag.request_key
        if not key or backend.api not in engine.apis[:2]:
            return None
        options[key] = 999 if value == "all" else value
    return options


def spelled_change(duel: Duel, side: Side, change: Settings) -> str:
    """The change as the side's engine takes it: options of a request, variables or flags."""
    backend = duel.backends[side]
    engine, words = engine_of(backend), []
    for name, value in change.items():
        flag = engine.context_flag if name == SetupKey.CONTEXT else engine.flag_for(name)
        if name == SetupKey.CONTEXT and backend.origin is None and in_requests(duel, side, {name: value}):
            words.append(f"{engine.context_key}={value}")
        elif name == SetupKey.SLOTS and flag is None:
            words += ["-np", str(value)]
        elif flag is None:
            words.append(f"{name}={value}")
        elif flag.request_key:
            words.append(f"{flag.request_key}={999 if value == 'all' else value}")
        elif engine.set_by_variables and flag.variables:
            words.append(f"{flag.variables[0]}={int(value) if isinstance(value, bool) else value}")
        else:
            words += flag.words(value)
            if name == SetupKey.KV_CACHE and (values := engine.flag_for(SetupKey.KV_CACHE_VALUES)):
                words += values.words(value)
    return " ".join(words)
