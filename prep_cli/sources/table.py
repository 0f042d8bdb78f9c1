"""Tables: which fields are read, and what is kept of the rest of each row."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from prep_cli.sources.compression import split_compression
from preprocessors.errors import UsageError

TABLE_FORMATS = ("jsonl", "csv", "tsv", "parquet")
_OTHER_SUFFIXES = {"json": "jsonl", "ndjson": "jsonl", "tab": "tsv", "pq": "parquet"}

HOLE, ROW_END = b"\xff", b"\xfe"
"""Bytes that UTF-8 lacks. In `TableData.rest`, they mark a field's place and the end of a row."""

Partition = dict[str, str | None]
"""The columns that are in the names of a source's folders, with their values."""


class Table(NamedTuple):
    """The settings for reading a source as a table."""

    fields: tuple[str, ...]
    format: str
    delimiter: str | None = None
    """A CSV file's, if it is not to be detected."""
    aligned: bool = False
    """Whether the fields are the sides of a parallel corpus."""

    def flags(self) -> list[str]:
        """Return the settings as the words of a command."""
        words = [word for field in self.fields for word in ("--field", field)]
        words += ["--from", self.format]
        words += ["--delimiter", self.delimiter] if self.delimiter else []
        return words + ["--aligned"] * self.aligned


class Layout(NamedTuple):
    """What all the rows of one table share."""

    format: str
    fields: tuple[str, ...]
    head: bytes = b""
    """What stands above the first row, or for Parquet, the serialised Arrow schema."""
    columns: tuple[str, ...] = ()
    """The names in a header or a schema."""
    delimiter: str = ""
    types: str = ""
    """Those of Parquet's columns."""
    compression: str = ""
    """Parquet's own."""


class TableData(NamedTuple):
    """A block's rows without the text of their fields. With that, they can be written again."""

    layout: Layout
    rest: bytes
    """The rows as the source spells them, but for each `HOLE`. For Parquet, an Arrow batch."""
    holes: bytes = b""
    """For each hole, the index of its field among all the block's: little-endian uint32."""


def distinct_names(names: Sequence[str]) -> list[str]:
    """Return the names of columns. One that is taken gains its number, until no column has it."""
    given, distinct = set(names), dict[str, None]()
    for number, own in enumerate(names, 1):
        name = own
        while name in distinct or (name != own and name in given):
            name = f"{name}_{number}"
        distinct[name] = None
    return list(distinct)


def table_format(path: str) -> str | None:
    """Return the format that a file's suffix names, under any compression."""
    suffix = os.path.splitext(split_compression(path)[0])[1].lower().removeprefix(".")
    return suffix if suffix in TABLE_FORMATS else _OTHER_SUFFIXES.get(suffix)


def require_table_format(path: str) -> str:
    if not (format := table_format(path)):
        advice = f"Give --from with one of {', '.join(TABLE_FORMATS)}."
        raise UsageError(f"{path}: its name does not say what kind of table it is", advice)
    return format


def checked_fields(fields: Iterable[str | int] | str | int) -> tuple[str, ...]:
    names = tuple(map(str, [fields] if isinstance(fields, str | int) else fields))
    for name in names:
        if name.isdecimal() and int(name) == 0:
            raise UsageError(f"there is no field {name}", "Columns are counted from 1.")
        if names.count(name) > 1:
            raise UsageError(f"the field {name!r} is given twice", "Name each once.")
    return names


def checked_delimiter(name: str) -> str:
    delimiter = "\t" if name in ("tab", "\\t") else name
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise UsageError(f"{name!r} cannot be the delimiter", "Give one ASCII character, or tab.")
    return delimiter
