"""Reads CSV and TSV with a heading row, as spreadsheets save them."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from backends.model.errors import UsageError
from backends.prompts.fields import PROMPT_FIELDS, field_name, plain_name, quoted
from backends.prompts.questions import is_prompt_name

if TYPE_CHECKING:
    from _csv import Reader

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
"""In a single column, a comma is text."""
_HEADING_ROWS, _HEADING_CHARS, _LONGEST_HEADING = 50, 2**16, 80
_WORDS_IN_A_HEADING = 3
_CLOSING_FENCE = "```"
"""Ends a table that was copied out of a chat."""
_CHAT_COLUMNS = ("messages", "conversation", "conversations")


def table_rows(text: str, name: str, named_table: bool, raw: bool) -> Iterator[tuple[str, dict[str, str]]] | None:
    """Each row's place and its cells by heading, or None where there is no heading row.

    A file that is not named as a table needs several headings, each a single word, with no space between them.
    """
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    start = text[:_HEADING_CHARS]
    starts = {delimiter: list(islice(_reader(start, delimiter), _HEADING_ROWS)) for delimiter in _DELIMITERS}
    headings = []
    for delimiter, rows in starts.items():
        for index, row in enumerate(rows):
            is_one_word_each = len(row) > 1 and all(map(str.isidentifier, row)) and f"{delimiter} {row[1]}" not in start
            doubt = _doubt_as_heading(row)
            if doubt is not None and (named_table or is_one_word_each):
                headings.append((doubt, index, -len(row), delimiter))
    if headings:
        _, index, minus_columns, delimiter = min(headings)
        return _rows(text, name, delimiter if minus_columns < -1 else _NO_DELIMITER, index, raw)
    for rows in starts.values() if named_table else ():
        widths = {len(row) for row in rows[len(rows) // 2 :] if row}
        if len(widths) == 1 and widths != {1}:
            first = next(row for row in rows if len(row) in widths)
            raise _no_heading(name, first)
    return None


def _no_heading(name: str, first_row: list[str]) -> UsageError:
    """Longer cells are the user's prompts, and are not quoted."""
    if all(len(cell.split()) <= _WORDS_IN_A_HEADING for cell in first_row):
        seen = f"its first row has {quoted(first_row)}."
    else:
        seen = f"its first row has {len(first_row)} cells of data."
    advice = 'Head that column "prompt", or name the file .txt to send each line whole.'
    return UsageError(f"{name} has no heading row that names a column of prompts", advice, seen)


def _reader(text: str, delimiter: str, strict: bool = False) -> "Reader":
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _doubt_as_heading(row: list[str]) -> int | None:
    """0 for the surest heading row, and None for a row that is none. A plural is more likely a title."""
    cells = [cell.strip() for cell in row if len(cell) <= _LONGEST_HEADING]
    if any(plain_name(cell) in PROMPT_FIELDS for cell in cells):
        return 0
    names = [field_name(cell) for cell in cells if cell.isidentifier()]
    if len(row) > 1 and any(is_prompt_name(name) or name in _CHAT_COLUMNS for name in names):
        return 1
    if {"role", "content"} <= set(names):
        return 1
    return 2 if any(field_name(cell) in PROMPT_FIELDS for cell in cells) else None


def _keys(heading: list[str]) -> list[str]:
    """A column with a blank or repeated heading is known by its number, so that its text is not lost unnoticed."""
    keys: dict[str, None] = {}
    for number, cell in enumerate(heading, 1):
        name = field_name(cell)
        keys[name if name and name not in keys else f"column {number}"] = None
    return list(keys)


def _rows(text: str, name: str, delimiter: str, start: int, raw: bool) -> Iterator[tuple[str, dict[str, str]]]:
    reader, line = _reader(text, delimiter, strict=True), 1
    try:
        heading = next(islice(reader, start, None))
        fields, line = _keys(heading), reader.line_num + 1
        names = [field_name(cell) for cell in heading]
        if twice := next((field for field in PROMPT_FIELDS if names.count(field) > 1), None):
            raise UsageError(f'{name} has more than one column headed "{twice}".', "Rename all but one.")
        for row in reader:
            place, line = f"Line {line} of {name}", reader.line_num + 1
            if any(cell.strip() for cell in row[len(fields) :]):
                raise UsageError(
                    f"{place} has {len(row)} cells, and the heading row has {len(fields)}.",
                    f"Put double quotes around a text that holds {delimiter!r}.",
                )
            if row not in (heading, [_CLOSING_FENCE]) and any(cell.strip() for cell in row):
                cells = row if raw else [cell.strip() for cell in row]
                yield place, dict.fromkeys(fields, "") | dict(zip(fields, cells, strict=False))
    except csv.Error as error:
        raise UsageError(
            f"Line {line} of {name} has a stray double quote: {error}.",
            'Put double quotes around the whole cell, and write each one inside it as "".',
        ) from None
