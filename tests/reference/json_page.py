"""The reference of the JSON result, from its types."""

import ast
import inspect
import pkgutil
import re
from enum import Enum
from importlib import import_module
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import tui.commands
from backends.analysis.speed.figures import FIGURES
from backends.model.requests import SIDES, Side
from tests.reference.markdown import paragraph, table
from tui.cli.doctor_json import DoctorJson
from tui.commands.compare.json_types import CompareJson
from tui.reports.json_object import FigureKey, JsonObject, JudgedKey
from tui.reports.json_report import ResultJson
from tui.reports.json_side import has_spread
from tui.wording import listed

TITLE = "The JSON result"
SOURCE = "the docstrings of the result's types"
_OPENING = """
    `--json` and [`llmduel report --format json`](../commands/recordings.md#llmduel-report) write
    [the result](#the-result). Later releases may add keys, and will keep these. What is not known is `null`, and never
    0. In a key, `x` stands for a side's letter, `FIGURE` for a key of the table below, `JUDGED` for one that has a name
    for `--on`, and `NAME` for any name."""
_SCALARS = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "text",
    NoneType: "`null`",
    object: "any",
    Any: "any",
}


def blocks():
    sections = list(dict.fromkeys(_command_sections()))
    figures = [_figure_cells(figure) for figure in FIGURES]
    added = [(f"`{key}{_path(hint)[0]}`", _type(_path(hint)[1])) for key, hint in sections]
    paragraphs = [
        paragraph(_OPENING),
        table(("`FIGURE`", "In a run", "In a summary", "`--on`"), figures),
        "Some commands add one key to the result:",
        table(("Key", "Holds"), added),
    ]
    written = set()
    for hint in (ResultJson, *(hint for _, hint in sections), CompareJson, DoctorJson):
        for root in _objects_in(hint):
            paragraphs += _sections(root, "##", written)
    return paragraphs


def _figure_cells(figure):
    summed_up = "the median and the 95th percentile" if has_spread(figure) else figure.over_runs.__doc__
    return f"`{figure.key}`", figure.meaning, summed_up, f"`{figure.on}`" if hasattr(figure, "on") else ""


def _command_sections():
    """The key that each command adds, and the type of its value."""
    for module in pkgutil.iter_modules(tui.commands.__path__):
        view = getattr(import_module(f"tui.commands.{module.name}"), "VIEW", None)
        if view and view.json_key:
            yield view.json_key, get_type_hints(view.json)["return"]


def _sections(kind, level, written):
    """The section of an object, and then those of the objects in it that have none yet."""
    if kind in written:
        return
    written.add(kind)
    title, _, prose = inspect.getdoc(kind).partition("\n\n")
    yield f"{level} {title}"
    if prose:
        yield paragraph(prose)
    rows = list(_rows(kind))
    yield table(("Key", "Type", "Holds"), [_cells(fields, description) for fields, description in rows])
    for fields, _ in rows:
        for _, hint in fields:
            for inner in _objects_in(hint):
                yield from _sections(inner, "###", written)


def _rows(kind):
    """The keys, each with its type, in groups that share a description. Inlined objects are written out."""
    hints, descriptions = get_type_hints(kind, include_extras=True), _descriptions(kind)
    group = []
    for name, key in zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True):
        if name in kind.inlined and _is_object(hints[name]):
            yield from _rows(hints[name])
            continue
        suffix, hint = _path(hints[name])
        group.append((suffix.removeprefix(".") if name in kind.inlined else key + suffix, hint))
        if name in descriptions:
            yield group, descriptions[name]
            group = []
    assert not group, f"{kind.__name__} has no docstring under {group[-1][0]}"


def _descriptions(kind):
    """The docstring under each field that has one, also in the base classes."""
    found = {}
    for base in kind.__mro__[: kind.__mro__.index(JsonObject)]:
        (definition,) = ast.parse(inspect.getsource(base)).body
        for statement, following in zip(definition.body, definition.body[1:], strict=False):
            if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
                found[statement.target.id] = " ".join(following.value.value.split())
    return found


def _path(hint):
    """A dict's keys as the rest of a path, such as `.x.FIGURE`, and the type at its end."""
    if get_origin(hint) in (Union, UnionType):
        hint_of_value, *others = get_args(hint)
        if get_origin(hint_of_value) is dict and others == [NoneType]:
            return _path(hint_of_value)
    if get_origin(hint) is not dict:
        return "", hint
    key, value = get_args(hint)
    rest, end = _path(value)
    return {Side: ".x", FigureKey: ".FIGURE", JudgedKey: ".JUDGED"}.get(key, ".NAME") + rest, end


def _cells(fields, description):
    keys = [f"`{key}`" for key, _ in fields]
    types = [_type(hint) for _, hint in fields]
    if len(set(types)) == 1:
        return ", ".join(keys), types[0], description
    return "<br>".join(keys), "<br>".join(types), description


def _type(hint):
    return listed(_alternatives(hint), "or")


def _alternatives(hint):
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return [words for argument in arguments for words in _alternatives(argument)]
    if origin is Literal:
        return ["a side's letter"] if arguments == SIDES else [f"`{value}`" for value in arguments]
    if origin in (list, tuple):
        return [f"list of {_type(arguments[0])}"]
    if _is_object(hint):
        title = inspect.getdoc(hint).splitlines()[0]
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        return [f"[{title[0].lower()}{title[1:]}](#{anchor})"]
    if hint in _SCALARS:
        return [_SCALARS[hint]]
    assert issubclass(hint, Enum)
    return [f"`{member.value}`" for member in hint]


def _is_object(hint):
    return get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, JsonObject)


def _objects_in(hint):
    if _is_object(hint):
        return [hint]
    return [found for argument in get_args(hint) for found in _objects_in(argument)]
