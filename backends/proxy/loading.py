"""Which model the app's traffic has left loaded, and so when a render is harmless and why a model was loaded.

Ollama schedules a render as it does a request: it loads the model, with the render's options, and restarts the idle
timer. That changes nothing only while a request of the app holds the same model with the same options.
"""

import asyncio
import math
import re
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from backends.model.events import now
from backends.model.observations import OptionChange
from backends.model.reasons import LoadCause
from backends.model.requests import Settings
from backends.protocols.json_fields import at, text_at
from backends.protocols.ollama import LOAD_SETTINGS

GRACE_S = 1
"""A reply can end before its prompt has been rendered. The idle timer then starts this much later, at most."""
_BLIND_S = 1
_MOST_MODELS = 64
_BRIEF = re.compile(r"(?P<seconds>\d(\.\d*)?)s?|0+[a-z]*|[\d.]+[mun]s")
"""A keep_alive of under ten seconds."""


@dataclass(eq=False)
class Use:
    """One request's use of a model."""

    model: str
    options: Settings
    """Those that the model is loaded with."""
    brief_s: float | None
    """Its keep_alive, where that is brief."""
    began_t: float
    served: bool = False
    """The server has begun a reply, so it had the model loaded."""
    ended_t: float = math.inf
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    """Set by a response of any kind, or by the end."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    context: int | None = None
    unloads_t: float | None = None
    followed: bool = False
    """Another model has been used since."""

    def like(self, other: "Use") -> bool:
        return (self.model, self.options) == (other.model, other.options)


def use_of(document: Any, native: bool, t: float) -> Use:
    """Only Ollama's own routes, which are `native`, carry options for loading."""
    given = {name: at(document, "options", name) for name in sorted(LOAD_SETTINGS)} | {"shift": at(document, "shift")}
    options = {name: value for name, value in given.items() if native and isinstance(value, int | float)}
    brief = _BRIEF.fullmatch(str(at(document, "keep_alive"))) if native else None
    brief_s = float(brief["seconds"] or 0) if brief else None
    model = text_at(document, "model").lower().removesuffix(":latest")
    # Ollama loads a model once for each of its runners.
    if runner := native and text_at(document, "runner"):
        model += f" on {runner}"
    return Use(model, options, brief_s, t)


def changes(before: Use, after: Use) -> tuple[OptionChange, ...]:
    pairs = ((name, before.options.get(name), after.options.get(name)) for name in sorted(LOAD_SETTINGS))
    return tuple(OptionChange(name, old, new) for name, old, new in pairs if old != new)


def expired(before: Use, use: Use) -> bool:
    if before.brief_s is not None:
        return before.ended_t + before.brief_s <= use.began_t
    return before.unloads_t is not None and max(before.unloads_t, before.ended_t) <= use.began_t


def load_cause(before: Use | None, use: Use, was_loaded: bool | None, displaced: bool) -> LoadCause:
    """Of a load that is known to have happened. `displaced` is whether another model was used in between."""
    if before is None:
        return LoadCause.UNKNOWN if was_loaded else LoadCause.FIRST
    if expired(before, use):
        return LoadCause.KEEP_ALIVE
    if changes(before, use) and (was_loaded or not displaced):
        return LoadCause.OPTIONS
    return LoadCause.MODEL if displaced and not was_loaded else LoadCause.UNKNOWN


class Uses:
    def __init__(self) -> None:
        self._open: set[Use] = set()
        self._latest: dict[str, Use] = {}
        """The last that was served, for each model."""
        self._guarded: dict[asyncio.Task[Any], Use] = {}
        self._blind_until = -math.inf
        self._usual_contexts: dict[str, int] = {}

    def begin(self, use: Use) -> bool:
        """Says whether it is the only open request for its model."""
        self._open.add(use)
        self._withdraw()
        return sum(other.model == use.model for other in self._open) == 1

    def serve(self, use: Use) -> Use | None:
        """Gives the use of this model that came before."""
        use.served, before = True, self._latest.pop(use.model, None)
        for other in self._latest.values():
            other.followed = True
        self._latest[use.model] = use
        if len(self._latest) > _MOST_MODELS:
            self._usual_contexts.pop(self._latest.pop(next(iter(self._latest))).model, None)
        self._withdraw()
        return before

    def end(self, use: Use, t: float) -> None:
        self._open.discard(use)
        use.ended_t = t
        use.answered.set()
        use.ended.set()
        self._withdraw()

    def remember_context(self, use: Use) -> None:
        if use.context and "num_ctx" not in use.options and use.model in self._latest:
            self._usual_contexts[use.model] = use.context

    def likely_context(self, use: Use, trained: int | None) -> int | None:
        """Good enough to tell a reload by, where the next request came before the true one could be read."""
        asked = int(use.options.get("num_ctx", 0))
        return use.context or min(asked, trained or asked) or self._usual_contexts.get(use.model)

    def lose_sight(self) -> None:
        """For when copies come late or not at all, so that any request may be on its way."""
        self._blind_until = now() + _BLIND_S
        self._withdraw()

    @property
    def in_sight(self) -> bool:
        return now() > self._blind_until

    def stands(self, use: Use) -> bool:
        """Whether nothing has asked for its model with other options, or is waiting for another model."""
        rivals = (other for other in self._open if not other.like(use))
        if not use.served:
            return use in self._open and self.in_sight and not any(rivals)
        latest = self._latest.get(use.model)
        return self.in_sight and latest is not None and latest.like(use) and all(other.served for other in rivals)

    def holds(self, use: Use) -> bool:
        """Whether a render with its options would change nothing."""
        alike = [other for other in (use, self._latest.get(use.model), *self._open) if other and other.like(use)]
        lately = any(now() < other.ended_t + GRACE_S for other in alike)
        return self.stands(use) and lately and all(other.brief_s is None for other in alike)

    async def while_held(self, use: Use, work: Coroutine[Any, Any, object]) -> bool:
        """Says whether the work was done. Ollama passes over a waiting request whose client has hung up."""
        self._guarded[task := asyncio.create_task(work)] = use
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            del self._guarded[task]
        if not task.cancelled():
            task.result()
        return not task.cancelled()

    def _withdraw(self) -> None:
        for task, use in self._guarded.items():
            if not self.holds(use):
                task.cancel()
