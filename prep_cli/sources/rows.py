"""What the readers of tables share: making blocks of rows, and checking that the fields exist."""

import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import xxhash

from prep_cli.sources.source import Source, SourceBlock
from prep_cli.sources.table import HOLE, ROW_END, Layout, TableData
from preprocessors.breaks import FIELD_BREAK, LINE_BREAK, SIDE_BREAK
from preprocessors.errors import UsageError, suggest

FIELD_SEARCH_BLOCKS = 32
"""A field must occur within this many blocks. They wait in memory until it does."""

QUOTED = b"\xfa"
"""A byte that UTF-8 lacks. In `TableData.rest`, it follows a TSV row that was read as quoted."""


class Cell(NamedTuple):
    """A field's text in UTF-8, and the bytes of its row that spell it."""

    start: int
    end: int
    text: bytes


class RowBlocks:
    """A buffer that takes the rows of a table, and gives them back as blocks."""

    def __init__(self, source: Source) -> None:
        assert source.table
        self.missing = 0
        """How many fields were null or absent."""
        self.unseen = set(source.table.fields)
        """The fields that no row has had so far, not even as null."""
        self.names: dict[str, None] = {}
        """The fields that the rows have instead."""
        self._source = source
        self._separator = SIDE_BREAK if source.table.aligned else FIELD_BREAK
        self._next_row = 1
        self._rows: list[bytes] = []
        self._rest: list[bytes] = []
        self._holes: list[int] = []

    def __len__(self) -> int:
        return len(self._rows)

    def add_texts(self, texts: Sequence[bytes | None]) -> None:
        """Take a row's fields. The caller keeps the rest of it."""
        self.missing += texts.count(None)
        row = self._separator.join([text or b"" for text in texts])
        self._rows.append(row.replace(b"\n", LINE_BREAK))

    def add(self, row: bytes, cells: Sequence[Cell | None]) -> None:
        """Take a row as the source spells it, with a cell for each field that it has."""
        done, first = 0, len(self._rows) * len(cells)
        for cell, field in sorted([(cell, field) for field, cell in enumerate(cells) if cell]):
            self._rest += row[done : cell.start], HOLE
            self._holes.append(first + field)
            done = cell.end
        self._rest += row[done:], ROW_END
        self.add_texts([cell and cell.text for cell in cells])

    def take(self, layout: Layout, weight: float, rest: bytes = b"") -> SourceBlock:
        """Return the rows so far as a block."""
        data, count = b"\n".join([*self._rows, b""]), len(self._rows)
        holes = struct.pack(f"<{len(self._holes)}I", *self._holes)
        table = TableData(layout, rest or b"".join(self._rest), holes)
        key = xxhash.xxh3_128(ascii((tuple(layout), len(data), len(holes))).encode())
        for part in data, holes, table.rest:
            key.update(part)
        self._rows, self._rest, self._holes = [], [], []
        self._next_row += count
        return SourceBlock(data, key.digest(), self._next_row - count, count, weight, table)

    def checked(self, blocks: Iterable[SourceBlock]) -> Iterator[SourceBlock]:
        """Pass blocks on once every field has been seen: a misspelt name would mask nothing."""
        held: list[SourceBlock] = []
        where = "no row has"
        for block in blocks:
            held.append(block)
            if not self.unseen:
                yield from held
                held = []
            elif len(held) >= FIELD_SEARCH_BLOCKS:
                where = f"none of the first {self._next_row - 1:,} rows has"
                break
        if held:
            raise no_such_field(self._source, min(self.unseen), self.names, where)


def no_such_field(
    source: Source, field: str, names: Collection[str], where: str = "no row has", hint: str = ""
) -> UsageError:
    shown = [ascii(name) if not name.isprintable() else name[:60] for name in list(names)[:40]]
    listing = ", ".join(shown) + ", ..." * (len(names) > len(shown))
    advice = f"{suggest(field, names)}Its fields are: {listing or 'none'}. {hint}".strip()
    return UsageError(f"{source.name}: {where} the field {field!r}", advice)
