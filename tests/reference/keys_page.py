"""The reference of the screen's keys."""

import ast

from backends.config.keys import KEYS_BY_PLACE
from tests.reference.markdown import in_code, paragraph, table
from tests.support.driving import PROJECT
from tui.keys import spelled

TITLE = "The screen's keys"
SOURCE = "the default keys and their bindings"


def blocks():
    yield paragraph("""
        `ctrl+x r` means ctrl+x, which opens the menu, and then r. The id is the action's name under
        [`[keys]`](../commands/screen.md#changing-keys) in `llmduel.toml`. Under Where, `picker` is the list of
        servers, `form` the set-up form, and `view` any other view, such as the logs.""")
    descriptions = _descriptions()
    rows = []
    for places, actions in KEYS_BY_PLACE.items():
        where = places.replace(" ", ", ")
        for id, keys in actions.items():
            rows.append((in_code(map(spelled, keys.split(", "))), "<br>".join(descriptions[id]), where, f"`{id}`"))
    yield table(("Keys", "Action", "Where", "Id"), rows)


def _descriptions():
    """By id, what the help says of each action: the third argument of every `bind` in the source."""
    found = {}
    for path in sorted((PROJECT / "tui").rglob("*.py"), key=lambda path: (len(path.parts), path.as_posix())):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            is_bind = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "bind"
            if is_bind and isinstance(node.args[0], ast.Constant):
                found.setdefault(node.args[0].value, {})[ast.literal_eval(node.args[2])] = None
    return found
