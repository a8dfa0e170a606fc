"""A server that has been recognised. By itself this class is any engine that a row describes in full."""

import asyncio
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from backends.engines.engine import ServerFlag
from backends.engines.info_routes import InfoRoutes, Response
from backends.engines.settings import APIS, RequestBuilder
from backends.model.errors import BackendError, UsageError
from backends.model.events import now
from backends.model.observations import Backend, OptionChange
from backends.model.requests import Prompt, Settings
from backends.model.setup import ContextSetup, ContextSource, Setup
from backends.model.shape import TensorTable
from backends.protocols.json_fields import count_at, list_at, text_at
from backends.protocols.writing import raw_text

_PROMPT_KEYS = {"model", "messages", "system", "prompt", "chat_template_kwargs", "thinking", "tools"}
_PROMPT_KEYS |= {"tool_choice", "reasoning_effort", "response_format", "documents"}
_UNLOAD_TIMEOUT_S = 30


class Render(Struct, frozen=True):
    """A prompt after the chat template."""

    text: str
    dropped: tuple[int, ...] = ()
    """Positions of the messages that the server leaves out to make it fit."""
    kept_text: str | None = None
    """The render without those messages, where there are any."""


class Start(Struct, frozen=True):
    """How a server was started, as far as that can be seen. It may hold keys, and is never recorded."""

    command: Sequence[str] = ()
    variables: Mapping[str, str] | None = None
    context: int | None = None
    slots: int | None = None
    """These two are what llmduel gave a server that it started. Its flags and variables override them."""

    def number(self, flag: ServerFlag, source: ContextSource) -> int:
        """What the flag, or else its variable, was set to. 0 where it was left to the server."""
        if source is ContextSource.FLAG:
            value = flag.read(self.command, {}, {}).get(flag.key)
        else:
            value = flag.read(self.command[:1], self.variables, {}).get(flag.key)
        return max(0, value) if isinstance(value, int) else 0


def without_images(prompt: Prompt) -> Prompt:
    """For a count, which is of the text alone. A server would fetch and decode each image again."""
    return prompt.with_messages(replace(message, images=()) for message in prompt.messages) if prompt.images else prompt


