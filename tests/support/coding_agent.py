"""A coding agent's request."""

import json

from backends.model.requests import Message, Prompt, Tool, ToolCall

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
