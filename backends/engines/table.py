"""What differs between server engines, as data."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from backends.engines.routes import LISTING, CountRoute, Field, ModelRoute, Signature, owned_by
from backends.engines.server_flags import LLAMA_CPP_FLAGS, OLLAMA_FLAGS, SGLANG_FLAGS, VLLM_FLAGS, ServerFlag
from backends.model.observations import Backend
from backends.protocols.api import Dialect
from backends.protocols.json_fields import EACH

_OLLAMA_ONLY = frozenset(
    {"num_ctx", "num_keep", "num_batch", "num_gpu", "num_thread", "keep_alive", "truncate", "shift"}
)
_RUNNING_COUNTS = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
_TELLS_VERSION = Signature("/api/version", ("version",), ".+")
_PYTHON_HTTP = Signature(LISTING, header="server", pattern="BaseHTTP.*")
_LISTED = ModelRoute(LISTING, context_length=("max_model_len",), loaded=("status", "value"))


@dataclass(frozen=True)
class TruncationRule:
    """One way of cutting a prompt to fit. The first few tokens and the tail stay."""

    description: str
    kept: Callable[[int, int], int]
    """The length that is left, from the window and the number of first tokens that stay."""


@dataclass(frozen=True)
class Engine:
    name: str
    title: str
    context_advice: str
    """How a person gives this server a larger window. `{n}` stands for the size."""
    ports: tuple[int, ...] = ()
    aliases: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Other spellings, and forks that cannot be told from it, each with its own usual ports if it has any."""
    fingerprints: tuple[tuple[Signature, ...], ...] = ()
    """A server is this engine if it has all the marks of any one. Each mark is looked for only after those before."""
    version: Field | None = None
    running: Field | None = None
    """The names of the models that can answer, where the listing is a catalogue."""
    pages: tuple[ModelRoute, ...] = ()
    """Each fact is taken from the first page that has it."""
    count: CountRoute | None = None
    unload_route: str | None = None
    apis: tuple[str, ...] = ("openai", "anthropic")
    """The first is the default."""
    raw_api: str | None = "completions"
    """The route that takes a prompt with no chat template."""
    program: str | None = None
    """Finds the server's process when the system hides who owns its port."""
    dialect: Dialect = field(default_factory=Dialect)
    openai_ignores: frozenset[str] = _OLLAMA_ONLY
    openai_refuses: frozenset[str] = frozenset()
    """Keys that are left out from the start, unless the user chose them."""
    guesses_opening_count: bool = False
    """The prompt count that opens its Anthropic stream is an estimate."""
    may_count_before_cutting: bool = False
    truncates_only_at_limit: bool = False
    """A low count on a prompt that fits the window cannot be a cut."""
    server_flags: tuple[ServerFlag, ...] = ()
    truncation_rules: tuple[TruncationRule, ...] = ()
    context_key: str | None = None
    """The request setting that sizes the window, on the engine's own routes."""
    uncached_count_versions: tuple[tuple[int, ...], ...] = ()
    """Releases whose prompt count leaves out cached tokens."""

    def truncation_rule(self, context: int | None, read: int, head: int = 4) -> TruncationRule | None:
        """The rule that gives this count. It is told by the count, as a build from source has no version."""
        heads = (head, head + 1)  # BOS may stay as well
        return next(
            (rule for rule in self.truncation_rules for h in heads if context and rule.kept(context, h) == read), None
        )


