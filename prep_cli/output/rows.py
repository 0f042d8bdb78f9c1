"""Records as rows of their table: the source's own, with the masked text in their fields."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import Any

from prep_cli.dataset.dataset import SelectedRows
from prep_cli.masking.masked_block import MaskedBlock, integers, with_masked_title
from prep_cli.output.jsonl import escaper
from prep_cli.sources.rows import QUOTED
from prep_cli.sources.table import HOLE, ROW_END, Layout, TableData
from preprocessors.breaks import FIELD_BREAK, LINE_BREAK, SIDE_BREAK, cut
from preprocessors.errors import UsageError

Row = Any
"""A row's bytes with its line end, or for Parquet, an Arrow batch and an index into it."""

_FORMULA = re.compile(rb"[\s%b]*+(?![-+][\d.,]*\s*$)[-=+@]" % LINE_BREAK)
_ENCLOSED = re.compile(rb'"[^"\t]*+["\t].*"')


class _QuotedRow(bytes):
    """A row of TSV whose quotes enclose cells. In any other, they are text."""


class RowRenderer:
    """A function from selected records to rows, which must all fit into one table."""

    def __init__(self, names: Sequence[str], side: int) -> None:
        self.layout: Layout | None = None
        """That of the rows so far."""
        self._names = names
        self._side = side

    def __call__(self, selected: SelectedRows) -> list[Row]:
        def render(_: int, block: MaskedBlock) -> list[Row]:
            layout = block.rest and with_masked_title(block.rest.layout, block.title)
            self._check(self._names[selected.group], layout)
            assert block.rest
            return fill_rows(block.rest, block.text, block.original)

        return selected.items(selected.sources[self._side], render)

    def _check(self, name: str, layout: Layout | None) -> None:
        if layout is None:
            raise UsageError(f"{name} is read as lines, so it has no rows", "Name its --field.")
        first = self.layout = self.layout or layout
        for part in "format", "delimiter", "columns", "types":
            if getattr(layout, part) != getattr(first, part):
                raise UsageError(
                    f"{name} differs from the other sources in its {part}",
                    "One table cannot hold them all: use --output-dir.",
                )


def fill_rows(table: TableData, text: bytes, original: Callable[[], bytes]) -> list[Row]:
    """Return a block's rows with this text. `original` gives the text that they had."""
    layout = table.layout
    if layout.format == "parquet":
        from prep_cli.output.parquet_rows import fill_batch

        return fill_batch(table, split_cells(text))
    gaps, holes = table.rest.split(HOLE), integers(table.holes)
    if layout.format == "jsonl":
        cells = split_cells(escaper(text, breaks=LINE_BREAK)(text))
        spelt = [cells[hole] for hole in holes]
    else:
        cells = _without_new_formulas(split_cells(text), original)
        is_tsv = layout.format == "tsv"
        spell = _tsv_speller(cells, original) if is_tsv else _csv_speller(layout.delimiter)
        spelt = [spell(cells[hole], before) for hole, before in zip(holes, gaps, strict=False)]
    pieces = [b""] * (len(gaps) + len(spelt))
    pieces[::2], pieces[1::2] = gaps, spelt
    rows = b"".join(pieces).replace(LINE_BREAK, b"\n").split(ROW_END)[:-1]
    if QUOTED in table.rest:
        return [_QuotedRow(row[:-1]) if row.endswith(QUOTED) else row for row in rows]
    return rows


def tsv_cells(row: bytes, delimiter: str) -> list[str]:
    """Return the cells of a TSV row that `fill_rows` gave."""
    if isinstance(row, _QuotedRow):
        return next(csv.reader([row.decode()], delimiter=delimiter))
    return row.decode().rstrip("\r\n").split(delimiter)


def split_cells(text: bytes) -> list[bytes]:
    """Return each field of each row. A newline in one is still a `LINE_BREAK`."""
    return cut(text, FIELD_BREAK + SIDE_BREAK).split(b"\n")[:-1]


def is_formula(cell: bytes) -> bool:
    """Tell whether a spreadsheet might run a cell. A signed number is only a number."""
    return bool(_FORMULA.match(cell))


def _without_new_formulas(cells: list[bytes], original: Callable[[], bytes]) -> list[bytes]:
    """Put an apostrophe before each cell that masking or rewriting has made a formula."""
    if not any(map(_FORMULA.match, cells)):
        return cells
    pairs = zip(cells, split_cells(original()), strict=True)
    return [b"'" + new if is_formula(new) and not is_formula(old) else new for new, old in pairs]


def _tsv_speller(
    cells: list[bytes], original: Callable[[], bytes]
) -> Callable[[bytes, bytes], bytes]:
    """Return a function like `_csv_speller`'s that adds no quotes, as the file may be raw."""
    # If masking hid all that a cell was quoted for, `restore` has read its quotes as text.
    enclosed: set[bytes] = set()
    if any(map(_ENCLOSED.fullmatch, cells)):
        pairs = zip(cells, split_cells(original()), strict=True)
        enclosed = {new for new, old in pairs if new == b'"%b"' % old}

    def spell(cell: bytes, before: bytes) -> bytes:
        if before.endswith(b'"'):
            return cell.replace(b'"', b'""')
        if cell in enclosed:
            return b'"%b"' % cell[1:-1].replace(b'"', b'""')
        return cell.replace(b"\t", b" ").replace(LINE_BREAK, b" ")

    return spell


def _csv_speller(delimiter: str) -> Callable[[bytes, bytes], bytes]:
    """Return a function that spells a cell, given what stands before it: a quote, if it had one."""
    needs_quotes = re.compile(b'[%b"\r%b]' % (re.escape(delimiter.encode()), LINE_BREAK)).search

    def spell(cell: bytes, before: bytes) -> bytes:
        if before.endswith(b'"'):
            return cell.replace(b'"', b'""')
        return b'"%b"' % cell.replace(b'"', b'""') if needs_quotes(cell) else cell

    return spell
