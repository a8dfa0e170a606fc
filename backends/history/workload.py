"""A recording as a workload: a watched app's requests, or an earlier duel's prompts."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from backends.analysis.setups.labels import plain_name
from backends.engines.target import DEFAULT_SETTINGS
from backends.history.damage import refusing_damage
from backends.history.library import recordings
from backends.history.reader import is_being_written, is_recording, read_recording
from backends.model import events
from backends.model.errors import Failure, UsageError
from backends.model.observations import AppRequest
from backends.model.requests import Message, Prompt
from backends.prompts.text import Warn
from backends.prompts.workloads import BUILT_IN, REPLAY, Workload

_USUAL_LIMIT: int = DEFAULT_SETTINGS["max_tokens"]
_MOST_NAMED = 5
_CHAT_APIS = ("chat", "openai", "anthropic", "responses")


class _Sent(Struct):
    prompt: Prompt
    request: AppRequest | None
    ended: events.RunEnded | None = None
    chunks: int = 0

    @property
    def has_limit(self) -> bool:
        return bool(self.prompt.options.get("max_tokens", 0) > 0)

    @property
    def limited(self) -> Prompt:
        """A greedy reply can go on for ever. Another model's may well be longer than the one that the app got."""
        if self.has_limit:
            return self.prompt
        tokens = 2 * ((self.ended and self.ended.usage.output_tokens) or self.chunks)
        options = {name: value for name, value in self.prompt.options.items() if name != "max_tokens"}
        return replace(self.prompt, options=options | ({"max_tokens": tokens} if tokens > _USUAL_LIMIT else {}))


def recording_named(name: str) -> Path | None:
    """By its path, or else by its name in the history. None for any other workload."""
    if name in (*BUILT_IN, "-"):
        return None
    if os.path.exists(path := Path(os.path.expanduser(name))):
        return path if is_recording(path) else None
    return next((path for path in recordings() if name in (path.stem, path.name)), None)


def recorded_workload(path: Path, name: str, raw: bool, limited: bool, warn: Warn) -> Workload:
    """`name` is as the user gave it. `limited` is whether the user has set a limit on every reply."""
    running = is_being_written(path)
    with refusing_damage(path):
        sent, over = _read(path, name)
    if not sent:
        raise UsageError(f"{name} holds no request.", "Name another recording; `llmduel history` lists them.")
    if not sent[0].request:
        prompts = tuple(dict.fromkeys(each.prompt for each in sent))
        count = _count(len(prompts), "prompt")
        warn(Failure(f"{name} was read as a duel's recording: {count}.", "That duel's settings are not used."))
        return Workload("file", prompts)
    warn(Failure(f"{name} is a watch: llmduel sends its {_count(len(sent), 'request')} in their original order."))
    if running:
        warn(Failure("That watch is still running, so these are its requests so far.", "Keep the app idle meanwhile."))
    elif not over:
        warn(Failure("The recording breaks off, so the app may have sent more requests."))
    for note in _notes(sent, raw, limited):
        warn(note)
    api, *others = {each.prompt.api for each in sent}
    return Workload(REPLAY, tuple(each.limited for each in sent), api=api if api in _CHAT_APIS and not others else None)


def _read(path: Path, name: str) -> tuple[list[_Sent], bool]:
    """Side A's measured runs, and whether the recording has its end. A `Duel` would keep only a watch's latest."""
    prompts: dict[int, Prompt] = {}
    sent: dict[int, _Sent] = {}
    # Each turn repeats the earlier ones, which are held once.
    messages: dict[Message, Message] = {}
    over = False
    for event in read_recording(path):
        match event:
            case events.DuelStarted(textless=True):
                seen = f"{name} was recorded with --no-text, so it holds no prompt to send."
                raise UsageError(seen, "Watch the app again without --no-text.")
            case events.PromptAdded(content=prompt):
                prompts[event.prompt] = prompt.with_messages(messages.setdefault(one, one) for one in prompt.messages)
            case events.RunStarted(side="a", purpose="measured"):
                sent[event.run] = _Sent(prompts[event.prompt], event.request)
            case events.TextArrived() if event.run in sent:
                sent[event.run].chunks += 1
            case events.RunEnded() if event.run in sent:
                sent[event.run].ended = event
            case events.DuelEnded():
                over = not event.more
    return list(sent.values()), over


def _notes(sent: list[_Sent], raw: bool, limited: bool) -> Iterator[Failure]:
    """Where sending them again is not what the app did."""
    models = Counter(plain_name(each.request.model) for each in sent if each.request and each.request.model)
    if len(models) > 1:
        named = ", ".join(f"{model} ({count:,})" for model, count in models.most_common(_MOST_NAMED))
        seen = f"The app used {len(models):,} models, and each side answers every request with its own"
        if len(models) > _MOST_NAMED:
            named += ", …"
        yield Failure(seen, detail=f"{named}.")
    if unfinished := sum(bool(each.ended and each.ended.status not in ("ok", "empty")) for each in sent):
        yield Failure(f"{_count(unfinished, 'request')} failed or ended early for the app, and will be sent too.")
    if not limited and (unlimited := sum(not each.has_limit for each in sent)):
        yield Failure(
            f"{_count(unlimited, 'request')} set no limit on the reply. llmduel stops each at {_USUAL_LIMIT} tokens, "
            "or at twice its original length if that is more.",
            "--max-tokens sets another limit.",
        )
    if not raw and (bare := sum(each.prompt.api == "completions" for each in sent)):
        seen = f"{_count(bare, 'request')} had no chat template, and will now get one."
        yield Failure(seen, "--raw leaves it out, for every request.")


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
