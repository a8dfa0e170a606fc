"""Duels built from events alone, on a clock that the test sets."""

from backends.model import events
from backends.model.observations import Backend, PromptCount, Usage
from backends.model.readings import CpuReading, MemoryReading
from backends.model.reasons import CountMethod, Doubt, DoubtCause
from backends.model.requests import SIDES, user_prompt
from tests.support.folded import Folded


class MadeUp(Folded):
    def __init__(self, mode="alternating", engine="ollama", version="0.20.7", urls=("http://a", "http://b"), **started):
        super().__init__()
        sides = SIDES[: len(urls)]
        self.prompt_ids = {}
        settings = {side: {"max_tokens": 256} for side in sides}
        self.apply(events.DuelStarted(0, "2026-01-01", mode, None, 0, "allow", 0.03, settings, **started))
        for side, url in zip(sides, urls, strict=True):
            self.apply(events.BackendSeen(0, side, Backend(engine, url, "m", "chat", version)))

    def run(
        self,
        side="a",
        round=1,
        times=(0.5, 0.6, 0.7),
        running=None,
        prompt="Hello there",
        purpose="measured",
        status="ok",
        stop="length",
        text="x",
        count=None,
        context=None,
        loaded=False,
        marker="",
        repeated=0,
        first_wait_ms=None,
        refusal=None,
        gpu=None,
        **usage,
    ):
        """`times` are those of the chunks, from the sending of the request. `text` is every chunk's, or a list."""
        number = len(self.runs) + 1
        start = number * 1000
        known = self.prompt_ids.setdefault(prompt, number)
        self.apply(events.PromptAdded(start, known, user_prompt(prompt)))
        self.apply(events.RunStarted(start, number, side, round, purpose, known, marker, repeated, first_wait_ms))
        self.apply(events.RequestSent(start, number))
        for index, t in enumerate(times):
            chunk = text if isinstance(text, str) else text[index]
            self.apply(events.TextArrived(start + t, number, chunk, "", running[index] if running else None))
        if gpu:
            memory = {side: MemoryReading(gpus=(gpu.index,))}
            self.apply(events.SensorsRead(start, CpuReading(), memory, (gpu,)))
        end = start + max(times, default=1)
        self.apply(events.RunEnded(end, number, status, stop, Usage(**usage), refusal=refusal))
        if loaded:
            self.apply(events.ModelLoaded(end, number))
        if count:
            self.apply(events.PromptCounted(end, number, count, context))
        return self.runs[-1]

    def round_at(self, number, *speeds, **keys):
        keys = {"output_tokens": 3} | keys
        for side, tps in zip(self.sides, speeds, strict=True):
            self.run(side, number, [0.1 + index / tps for index in range(3)], **keys)


def exact(tokens, **keys):
    return PromptCount(tokens, int(tokens * 0.85), tokens * 4, CountMethod.SERVER, exact=True, **keys)


def estimate(tokens, low, **keys):
    return PromptCount(tokens, low, tokens * 4, CountMethod.LENGTH, doubt=Doubt(DoubtCause.UNTESTED), **keys)
