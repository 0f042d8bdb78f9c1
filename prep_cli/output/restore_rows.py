"""Restore the fields of a table's rows, and notice rows that have changed places."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from prep_cli.cache.records import Record
from prep_cli.masking.restore import Restored
from prep_cli.output.rows import Row, fill_rows, is_formula, split_cells
from prep_cli.sources.source import SourceBlock
from prep_cli.sources.table import ROW_END, TableData
from preprocessors.breaks import FIELD_BREAK, cut

Restore = Callable[[Sequence[Record], list[str]], list[Restored]]
"""Restores a text for each record, and reports their problems."""


def restore_fields(
    block: SourceBlock, rows: Sequence[Sequence[Record]], restore: Restore, *, to_cells: bool
) -> list[Row]:
    """Restore the fields that were masked, given a record for each row or each aligned field.

    `to_cells` says that the output is CSV or TSV, in which no cell may become a formula.
    """
    assert block.table
    records = list(chain.from_iterable(rows))
    texts = decode_keeping_breaks(cut(block.data, FIELD_BREAK) if len(rows[0]) > 1 else block.data)
    restored = restore(records, texts)
    original, text = encode_lines(record.original for record in records), encode_lines(restored)
    if block.table.layout.format in ("csv", "tsv"):
        masked = encode_lines(record.text for record in records)
        text = _without_apostrophes(text, masked, original, to_cells)
    return fill_rows(block.table, text, lambda: original if to_cells else text)


def restore_other_fields(block: SourceBlock, records: list[Record], restore: Restore) -> list[Row]:
    """Put each row's entities into fields that the source lacks, such as a model's answer."""
    assert block.table
    restored = restore(records, decode_keeping_breaks(block.data))
    return fill_rows(block.table, encode_lines(restored), lambda: block.data)


def other_fields(table: TableData | None, row_count: int) -> list[bytes | None]:
    """Return each row without its fields' text, and without the quotes that saving may change."""
    if table is None or table.layout.format == "parquet":
        return [None] * row_count
    return list(table.rest.translate(None, b'"\r\n').split(ROW_END)[:-1])


def first_moved(given: Sequence[bytes | None], expected: Sequence[bytes | None]) -> int | None:
    """Return the index of a row whose `other_fields` are those of just one other row."""
    counts = Counter(filter(None, expected))
    pairs = enumerate(zip(given, expected, strict=True))
    return next((n for n, (ours, due) in pairs if ours and ours != due and counts[ours] == 1), None)


def encode_lines(texts: Iterable[str]) -> bytes:
    """Undo `decode_keeping_breaks`."""
    return "\n".join([*texts, ""]).encode(errors="surrogateescape")


def decode_keeping_breaks(data: bytes) -> list[str]:
    """Decode a block's lines so that each break stays a character of its own."""
    return data.decode(errors="surrogateescape").split("\n")[:-1]


def _without_apostrophes(restored: bytes, masked: bytes, original: bytes, to_cells: bool) -> bytes:
    """Return the cells as lines, less the apostrophes that prep has put before formulas."""
    cells = []
    for cell, as_masked, as_original in zip(
        *map(split_cells, (restored, masked, original)), strict=True
    ):
        is_needless = is_formula(as_masked) and not (to_cells and is_formula(as_original))
        cells.append(cell.removeprefix(b"'") if is_needless else cell)
    return b"\n".join([*cells, b""])
