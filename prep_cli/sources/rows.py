"""What the readers of all tables share: paths, cells, and gathering rows into blocks."""

import re
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import xxhash

from prep_cli.sources.source import HOLE, ROW_END, Layout, Source, SourceBlock, TableData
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

    def __init__(self, source: Source, fields: tuple[str, ...], *, is_view: bool = False) -> None:
        assert source.table
        self.fields = fields
        self.is_view = is_view
        self.missing = 0
        """How many fields were null or absent."""
        self.unseen = {*fields, *(() if is_view else source.table.also)}
        """The fields that no row has had so far, not even as null."""
        self._is_aligned = source.table.aligned and not is_view
        self._separator = SIDE_BREAK if self._is_aligned else FIELD_BREAK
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
            if self._is_aligned:
                problem = "an aligned field holds a list or an object"
                raise PrepError(problem, "Name one string for each side.")
            self._paths[len(self._rows)] = paths
        self.missing += texts.count(None) if self.fields else 0
        self.cell_count += len(texts) or 1  # A row without any reads as one that is empty.
        row = self._separator.join([text or b"" for text in texts])
        self._rows.append(row.replace(b"\n", LINE_BREAK))

    def add(
        self, row: bytes, cells: Sequence[Cell | None], paths: Sequence[str] | None = None
    ) -> None:
        """Do as `add_texts`, and keep the rest of the row as the source spells it."""
        if self.is_view:  # It is never written.
            self.add_texts([cell and cell.text for cell in cells], paths)
            return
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
        """Do as `add` for a whole block at once, unless a row does not match. It must be empty.

        The groups of `row` take turns: what is kept, a cell, and so on to what ends the row.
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
        by_row = (self._paths.get(row, self.fields) for row in range(count if self._paths else 0))
        paths = "".join([f"{_BETWEEN_PATHS.join(row)}\n" for row in by_row])
        rest = rest or b"".join(self._rest)
        spellings = dict(sorted(self._spellings.items()))
        table = TableData(layout, rest, holes, paths.encode(errors="surrogateescape"), spellings)
        digest = xxhash.xxh3_128(ascii((tuple(layout), len(data), len(holes))).encode())
        for part in data, holes, table.rest, table.paths:
            digest.update(part)
        key = digest.digest()
        if spellings:
            key += xxhash.xxh3_64_digest(
                b"\n".join([str([*spellings]).encode(), *spellings.values()])
            )
        block = SourceBlock(data, key, self._next_row, count, weight, table, self.system_cells)
        self._next_row += count
        self._clear()
        return block


class TableBlocks:
    """A reader's `RowBlocks`: one for the table's fields, and then one for each of its views."""

    def __init__(self, source: Source) -> None:
        assert source.table
        self.main = RowBlocks(source, source.table.fields)
        self.all = [self.main, *(RowBlocks(source, view, is_view=True) for view in source.views)]
        self.names: dict[str, None] = {}
        """The fields that the rows have, as far as they are needed for an error."""
        self._source = source

    @property
    def unseen(self) -> set[str]:
        return {field for rows in self.all for field in rows.unseen}

    def take(self, layout: Layout, weight: float, rest: bytes = b"") -> SourceBlock:
        taken = (rows.take(layout, 0) for rows in self.all[1:])
        views = dict(zip(self._source.views, taken, strict=True))
        return replace(self.main.take(layout, weight, rest), views=views)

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
                where = f"none of the first {sum(b.line_count for b in held):,} rows has"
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
