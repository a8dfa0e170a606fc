"""llama.cpp: its row, and what its server says about itself, its model and a prompt."""

import os
import re
from itertools import pairwise
from typing import Any
from urllib.parse import urlencode

from backends.engines.engine import LISTING, Engine, Launch, ServerFlag, Signature, keys, owned_by
from backends.engines.info_routes import InfoRoutes, StillLoadingError, says_loading
from backends.engines.server import Render, Server, without_images
from backends.model.errors import BackendError
from backends.model.requests import Prompt
from backends.model.setup import ContextSource, SetupKey
from backends.protocols.api import Dialect
from backends.protocols.json_fields import at, count_at, list_at, text_at
from backends.protocols.openai import OPENAI_CHAT

_QUANTISATION = re.compile(
    r"(?<![a-z0-9])(I?Q[1-8](?:_(?:[01KSML]|X?XS|NL)){1,2}|BF16|F16|F32)(?![a-z0-9_])", re.IGNORECASE
)
_DIVIDER = 2**31 - 1
"""/tokenize takes token numbers among texts, and gives them back as they are. No vocabulary has this one."""
_SLOTS = ServerFlag(SetupKey.SLOTS, ("-np", "--parallel"), ("LLAMA_ARG_N_PARALLEL",))
MMAP = ServerFlag(
    SetupKey.MMAP,
    ("--mmap",),
    ("LLAMA_ARG_MMAP",),
    negations=("--no-mmap",),
    negated_variable="LLAMA_ARG_NO_MMAP",
    default=True,
)
LOAD_MODE = ServerFlag(SetupKey.LOAD_MODE, ("-lm", "--load-mode"), ("LLAMA_ARG_LOAD_MODE",))
"""In place of --mmap, --no-mmap and --mlock."""
_ONE_CACHE_FLAGS = {"-kvu", "--kv-unified"}