class Server:
    renders_by_scheduler = False
    """It takes a request for a render as it takes any other, and so loads the model for it."""

    def __init__(self, requests: RequestBuilder, first_look: InfoRoutes, listing: Response) -> None:
        self.requests = requests
        self.engine, self.target, self.api = requests.engine, requests.target, requests.api
        self.probe = first_look.probe
        self.first_look = first_look
        """The answers by which it was detected."""
        self.models = [name for entry in list_at(listing.json, "data") if (name := text_at(entry, "id"))]
        self.model = ""
        self.aliases: list[str] = []
        self.version: str | None = None
        self.context: int | None = None
        self.trained_context: int | None = None
        self.setup: Setup = {}
        """What the server itself says of its set-up."""
        self.stored_settings: Settings = {}
        """Request settings that the model brings along."""
        self.start = Start()
        self.weights_file: str | None = None
        self.model_bytes: int | None = None
        """The size of the weights, where the server gives it."""
        self.tensor_table: TensorTable | None = None
        """Where the server lists its model's tensors."""
        self.cpu_share: float | None = None
        self.head_tokens = 0
        """How many of a prompt's first tokens stay when it is truncated."""
        self.loaded: bool | None = None
        self.unloads_t: float | None = None
        """When it means to unload the model, on the clock of events."""
        self.weights: str | None = None
        """Tells this model's worker process from another's, where a server has one for each."""
        self.split_folder: str | None = None
        """The start of the name of a folder that the worker is given in place of `weights`, for a split GGUF."""
        self.vocabulary_key: str | None = None
        """Set when `vocabulary` has something to give, and changes whenever that does."""
        self.remote_host: str | None = None
        """Set where it forwards this model's requests. Such a side is sent only the requests that were asked for."""
        self._held_model: str | None = None
        self._listing = listing

    async def read_server_info(self, pages: InfoRoutes) -> None:
        """Reads what holds for the server whichever model is chosen."""
        version = next(iter(await pages.texts(self.engine.version)), "")
        self.version = version.removeprefix(self.engine.title).strip() or None
        held = (await pages.facts(self.engine, "")).held
        self.models = [held] if held else await pages.texts(self.engine.running) or self.models

    def host_of(self, model: str) -> str | None:
        """The host that the server forwards this model's requests to. None for a model that it runs itself."""
        return None

    @property
    def runners(self) -> tuple[str, ...]:
        """Those that a request can choose among for this model."""
        return ()

    @property
    def asleep(self) -> bool:
        """Certainly without its model, which the next request would load."""
        return self.loaded is False

    @property
    def relays_workers_logs(self) -> bool:
        """Its log holds the lines of several workers, each marked with that worker's port."""
        return False

    @property
    def can_unload(self) -> bool:
        return self.engine.unload_route is not None

    @property
    def cache_identity(self) -> tuple[object, ...]:
        """Equal for two sides that share one prompt cache."""
        return (
            self.target.address.place,
            self.weights or self.model,
            self.target.managed and self.target.managed.starts,
        )

    @property
    def load_settings(self) -> Settings:
        """The request's settings whose change makes the server load the model again."""
        return {}

    @property
    def renders_quietly(self) -> bool:
        """Whether a draft can be shown to the server without making it load a model."""
        return not (self.asleep or self.renders_by_scheduler)

    @property
    def asked_context(self) -> int | None:
        key = self.engine.context_key
        return self.requests.given.get(key) if key and self.api.native else None

    def displaced_by(self, other: "Server") -> bool:
        """Whether the other side's requests make this one's server load the model again."""
        return self.cache_identity == other.cache_identity and self.load_settings != other.load_settings

    def reloads_for(self, change: OptionChange) -> bool:
        """Whether this change between two requests is sure to make it load the model again."""
        return False

    def describe(self) -> Backend:
        address = self.target.address
        return Backend(
            engine=self.engine.name,
            url=address.url,
            model=self.target.shown(self._held_model or self.model),
            api=self.api.name,
            version=(self.target.managed and self.target.managed.version)
            or (self.version and self.target.shown(self.version)),
            context=self.context,
            trained_context=self.trained_context,
            ignored=self.requests.ignored,
            local=address.loopback,
            origin=self.target.managed.origin() if self.target.managed else None,
            unconfirmed=self.requests.unconfirmed,
            asked_context=self.requests.given.get("num_ctx", self.target.context),
            asked_slots=self.target.slots,
            asked_model=self.target.shown(self._other_model) if self._other_model else None,
            one_model=self.has_one_model,
            raw=self.target.raw,
            label=self.target.label,
            context_setup=ContextSetup(self._context_settings(), self._context_shares(), address.bases == ("/v1",)),
            remote_host=self.remote_host,
        )

    def _context_settings(self) -> dict[ContextSource, int]:
        """The places that set the context length and could be read."""
        given: dict[ContextSource, int] = {}
        if (flag := self.engine.context_flag) is None:
            return given
        if self.start.command and flag.flags:
            given[ContextSource.FLAG] = self.start.number(flag, ContextSource.FLAG)
        if self.start.variables is not None:
            given[ContextSource.VARIABLE] = self.start.number(flag, ContextSource.VARIABLE)
        if self.start.context:
            given[ContextSource.LLMDUEL] = self.start.context
        return given

    def _context_shares(self) -> int | None:
        return 1

    async def open(self) -> None:
        url = self.target.address.url
        self.requests.check_api()
        if not self.target.model and not self.models:
            raise BackendError(f"{url} has no models.", "Pull or load one, or name it: ADDRESS#MODEL.")
        if not self.target.model and len(self.models) > 1:
            raise UsageError(
                f"{url} has {len(self.models)} models",
                "Name one with --model, or as ADDRESS#MODEL.",
                f"{self._some_models()}.",
            )
        self.model = self.target.model or self.models[0]
        await self._read_model()
        await self.refresh()

    async def _read_model(self) -> None:
        """Reads what stays the same while the server runs."""

    async def refresh(self) -> None:
        """Reads what may change from run to run: the context length, and whether the model is loaded."""
        facts = await InfoRoutes(self.probe).facts(self.engine, self.model)
        self._held_model, self.context, self.loaded = facts.held, facts.context_length, facts.loaded
        self.trained_context = facts.trained

    def require_unloading(self, flag: str = "--one-at-a-time") -> None:
        if not self.can_unload:
            raise UsageError(
                f"{flag} cannot unload the model of {self.target.address.url}.",
                "Let llmduel start that server: name its program, or its command in llmduel.toml.",
            )

    async def unload(self) -> None:
        """Frees the model's memory, and returns once it is free."""
        self.require_unloading()
        await self.refresh()
        if self.loaded:
            await self._ask_to_unload()
        deadline = now() + _UNLOAD_TIMEOUT_S
        while self.loaded and now() < deadline:
            await asyncio.sleep(0.1)
            await self.refresh()

    async def _ask_to_unload(self) -> None:
        if route := self.engine.unload_route:
            await self.probe.post(route, {"model": self.model})

    async def keep_awake(self) -> None:
        """Keeps an idle server from unloading its model, at no cost in heat."""

    def body(self, prompt: Prompt, overrides: Settings | None = None) -> dict[str, Any]:
        return self.requests.body(self.model, prompt, overrides)

    def uncached(self) -> Settings:
        """Make the server compute a prompt afresh, where a request can."""
        if "cache_prompt" in (self.engine.reads or ()):
            return {"cache_prompt": False}
        return {"cache_salt": secrets.token_hex(16)} if self.engine.name == "vllm" else {}

    def sends_tools(self, prompt: Prompt) -> bool:
        """Some routes have no field for them."""
        return bool(self.body(prompt).get("tools"))

    async def render(self, prompt: Prompt) -> Render | None:
        """None when the server will not show its templated prompt."""
        if (whole := await self.whole_render(prompt)) is None:
            return None
        return Render(whole) if self.target.raw else await self._fitted(prompt, whole)

    async def whole_render(self, prompt: Prompt) -> str | None:
        """With no message dropped."""
        return raw_text(prompt) if self.target.raw else await self._template(prompt)

    async def _template(self, prompt: Prompt) -> str | None:
        return None

    def _as_joined(self, prompt: Prompt) -> Prompt:
        """A render is asked for on a chat route, which would join a message's text parts in its own way."""
        breaks = self.engine.part_breaks.get(self.api.name, {}) if prompt.api == self.api.name else {}
        return prompt.with_messages(
            replace(each, content=breaks[each.role].join(each.texts), parts=()) if each.role in breaks else each
            for each in prompt.messages
        )

    async def _fitted(self, prompt: Prompt, whole: str) -> Render:
        return Render(whole)

    async def count_each(self, texts: list[str]) -> list[int] | None:
        """The tokens of each text, in one request; None when the server has no route for that."""
        return None

    async def count(self, prompt: Prompt, render: Render | None) -> int | None:
        """The templated prompt's length by the server's tokenize route; None when it has none."""
        if (counting := self.engine.count) is None or (prompt.tools and not counting.takes_tools):
            return None
        self._require_loaded()
        prompt = without_images(prompt)
        api = self.api if self.target.raw else APIS[counting.api]
        try:
            request = api.body(self.engine.dialect, self.model, prompt, self.requests.settings)
        except UsageError:
            return None
        body = {key: request[key] for key in request.keys() & _PROMPT_KEYS - self.requests.refused_keys}
        if counting.prompt_key:
            body[counting.prompt_key] = body.pop("prompt" if self.target.raw else "messages")
        return count_at((await self.probe.post(counting.route, body)).json, counting.result) or None

    @property
    def count_flaw(self) -> str:
        """Why `count` is a few tokens off; empty when it is not known to be."""
        return self.engine.count.flaw if self.engine.count and not self.target.raw else ""

    def _require_loaded(self) -> None:
        if self.asleep:
            raise BackendError("The model is no longer loaded, and a count would load it.")

    async def vocabulary(self) -> bytes:
        raise BackendError("The server does not give out its vocabulary.")

    @property
    def has_one_model(self) -> bool:
        """It answers to any name."""
        return self._held_model is not None

    @property
    def _other_model(self) -> str | None:
        """The model that was asked for, where the server answers with another."""
        asked, held = self.target.model, self._held_model or self.model
        # A web page's address may have a path after its #.
        if (
            not asked
            or asked.startswith("/chat")
            or asked in self.aliases
            or self.target.managed
            or not self.has_one_model
        ):
            return None
        asked_letters, held_letters = (re.sub(r"\W|_", "", name.lower()) for name in (asked, held))
        return None if asked_letters in held_letters or held_letters in asked_letters else asked

    def _some_models(self) -> str:
        return self.target.shown(", ".join(self.models[:8])) + (", …" if len(self.models) > 8 else "")
