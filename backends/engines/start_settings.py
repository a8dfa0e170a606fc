"""What a server really runs with, from its log, its command line, its variables and its engine's defaults."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from backends.engines.engine import Engine, ServerFlag, split_flags
from backends.engines.help_text import Help, listed_default, listed_name
from backends.model.requests import Settings
from backends.model.setup import START_SETTINGS, Setup, SetupKey, SetupValue, Source, mmap_of, normal

# llama.cpp's lines, which Ollama's runners print too, and the fields of Ollama's load line. The last match holds.
_LINES = {
    SetupKey.THREADS: r"(?:system_info: n_threads = |NumThreads:)([1-9]\d*)",
    SetupKey.BATCH: r" BatchSize:([1-9]\d*)",
    SetupKey.UBATCH: r"llama_context: n_ubatch += (\d+)",
    SetupKey.FLASH_ATTENTION: (
        r"(?: FlashAttention:|: flash_attn += |Flash Attention was auto, set to "
        r"|resolve_fused_ops: Flash Attention (?:not supported, set to )?(?=enabled|disabled))(\w+)"
    ),
    SetupKey.KV_CACHE: r"(?: KvCacheType:|\bK \((?=\w+\):))(\w*)",
    SetupKey.KV_CACHE_VALUES: r"(?: KvCacheType:|\bV \((?=\w+\):))(\w*)",
    SetupKey.MMAP: r"(?: UseMmap:|\(mmap = )(\w+)",
    SetupKey.LOAD_MODE: r"\(load_mode = ([\w+]+)",
    SetupKey.SLOTS: r" Parallel:([1-9]\d*)",
}
_FEATURE = re.compile(
    r"\b(S?SSE3|AVX\w*|F16C|FMA|BMI2|AMX\w*|NEON|ARM_FMA|FP16_VA|DOTPROD|MATMUL_INT8|SVE|SME) ?= ?1\b"
)
_FEATURE_LINE = re.compile(r"system_info: .*|msg=system .*")
_LISTED_DEVICE = re.compile(r" - (\w+) *: (.+) \(\d+ MiB, \d+ MiB free\)")
_HOLDS_WEIGHTS = re.compile(
    r'(?:load_tensors: +(?=\S+ (?:model )?buffer size)|msg="model weights" device=)([A-Za-z]+\d*)(\w*)'
)
_DEVICE_FLAGS = ("-dev", "--device")
_HIDES_GPUS = re.compile(r"(\w+_VISIBLE_DEVICES=(-1|none|void| *)|OLLAMA_LLM_LIBRARY=cpu\w*)", re.I)
_UNASKED = (Source.HELP, Source.DEFAULT)
_NO_GPU = ("CPU", "BLAS", "AMX")
_ANOTHER_MODEL = re.compile(
    r'loading draft model|creating MTP draft context|msg="starting (runner|llama-server)" cmd=.* --model '
)
"""A draft has a KV cache and a batch of its own, even where it shares the model's weights."""


class Logged(Struct, frozen=True):
    """What a log says of the latest load of one model."""

    setup: Setup = {}
    cpu_features: tuple[str, ...] | None = None
    gpus: tuple[str, ...] | None = None
    """Those that the build can use, whether it does or not."""


class Defaults(Struct, frozen=True):
    """What is known of the settings that nothing asked for."""

    help: Help | None = None
    """The build's own."""
    documented: bool = False
    """Its release is one whose defaults are in the engine's row."""
    overridden: bool = False
    """A config file may have changed any of them."""
    cores: int | None = None

    def of(self, flag: ServerFlag) -> tuple[SetupValue, Source]:
        if self.overridden:
            return None, Source.DEFAULT
        if self.help is not None and flag.key in START_SETTINGS:
            return listed_default(flag, self.help), Source.HELP
        if not self.documented:
            return None, Source.DEFAULT
        return self.cores if flag.key is SetupKey.THREADS else flag.default, Source.DEFAULT


def workers_lines(log: str, command: Sequence[str]) -> str:
    """A router's log holds those of all its workers, each line after its worker's port. `command` ends in one's."""
    ports = [value for flag, value, _ in split_flags(command) if flag == "--port" and value]
    own = re.findall(rf"(?m)^\[ *{re.escape(ports[-1])}\] (.*\n)", log) if ports else []
    return "".join(own)


