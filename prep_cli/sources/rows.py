"""What the readers of all tables share: paths, cells, and gathering rows into blocks."""

import re
import struct
from abc import abstractmethod
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import xxhash

from prep_cli.sources.source import (
    HOLE,
    ROW_END,
    Layout,
    Reader,
    Source,
    SourceBlock,
    Table,
    TableData,
)
from preprocessors.breaks import FIELD_BREAK, LINE_BREAK, SIDE_BREAK
from preprocessors.errors import PrepError, UsageError, suggest

FIELD_SEARCH_BLOCKS = 32
"""A field must occur within this many blocks. They wait in memory until it does."""

QUOTED = b"\xfa"
"""A byte that UTF-8 lacks. In `TableData.rest`, it follows a TSV row that was read as quoted."""

ROLE_KEYS, SYSTEM_ROLES = ("role", "from"), ("system", "developer")
"""How the OpenAI and ShareGPT layouts mark the turn that is a system prompt."""

_INDICES = re.compile(r"\[\d*\]")
_BETWEEN_PATHS = FIELD_BREAK.decode(errors="surrogateescape")


def without_indices(path: str) -> str:
    """Return `a.b` for `a[].b` or `a[2].b`."""
    return _INDICES.sub("", path) if "[" in path else path


def covers(field: str, path: str) -> bool:
    """Tell whether a field is this path, or has it somewhere below."""
    return f"{without_indices(path)}.".startswith(f"{without_indices(field)}.")


@lru_cache(4096)
def is_read_number(numbers: str, path: str) -> bool:
    """Tell whether a number at this path is read although it is not named. See `Table.numbers`."""
    return bool(numbers and re.search(numbers, path))


class Cell(NamedTuple):
    """A text in UTF-8, and the bytes of its row that spell it."""

    start: int
    end: int
    text: bytes
    spelling: bytes | None = None
    """Those bytes, if prep would write others."""


class RowBlocks:
    """A buffer that takes the rows of a table, and gives them back as blocks."""

    def __init__(self, table: Table, *, is_view: bool = False) -> None:
        self.table = table
        self.is_view = is_view
        self.missing = 0
        """How many fields were null or absent."""
        self.unseen = {*table.fields, *table.also}
        """The fields that no row has had so far, not even as null."""
        self._separator = SIDE_BREAK if table.aligned else FIELD_BREAK
        self._next_row = 1
        self._clear()

    def _clear(self) -> None:
        self.cell_count = 0
        self.holes: list[int] = []
        self.system_cells: list[int] = []
        self._rows: list[bytes] = []
        self._rest: list[bytes] = []
        self._paths: dict[int, Sequence[str]] = {}
        self._spellings: dict[int, bytes] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def add_texts(self, texts: Sequence[bytes | None], paths: Sequence[str] | None = None) -> None:
        """Take a row's cells, with their paths unless those are the fields."""
        if paths is not None:
            if self.table.aligned:
                problem = "an aligned field holds a list or an object"
                raise PrepError(problem, "Name one string for each side.")
            self._paths[len(self._rows)] = paths
        self.missing += texts.count(None) if self.table.fields else 0
        self.cell_count += len(texts) or 1  # A row without any reads as one that is empty.
        row = self._separator.join([text or b"" for text in texts])
        self._rows.append(row.replace(b"\n", LINE_BREAK))

    def add(
        self, row: bytes, cells: Sequence[Cell | None], paths: Sequence[str] | None = None
    ) -> None:
        """Do as `add_texts`, and keep the rest of the row as the source spells it."""
        if not self.is_view:  # A view is never written.
            done, rest = 0, self._rest
            placed = [(cell, number) for number, cell in enumerate(cells, self.cell_count) if cell]
            for (start, end, _, spelling), number in sorted(placed):
                rest += row[done:start], HOLE
                self.holes.append(number)
                done = end
                if spelling:
                    self._spellings[number] = spelling
            rest += row[done:], ROW_END
        self.add_texts([cell and cell.text for cell in cells], paths)

    def add_regular(
        self,
        data: bytes,
        row: re.Pattern[bytes],
        order: Sequence[int],
        paths: Sequence[str] | None,
        decode: Callable[[list[bytes]], tuple[list[bytes], dict[int, bytes]]],
    ) -> bool:
        """Add a whole block to an empty buffer, if every row matches. Tell whether they did.

        The groups of `row` alternate between text that is kept and a cell, and end with kept text.
        `order` has each cell's index among the row's. `decode` gives cells' texts and spellings.
        """
        pieces, width, stride = row.split(data), len(order), row.groups + 1
        if any(pieces[::stride]):
            return False
        count = len(pieces) // stride
        cells, holes = [b""] * (count * width), [0] * (count * width)
        for place, index in enumerate(order):
            cells[index::width] = pieces[2 + 2 * place :: stride]
            pieces[2 + 2 * place :: stride] = [HOLE] * count
            holes[place::width] = range(index, len(holes), width)
        cells, self._spellings = decode(cells)
        pieces[stride::stride] = [ROW_END] * count
        self._rest, self.holes, self.cell_count = pieces, holes, len(cells)
        by_row = zip(*[iter(cells)] * width, strict=True)
        self._rows = cells if width == 1 else list(map(self._separator.join, by_row))
        self._paths = dict.fromkeys(range(count), paths) if paths else {}
        return True

    def take(self, layout: Layout, weight: float, rest: bytes = b"") -> SourceBlock:
        """Return the rows so far as a block."""
        data, count = b"\n".join([*self._rows, b""]), len(self._rows)
        holes = struct.pack(f"<{len(self.holes)}I", *self.holes)
        by_row = (
            map(self._paths.get, range(count), repeat(self.table.fields)) if self._paths else ()
        )
        paths = "".join([f"{_BETWEEN_PATHS.join(row)}\n" for row in by_row])
        rest = rest or b"".join(self._rest)
        spellings = dict(sorted(self._spellings.items()))
        table = TableData(layout, rest, holes, paths.encode(errors="surrogateescape"), spellings)
        digest = xxhash.xxh3_128(ascii((tuple(layout), len(data), len(holes))).encode())
        for part in data, holes, table.rest, table.paths:
            digest.update(part)
        key = digest.digest()
        if spellings:
            numbers = str(list(spellings)).encode()
            key += xxhash.xxh3_64_digest(b"\n".join([numbers, *spellings.values()]))
        block = SourceBlock(data, key, self._next_row, count, weight, table, self.system_cells)
        self._next_row += count
        self._clear()
        return block


