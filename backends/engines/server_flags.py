"""The settings of a server that bear on its speed, and where each engine takes them from.

Only these are ever read from a process: its other flags and variables may hold secrets.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backends.model.requests import Settings
from backends.model.setup import Setup, SetupKey, setup_value


@dataclass(frozen=True)
class ServerFlag:
    key: SetupKey
    flags: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    request_key: str | None = None

    @property
    def spellings(self) -> set[str]:
        """What a person might call it in a request."""
        words = (self.key, *self.flags, *(name.partition("_")[2].removeprefix("ARG_") for name in self.variables))
        return {re.sub("[ -]", "_", word.lstrip("-").lower()) for word in words}

    def read(self, command: Sequence[str], environment: Mapping[str, str] | None, chosen: Settings) -> Setup:
        """Empty where the process's variables cannot be read, and could have set it."""
        if self.request_key in chosen:
            return {self.key: setup_value(str(chosen[self.request_key]))}
        for place, word in reversed(list(enumerate(command))):
            flag, equals, attached = word.partition("=")
            if flag in self.flags:
                following = command[place + 1] if place + 1 < len(command) else "-"
                is_value = not following.startswith("-") or following[1:].isdigit()
                value = attached if equals else following if is_value else "on"
                return {self.key: setup_value(value)} if value else {}
        if not command or (self.variables and environment is None):
            return {}
        values = (environment[name] for name in self.variables if environment and environment.get(name))
        return {self.key: next(map(setup_value, values), None)}


LLAMA_CPP_FLAGS = (
    ServerFlag(SetupKey.THREADS, ("-t", "--threads"), ("LLAMA_ARG_THREADS",)),
    ServerFlag(SetupKey.BATCH, ("-b", "--batch-size"), ("LLAMA_ARG_BATCH",)),
    ServerFlag(SetupKey.UBATCH, ("-ub", "--ubatch-size"), ("LLAMA_ARG_UBATCH",)),
    ServerFlag(SetupKey.KV_CACHE, ("-ctk", "--cache-type-k"), ("LLAMA_ARG_CACHE_TYPE_K",)),
    ServerFlag(SetupKey.KV_CACHE_VALUES, ("-ctv", "--cache-type-v"), ("LLAMA_ARG_CACHE_TYPE_V",)),
    ServerFlag(SetupKey.FLASH_ATTENTION, ("-fa", "--flash-attn"), ("LLAMA_ARG_FLASH_ATTN",)),
    ServerFlag(
        SetupKey.SPECULATIVE_DECODING,
        ("-md", "--model-draft", "--spec-draft-model", "--spec-type"),
        ("LLAMA_ARG_SPEC_DRAFT_MODEL", "LLAMA_ARG_MODEL_DRAFT", "LLAMA_ARG_SPEC_TYPE"),
    ),
    ServerFlag(SetupKey.GPU_LAYERS, ("-ngl", "--gpu-layers", "--n-gpu-layers"), ("LLAMA_ARG_N_GPU_LAYERS",)),
    ServerFlag(
        SetupKey.CPU_MOE,
        ("-cmoe", "--cpu-moe", "-ncmoe", "--n-cpu-moe"),
        ("LLAMA_ARG_CPU_MOE", "LLAMA_ARG_N_CPU_MOE"),
    ),
)
# The flags are those of Ollama's runner, which from 0.30 is llama-server.
OLLAMA_FLAGS = (
    ServerFlag(SetupKey.SLOTS, ("-np", "--parallel"), ("OLLAMA_NUM_PARALLEL",)),
    ServerFlag(SetupKey.THREADS, ("-t", "--threads"), request_key="num_thread"),
    ServerFlag(SetupKey.BATCH, ("-b", "--batch-size"), request_key="num_batch"),
    ServerFlag(SetupKey.KV_CACHE, ("--cache-type-k", "--kv-cache-type"), ("OLLAMA_KV_CACHE_TYPE",)),
    ServerFlag(SetupKey.FLASH_ATTENTION, ("--flash-attn",), ("OLLAMA_FLASH_ATTENTION",)),
    ServerFlag(SetupKey.SPECULATIVE_DECODING, ("--spec-type",), request_key="draft_num_predict"),
    ServerFlag(SetupKey.GPU_LAYERS, ("-ngl", "--n-gpu-layers"), request_key="num_gpu"),
)
VLLM_FLAGS = (
    ServerFlag(SetupKey.QUANTISATION, ("-q", "--quantization")),
    ServerFlag(SetupKey.SLOTS, ("--max-num-seqs",)),
    ServerFlag(SetupKey.BATCH, ("--max-num-batched-tokens",)),
    ServerFlag(SetupKey.KV_CACHE, ("--kv-cache-dtype",)),
    ServerFlag(SetupKey.SPECULATIVE_DECODING, ("--speculative-config",)),
    ServerFlag(SetupKey.CPU_MOE, ("--cpu-offload-gb",)),
)
SGLANG_FLAGS = (
    ServerFlag(SetupKey.QUANTISATION, ("--quantization",)),
    ServerFlag(SetupKey.SLOTS, ("--max-running-requests",)),
    ServerFlag(SetupKey.BATCH, ("--chunked-prefill-size",)),
    ServerFlag(SetupKey.KV_CACHE, ("--kv-cache-dtype",)),
    ServerFlag(SetupKey.SPECULATIVE_DECODING, ("--speculative-algorithm",)),
    ServerFlag(SetupKey.CPU_MOE, ("--cpu-offload-gb",)),
)