LLAMA_CPP = Engine(
    "llama.cpp",
    "llama.cpp",
    "Start llama-server with -c {n}.",
    context_flag=ServerFlag(SetupKey.CONTEXT, ("-c", "--ctx-size"), ("LLAMA_ARG_CTX_SIZE",)),
    slots_advice="Start llama-server with a larger --cache-ram (in MiB; 0 is off), or with more --parallel slots.",
    ports=(8080, 9931),
    aliases={"llama-server": (), "llamacpp": (), "avalon": ()},
    # /props proves nothing: other engines imitate it.
    fingerprints=((Signature(LISTING, header="server", pattern=r"llama\.cpp"),), (owned_by("llamacpp"),)),
    unload_route="/models/unload",
    program="llama-server",
    launch=Launch(
        ("-m", "{model}", "--port", "{port}"),
        # As variables, so that a command's own flags beat them. It shares its context among its slots.
        lambda context_length, slots, name: {
            "LLAMA_ARG_CTX_SIZE": context_length and context_length * (slots or 1),
            "LLAMA_ARG_N_PARALLEL": slots,
            "LLAMA_ARG_HOST": "127.0.0.1",
            # Below this level, newer builds log no device. Older ones, to which it would mean debug, read another name.
            "LLAMA_ARG_LOG_VERBOSITY": os.environ.get("LLAMA_ARG_LOG_VERBOSITY", "4"),
            **({"LLAMA_ARG_ALIAS": name} if name else {}),
        },
        # conda-forge's builds call themselves build 1.
        version_prefix="b",
    ),
    reads=keys(
        "top_k min_p repeat_penalty typical_p top_n_sigma dynatemp_range dynatemp_exponent xtc_probability "
        "xtc_threshold repeat_last_n dry_multiplier dry_base dry_allowed_length dry_penalty_last_n "
        "dry_sequence_breakers mirostat mirostat_tau mirostat_eta samplers min_keep n_keep n_discard n_probs "
        "post_sampling_probs ignore_eos logit_bias grammar json_schema cache_prompt id_slot lora tool_choice "
        "parallel_tool_calls chat_template_kwargs reasoning_format"
    ),
    server_flags=(
        ServerFlag(SetupKey.THREADS, ("-t", "--threads"), ("LLAMA_ARG_THREADS",)),
        ServerFlag(SetupKey.BATCH, ("-b", "--batch-size"), ("LLAMA_ARG_BATCH",), default=2048),
        ServerFlag(SetupKey.UBATCH, ("-ub", "--ubatch-size"), ("LLAMA_ARG_UBATCH",), default=512),
        ServerFlag(SetupKey.KV_CACHE, ("-ctk", "--cache-type-k"), ("LLAMA_ARG_CACHE_TYPE_K",), default="f16"),
        ServerFlag(SetupKey.KV_CACHE_VALUES, ("-ctv", "--cache-type-v"), ("LLAMA_ARG_CACHE_TYPE_V",), default="f16"),
        ServerFlag(SetupKey.FLASH_ATTENTION, ("-fa", "--flash-attn"), ("LLAMA_ARG_FLASH_ATTN",), default="auto"),
        ServerFlag(
            SetupKey.SPECULATIVE_DECODING,
            ("-md", "--model-draft", "--spec-draft-model", "--spec-type"),
            ("LLAMA_ARG_SPEC_DRAFT_MODEL", "LLAMA_ARG_MODEL_DRAFT", "LLAMA_ARG_SPEC_TYPE"),
        ),
        ServerFlag(
            SetupKey.GPU_LAYERS, ("-ngl", "--gpu-layers", "--n-gpu-layers"), ("LLAMA_ARG_N_GPU_LAYERS",), default="auto"
        ),
        ServerFlag(
            SetupKey.CPU_MOE,
            ("-cmoe", "--cpu-moe", "-ncmoe", "--n-cpu-moe"),
            ("LLAMA_ARG_CPU_MOE", "LLAMA_ARG_N_CPU_MOE"),
            default=False,
        ),
        MMAP,
        LOAD_MODE,
    ),
    defaults_until=(9222,),
    log_start=r"device_info:\n(.*\n){1,40}?.*system_info: |system_info: ",
    # Build 9222 passes over a format that has no schema.
    dialect=Dialect(extras={"timings_per_token": True}, any_json={"schema": {"type": "object"}}),
    passes_over={
        "openai": keys("named_tool_choice"),
        "anthropic": keys("named_tool_choice response_format"),
        "responses": keys("named_tool_choice response_format"),
    },
    part_breaks={"anthropic": {"system": "", "tool": ""}},
    truncates_only_at_limit=True,
)


