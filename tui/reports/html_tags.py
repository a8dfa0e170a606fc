"""HTML in which all that is not a tag made here is escaped."""

from dataclasses import dataclass
from html import escape

from tui.wording import escape_controls


@dataclass(frozen=True)
class Html:
    source: str


def tag(name: str, /, *children: Html | str, **attributes: str | float) -> Html:
    """`class_` is written as `class`, and `aria_label` as `aria-label`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_text(value) if isinstance(value, str) else round(value, 1)}"'
        for key, value in attributes.items()
        if value != ""
    )
    inner = "".join(child.source if isinstance(child, Html) else _text(child) for child in children)
    return Html(f"<{name}{written}>" if name == "meta" else f"<{name}{written}>{inner}</{name}>")


def _text(text: str) -> str:
    return escape(escape_controls(text, keep_tabs=True))
