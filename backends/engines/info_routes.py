"""Reads what an engine's row points to: its fingerprints, and the pages that tell of its models."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from msgspec import Struct

from backends.engines.engine import Engine, Field, ModelRoute, Signature
from backends.model.errors import BackendError
from backends.protocols.error_parsing import parse_error
from backends.protocols.json_fields import all_at, at, count_at, parse_json, text_at

_NOT_LOADED = ("not-loaded", "unloaded", "loading", "sleeping")


class StillLoadingError(BackendError):
    def __init__(self, url: str) -> None:
        super().__init__(f"{url} is still loading its model.", "Try again when it is ready.")


def says_loading(status: int, body: bytes) -> bool:
    words = body.lower()
    return status == 503 and b"loading" in words and not re.search(rb"fail|error (while )?loading", words)


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes

    @cached_property
    def json(self) -> Any:
        """None unless the request succeeded."""
        return parse_json(self.body) if self.status == 200 else None

    def error(self) -> BackendError:
        failure = parse_error(self.body, self.status).failure
        return BackendError(failure.summary, failure.advice, failure.detail)


class Probe(Protocol):
    """Makes untimed requests. Engines are handed one, so that their rows can be imported without any HTTP."""

    async def get(self, route: str) -> Response: ...

    async def post(self, route: str, body: dict[str, Any]) -> Response: ...


class ModelFacts(Struct, frozen=True):
    held: str | None = None
    """The name of the one model that the server holds, where it answers to any."""
    context_length: int | None = None
    trained: int | None = None
    loaded: bool | None = None


class InfoRoutes:
    """One look at a server: no route is asked twice."""

    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        self._answers: dict[str, Response] = {}

    async def get(self, route: str) -> Response:
        if route not in self._answers:
            self._answers[route] = await self.probe.get(route)
        return self._answers[route]

    async def texts(self, field: Field | None) -> list[str]:
        found = all_at((await self.get(field.route)).json, field.path) if field else []
        return [text for text in found if text and isinstance(text, str)]

    async def has(self, signature: Signature) -> bool:
        answer = await self.get(signature.route)
        if signature.pattern is None:
            return at(answer.json, *signature.path) is not None
        if signature.header:
            text = answer.headers.get(signature.header, "")
        else:
            text = text_at(answer.json, *signature.path) if signature.path else answer.body.decode(errors="replace")
        return bool(re.fullmatch(signature.pattern, text, re.IGNORECASE))

    async def facts(self, engine: Engine, model: str) -> ModelFacts:
        held = context_length = trained = loaded = None
        for page in engine.pages:
            if (page.only_context and (context_length or not model)) or (
                entry := await self._entry(page, model)
            ) is None:
                continue
            if page.entries is None:
                held = held or text_at(entry, *page.name) or None
            if not context_length and page.context_length and (told := count_at(entry, *page.context_length)):
                context_length = told + page.reserved
            trained = trained or (count_at(entry, *page.trained) if page.trained else None) or None
            if loaded is None and page.loaded and (state := at(entry, *page.loaded)) is not None:
                loaded = bool(state) and state not in _NOT_LOADED
        return ModelFacts(held, context_length, trained, loaded)

    async def _entry(self, page: ModelRoute, model: str) -> Any:
        if page.posted:
            return (await self.probe.post(page.route, {"model": model, "prompt": "."})).json
        found = (await self.get(page.route)).json
        if page.entries is None:
            return found
        return next((entry for entry in all_at(found, page.entries) if text_at(entry, *page.name) == model), None)
