"""A watch written out as events, with sensors, for the real screen."""

from msgspec.structs import replace

from backends.commands.watch.requests import Watching
from backends.model import events
from backends.model.observations import AppRequest, OptionChange, PartCount, Usage
from backends.model.reasons import LoadCause
from backends.model.requests import Message, Prompt
from tests.support.made_up import exact
from tests.support.staged import MODEL, REPLY, Script

ADDRESS = "http://127.0.0.1:11435"


class WatchScript(Script):
    def __init__(self):
        super().__init__(1)
        started = events.DuelStarted(self.t, "2025-03-01T12:00:00", "alternating", 0, 0, "allow", 0, {})
        self.events.append(replace(started, settings={"a": {"max_tokens": -1}}, step=Watching(ADDRESS)))
        self.number = 0

    def request(self, messages, tokens, read=None, cached=0, model=MODEL, words=None, load=(), quick=False, **count):
        """With `words`, the reply has come only so far."""
        self.number = run = self.number + 1
        date = f"2025-03-01T12:{int(self.t // 60):02}:{int(self.t % 60):02}+00:00"
        self.add(events.PromptAdded, run, Prompt(tuple(messages), api="chat"))
        self.add(
            events.RunStarted, run, "a", run, "measured", run, request=AppRequest(date, model, "chat", "/api/chat")
        )
        self.add(events.RequestSent, run)
        prefill_ms, reply = 60 + ((read or tokens) - cached) * 0.8, REPLY.split(" ")[: 2 if quick else words]
        self.wait(0 if quick else prefill_ms / 1000)
        for place, word in enumerate(reply):
            self.add(events.TextArrived, run, " " * bool(place) + word)
            self.wait(0.017 + run % 4 * 0.001)
        if words is None:
            self.add(
                events.RunEnded, run, "ok", "stop", Usage(read or tokens, cached, len(reply), None, None, prefill_ms)
            )
            chars = sum(len(each.content) for each in messages)
            parts = tuple(PartCount(len(each.content) * (tokens - 9) // chars) for each in messages)
            if load:
                self.add(events.ModelLoaded, run, LoadCause.OPTIONS, load)
            self.add(events.PromptCounted, run, exact(tokens, parts=parts, **count), 4096)
            self.add(events.RunSettled, run)
            self.wait(0 if quick else 1, busy=False)
        return self


def chat():
    """An app with a clock in its system prompt, whose chat outgrows the context length."""
    script, turns = WatchScript(), []
    for turn in range(1, 9):
        clock = f"You are a helpful assistant. The time is 12:0{max(3, min(turn, 5))}. Answer briefly."
        turns.append(
            Message("user", f"Question {turn}: why does my GPU slow down? " + "Here is more of the log. " * 80)
        )
        messages, tokens = [Message("system", clock), *turns], 560 * turn + 31
        if turn < 8:
            script.request(messages, tokens, cached=14 if turn in (4, 5) else max(0, tokens - 510) * (turn > 1))
        else:
            script.request(messages, tokens, 3951, 20, dropped=(1, 2), kept_tokens=3951)
        turns.append(Message("assistant", REPLY))
        if turn == 1:
            script.request([Message("user", "Give this chat a title.")], 48, model="gemma3:1b")
    script.request([Message("user", "Summarise.")], 22, load=(OptionChange("num_ctx", None, 4096),))
    return script.request([Message("user", "And the fans?")], 25, words=30)
