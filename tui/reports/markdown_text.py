"""Writes any text so that GitHub shows it as it is.

GitHub finds mentions, issue numbers, emoji and links after it has undone backslashes, and spares only code. So a word
that is not plainly harmless goes into a code span.
"""

import re
from itertools import groupby

from tui.wording import harmless

_PLAIN = re.compile(r"(?:[^\W_]|[-–.,;'’\"“”()/%°·≠→…=+?!~])*:?")
_LINKED = re.compile(r"\.[^\W\d]|www\.|//|gh-\d|cve-\d|\b(?=\d*[a-f])[0-9a-f]{7,}", re.IGNORECASE)


def inline(text: str) -> str:
    """For the rest of a line that has already begun."""
    spans = []
    for plain, group in groupby(harmless(text).split(), _is_plain):
        words = " ".join(group)
        spans.append(words.replace("~", r"\~") if plain else _code(words))
    return " ".join(spans)


def cell(text: str) -> str:
    indent = "&emsp;" if text.startswith("  ") else ""
    return indent + inline(text).replace("|", r"\|")


def block(text: str) -> str:
    fence = "`" * max(3, _longest_backticks(text) + 1)
    return f"{fence}text\n{harmless(text, keep_tabs=True)}\n{fence}"


def _is_plain(word: str) -> bool:
    return bool(_PLAIN.fullmatch(word)) and not _LINKED.search(word)


def _code(text: str) -> str:
    ticks, pad = "`" * (_longest_backticks(text) + 1), " " * ("`" in text)
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