OLLAMA = Engine(
    "ollama",
    "Ollama",
    "Start the server with OLLAMA_CONTEXT_LENGTH={n}. Its /v1 route ignores num_ctx.",
    ports=(11434,),
    # Many servers imitate the routes that a chat client reads, /api/version above all. None has a registry to push to.
    fingerprints=(
        (_TELLS_VERSION, Signature("/api/push", pattern="405 method not allowed")),
        # Before 0.6.6, or behind a proxy that keeps that answer back.
        (_TELLS_VERSION, owned_by("library"), Signature("/api/tags", ("models", 0, "digest"), "[0-9a-f]{64}")),
    ),
    version=Field("/api/version", ("version",)),
    apis=("chat", "generate", "openai", "anthropic"),
    program="ollama",
    raw_api="generate",
    server_flags=OLLAMA_FLAGS,
    dialect=Dialect(reasoning_switch="effort"),
    guesses_opening_count=True,
    openai_ignores=_OLLAMA_ONLY | {"repeat_penalty", "repeat_last_n", "top_k", "min_p"},
    truncates_only_at_limit=True,
    truncation_rules=(
        TruncationRule("Ollama up to 0.24 cuts a prompt to its window", lambda context_length, head: context_length),
        TruncationRule(
            "Ollama 0.30.0 to 0.30.10 cuts a prompt to one token under its window",
            lambda context_length, head: context_length - 1,
        ),
        TruncationRule(
            "Ollama from 0.30.11 cuts a prompt to about half its window",
            lambda context_length, head: context_length - max((context_length - head) // 2, 1),
        ),
    ),
    context_key="num_ctx",
    uncached_count_versions=((0, 30, 0),),
)
LLAMA_CPP = Engine(
    "llama.cpp",
    "llama.cpp",
    "Start llama-server with -c {n}, times the number of slots if you give --parallel.",
    ports=(8080, 9931),
    aliases={"llama-server": (), "llamacpp": (), "avalon": ()},
    # /props proves nothing: other engines imitate it.
    fingerprints=((Signature(LISTING, header="server", pattern=r"llama\.cpp"),), (owned_by("llamacpp"),)),
    unload_route="/models/unload",
    program="llama-server",
    server_flags=LLAMA_CPP_FLAGS,
    dialect=Dialect(extras={"timings_per_token": True}),
    truncates_only_at_limit=True,
)
VLLM = Engine(
    "vllm",
    "vLLM",
    "Start vLLM with --max-model-len {n}.",
    ports=(8000,),
    fingerprints=((owned_by("vllm"),),),
    version=Field("/version", ("version",)),
    pages=(_LISTED,),
    count=CountRoute("/tokenize", "count"),
    server_flags=VLLM_FLAGS,
    dialect=Dialect(penalty_keys=("repetition_penalty",), extras=_RUNNING_COUNTS),
)
SONAR = replace(
    VLLM,
    name="sonar",
    title="Sonar",
    context_advice="Start Sonar with --max-model-len {n}.",
    ports=(2242,),
    aliases={"aphrodite": ()},
    fingerprints=((owned_by("aphrodite|sonar"),),),
    pages=(_LISTED, ModelRoute("/tokenize", None, context_length=("max_model_len",), posted=True, only_context=True)),
)
SGLANG = Engine(
    "sglang",
    "SGLang",
    "Start SGLang with --context-length {n}. If its KV cache holds fewer tokens, raise --mem-fraction-static.",
    ports=(30000,),
    fingerprints=((owned_by("sglang"),),),
    # Its longest input is six tokens under the smaller of its context length and its KV cache.
    pages=(
        *(
            ModelRoute(route, None, context_length=("max_req_input_len",), only_context=True, reserved=6)
            for route in ("/server_info", "/get_server_info")
        ),
        _LISTED,
    ),
    count=CountRoute("/tokenize", "count"),
    server_flags=SGLANG_FLAGS,
    dialect=Dialect(penalty_keys=("repetition_penalty",), extras=_RUNNING_COUNTS),
)
TABBY = Engine(
    "tabbyapi",
    "TabbyAPI",
    "Set max_seq_len and cache_size to {n} in TabbyAPI's config.yml.",
    ports=(5000, 5001),
    aliases={"tabby": (), "exllamav3": ()},
    fingerprints=((owned_by("tabbyAPI"),), (Signature("/.well-known/serviceinfo", ("software", "name"), "TabbyAPI"),)),
    pages=(ModelRoute("/v1/model", None, context_length=("parameters", "max_seq_len")),),
    count=CountRoute(
        "/v1/token/encode",
        "length",
        prompt_key="text",
        flaw="TabbyAPI's count leaves out the tokens that open the reply; give a tokenizer with --tokenizer",
    ),
    apis=("openai",),
    dialect=Dialect(penalty_keys=("repetition_penalty",)),
    truncates_only_at_limit=True,
)
EXO = Engine(
    "exo",
    "exo",
    "Use a model whose context length is {n} or more.",
    ports=(52415,),
    fingerprints=((owned_by("exo"),),),
    running=Field("/ollama/api/ps", ("models", EACH, "name")),
    # It sets no window of its own, so the model's is the one in force.
    pages=(ModelRoute(LISTING, context_length=("context_length",), trained=("context_length",)),),
    raw_api=None,
    dialect=Dialect(penalty_keys=("repetition_penalty",), reasoning_switch="flag"),
)
STRATA = Engine(
    "strata",
    "Strata",
    "Start Strata with a context of {n} or more.",
    ports=(8080,),
    aliases={"polystrata": (), "xolotl": (8090, 8080)},
    # The owner comes first: a gateway, which names one, may answer /health by running each of its models.
    fingerprints=((owned_by("|.*strata|xolotl"), Signature("/health", ("service",), ".*strata|xolotl")),),
    version=Field("/props", ("build_info",)),
    pages=(ModelRoute("/health", None, name=("model",), context_length=("max_context",), loaded=("loaded",)),),
    count=CountRoute("/v1/messages/count_tokens", "input_tokens", api="anthropic"),
    unload_route="/unload",
    raw_api=None,
    dialect=Dialect(penalty_keys=("repeat_penalty", "repetition_penalty")),
    truncates_only_at_limit=True,
)
LINK = Engine(
    "aventail",
    "Aventail Link",
    "Give the model a context of {n} or more in Link.",
    ports=(8100,),
    aliases={"locai": ()},
    # It is a proxy in Python before llama-swap, and passes on none of the routes that tell more.
    fingerprints=((owned_by("llama-swap"), _PYTHON_HTTP),),
    pages=(_LISTED,),
    apis=("openai",),
    raw_api=None,
    dialect=LLAMA_CPP.dialect,
    truncates_only_at_limit=True,
)
LLAMA_SWAP = Engine(
    "llama-swap",
    "llama-swap",
    "Give the model a context length of {n} or more in its cmd, in llama-swap's config.",
    ports=(8080,),
    fingerprints=((owned_by("llama-swap"),),),
    version=Field("/api/version", ("version",)),
    pages=(_LISTED,),
    dialect=Dialect(penalty_keys=("repeat_penalty", "repetition_penalty")),
)
KOBOLDCPP = Engine(
    "koboldcpp",
    "KoboldCpp",
    "Start KoboldCpp with --contextsize {n}.",
    ports=(5001,),
    fingerprints=((owned_by("koboldcpp"),),),
    version=Field("/api/extra/version", ("version",)),
    pages=(
        ModelRoute("/api/v1/model", None, name=("result",)),
        ModelRoute("/api/extra/true_max_context_length", None, context_length=("value",), only_context=True),
    ),
)
MLX_LM = Engine(
    "mlx-lm",
    "mlx-lm",
    "Use a model whose context length is {n} or more.",
    ports=(8080,),
    aliases={"mlx": ()},
    # It names itself nowhere, so it is told by its manner.
    fingerprints=(
        (owned_by(""), _PYTHON_HTTP, Signature("/api/version", pattern="Not Found"), Signature("/health", ("status",))),
    ),
    apis=("openai",),
    dialect=Dialect(penalty_keys=("repetition_penalty",)),
    # A request with a seed is not batched with others.
    openai_refuses=frozenset({"seed"}),
)
LM_STUDIO = Engine(
    "lmstudio",
    "LM Studio",
    "Load the model with a context length of {n}: lms load --context-length {n}.",
    ports=(1234,),
    aliases={"lm-studio": ()},
    fingerprints=(
        (Signature("/api/v1/models", ("models", 0, "loaded_instances")),),
        (Signature("/api/v0/models", ("data", 0, "max_context_length")),),
    ),
    pages=(
        ModelRoute(
            "/api/v1/models", ("models", EACH, "loaded_instances", EACH), context_length=("config", "context_length")
        ),
        ModelRoute(
            "/api/v1/models",
            ("models", EACH),
            name=("key",),
            context_length=("loaded_instances", 0, "config", "context_length"),
            trained=("max_context_length",),
            loaded=("loaded_instances",),
        ),
        ModelRoute(
            "/api/v0/models",
            context_length=("loaded_context_length",),
            trained=("max_context_length",),
            loaded=("state",),
        ),
    ),
    dialect=Dialect(reasoning_switch="effort"),
    may_count_before_cutting=True,
)
TRANSFORMERS = Engine(
    "transformers",
    "transformers serve",
    "Use a model whose context length is {n} or more.",
    ports=(8000,),
    fingerprints=(
        (Signature("/openapi.json", ("paths", "/load_model")), Signature("/openapi.json", ("paths", "/v1/responses"))),
    ),
    pages=(_LISTED,),
    apis=("openai",),
    openai_ignores=_OLLAMA_ONLY | {"presence_penalty"},
    openai_refuses=frozenset({"top_k", "min_p", "repeat_penalty"}),
)
OLLAMA_API = Engine(
    "ollama-api",
    "Ollama API",
    "Load the model with a context length of {n} or more.",
    # An imitator that has OpenAI's routes as well is used on those.
    fingerprints=((Signature(LISTING, ("data", 0, "id"), ""), Signature("/api/tags", ("models", 0, "name"))),),
    running=Field("/api/tags", ("models", EACH, "name")),
    apis=("chat", "generate"),
    raw_api="generate",
)
OPENAI = Engine(
    "openai",
    "OpenAI API",
    "Load the model with a context length of {n} or more.",
    pages=(_LISTED,),
    dialect=Dialect(penalty_keys=("repeat_penalty", "repetition_penalty")),
)

# In the order of recognition: those that the listing alone gives away cost no further request.
ENGINES = {
    engine.name: engine
    for engine in (
        *(LLAMA_CPP, VLLM, SONAR, SGLANG, EXO, LINK, LLAMA_SWAP, KOBOLDCPP, TABBY),
        *(OLLAMA, STRATA, LM_STUDIO, TRANSFORMERS, MLX_LM, OLLAMA_API, OPENAI),
    )
}
USUAL_ADDRESSES = {
    name: ports or engine.ports
    for engine in (OLLAMA, *ENGINES.values())
    for name, ports in {engine.name: (), **engine.aliases}.items()
    if engine.ports
}
"""The ports on this machine that each name stands for."""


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