class TableReader(Reader):
    """A reader of rows. It fills a buffer with the table's fields, and one for each view."""

    def __init__(self, source: Source, known: Container[bytes], stop: int) -> None:
        super().__init__(source, known, stop)
        assert source.table
        self._table = source.table
        self._main = RowBlocks(source.table)
        views = (Table(fields, source.table.format) for fields in source.views)
        self._buffers = [self._main, *(RowBlocks(view, is_view=True) for view in views)]
        self._names: dict[str, None] = {}
        """The fields that the rows have, as far as they are needed for an error."""

    def __iter__(self) -> Iterator[SourceBlock]:
        """Hold blocks back until every field has been seen: a misspelt name would mask nothing."""
        held: list[SourceBlock] = []
        where = "no row has"
        for block in self._row_blocks():
            held.append(block)
            if not self._unseen():
                yield from held
                held = []
            elif len(held) >= FIELD_SEARCH_BLOCKS:
                where = f"none of the first {sum(b.line_count for b in held):,} rows has"
                break
        if held:
            raise no_such_field(self.source, min(self._unseen()), self._names, where)
        self.missing = self._main.missing

    @abstractmethod
    def _row_blocks(self) -> Iterator[SourceBlock]:
        """Set the `layout`, add the rows to the buffers, and yield what `_take` makes of them."""

    def _unseen(self) -> set[str]:
        return {field for rows in self._buffers for field in rows.unseen}

    def _take(self, weight: float, rest: bytes = b"") -> SourceBlock:
        assert self.layout
        views = {rows.table.fields: rows.take(self.layout, 0) for rows in self._buffers[1:]}
        return replace(self._main.take(self.layout, weight, rest), views=views)


def no_such_field(
    source: Source, field: str, names: Collection[str], where: str = "no row has", hint: str = ""
) -> UsageError:
    shown = [ascii(name) if not name.isprintable() else name[:60] for name in list(names)[:40]]
    listing = ", ".join(shown) + ", ..." * (len(names) > len(shown))
    advice = f"{suggest(field, names)}Its fields are: {listing or 'none'}. {hint}".strip()
    return UsageError(f"{source.name}: {where} the field {field!r}", advice)
