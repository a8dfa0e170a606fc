"""What differs between server engines, as data."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from backends.events import Backend
from backends.knobs import LLAMA_CPP_KNOBS, OLLAMA_KNOBS, VLLM_KNOBS, Knob

_OLLAMA_ONLY = frozenset(
    {"num_ctx", "num_keep", "num_batch", "num_gpu", "num_thread", "keep_alive", "truncate", "shift"}
)


@dataclass(frozen=True)
class CutRule:
    """One way of cutting a prompt to fit. The first few tokens and the tail stay."""

    description: str
    kept: Callable[[int, int], int]
    """The length that is left, from the window and the number of first tokens that stay."""


@dataclass(frozen=True)
class Engine:
    name: str
    title: str
    window_setting: str
    """How a person gives this server a larger window. `{n}` stands for the size."""
    ports: tuple[int, ...] = ()
    apis: tuple[str, ...] = ("openai",)
    """The first is the default."""
    raw_api: str = "completions"
    """The route that takes a prompt with no chat template."""
    program: str | None = None
    """Finds the server's process when the system hides who owns its port."""
    penalty_keys: tuple[str, ...] = ("repeat_penalty",)
    reasoning_by_effort: bool = False
    openai_extras: Mapping[str, Any] = field(default_factory=dict)
    openai_ignores: frozenset[str] = _OLLAMA_ONLY
    cuts_only_at_window: bool = False
    """A low count on a prompt that fits the window cannot be a cut."""
    knobs: tuple[Knob, ...] = ()
    cut_rules: tuple[CutRule, ...] = ()
    window_key: str | None = None
    """The request setting that sizes the window, on the engine's own routes."""
    fresh_count_versions: tuple[tuple[int, ...], ...] = ()
    """Releases whose prompt count leaves out cached tokens."""

    def cut_rule(self, context: int | None, read: int, head: int = 4) -> CutRule | None:
        """The rule that gives this count. It is told by the count, as a build from source has no version."""
        heads = (head, head + 1)  # BOS may stay as well
        return next((rule for rule in self.cut_rules for h in heads if context and rule.kept(context, h) == read), None)


OLLAMA = Engine(
    "ollama",
    "Ollama",
    "Start the server with OLLAMA_CONTEXT_LENGTH={n}. Its /v1 route ignores num_ctx.",
    ports=(11434,),
    apis=("chat", "generate", "openai"),
    program="ollama",
    raw_api="generate",
    knobs=OLLAMA_KNOBS,
    reasoning_by_effort=True,
    openai_ignores=_OLLAMA_ONLY | {"repeat_penalty", "repeat_last_n", "top_k", "min_p"},
    cuts_only_at_window=True,
    cut_rules=(
        CutRule("Ollama up to 0.24 cuts a prompt to its window", lambda window, head: window),
        CutRule(
            "Ollama 0.30.0 to 0.30.10 cuts a prompt to one token under its window", lambda window, head: window - 1
        ),
        CutRule(
            "Ollama from 0.30.11 cuts a prompt to about half its window",
            lambda window, head: window - max((window - head) // 2, 1),
        ),
    ),
    window_key="num_ctx",
    fresh_count_versions=((0, 30, 0),),
)
LLAMA_CPP = Engine(
    "llama.cpp",
    "llama.cpp",
    "Start llama-server with -c {n}, times the number of slots if you give --parallel.",
    ports=(8080, 9931),
    program="llama-server",
    knobs=LLAMA_CPP_KNOBS,
    openai_extras={"timings_per_token": True},
    cuts_only_at_window=True,
)
VLLM = Engine(
    "vllm",
    "vLLM",
    "Start vLLM with --max-model-len {n}.",
    ports=(8000,),
    knobs=VLLM_KNOBS,
    penalty_keys=("repetition_penalty",),
    openai_extras={"stream_options": {"include_usage": True, "continuous_usage_stats": True}},
)
OPENAI = Engine(
    "openai",
    "OpenAI API",
    "Load the model with a context length of {n} or more.",
    ports=(1234, 5000, 30000),
    penalty_keys=("repeat_penalty", "repetition_penalty"),
)

ENGINES = {engine.name: engine for engine in (OLLAMA, LLAMA_CPP, VLLM, OPENAI)}


def engine_of(backend: Backend | None) -> Engine:
    return ENGINES.get(backend.engine, OPENAI) if backend else OPENAI


def release(version: str | None) -> tuple[int, ...]:
    """A version as numbers that sort. Empty for a build from source, which calls itself 0.0.0."""
    found = re.match(r"v?(\d+)\.(\d+)\.(\d+)", version or "")
    numbers = tuple(map(int, found.groups())) if found else ()
    return numbers if any(numbers) else ()


def older_than(version: str | None, first: tuple[int, ...]) -> bool:
    """A version that says nothing is taken to be recent."""
    return () < release(version) < first
