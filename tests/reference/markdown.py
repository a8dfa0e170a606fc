"""The pieces of Markdown that the reference's pages share."""

import textwrap


def paragraph(text):
    return textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False, break_long_words=False)


def table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |" for cells in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def in_code(words):
    return ", ".join(f"`{word}`" for word in words)
