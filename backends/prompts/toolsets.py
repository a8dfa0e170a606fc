"""Reads the tools of a data set's row. Data sets describe parameters in Python's words, and servers need a schema."""

import re
from typing import Any

from backends.prompts.fields import Body, Row, unpacked

TOOL_FIELDS = ("tools", "functions", "function", "available_tools")
_TYPES = {
    **dict.fromkeys(("object", "dict", "hashmap", "map"), "object"),
    **dict.fromkeys(("array", "list", "tuple", "set", "arraylist"), "array"),
    **dict.fromkeys(("string", "str", "char"), "string"),
    **dict.fromkeys(("integer", "int", "long"), "integer"),
    **dict.fromkeys(("number", "float", "double"), "number"),
    **dict.fromkeys(("boolean", "bool"), "boolean"),
    "null": "null",
}
_DEEPEST = 32


def read_tools(row: Row) -> list[Body]:
    """A field that holds anything else, such as the tools' names alone, stays in the row."""
    for name in TOOL_FIELDS:
        value = unpacked(row.value(name))
        tools = [unpacked(tool) for tool in value] if isinstance(value, list) else [value]
        tools = [tool for group in tools for tool in _declared(group)]
        if all(isinstance(tool, dict) and tool.keys() & {"name", "function", "type"} for tool in tools):
            row.take(name)
            if tools:
                return [_tool(tool) for tool in tools]
    return []


def _declared(tool: Any) -> list[Any]:
    """Gemini keeps several functions in one tool."""
    match tool:
        case {"functionDeclarations": list(functions)} | {"function_declarations": list(functions)}:
            return functions
    return [tool]


def _tool(tool: Body) -> Body:
    if isinstance(tool.get("function"), dict):
        return tool | {"function": _with_schema(tool["function"])}
    return _with_schema(tool)


def _with_schema(function: Body) -> Body:
    parameters = unpacked(function.get("parameters"))
    if not isinstance(parameters, dict) or not parameters:
        return function
    lists_them_bare = all(isinstance(each, dict) for each in parameters.values()) and "properties" not in parameters
    if lists_them_bare:
        required = [name for name, each in parameters.items() if _is_required(each)]
        properties = {name: _without_flag(each) for name, each in parameters.items()}
        parameters = {"type": "object", "properties": properties, "required": required}
    return function | {"parameters": _schema(parameters, 0)}


def _is_required(parameter: Body) -> bool:
    if isinstance(parameter.get("required"), bool):
        return bool(parameter["required"])
    return "default" not in parameter and "optional" not in str(parameter.get("type")).lower()


def _without_flag(parameter: Body) -> Body:
    return {key: value for key, value in parameter.items() if key != "required" or isinstance(value, list)}


def _schema(given: Any, depth: int) -> Any:
    """With JSON's name for each type. One that has none, such as `any`, is left open."""
    if not isinstance(given, dict) or depth > _DEEPEST:
        return given
    schema = dict(given)
    if isinstance(given.get("type"), str):
        first_word = re.split(r"\W", given["type"].lower().removeprefix("optional["))[0]
        if first_word in _TYPES:
            schema["type"] = _TYPES[first_word]
        else:
            del schema["type"]
    if isinstance(given.get("properties"), dict):
        schema["properties"] = {name: _schema(each, depth + 1) for name, each in given["properties"].items()}
    if "items" in given:
        schema["items"] = _schema(given["items"], depth + 1)
    return schema
