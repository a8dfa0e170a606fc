"""What llama.cpp's server says about itself, its model and a prompt."""

import re
from urllib.parse import urlencode

from backends.clients.fields import at, count_at, list_at, text_at
from backends.clients.probe import Answer, Probe
from backends.clients.server import Render, Server
from backends.clients.target import Target
from backends.engines import LLAMA_CPP
from backends.events import Messages

_QUANTISATION = re.compile(
    r"(?<![a-z0-9])(I?Q[1-8](?:_(?:[01KSML]|X?XS|NL)){1,2}|BF16|F16|F32)(?![a-z0-9_])", re.IGNORECASE
)


class LlamaServer(Server):
    engine = LLAMA_CPP
    _routes_by_name = False

    @classmethod
    async def recognise(cls, target: Target, probe: Probe, listing: Answer) -> Server | None:
        # /props proves nothing: other engines imitate it.
        owner = text_at(listing.json, "data", 0, "owned_by")
        known = listing.headers.get("server") == "llama.cpp" or owner == "llamacpp"
        return cls(target, probe, listing) if known else None

    async def _read_model(self) -> None:
        self._routes_by_name = len(self.models) > 1 or at(self._listing.json, "data", 0, "status") is not None
        # A server with one model answers to any name, and the pane must show the one that is loaded.
        if self.models and not self._routes_by_name:
            self.model = self.models[0]
            self.trained_context = count_at(self._listing.json, "data", 0, "meta", "n_ctx_train")
            if parameters := count_at(self._listing.json, "data", 0, "meta", "n_params"):
                self.traits["parameters"] = f"{parameters:,}"

    async def refresh(self) -> None:
        # A router would load any model that it is asked about.
        query = "?" + urlencode({"model": self.model, "autoload": "false"}) if self._routes_by_name else ""
        answer = await self.probe.get("/props" + query)
        if answer.status == 401:
            raise answer.error()
        self.version = text_at(answer.json, "build_info") or self.version
        self.context = count_at(answer.json, "default_generation_settings", "n_ctx") or None
        self.loaded = self.context is not None and at(answer.json, "is_sleeping") is not True
        self.weights_file = text_at(answer.json, "model_path") or None
        if slots := count_at(answer.json, "total_slots"):
            self.traits["slots"] = str(slots)
        # The file's own header, where it can be read, takes the place of this.
        if named := _QUANTISATION.findall(self.weights_file or ""):
            self.traits["quantisation"] = named[-1].upper()

    async def keep_awake(self) -> None:
        await self.probe.post("/tokenize", {"model": self.model, "content": "."})

    async def _template(self, messages: Messages) -> Render | None:
        text = text_at((await self.probe.post("/apply-template", self.body(messages))).json, "prompt")
        return Render(text) if text else None

    async def count(self, messages: Messages, render: Render | None) -> int | None:
        if render is None:
            return None
        body = {"model": self.model, "content": render.text, "add_special": True, "parse_special": True}
        return len(list_at((await self.probe.post("/tokenize", body)).json, "tokens")) or None
