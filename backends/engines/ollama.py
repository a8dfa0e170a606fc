"""Ollama: its row, and what it says about itself, its model and a prompt."""

import re
import time
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from backends.engines.engine import (
    OLLAMA_ONLY_KEYS,
    SAMPLER_KEYS,
    Engine,
    Field,
    Launch,
    ServerFlag,
    Signature,
    TruncationRule,
    keys,
    older_than,
    owned_by,
)
from backends.engines.info_routes import InfoRoutes, Response
from backends.engines.ollama_rows import (
    Children,
    children_of,
    remote_host,
    rows_of,
    runner_name,
    runners_in,
    split_folder,
    tensor_table,
)
from backends.engines.server import Render, Server
from backends.model.errors import BackendError
from backends.model.events import now
from backends.model.observations import Backend, OptionChange
from backends.model.requests import Prompt, Settings
from backends.model.setup import ContextSource, Setup, SetupKey, setup_value
from backends.protocols.api import Dialect
from backends.protocols.json_fields import EACH, at, count_at, list_at, text_at
from backends.protocols.ollama import CHAT, LOAD_SETTINGS

_FIRST_WITH_RENDER = (0, 11, 5)
_FIRST_WITH_TRUNCATE_FLAG = (0, 12, 6)
_FIRST_TO_COUNT_MAPPED_FILE = (0, 30, 0)
_FIRST_THAT_MAY_READ_RUNNER = (0, 34, 0)
_USUAL_HEAD_TOKENS = 4
_BLOB = re.compile(r"^FROM (?P<path>.*(?P<name>sha256[-:][0-9a-f]+))", re.MULTILINE)
_LOAD_DEFAULTS = {"num_batch": 512, "num_gpu": -1, "main_gpu": 0, "use_mmap": None, "num_thread": 0}
_MAPPED_FILE = (0.95, 1.1)
"""Memory outside the GPU that is this many times the file's size is taken for the mapped file, with a few buffers."""
_NOT_ASKED = Response(0, {}, b"")
_TELLS_VERSION = Signature("/api/version", ("version",), ".+")

