"""Reads what an engine's row points to: its fingerprints, and the pages that tell of its models."""

import re
from dataclasses import dataclass
from typing import Any

from backends.engines.probe import Probe, Response
from backends.engines.routes import Field, ModelRoute, Signature
from backends.engines.table import Engine
from backends.protocols.json_fields import all_at, at, count_at, text_at

_NOT_LOADED = ("not-loaded", "unloaded", "loading", "sleeping")


@dataclass(frozen=True)
class ModelFacts:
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

    async def show(self, marks: tuple[Signature, ...]) -> bool:
        for mark in marks:
            answer = await self.get(mark.route)
            if mark.pattern is None:
                if at(answer.json, *mark.path) is None:
                    return False
                continue
            if mark.header:
                text = answer.headers.get(mark.header.lower(), "")
            else:
                text = text_at(answer.json, *mark.path) if mark.path else answer.body.decode(errors="replace")
            if not re.fullmatch(mark.pattern, text, re.IGNORECASE):
                return False
        return True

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