def read_log(engine: Engine, log: str, weights: str | None, one_load: bool = False) -> Logged | None:
    """None if the lines of that load are not, or no longer, in it.

    With `one_load` the log tells of no other, and so is read even if a newer release has dropped its opening line.
    """
    log = log.replace("\r\n", "\n")
    pattern = (engine.log_start or "(?!)").replace("{weights}", re.escape(weights or ""))
    starts = list(re.finditer(pattern, log)) or list(re.finditer(r"\A" if one_load else "(?!)", log))
    if not starts:
        return None
    end = _ANOTHER_MODEL.search(log, starts[-1].end())
    load = log[starts[-1].start() : end.start() if end else None]
    # Only the type of Ollama's KV cache can be empty.
    setup = {key: normal(key, found[-1] or "f16") for key, line in _LINES.items() if (found := re.findall(line, load))}
    if offloaded := re.findall(r"offloaded (\d+)/(\d+) layers", load):
        on_gpu, layers = offloaded[-1]
        setup[SetupKey.GPU_LAYERS] = "all" if on_gpu == layers else int(on_gpu)
    # CUDA_Host is the machine's own memory, and MTL0_Mapped is the GPU's.
    buffers = _HOLDS_WEIGHTS.findall(load)
    holders = list(dict.fromkeys("CPU" if more == "_Host" or name in _NO_GPU else _gpu(name) for name, more in buffers))
    used = [name for name in holders if name != "CPU"]
    if holders:
        setup[SetupKey.DEVICE] = ", ".join(used) or "CPU"
    if holders and not used:
        setup[SetupKey.GPU_LAYERS] = 0
    gpus = None
    if listed := _LISTED_DEVICE.findall(load):
        gpus = tuple(_gpu(name) for name, _ in listed if name not in _NO_GPU)
    elif libraries := re.findall(r'msg="inference compute" .*?library=(\w+)', log):
        gpus = () if libraries[-1] == "cpu" else (libraries[-1],)
    elif holders and not engine.set_by_variables:
        gpus = tuple(used or re.findall(r"using device (\w+)", load))
    lines = _FEATURE_LINE.findall(load)
    features = tuple(dict.fromkeys(_FEATURE.findall(lines[-1]))) if lines else None
    return Logged(setup, features or None, gpus)


def _gpu(name: str) -> str:
    """Apple's one GPU goes by two names."""
    return "Metal" if name == "MTL0" else name


def _chosen_devices(command: Sequence[str], environment: Mapping[str, str] | None) -> str | None:
    flagged = [value for flag, value, _ in split_flags(command) if flag in _DEVICE_FLAGS]
    return flagged[-1] if flagged else (environment or {}).get("LLAMA_ARG_DEVICE")


def asks_for_cpu(
    engine: Engine, command: Sequence[str], environment: Mapping[str, str] | None, chosen: Settings
) -> bool:
    """The flags of Ollama's runner are Ollama's choice, and not the user's."""
    typed = () if engine.set_by_variables else command
    layers = (flag.read(typed, environment, chosen).get(SetupKey.GPU_LAYERS) for flag in engine.server_flags)
    hidden = any(_HIDES_GPUS.fullmatch(f"{name}={value}") for name, value in (environment or {}).items())
    return 0 in layers or hidden or _chosen_devices(typed, environment) == "none"


def resolve(
    engine: Engine,
    command: Sequence[str],
    environment: Mapping[str, str] | None,
    chosen: Settings,
    logged: Logged,
    defaults: Defaults,
) -> dict[SetupKey, tuple[SetupValue, Source]]:
    """Each setting's value and source. The log beats what was asked for; where they agree, the source is what asked."""
    found = _asked_for(engine, command, environment, chosen, defaults)
    layers, _ = found.get(SetupKey.GPU_LAYERS, (None, None))
    for key, value in _seen_in_log(engine, logged, layers, _chosen_devices(command, environment)).items():
        asked, source = found.get(key, (None, Source.DEFAULT))
        found[key] = (value, source if asked == value and source not in _UNASKED else Source.LOG)
    if SetupKey.LOAD_MODE in found:
        mode, source = found[SetupKey.LOAD_MODE]
        # Ollama passes use_mmap on as a load mode.
        if found.get(SetupKey.MMAP) != (mmap_of(mode), Source.REQUEST):
            found[SetupKey.MMAP] = (mmap_of(mode), source)
    return found


def _asked_for(
    engine: Engine, command: Sequence[str], environment: Mapping[str, str] | None, chosen: Settings, defaults: Defaults
) -> dict[SetupKey, tuple[SetupValue, Source]]:
    """What the request, the flags and the variables set, and the build's defaults for the rest."""
    found: dict[SetupKey, tuple[SetupValue, Source]] = {}
    for flag in (*engine.server_flags, *engine.worker_flags):
        # A build ignores the variable of a flag that it no longer has.
        if defaults.help is not None and not listed_name(flag, defaults.help):
            continue
        for key, value in flag.read(command, environment, chosen).items():
            if value is None and (flag in engine.worker_flags or key is SetupKey.LOAD_MODE):
                continue
            if value is None:
                found[key] = defaults.of(flag)
            elif flag.request_key in chosen:
                found[key] = (normal(key, value), Source.REQUEST)
            else:
                typed = flag.read(command, {}, {}).get(key) is not None
                found[key] = (normal(key, value), Source.FLAG if typed else Source.VARIABLE)
    return found


def _seen_in_log(engine: Engine, logged: Logged, layers: SetupValue, devices: str | None) -> dict[SetupKey, SetupValue]:
    """What the log says, and what follows from its list of GPUs. `layers` and `devices` are what was asked for."""
    seen = dict(logged.setup)
    if logged.gpus == () or (logged.gpus and (layers == 0 or devices == "none")):
        seen.setdefault(SetupKey.DEVICE, "CPU")
        seen.setdefault(SetupKey.GPU_LAYERS, 0)
    elif logged.gpus and len(logged.gpus) == 1 and not devices and not engine.set_by_variables:
        seen.setdefault(SetupKey.DEVICE, logged.gpus[0])
    if logged.cpu_features:
        seen[SetupKey.CPU_FEATURES] = " ".join(logged.cpu_features)
    return seen
