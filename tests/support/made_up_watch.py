"""A watch built from events alone, on a clock that the test sets."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from backends.commands.watch.requests import Watching
from backends.engines.settings import APIS
from backends.model import events
from backends.model.observations import AppRequest, Backend, Embedding, Usage
from backends.model.requests import user_prompt
from tests.support.folded import Folded

BEGAN = datetime(2026, 1, 1, 9, tzinfo=UTC)
APART_S = 10


class MadeUpWatch(Folded):
    """`events` has all that it was made from, to record or to feed to a screen."""

    def __init__(self, engine="ollama", version="0.20.7", address="http://127.0.0.1:11435"):
        super().__init__("a")
        self.events = []
        self.backend = Backend(engine, "http://a", "m", "chat", version)
        started = events.DuelStarted(0, BEGAN.isoformat(), "alternating", 0, 0, "allow", 0, {"a": {"max_tokens": -1}})
        self.apply(replace(started, step=Watching(address)))
        self.apply(events.BackendSeen(0, "a", self.backend))

    def apply(self, event):
        self.events.append(event)
        super().apply(event)

    def request(
        self,
        prompt="Hello there",
        *,
        model="m",
        api="chat",
        streamed=True,
        options=None,
        times=(0.5, 0.6, 0.7),
        text="x",
        calls=(),
        status="ok",
        stop="stop",
        refusal=None,
        count=None,
        context=4096,
        load=None,
        changes=(),
        **usage,
    ):
        """`prompt` can be a Prompt, `load` is a LoadCause and `count` a PromptCount. No status leaves it open."""
        number = self.watch.requests + 1
        start = number * APART_S
        prompt = user_prompt(prompt) if isinstance(prompt, str) else prompt
        asked = AppRequest((BEGAN + timedelta(seconds=start)).isoformat(), model, api, APIS[api].route, streamed)
        self.apply(events.PromptAdded(start, number, replace(prompt, api=api, options=options or prompt.options)))
        self.apply(events.RunStarted(start, number, "a", number, "measured", number, request=asked))
        run, end = self.runs[-1], start + max(times, default=1)
        self.apply(events.RequestSent(start, number))
        for t in times if streamed else times[-1:]:
            self.apply(events.TextArrived(start + t, number, text, calls=calls if t == times[-1] else ()))
        if status:
            self.apply(events.RunEnded(end, number, status, stop, Usage(**usage), refusal=refusal))
            if load:
                self.apply(events.ModelLoaded(end, number, load, changes))
            if count:
                self.apply(events.PromptCounted(end, number, count, context))
            self.apply(events.RunSettled(end, number, replace(self.backend, model=model, api=api, context=context)))
        return run

    def embed(self, inputs, state, **keys):
        place = {"number": self.watch.embeddings.states.total() + 1, "after_run": self.watch.requests}
        embedding = Embedding(BEGAN.isoformat(), "mini", inputs, state, **place | keys)
        self.apply(events.Embedded(self.events[-1].t, embedding))

    def passed(self, cause, route="", count=1):
        self.apply(events.RequestsPassed(self.events[-1].t, cause, route, count))

    def end(self):
        self.apply(events.DuelEnded(self.events[-1].t + 1))