class LlamaServer(Server):
    _is_router = False
    _reloads = False

    @property
    def can_unload(self) -> bool:
        """A router started with --no-models-autoload would not load the model again."""
        return self._reloads

    async def read_server_info(self, pages: InfoRoutes) -> None:
        # Some builds list their model while they load it.
        props = await pages.get("/props")
        if says_loading(props.status, props.body):
            raise StillLoadingError(self.target.address.url)

    @property
    def relays_workers_logs(self) -> bool:
        return self._is_router

    @property
    def has_one_model(self) -> bool:
        return not self._is_router

    async def _read_model(self) -> None:
        entries = list_at(self._listing.json, "data")
        self._is_router = len(entries) > 1 or at(entries, 0, "status") is not None
        entry = at(entries, 0)
        if self._is_router:
            entry = next((each for each in entries if self.model in _names(each)), None)
            if entry is None:
                raise BackendError(
                    f"{self.target.address.url} has no model {self.model!r}. It has",
                    "Name one of those.",
                    f"{self._some_models()}.",
                )
            props = (await self.probe.get("/props")).json
            self.version = text_at(props, "build_info") or None
            self._reloads = at(props, "role") == "router" and at(props, "models_autoload") is not False
            arguments = list_at(entry, "status", "args")
            # Two workers may hold one file, and one for a model from Hugging Face is given no file.
            if named_by := next((flag for flag in ("--alias", "--model") if flag in arguments), None):
                self.weights = text_at(arguments, arguments.index(named_by) + 1) or None
        self.aliases = _names(entry)
        # A server with one model answers to any name, and the pane must show the one that is loaded.
        self.model = text_at(entry, "id") or self.model
        self.trained_context = count_at(entry, "meta", "n_ctx_train")
        if parameters := count_at(entry, "meta", "n_params"):
            self.setup[SetupKey.PARAMETERS] = parameters
        self.model_bytes = count_at(entry, "meta", "size") or None

    def _context_shares(self) -> int | None:
        """Slots that were asked for divide -c among them. Those that the server chose itself share all of it."""
        slots, start = self.setup.get(SetupKey.SLOTS), self.start
        if not isinstance(slots, int):
            return None
        if _ONE_CACHE_FLAGS.intersection(start.command):
            return 1
        if start.slots:
            given = self._context_settings()
            # llmduel multiplies its own context length by its own number of slots.
            overridden = given.get(ContextSource.FLAG) or given.get(ContextSource.VARIABLE)
            return slots if overridden else max(1, slots // start.slots)
        asked = start.number(_SLOTS, ContextSource.FLAG) or start.number(_SLOTS, ContextSource.VARIABLE)
        return slots if asked or start.variables is None else 1

    def _quietly(self, route: str) -> str:
        """A router would load any model that it is asked about."""
        return f"{route}?{urlencode({'model': self.model, 'autoload': 'false'})}" if self._is_router else route

    async def refresh(self) -> None:
        answer = await self.probe.get(self._quietly("/props"))
        if answer.status == 401:
            raise answer.error()
        self.version = text_at(answer.json, "build_info") or self.version
        self.context = count_at(answer.json, "default_generation_settings", "n_ctx") or None
        if self.context:
            self.loaded = at(answer.json, "is_sleeping") is not True
        else:
            # A proxy that does not pass /props on says nothing of the model.
            self.loaded = False if answer.status == 503 or (self._is_router and answer.status == 400) else None
        self.weights_file = text_at(answer.json, "model_path") or None
        if slots := count_at(answer.json, "total_slots"):
            self.setup[SetupKey.SLOTS] = slots
        # The file's own header, where it can be read, takes the place of this.
        if named := _QUANTISATION.findall(self.weights_file or ""):
            self.setup[SetupKey.QUANTISATION] = named[-1].upper()

    async def keep_awake(self) -> None:
        await self.refresh()
        if self.loaded:
            # Only a task for its queue restarts the idle timer, and /tokenize is none.
            await self.probe.get(self._quietly("/slots"))

    async def _template(self, prompt: Prompt) -> str | None:
        if self.asleep:
            return None
        prompt = without_images(self._as_joined(prompt))
        body = OPENAI_CHAT.body(self.engine.dialect, self.model, prompt, self.requests.settings)
        return text_at((await self.probe.post(self._quietly("/apply-template"), body)).json, "prompt") or None

    async def count(self, prompt: Prompt, render: Render | None) -> int | None:
        self._require_loaded()
        if render is None:
            return None
        body = {"model": self.model, "content": render.text, "add_special": True, "parse_special": True}
        return len(list_at((await self.probe.post(self._quietly("/tokenize"), body)).json, "tokens")) or None

    async def count_each(self, texts: list[str]) -> list[int] | None:
        self._require_loaded()
        content = [piece for text in texts for piece in (text, _DIVIDER)]
        body = {"model": self.model, "content": content, "add_special": False, "parse_special": True}
        tokens = list_at((await self.probe.post(self._quietly("/tokenize"), body)).json, "tokens")
        ends = [place for place, token in enumerate(tokens) if token == _DIVIDER]
        return [end - last - 1 for last, end in pairwise([-1, *ends])] if len(ends) == len(texts) else None


def _names(entry: Any) -> list[Any]:
    return [at(entry, "id"), *list_at(entry, "aliases")]
