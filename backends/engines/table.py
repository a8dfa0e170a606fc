"""Every engine. One that needs no code is a row here; one that does has a file, and a line in SERVER_CLASSES."""

from msgspec.structs import replace

from backends.engines.engine import (
    LISTING,
    OLLAMA_ONLY_KEYS,
    SAMPLER_KEYS,
    CountRoute,
    Engine,
    Field,
    ModelRoute,
    ServerFlag,
    Signature,
    keys,
    owned_by,
)
from backends.engines.llama_cpp import LLAMA_CPP, LlamaServer
from backends.engines.ollama import OLLAMA, OllamaServer
from backends.engines.server import Server
from backends.model.observations import Backend
from backends.model.setup import SetupKey
from backends.protocols.api import Dialect
from backends.protocols.json_fields import EACH

_RUNNING_COUNTS = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
_PYTHON_HTTP = Signature(LISTING, header="server", pattern="BaseHTTP.*")
_LISTED = ModelRoute(LISTING, context_length=("max_model_len",), loaded=("status", "value"))
_VLLM_KEYS = SAMPLER_KEYS | keys(
    "ignore_eos min_tokens logit_bias n stop_token_ids skip_special_tokens chat_template_kwargs tool_choice"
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
    reads=_VLLM_KEYS | {"truncate_prompt_tokens", "cache_salt"},
    server_flags=(
        ServerFlag(SetupKey.QUANTISATION, ("-q", "--quantization")),
        ServerFlag(SetupKey.SLOTS, ("--max-num-seqs",)),
        ServerFlag(SetupKey.BATCH, ("--max-num-batched-tokens",)),
        ServerFlag(SetupKey.KV_CACHE, ("--kv-cache-dtype",)),
        ServerFlag(SetupKey.SPECULATIVE_DECODING, ("--speculative-config",)),
        ServerFlag(SetupKey.CPU_MOE, ("--cpu-offload-gb",)),
    ),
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
    reads=_VLLM_KEYS,
    server_flags=(
        ServerFlag(SetupKey.QUANTISATION, ("--quantization",)),
        ServerFlag(SetupKey.SLOTS, ("--max-running-requests",)),
        ServerFlag(SetupKey.BATCH, ("--chunked-prefill-size",)),
        ServerFlag(SetupKey.KV_CACHE, ("--kv-cache-dtype",)),
        ServerFlag(SetupKey.SPECULATIVE_DECODING, ("--speculative-algorithm",)),
        ServerFlag(SetupKey.CPU_MOE, ("--cpu-offload-gb",)),
    ),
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
        takes_tools=False,
        flaw="TabbyAPI's count leaves out the tokens that open the reply; give a tokenizer with --tokenizer",
    ),
    reads=SAMPLER_KEYS,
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
    # It sets no context length of its own, so the model's is the one in force.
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
    apis=("openai", "responses"),
    openai_ignores=OLLAMA_ONLY_KEYS | {"presence_penalty"},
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
SERVER_CLASSES: dict[str, type[Server]] = {OLLAMA.name: OllamaServer, LLAMA_CPP.name: LlamaServer}
USUAL_ADDRESSES = {
    name: ports or engine.ports
    for engine in (OLLAMA, *ENGINES.values())
    for name, ports in {engine.name: (), **engine.aliases}.items()
    if engine.ports
}
"""The ports on this machine that each name stands for."""
START_SETTINGS = {
    name: flag.key for engine in ENGINES.values() for flag in engine.server_flags for name in flag.spellings
}
"""Each engine's names for its start-up settings, so that one engine's name is understood for another."""


def engine_of(backend: Backend | None) -> Engine:
    return ENGINES.get(backend.engine, OPENAI) if backend else OPENAI
