"""Writes any text so that GitHub shows it as it is.

A backslash is enough against markup. But GitHub finds mentions, issue numbers, emoji, formulas and links after it has
undone backslashes, and spares only code. So a word that could be one of those goes into a code span. llmduel's own
words and figures have none of these shapes, which is why nothing here needs to know who wrote a word.
"""

import re
from itertools import groupby

from tui.wording import escape_controls

_MARKUP = re.compile(r"[\\`*~<>\[\]&#]|(?<![^\W_])_|_(?![^\W_])")
_LIVE = re.compile(
    r"""[@$] | \#\d | (gh|cve)-\d | // | www\.
    | :(?!\d\d([+-]\d\d)?:)[\w+-]+:               # an emoji, but not a time of day
    | \.(?!(cpp|toml|jsonl?|gguf|txt)\b)[^\W\d]   # a domain, but not an ending that no domain has
    | (?<![^\W_])(?=\d*[a-f])[0-9a-f]{7,}         # a commit""",
    re.IGNORECASE | re.VERBOSE,
)


def inline(text: str) -> str:
    """For the rest of a line that has already begun."""
    spans = []
    for live, group in groupby(escape_controls(text).split(), lambda word: bool(_LIVE.search(word))):
        words = " ".join(group)
        if not live:
            spans.append(_MARKUP.sub(r"\\\g<0>", words))
            continue
        # The quotes and the punctuation around it are the sentence's.
        core = words.lstrip("(“").rstrip(".,;)”")
        before, _, after = words.partition(core)
        spans.append(before + _code(core) + after)
    return " ".join(spans)


def cell(text: str) -> str:
    indent = "&emsp;" if text.startswith("  ") else ""
    return indent + inline(text).replace("|", r"\|")


def block(text: str) -> str:
    fence = "`" * max(3, _longest_backticks(text) + 1)
    return f"{fence}text\n{escape_controls(text, keep_tabs=True)}\n{fence}"


def _code(text: str) -> str:
    ticks, pad = "`" * (_longest_backticks(text) + 1), " " * ("`" in text)
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
