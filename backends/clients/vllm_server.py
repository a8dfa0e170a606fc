"""What vLLM says about itself and a prompt."""

from backends.clients.fields import count_at, text_at
from backends.clients.probe import Answer, Probe
from backends.clients.server import Render, Server
from backends.clients.target import Target
from backends.engines import VLLM
from backends.events import Messages

_PROMPT_KEYS = {"model", "messages", "prompt", "chat_template_kwargs", "tools"}


class VllmServer(Server):
    engine = VLLM

    @classmethod
    async def recognise(cls, target: Target, probe: Probe, listing: Answer) -> Server | None:
        if text_at(listing.json, "data", 0, "owned_by") != "vllm":
            return None
        server = cls(target, probe, listing)
        server.version = text_at((await probe.get("/version")).json, "version") or None
        return server

    async def count(self, messages: Messages, render: Render | None) -> int | None:
        body = {key: value for key, value in self.body(messages).items() if key in _PROMPT_KEYS}
        return count_at((await self.probe.post("/tokenize", body)).json, "count") or None
