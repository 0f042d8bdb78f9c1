"""The top of a CSV or TSV file: its delimiter, its header, and the columns of the fields."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from prep_cli.sources.rows import no_such_field
from prep_cli.sources.source import Source
from preprocessors.errors import UsageError

_DELIMITERS = ",;\t|"
_TOP_ROWS = 20


class Header(NamedTuple):
    """What the first rows of a file show."""

    delimiter: str
    lines: int
    """How many lines stand above the first row: any title, and the header."""
    names: tuple[str, ...]
    """Empty if the file has no header."""
    width: int
    columns: list[int]
    """The index of each field's column."""


class _Row(NamedTuple):
    """A row that is not blank."""

    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def find_header(source: Source, lines: Sequence[str]) -> Header:
    """Return the header among a file's first lines. Fields that are all numbers mean none."""
    assert source.table
    fields, format, given, _ = source.table
    delimiters = given or ("\t" if format == "tsv" else _DELIMITERS)
    readings = {delimiter: list(_rows(lines, delimiter, format)) for delimiter in delimiters}
    if all(map(str.isdecimal, fields)):
        delimiter = _delimiter_without_header(source, readings)
        width = len(readings[delimiter][0].cells) if readings[delimiter] else 0
        return Header(delimiter, 0, (), width, [int(field) - 1 for field in fields])

    tops = [(d, row) for d, rows in readings.items() for row in _possible_headers(rows)]
    tops.sort(key=lambda top: -top[1].filled)
    for delimiter, (line, names) in tops:
        matches = [columns_named(field, names) for field in fields]
        if all(matches):
            if len({column for match in matches for column in match}) != len(fields):
                message = f"{source.name}:{line}: each field must name one column of its own"
                raise UsageError(message, f"Rename a column. They are: {', '.join(names)}.")
            return Header(delimiter, line, tuple(names), len(names), [m[0] for m in matches])
    names = tops[0][1].cells if tops else []
    absent = next(field for field in fields if not columns_named(field, names))
    hint = "If the file has no header, give a column's number, from 1."
    if format == "tsv":
        hint += " If it has quoted cells or another delimiter, pass --from csv."
    raise no_such_field(source, absent, names, "its header lacks", hint)


def _rows(lines: Sequence[str], delimiter: str, format: str) -> Iterator[_Row]:
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=csv.QUOTE_NONE if format == "tsv" else csv.QUOTE_MINIMAL
    )
    with suppress(csv.Error):  # It is reported, with its line, when the rows are read.
        for cells in islice(filter(any, reader), _TOP_ROWS):
            yield _Row(reader.line_num, cells)


def _possible_headers(rows: list[_Row]) -> Iterator[_Row]:
    """Yield the first row, and each that is fuller than all above it, which may be a title."""
    fullest = 0
    for row in rows:
        if row.filled > fullest:
            fullest = row.filled
            yield row


def columns_named(field: str, names: Sequence[str]) -> list[int]:
    """Return the columns with exactly this name, or else with it in any case and spacing."""
    folded = field.strip().casefold()
    exact = [index for index, name in enumerate(names) if name == field]
    return exact or [index for index, name in enumerate(names) if name.strip().casefold() == folded]


def _delimiter_without_header(source: Source, readings: dict[str, list[_Row]]) -> str:
    widths = {delimiter: [len(row.cells) for row in rows] for delimiter, rows in readings.items()}
    dividing = [delimiter for delimiter, found in widths.items() if found and found[0] > 1]
    # The last row may have been cut off.
    even = [delimiter for delimiter in dividing if len(set(widths[delimiter][:-1])) <= 1]
    choices = even or dividing or [next(iter(readings))]
    if len(choices) > 1:
        message = f"{source.name}: its delimiter may be {' or '.join(map(repr, choices))}"
        raise UsageError(message, "Name it with --delimiter.")
    return choices[0]
