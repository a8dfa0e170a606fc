"""The settings of a server that bear on its speed, and where each engine takes them from.

Only these are ever read from a process: its other flags and variables may hold secrets.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backends.model.requests import Settings

DEFAULT = "default"


@dataclass(frozen=True)
class ServerFlag:
    trait: str
    flags: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    request_key: str | None = None

    @property
    def spellings(self) -> set[str]:
        """What a person might call it in a request."""
        words = (self.trait, *self.flags, *(name.partition("_")[2].removeprefix("ARG_") for name in self.variables))
        return {re.sub("[ -]", "_", word.lstrip("-").lower()) for word in words}

    def value(self, command: Sequence[str], environment: Mapping[str, str] | None, chosen: Settings) -> str | None:
        """None where the process's variables cannot be read, and could have set it."""
        if self.request_key in chosen:
            return str(chosen[self.request_key])
        for place, word in reversed(list(enumerate(command))):
            flag, equals, attached = word.partition("=")
            if flag in self.flags:
                following = command[place + 1] if place + 1 < len(command) else "-"
                is_value = not following.startswith("-") or following[1:].isdigit()
                return attached if equals else following if is_value else "on"
        if not command or (self.variables and environment is None):
            return None
        return next((environment[name] for name in self.variables if environment and environment.get(name)), DEFAULT)


LLAMA_CPP_FLAGS = (
    ServerFlag("threads", ("-t", "--threads"), ("LLAMA_ARG_THREADS",)),
    ServerFlag("batch", ("-b", "--batch-size"), ("LLAMA_ARG_BATCH",)),
    ServerFlag("micro-batch", ("-ub", "--ubatch-size"), ("LLAMA_ARG_UBATCH",)),
    ServerFlag("KV cache", ("-ctk", "--cache-type-k"), ("LLAMA_ARG_CACHE_TYPE_K",)),
    ServerFlag("KV cache values", ("-ctv", "--cache-type-v"), ("LLAMA_ARG_CACHE_TYPE_V",)),
    ServerFlag("flash attention", ("-fa", "--flash-attn"), ("LLAMA_ARG_FLASH_ATTN",)),
    ServerFlag(
        "speculative decoding",
        ("-md", "--model-draft", "--spec-draft-model", "--spec-type"),
        ("LLAMA_ARG_SPEC_DRAFT_MODEL", "LLAMA_ARG_MODEL_DRAFT", "LLAMA_ARG_SPEC_TYPE"),
    ),
    ServerFlag("GPU layers", ("-ngl", "--gpu-layers", "--n-gpu-layers"), ("LLAMA_ARG_N_GPU_LAYERS",)),
    ServerFlag(
        "offload to the CPU",
        ("-cmoe", "--cpu-moe", "-ncmoe", "--n-cpu-moe"),
        ("LLAMA_ARG_CPU_MOE", "LLAMA_ARG_N_CPU_MOE"),
    ),
)
# The flags are those of Ollama's runner, which from 0.30 is llama-server.
OLLAMA_FLAGS = (
    ServerFlag("slots", ("-np", "--parallel"), ("OLLAMA_NUM_PARALLEL",)),
    ServerFlag("threads", ("-t", "--threads"), request_key="num_thread"),
    ServerFlag("batch", ("-b", "--batch-size"), request_key="num_batch"),
    ServerFlag("KV cache", ("--cache-type-k", "--kv-cache-type"), ("OLLAMA_KV_CACHE_TYPE",)),
    ServerFlag("flash attention", ("--flash-attn",), ("OLLAMA_FLASH_ATTENTION",)),
    ServerFlag("speculative decoding", ("--spec-type",), request_key="draft_num_predict"),
    ServerFlag("GPU layers", ("-ngl", "--n-gpu-layers"), request_key="num_gpu"),
)
VLLM_FLAGS = (
    ServerFlag("quantisation", ("-q", "--quantization")),
    ServerFlag("slots", ("--max-num-seqs",)),
    ServerFlag("batch", ("--max-num-batched-tokens",)),
    ServerFlag("KV cache", ("--kv-cache-dtype",)),
    ServerFlag("speculative decoding", ("--speculative-config",)),
    ServerFlag("offload to the CPU", ("--cpu-offload-gb",)),
)
SGLANG_FLAGS = (
    ServerFlag("quantisation", ("--quantization",)),
    ServerFlag("slots", ("--max-running-requests",)),
    ServerFlag("batch", ("--chunked-prefill-size",)),
    ServerFlag("KV cache", ("--kv-cache-dtype",)),
    ServerFlag("speculative decoding", ("--speculative-algorithm",)),
    ServerFlag("offload to the CPU", ("--cpu-offload-gb",)),
)