OLLAMA = Engine(
    "ollama",
    "Ollama",
    "Start the server with OLLAMA_CONTEXT_LENGTH={n}.",
    context_flag=ServerFlag(SetupKey.CONTEXT, variables=("OLLAMA_CONTEXT_LENGTH",)),
    # With OLLAMA_NUM_PARALLEL=2, 0.20.7 still read a chat again after a title request.
    slots_advice="Keep other requests off this model while a chat goes on.",
    ports=(11434,),
    # Many servers imitate the routes that a chat client reads, /api/version above all. None has a registry to push to.
    fingerprints=(
        (_TELLS_VERSION, Signature("/api/push", pattern="405 method not allowed")),
        # Before 0.6.6, or behind a proxy that keeps that answer back.
        (_TELLS_VERSION, owned_by("library"), Signature("/api/tags", ("models", 0, "digest"), "[0-9a-f]{64}")),
    ),
    host_variable="OLLAMA_HOST",
    version=Field("/api/version", ("version",)),
    digests=Field("/api/tags", ("models", EACH, "digest")),
    apis=("chat", "generate", "openai", "anthropic", "responses"),
    program="ollama",
    launch=Launch(
        ("serve",),
        lambda context_length, slots, _: {
            "OLLAMA_CONTEXT_LENGTH": context_length,
            "OLLAMA_NUM_PARALLEL": slots,
            "OLLAMA_KEEP_ALIVE": "-1",
        },
        ready_route="/api/version",
        model_store=True,
    ),
    reads=frozenset(),
    set_by_variables=True,
    raw_api="generate",
    # Those of its runner, which from 0.30 is llama-server.
    server_flags=(
        ServerFlag(SetupKey.SLOTS, ("-np", "--parallel"), ("OLLAMA_NUM_PARALLEL",), default=1),
        ServerFlag(SetupKey.THREADS, ("-t", "--threads"), request_key="num_thread"),
        ServerFlag(SetupKey.BATCH, ("-b", "--batch-size"), request_key="num_batch", default=512),
        ServerFlag(SetupKey.KV_CACHE, ("--cache-type-k", "--kv-cache-type"), ("OLLAMA_KV_CACHE_TYPE",), default="f16"),
        ServerFlag(SetupKey.FLASH_ATTENTION, ("--flash-attn",), ("OLLAMA_FLASH_ATTENTION",)),
        ServerFlag(SetupKey.SPECULATIVE_DECODING, ("--spec-type",), request_key="draft_num_predict"),
        ServerFlag(SetupKey.GPU_LAYERS, ("-ngl", "--n-gpu-layers"), request_key="num_gpu"),
        ServerFlag(SetupKey.MMAP, ("--mmap",), request_key="use_mmap", negations=("--no-mmap",)),
    ),
    worker_flags=(
        ServerFlag(SetupKey.UBATCH, ("-ub", "--ubatch-size")),
        ServerFlag(SetupKey.LOAD_MODE, ("-lm", "--load-mode")),
    ),
    # Later ones choose their batch size by the context length and the free memory.
    defaults_until=(0, 24, 0),
    log_start=r'msg="starting (runner|llama-server)" cmd=.* --model .*{weights}',
    dialect=Dialect(reasoning_switch="effort", thought_key="reasoning", thought_item_key="encrypted_content"),
    passes_over={
        "openai": keys("tool_choice"),
        "anthropic": keys("tool_choice response_format"),
        "responses": keys("tool_choice json_object seed stop presence_penalty frequency_penalty"),
    },
    part_breaks={
        # Each part becomes a message, and Go templates merge those of one role.
        "openai": dict.fromkeys(keys("system user assistant"), "\n\n"),
        "anthropic": dict.fromkeys(keys("system user assistant tool"), ""),
        "responses": dict.fromkeys(keys("system user assistant tool"), ""),
    },
    guesses_opening_count=True,
    openai_ignores=OLLAMA_ONLY_KEYS | SAMPLER_KEYS | {"repeat_last_n"},
    truncates_only_at_limit=True,
    truncation_rules=(
        TruncationRule(
            "Ollama up to 0.24 truncates a prompt to its context length", lambda context_length, head: context_length
        ),
        TruncationRule(
            "Ollama 0.30.0 to 0.30.10 truncates a prompt to one token under its context length",
            lambda context_length, head: context_length - 1,
        ),
        TruncationRule(
            "Ollama from 0.30.11 truncates a prompt to about half its context length",
            lambda context_length, head: context_length - max((context_length - head) // 2, 1),
        ),
    ),
    context_key="num_ctx",
    uncached_count_versions=((0, 30, 0),),
)
_OLLAMA_ON_MLX = replace(OLLAMA, server_flags=(), worker_flags=())
"""MLX's runner reads none of the variables and options that set up the other runners."""


class OllamaServer(Server):
    renders_by_scheduler = True
    _tags: list[Any]
    _shown = False
    """Whether /api/show has answered, and so the Modelfile is known."""
    _on_mlx = False
    """MLX's runner reads up to the model's trained length and refuses the rest, whatever num_ctx and /api/ps say."""
    _draws = False
    """A model that makes images takes a request for a render as one for an image."""
    _children = Children()
    _read_for: tuple[str, Settings] | None = None
    """The model and the runner that were last read. Each saved or watched request may name its own runner."""
    _runners_seen: frozenset[str] = frozenset()

    async def read_server_info(self, pages: InfoRoutes) -> None:
        await super().read_server_info(pages)
        self._tags = list_at((await pages.get("/api/tags")).json, "models")
        self.models = list(dict.fromkeys(name for row in self._tags if (name := text_at(row, "name"))))

    def host_of(self, model: str) -> str | None:
        host = remote_host(model, rows_of(model, self._tags))
        return host and self.target.shown(host)

    @property
    def runners(self) -> tuple[str, ...]:
        return self._children.runners

    def describe(self) -> Backend:
        backend = replace(super().describe(), runner=self._children.chosen)
        if self._on_mlx:
            unread = [name for name in self._effective_settings if name in _LOAD_DEFAULTS]
            backend = replace(backend, ignored=(*backend.ignored, *unread))
        asked = runner_name(str(self._runner_choice.get("runner") or ""))
        if not asked or asked == backend.runner:
            return backend
        if backend.runner or self.remote_host or older_than(self.version, _FIRST_THAT_MAY_READ_RUNNER):
            return replace(backend, ignored=(*backend.ignored, "runner"))
        return replace(backend, unconfirmed=(*backend.unconfirmed, "runner"))

    @property
    def asleep(self) -> bool:
        """Its vocabulary can be read with no model loaded, and a render is asked for only beside a run."""
        return False

    @property
    def can_unload(self) -> bool:
        return True

    @property
    def asked_context(self) -> int | None:
        return self.trained_context if self._on_mlx else super().asked_context

    def _context_settings(self) -> dict[ContextSource, int]:
        given = super()._context_settings()
        given[ContextSource.REQUEST] = max(0, super().asked_context or 0)
        if self._shown:
            stored = setup_value(self.stored_settings.get("num_ctx", "0"))
            given[ContextSource.MODELFILE] = max(0, stored) if isinstance(stored, int) else 0
        return given

    async def _read_model(self) -> None:
        listed = rows_of(self.model, self._tags)
        # For a cloud model, even this question would be forwarded.
        shown = _NOT_ASKED if self.host_of(self.model) else await self._show(listed)
        # A name may be spelled otherwise than it is listed.
        host = remote_host(self.model, [*listed, shown.json])
        self.remote_host = host and self.target.shown(host)
        self._read_for = (self.model, self._runner_choice)
        self._children = children_of(listed, shown.json) if not self.remote_host else Children()
        self._runners_seen = frozenset(self._children.runners)
        entry = None if self.remote_host else self._children.row_in(listed)
        self._shown = shown.status == 200
        self.model_bytes = count_at(entry, "size") or None
        self._on_mlx = text_at(shown.json, "details", "format") == "safetensors"
        self.engine = _OLLAMA_ON_MLX if self._on_mlx else self.requests.engine
        self._draws = "image" in list_at(shown.json, "capabilities")
        blob = None if self._on_mlx else _BLOB.search(text_at(shown.json, "modelfile"))
        info = at(shown.json, "model_info")
        self.trained_context = count_at(info, f"{text_at(info, 'general.architecture')}.context_length")
        stored = re.search(r"^num_keep\s+(\d+)", text_at(shown.json, "parameters"), re.MULTILINE)
        asked = count_at(self._effective_settings, "num_keep")
        unasked = int(stored[1]) if stored else _USUAL_HEAD_TOKENS
        self.head_tokens = unasked if asked is None else asked
        parameters = re.findall(r"^(\w+)\s+(\S+)$", text_at(shown.json, "parameters"), re.MULTILINE)
        self.stored_settings = {name: value for name, value in parameters if name in LOAD_SETTINGS}
        level = ("details", "quantization_level")
        setup: Setup = {
            SetupKey.WEIGHTS_DIGEST: blob["name"][7:19] if blob else None,
            SetupKey.QUANTISATION: self.target.shown(text_at(shown.json, *level) or text_at(entry, *level)),
            SetupKey.PARAMETERS: count_at(info, "general.parameter_count"),
        }
        self.setup = {key: value for key, value in setup.items() if value}
        self.weights_file = blob["path"] if blob else None
        self.tensor_table = None if self._on_mlx else tensor_table(shown.json)
        # MLX's runner is given the model's name as it is listed, with its tag.
        self.weights = blob["name"] if blob else text_at(entry, "name") or self.model
        self.split_folder = split_folder(entry)
        vocabulary_key = blob["name"] if blob else text_at(entry, "digest") or self.target.address.url + self.model
        self.vocabulary_key = None if self.remote_host else vocabulary_key

    async def _show(self, listed: list[Any]) -> Response:
        shown = await self.probe.post("/api/show", {"model": self.model} | self._runner_choice)
        url, runners = self.target.address.url, sorted(runners_in(listed))
        if shown.status == 404 and not listed:
            raise BackendError(
                f"{url} has no model {self.model!r}. It has",
                f"Name one of those, or run `ollama pull {self.model}`.",
                f"{self._some_models() or 'none'}.",
            )
        if shown.status in (400, 404) and runners and (asked := self._runner_choice.get("runner")):
            raise BackendError(
                f"{url} does not have {self.model!r} for the runner that was asked for",
                f"Set runner to {' or '.join(runners)}, or leave it out.",
                f"{asked}.",
            )
        return shown

    async def refresh(self) -> None:
        running = (await self.probe.get("/api/ps")).json
        rows = rows_of(self.model, list_at(running, "models"))
        if self._read_for != (self.model, self._runner_choice):
            await self._read_model()
        elif self._runners_seen and runners_in(rows) - self._runners_seen:
            # As it first loads a GGUF in its own form, Ollama converts it into another file, for another runner.
            await self.read_server_info(InfoRoutes(self.probe))
            await self._read_model()
            self._runners_seen |= runners_in(rows)
        entry = None if self.remote_host else self._children.row_in(rows)
        child_unknown = bool(rows) and len(self.runners) > 1 and self._children.chosen is None
        self.loaded = None if running is None or self.remote_host or child_unknown else entry is not None
        self.context = (self.trained_context if entry and self._on_mlx else count_at(entry, "context_length")) or None
        self.unloads_t = _on_own_clock(text_at(entry, "expires_at"))
        size, on_gpu = count_at(entry, "size"), count_at(entry, "size_vram")
        mapped = None if older_than(self.version, _FIRST_TO_COUNT_MAPPED_FILE) else self.model_bytes
        self.cpu_share = _cpu_share(size, on_gpu, mapped) if size and on_gpu is not None else None

    async def _template(self, prompt: Prompt) -> str | None:
        # A release that does not know the flag, or that forwards it, would take the request for a real one.
        if older_than(self.version, _FIRST_WITH_RENDER) or self._draws or self.remote_host:
            return None
        if _droppable(prompt) and older_than(self.version, _FIRST_WITH_TRUNCATE_FLAG):
            return None
        return await self._render(prompt, truncate=False)

    async def _fitted(self, prompt: Prompt, whole: str) -> Render:
        """Messages go from the front, one at a time: a tool's result can stay when its call has gone."""
        if len(prompt.messages) < 2 or (kept := await self._render(prompt)) is None or kept == whole:
            return Render(whole)
        # Releases that fill the context from the end also lose a system message that is the first not to fit.
        system = [
            index
            for index, message in enumerate(prompt.messages[:-1])
            if message.role == "system" and (text := message.content.strip()) in whole and text not in kept
        ]
        droppable = _droppable(prompt)
        # Asking for the render of each guess works with any template.
        fewest, most = 0 if system else 1, len(droppable)
        while fewest < most:
            middle = (fewest + most) // 2
            gone = {*system, *droppable[:middle]}
            rest = prompt.with_messages(message for index, message in enumerate(prompt.messages) if index not in gone)
            if len(await self._render(rest, truncate=False) or "") <= len(kept):
                most = middle
            else:
                fewest = middle + 1
        dropped = tuple(sorted((*system, *droppable[:fewest])))
        return Render(whole, dropped, kept) if dropped else Render(whole)

    async def _render(self, prompt: Prompt, **flags: bool) -> str | None:
        api = self.api if self.api.native else CHAT
        settings = self._effective_settings | {"max_tokens": 1}
        body = api.body(self.engine.dialect, self.model, self._as_joined(prompt), settings)
        answer = await self.probe.post(api.route, body | {"stream": False, "_debug_render_only": True, **flags})
        return text_at(answer.json, "_debug_info", "rendered_template") or None

    async def _ask_to_unload(self) -> None:
        await self.probe.post(
            CHAT.route, {"model": self.model, "messages": [], "keep_alive": 0, "stream": False} | self._runner_choice
        )

    async def keep_awake(self) -> None:
        if self.remote_host:
            return
        await self.probe.post(
            CHAT.route,
            CHAT.body(self.engine.dialect, self.model, Prompt(), self._effective_settings) | {"stream": False},
        )

    @property
    def _effective_settings(self) -> Settings:
        """Those that a run has. They go along with every probe, as a request with others would reload the model."""
        return {name: value for name, value in self.requests.settings.items() if self.requests.takes(name, value)}

    @property
    def _runner_choice(self) -> Settings:
        """For a request that has no other settings. Empty where the side's runs leave the choice to Ollama."""
        return {name: value for name, value in self._effective_settings.items() if name == "runner"}

    @property
    def load_settings(self) -> Settings:
        return {name: value for name, value in self._effective_settings.items() if name in LOAD_SETTINGS}

    def reloads_for(self, change: OptionChange) -> bool:
        """For num_ctx, the context length that is loaded tells."""
        left_to_ollama = None in (change.before, change.after) and change.name not in self.stored_settings
        if change.name == "num_batch" and left_to_ollama and not self.engine.has_known_defaults(self.version):
            return False
        usual = self.stored_settings.get(change.name, _LOAD_DEFAULTS.get(change.name))
        before, after = (str(usual if value is None else value).lower() for value in (change.before, change.after))
        return change.name in _LOAD_DEFAULTS and before != after and (change.name, after) != ("num_gpu", "-1")

    async def vocabulary(self) -> bytes:
        answer = await self.probe.post("/api/show", {"model": self.model, "verbose": True} | self._runner_choice)
        if answer.status != 200:
            raise answer.error()
        return answer.body


def _cpu_share(size: int, on_gpu: int, file_bytes: int | None) -> float | None:
    """Some releases add a mapped file to the size, wherever its weights are. None where that hides the answer."""
    least, most = _MAPPED_FILE
    if on_gpu and file_bytes and least <= (size - on_gpu) / file_bytes <= most:
        return round(1 - on_gpu / file_bytes, 2) if on_gpu < least * file_bytes else None
    return round(max(0, 1 - on_gpu / size), 2)


def _droppable(prompt: Prompt) -> list[int]:
    return [index for index, message in enumerate(prompt.messages[:-1]) if message.role != "system"]


def _on_own_clock(date: str) -> float | None:
    try:
        return now() + datetime.fromisoformat(date).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
