"""A watch's events with no text of the app's or the model's in them, for `--no-text`.

Stars keep each message's length. What only the text can show is worked out first, and is recorded in its place.
"""

from msgspec.structs import replace

from backends.analysis.duel import Duel
from backends.commands.watch.findings import text_findings
from backends.commands.watch.requests import Requests
from backends.model import events
from backends.model.observations import CallPiece, FromText, OptionChange, PromptCount
from backends.model.requests import Image, Message, Prompt, Tool, ToolCall
from backends.recordings.textless import ROLES, STOP_REASONS, invocation_without_text, without_details

_STAR = "*"


def _chunk(chunk: events.TextArrived) -> events.TextArrived:
    """A chunk with one star for each of its texts, as the lengths of tokens would give a reply away."""
    calls = tuple(CallPiece(each.index, _star(each.name), " " if each.arguments else "") for each in chunk.calls)
    return replace(chunk, text=_star(chunk.text), reasoning=_star(chunk.reasoning), calls=calls)


def _star(text: str) -> str:
    return _STAR if text else ""


def _count(count: PromptCount) -> PromptCount:
    doubt = count.doubt
    if doubt and doubt.failure:
        doubt = replace(doubt, failure=without_details(doubt.failure))
    return replace(count, template=None, doubt=doubt)


def textless(event: events.AnyEvent, duel: Duel) -> events.AnyEvent:
    """The event as it is recorded without text. `duel` has the text, and this event is already applied to it."""
    match event:
        case events.TextArrived():
            return _chunk(event)
        case events.DuelStarted():
            invocation = event.invocation and invocation_without_text(event.invocation)
            return replace(event, textless=True, invocation=invocation)
        case events.PromptAdded():
            return replace(event, content=_prompt(event.content))
        case events.RunEnded():
            stop_reason = event.stop_reason if event.stop_reason in STOP_REASONS else "(left out)"
            return replace(event, stop_reason=stop_reason, failure=event.failure and without_details(event.failure))
        case events.ModelLoaded():
            changes = (OptionChange(each.name, _value(each.before), _value(each.after)) for each in event.changes)
            return replace(event, changes=tuple(changes))
        case events.PromptCounted():
            return replace(event, count=_count(event.count))
        case events.RunSettled():
            run = next((run for run in reversed(duel.runs) if run.started.run == event.run), None)
            return replace(event, from_text=run and FromText(run.flags or (), run.most_text_tokens))
        case events.BackendFailed() | events.Noticed():
            return replace(event, failure=without_details(event.failure))
        case events.DuelEnded():
            failure = event.failure and without_details(event.failure)
            return replace(event, failure=failure, findings=text_findings(duel) if isinstance(duel, Requests) else ())
    return event


def _prompt(prompt: Prompt) -> Prompt:
    options = {name: _value(value) for name, value in prompt.options.items()}
    tools = tuple(Tool(_STAR) for _ in prompt.tools)
    return Prompt(tuple(map(_message, prompt.messages)), tools, options=options, api=prompt.api)


def _message(message: Message) -> Message:
    return Message(
        message.role if message.role in ROLES else "other",
        _STAR * len(message.content),
        tuple(Image() for _ in message.images),
        tuple(ToolCall(_STAR) for _ in message.tool_calls),
    )


def _value(value: object) -> object:
    return value if value is None or isinstance(value, int | float) else _STAR
