"""A server that has been recognised. By itself this class is any OpenAI-compatible server."""

from dataclasses import dataclass
from typing import Any

from backends.clients.api import Api, raw_text
from backends.clients.fields import count_at, list_at, text_at
from backends.clients.ollama_api import CHAT, GENERATE
from backends.clients.openai_api import COMPLETIONS, OPENAI_CHAT, spelled
from backends.clients.probe import Answer, Probe
from backends.clients.target import DEFAULT_SETTINGS, Target
from backends.engines import OPENAI, Engine
from backends.errors import BackendError, UsageError
from backends.events import Backend, Messages, Settings

APIS = {api.name: api for api in (CHAT, GENERATE, OPENAI_CHAT, COMPLETIONS)}

# Without these a request would not be the same request, so a server that refuses one has failed.
_ESSENTIAL_KEYS = {"model", "messages", "prompt", "stream", "max_tokens"}
_STANDARD_KEYS = {"temperature", "top_p", "seed", "presence_penalty", "frequency_penalty", "stream_options"}


@dataclass(frozen=True)
class Render:
    """A prompt after the chat template."""

    text: str
    dropped: tuple[int, ...] = ()
    """Positions of the messages that the server leaves out to make it fit."""
    kept_text: str | None = None
    """The render without those messages, where there are any."""


class Server:
    engine: Engine = OPENAI

    def __init__(self, target: Target, probe: Probe, listing: Answer) -> None:
        self.target = target
        self.probe = probe
        self.models = [name for entry in list_at(listing.json, "data") if (name := text_at(entry, "id"))]
        self.model = ""
        self.version: str | None = None
        self.context: int | None = None
        self.trained_context: int | None = None
        self.traits: dict[str, str] = {}
        """What the server itself says of its set-up."""
        self.weights_file: str | None = None
        self.cpu_share: float | None = None
        self.head_tokens = 0
        """How many of a prompt's first tokens stay when it is cut."""
        self.loaded: bool | None = None
        self.weights: str | None = None
        """Tells this model's worker process from another's, where a server has one for each."""
        self.vocabulary_key: str | None = None
        """Set when `vocabulary` has something to give, and changes whenever that does."""
        self.refused_keys: frozenset[str] = frozenset()
        self._listing = listing

    @classmethod
    async def recognise(cls, target: Target, probe: Probe, listing: Answer) -> "Server | None":
        """`listing` is the answer to /v1/models."""
        lists_models = isinstance(listing.json, dict) and "data" in listing.json
        return cls(target, probe, listing) if lists_models or target.model else None

    @property
    def api(self) -> Api:
        return APIS[self.engine.raw_api if self.target.raw else self.target.api or self.engine.apis[0]]

    @property
    def settings(self) -> Settings:
        return self.target.settings | ({"raw": True} if self.target.raw and not self.api.openai_style else {})

    @property
    def cache_identity(self) -> tuple[object, ...]:
        """Equal for two sides that share one prompt cache."""
        return (self.target.address.place, self.weights or self.model, self.target.owned and self.target.owned.starts)

    @property
    def load_settings(self) -> Settings:
        """The request's settings whose change makes the server load the model again."""
        return {}

    @property
    def renders_quietly(self) -> bool:
        """Whether a draft can be shown to the server without making it load a model."""
        return self.loaded is not False

    @property
    def asked_context(self) -> int | None:
        key = self.engine.window_key
        return self.target.chosen.get(key) if key and not self.api.openai_style else None

    def displaced_by(self, other: "Server") -> bool:
        """Whether the other side's requests make this one's server load the model again."""
        return self.cache_identity == other.cache_identity and self.load_settings != other.load_settings

    def describe(self) -> Backend:
        address = self.target.address
        return Backend(
            engine=self.engine.name,
            url=address.url,
            model=self.model,
            api=self.api.name,
            version=(self.target.owned and self.target.owned.version) or self.version,
            context=self.context,
            trained_context=self.trained_context,
            ignored=self._ignored(),
            local=address.loopback,
            origin=self.target.owned.origin() if self.target.owned else None,
        )

    async def open(self) -> None:
        url = self.target.address.url
        if self.target.raw and self.target.api not in (None, self.engine.raw_api, *self.engine.apis[:1]):
            raise UsageError(f"--raw uses {self.api.route} on {url}.", "Leave out --api for this side.")
        if not self.target.raw and self.api.name not in self.engine.apis:
            raise UsageError(
                f"{url} is {self.engine.title}, which has no {self.api.route}.",
                f"Use --api {' or '.join(self.engine.apis)} for this side.",
            )
        if not self.target.model and not self.models:
            raise BackendError(f"{url} has no models.", "Pull or load one, or name it: ADDRESS#MODEL.")
        if not self.target.model and len(self.models) > 1:
            raise UsageError(
                f"{url} has {len(self.models)} models: {self._some_models()}.",
                "Name one with --model, or as ADDRESS#MODEL.",
            )
        self.model = self.target.model or self.models[0]
        await self._read_model()
        await self.refresh()

    async def _read_model(self) -> None:
        for entry in list_at(self._listing.json, "data"):
            if text_at(entry, "id") == self.model:
                self.context = count_at(entry, "max_model_len") or None

    async def refresh(self) -> None:
        """Reads what may change from run to run: the window, and whether the model is loaded."""

    async def unload(self) -> None:
        """Frees the model's memory, and returns once it is free."""
        raise UsageError(
            f"--one-at-a-time cannot unload the model of {self.target.address.url}.",
            "Let llmduel start that server: name its program, or its command in llmduel.toml.",
        )

    async def keep_awake(self) -> None:
        """Keeps an idle server from unloading its model, at no cost in heat."""

    def body(self, messages: Messages, overrides: Settings | None = None) -> dict[str, Any]:
        settings = self.settings | (overrides or {})
        body = self.api.body(self.engine, self.model, messages, settings)
        return {key: value for key, value in body.items() if key not in self.refused_keys}

    def keys_to_give_up(self, body: dict[str, Any], complaint: bytes) -> frozenset[str]:
        """Which of llmduel's own additions to leave out after an HTTP 400 or 422. The user's always stay."""
        if not self.api.openai_style:
            return frozenset()
        chosen = {key for item in self.target.chosen.items() for key in spelled(self.engine, *item)}
        optional = body.keys() - _ESSENTIAL_KEYS - chosen
        named = {key for key in optional if key.encode() in complaint}
        return frozenset(named or optional - _STANDARD_KEYS)

    async def render(self, messages: Messages) -> Render | None:
        """None when the server will not show its templated prompt."""
        return Render(raw_text(messages)) if self.target.raw else await self._template(messages)

    async def _template(self, messages: Messages) -> Render | None:
        return None

    async def count(self, messages: Messages, render: Render | None) -> int | None:
        """The templated prompt's length by the server's tokenize route; None when it has none."""
        return None

    async def vocabulary(self) -> bytes:
        raise BackendError("The server does not give out its vocabulary.")

    def _ignored(self) -> tuple[str, ...]:
        if not self.api.openai_style:
            return ()
        return tuple(
            name
            for name, value in self.target.settings.items()
            if (name in self.engine.openai_ignores or self.refused_keys >= spelled(self.engine, name, value).keys())
            and not self._moot(name)
        )

    def _moot(self, setting: str) -> bool:
        greedy = self.target.settings["temperature"] == DEFAULT_SETTINGS["temperature"]
        return greedy and setting in ("top_k", "min_p", "top_p", "seed")

    def _some_models(self) -> str:
        return ", ".join(self.models[:8]) + (", …" if len(self.models) > 8 else "")
