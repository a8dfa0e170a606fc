"""An agent's request. Each text in it that must stay private holds the word SECRET."""

import base64

from backends.analysis.state import Duel
from backends.duel.comparison import duel_job
from backends.duel.plan import Plan
from backends.model.requests import Image, Message, Prompt, Tool, ToolCall
from tests.support.driving import follow, open_comparison

PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\nSECRET picture" * 3).decode()
SCHEMA = {
    "type": "object",
    "properties": {"SECRET_key": {"type": "integer", "description": "SECRET about", "maximum": 1e300}},
    "required": ["SECRET_key"],
}
AGENT = Prompt(
    (
        Message("system", "SECRET rules"),
        Message("user", "SECRET question", images=(Image(PICTURE, "image/png"), Image(PICTURE, "image/png"))),
        Message("assistant", "", tool_calls=(ToolCall("SECRET_tool", '{"SECRET_key": 1}', "SECRET_id"),)),
        Message("tool", "SECRET result", tool_call_id="SECRET_id", tool_name="SECRET_tool"),
    ),
    (Tool("SECRET_tool", "SECRET purpose", SCHEMA), Tool("SECRET_other")),
    response_format=SCHEMA,
    options={"stop": ["SECRET stop"], "temperature": 0.5},
)


def play_agent(serve, prompt=AGENT, context_length=300):
    """The path of its recording. Each side calls tools wrongly, in its own way."""
    a = serve(context_length=context_length, calls=(("SECRET_tool", '{"SECRET_key": "SECRET value"}'),))
    b = serve(
        engine="llama.cpp",
        chunks=('<tool_call>{"name": "SECRET_raw", "arguments": {}}', "</tool_call>"),
        calls=(("SECRET_unknown", "{}"), ("SECRET_other", "{SECRET")),
    )
    with open_comparison(a, b, save=True) as comparison:
        comparison.start(duel_job(Plan(prompt, rounds=2)))
        follow(comparison, Duel(), lambda duel: duel.ended)
    return comparison.recorder.path
