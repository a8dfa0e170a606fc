"""An agent's request. Each text in it that must stay private holds the word SECRET."""

import base64

from backends.model.requests import Image, Message, Prompt, Tool, ToolCall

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
