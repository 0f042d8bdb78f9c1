"""The top of a CSV or TSV file: its delimiter, its header, and the columns of the fields."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import islice
from typing import Any, NamedTuple

from prep_cli.sources.rows import no_such_field
from prep_cli.sources.source import Source
from preprocessors.errors import UsageError

_DELIMITERS = ",;\t|"
_TOP_ROWS = 20
_VALUE = re.compile(r"^\W*\d|\w@\w|://")
"""What a cell of data may have, and a column's name hardly ever."""


class TableHeader(NamedTuple):
    """What the first rows of a file show."""

    delimiter: str
    lines: int
    """How many lines stand above the first row: any title, and the header."""
    names: tuple[str, ...]
    """Empty if the file has no header."""
    width: int
    """Without a header, it is a guess: the first row may be cut off, or be quoted TSV."""
    columns: list[int]
    """The index of each field's column."""


class _TopRow(NamedTuple):
    """A row that is not blank."""

    delimiter: str
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_values(self) -> bool:
        return any(map(_VALUE.search, self.cells))

    def could_head(self, row: "_TopRow") -> bool:
        """Tell whether its cells reach as far as a later row's, as a title's seldom do."""
        return len(self.cells) >= len(row.cells) and bool(self.cells[-1])


def find_header(source: Source, lines: Sequence[str]) -> TableHeader:
    """Return the header among a file's first lines. Fields that are all numbers mean none."""
    assert source.table
    fields, format, given, _ = source.table
    delimiters = given or ("\t" if format == "tsv" else _DELIMITERS)
    quoting = csv.QUOTE_NONE if format == "tsv" else csv.QUOTE_MINIMAL
    readings = {d: list(_rows(lines, d, quoting=quoting)) for d in delimiters}
    if all(map(str.isdecimal, fields)):
        delimiter = _delimiter_without_header(source, readings)
        width = len(readings[delimiter][0].cells) if readings[delimiter] else 0
        return TableHeader(delimiter, 0, (), width, [int(field) - 1 for field in fields])

    def has_fields(row: _TopRow) -> bool:
        return all(columns_named(field, row.cells) for field in fields)

    tops = [row for rows in readings.values() for row in _possible_headers(rows)]
    if format == "tsv":
        quoted = list(_possible_headers(_rows(lines, delimiters, strict=True)))
        tops = quoted if any(map(has_fields, quoted)) else tops
    if found := sorted(filter(has_fields, tops), key=lambda row: (row.last_line, -row.filled)):
        delimiter, line, names = reduce(partial(_choose_header, source), found)
        matches = [columns_named(field, names) for field in fields]
        if len({column for match in matches for column in match}) != len(fields):
            message = f"{source.name}:{line}: each field must name one column of its own"
            raise UsageError(message, f"Rename a column. They are: {', '.join(names)}.")
        return TableHeader(delimiter, line, tuple(names), len(names), [m[0] for m in matches])
    names = max(tops, key=lambda row: row.filled).cells if tops else []
    absent = next(field for field in fields if not columns_named(field, names))
    hint = "If the file has no header, give a column's number, from 1. Delete any long title."
    if format == "tsv":
        hint += " If it has another delimiter, pass --from csv."
    raise no_such_field(source, absent, names, "its header lacks", hint)


def _rows(lines: Sequence[str], delimiter: str, **dialect: Any) -> Iterator[_TopRow]:
    reader = csv.reader(lines, delimiter=delimiter, **dialect)
    with suppress(csv.Error):  # It is reported, with its line, when the rows are read.
        for cells in islice(filter(any, reader), _TOP_ROWS):
            yield _TopRow(delimiter, reader.line_num, cells)


def _possible_headers(rows: Iterable[_TopRow]) -> Iterator[_TopRow]:
    """Yield the first row, and each that is fuller than all above it, which may be a title.

    A row of values is none if the row above could be its header, though some names are empty.
    """
    above = None
    for row in rows:
        if above and (row.filled <= above.filled or (above.could_head(row) and row.has_values)):
            continue
        above = row
        yield row


def _choose_header(source: Source, first: _TopRow, later: _TopRow) -> _TopRow:
    """Of two rows that name the fields, return the header. The other is a title, or data."""
    if first.last_line == later.last_line or first.could_head(later):
        return first
    if first.filled == 1 and not later.has_values:
        return later
    if first.filled > 1 and first.delimiter != later.delimiter:
        return first
    message = f"{source.name}: its header may be line {first.last_line} or line {later.last_line}"
    raise UsageError(message, "Delete any title above the header, and give every column a name.")


def columns_named(field: str, names: Sequence[str]) -> list[int]:
    """Return the columns with exactly this name, or else with it in any case and spacing."""
    folded = field.strip().casefold()
    exact = [index for index, name in enumerate(names) if name == field]
    return exact or [index for index, name in enumerate(names) if name.strip().casefold() == folded]


def _delimiter_without_header(source: Source, readings: dict[str, list[_TopRow]]) -> str:
    widths = {delimiter: [len(row.cells) for row in rows] for delimiter, rows in readings.items()}
    dividing = [delimiter for delimiter, found in widths.items() if found and found[0] > 1]
    dividing = dividing or [d for d, found in widths.items() if max(found, default=0) > 1]
    # The last row may have been cut off.
    even = [delimiter for delimiter in dividing if len(set(widths[delimiter][:-1])) <= 1]
    choices = even or dividing or [next(iter(readings))]
    if len(choices) > 1:
        message = f"{source.name}: its delimiter may be {' or '.join(map(repr, choices))}"
        raise UsageError(message, "Name it with --delimiter.")
    return choices[0]
