"""Agents' requests. In AGENT, each text that must stay private holds the word SECRET."""

import base64
import json

from backends.duel.comparison import duel_job
from backends.duel.plan import Plan
from backends.model.requests import Image, Message, Prompt, Tool, ToolCall
from tests.support.driving import follow, open_comparison
from tests.support.folded import Folded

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
        follow(comparison, Folded(), lambda duel: duel.ended)
    return comparison.recorder.path


_DESCRIPTIONS = {
    "read_file": "Give the text of a file.",
    "write_file": "Replace a file's text.",
    "list_folder": "List what is in a folder.",
    "search": "Find lines that match, as read_file would show them.",
    "run_tests": "Run the tests under a path.",
    "lint": 'Report "style" faults & <warnings>.',
    "git_diff": "Show what has changed.",
    "git_log": "Show the latest commits.",
    "make_folder": "Create a folder.",
    "remove": "Delete a file for good.",
    "format_code": "Lay out a source file.",
    "word_count": "Count the words of a file.",
}
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = tuple(Tool(name, description, _SCHEMA) for name, description in _DESCRIPTIONS.items())
_STEPS = (
    ("list_folder", "src", "cart.py\nprices.py\ntest_cart.py"),
    ("read_file", "src/cart.py", 'def total(items):\n    """Adds up the prices."""\n    return sum(items[1:])'),
    ("run_tests", "src", "FAILED test_total: expected 12, got 7"),
)


def agent_prompt(steps=3, last_result=None):
    messages = [Message("system", "You are a careful coding agent."), Message("user", "Why is the cart total wrong?")]
    for step in range(steps):
        name, path, result = _STEPS[step % len(_STEPS)]
        result = last_result if last_result and step == steps - 1 else result
        messages += [
            Message("assistant", "", tool_calls=(ToolCall(name, json.dumps({"path": path}), f"call{step}"),)),
            Message("tool", result, tool_call_id=f"call{step}", tool_name=name),
        ]
    return Prompt(tuple(messages), TOOLS)
