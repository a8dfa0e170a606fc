"""Reads CSV and TSV with a heading row, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from backends.model.errors import UsageError
from backends.prompts.records import PROMPT_FIELDS

if TYPE_CHECKING:
    from _csv import Reader

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
"""In a single column, a comma is text."""
_HEADING_ROWS, _HEADING_CHARS = 50, 2**16


def table_rows(text: str, name: str, named_table: bool, raw: bool) -> Iterator[tuple[str, dict[str, str]]] | None:
    """Each row's place and its cells by heading, or None where there is no heading row.

    A file that is not named as a table needs several headings, each a single word, with no space between them.
    """
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    start = text[:_HEADING_CHARS]
    starts = {delimiter: list(islice(_reader(start, delimiter), _HEADING_ROWS)) for delimiter in _DELIMITERS}
    # A plural is more likely a title, so it is the last resort.
    headings = [
        (not any(_word(cell) in PROMPT_FIELDS for cell in row), index, -len(row), delimiter)
        for delimiter, rows in starts.items()
        for index, row in enumerate(rows)
        if any(_field(cell) in PROMPT_FIELDS for cell in row)
        and (named_table or (len(row) > 1 and all(map(str.isidentifier, row)) and f"{delimiter} {row[1]}" not in start))
    ]
    if headings:
        _, index, minus_columns, delimiter = min(headings)
        return _rows(text, name, delimiter if minus_columns < -1 else _NO_DELIMITER, index, raw)
    widths = ({len(row) for row in rows[len(rows) // 2 : _HEADING_ROWS] if row} for rows in starts.values())
    if named_table and any(len(width) == 1 and width != {1} for width in widths):
        raise UsageError(
            f"{name} has no heading row that names a column of prompts.",
            'Head that column "prompt", or name the file .txt to send each line whole.',
        )
    return None


def _reader(text: str, delimiter: str, strict: bool = False) -> "Reader":
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _word(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", cell.lower()))


def _field(cell: str) -> str:
    word = _word(cell)
    return word[:-1] if word.endswith("s") and word[:-1] in PROMPT_FIELDS else word


def _rows(text: str, name: str, delimiter: str, start: int, raw: bool) -> Iterator[tuple[str, dict[str, str]]]:
    reader, line = _reader(text, delimiter, strict=True), 1
    try:
        heading = next(islice(reader, start, None))
        fields, line = [_field(cell) for cell in heading], reader.line_num + 1
        if twice := next((field for field in PROMPT_FIELDS if fields.count(field) > 1), None):
            raise UsageError(f'{name} has more than one column headed "{twice}".', "Rename all but one.")
        for row in reader:
            place, line = f"Line {line} of {name}", reader.line_num + 1
            if any(cell.strip() for cell in row[len(fields) :]):
                raise UsageError(
                    f"{place} has {len(row)} cells, and the heading row has {len(fields)}.",
                    f"Put double quotes around a text that holds {delimiter!r}.",
                )
            if row != heading and any(cell.strip() for cell in row):
                yield place, {field: cell if raw else cell.strip() for field, cell in zip(fields, row, strict=False)}
    except csv.Error as error:
        raise UsageError(
            f"Line {line} of {name} has a stray double quote: {error}.",
            'Put double quotes around the whole cell, and write each one inside it as "".',
        ) from None
