"""Write rows as a table: in the format of their source, or converted to another."""

import codecs
import csv
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from io import StringIO
from itertools import count
from typing import Any

import msgspec

from prep_cli.output.files import Write, as_file
from prep_cli.output.rows import Row, is_formula
from prep_cli.sources.table import Layout
from prep_cli.system.spool import spooled
from preprocessors.errors import PrepError

Values = list[dict[str, Any]]
"""Some rows, each as its values by name."""


def write_table(
    layout: Layout, chunks: Iterable[list[Row]], format: str | None, write: Write
) -> None:
    """Write rows in this format, or if it is None, in their own."""
    if format is None or format == layout.format:
        _write_as_they_are(layout, chunks, write)
        return
    values = (row_values(layout, rows) for rows in chunks)
    try:
        if format == "jsonl":
            for rows in values:
                write(msgspec.json.Encoder(enc_hook=_as_text).encode_lines(rows))
        elif format == "parquet":
            _write_parquet(values, layout, write)
        else:
            _write_delimited(values, layout, format, write)
    except ValueError as error:  # Such as for half a character in another field.
        raise _unconvertible(format, str(error)) from None


def _write_as_they_are(layout: Layout, chunks: Iterable[list[Row]], write: Write) -> None:
    if layout.format == "parquet":
        from prep_cli.output.parquet_rows import write_parquet_rows

        write_parquet_rows(layout, chunks, as_file(write))
        return
    write(layout.head)
    for rows in chunks:
        write(b"".join(rows))


def row_values(layout: Layout, rows: list[Row]) -> Values:
    """Return each row's values. A cell of CSV or TSV is a string, and no type is guessed."""
    if layout.format == "parquet":
        from prep_cli.output.parquet_rows import batches_of

        return [values for batch in batches_of(rows) for values in batch.to_pylist()]
    if layout.format == "jsonl":
        return list(map(json.loads, rows))
    lines = map(bytes.decode, rows)
    cells: Iterable[list[str]] = csv.reader(lines, delimiter=layout.delimiter)
    if layout.format == "tsv":
        cells = (line.rstrip("\r\n").split(layout.delimiter) for line in lines)
    return [dict(zip(_names(layout) or map(str, count(1)), row, strict=False)) for row in cells]


def _names(layout: Layout) -> list[str]:
    """Return the names of a table's columns. One that is empty or taken gains its number."""
    columns = layout.columns
    return [
        name if name and name not in columns[:index] else f"{name}_{index + 1}".lstrip("_")
        for index, name in enumerate(columns)
    ]


def _write_delimited(chunks: Iterable[Values], layout: Layout, format: str, write: Write) -> None:
    """Write CSV or TSV, with a column for each name that any row has."""
    names = dict.fromkeys(_names(layout))
    had_cells = layout.format in ("csv", "tsv")

    def noting_names() -> Iterator[Values]:
        for rows in chunks:
            names.update((name, None) for row in rows for name in row)
            yield rows

    def spell(rows: Iterable[Iterable[Any]]) -> bytes:
        cells = ([spell_cell(value, had_cells) for value in row] for row in rows)
        if format == "tsv":
            return "".join(map(_tsv_row, cells)).encode()
        csv.writer(text := StringIO()).writerows(cells)
        return text.getvalue().encode()

    with spooled(noting_names()) as again:
        if layout.head.startswith(codecs.BOM_UTF8):
            write(codecs.BOM_UTF8)
        if names and (layout.columns or not had_cells):
            write(spell([names]))
        for rows in again:
            write(spell(map(row.get, names) for row in rows))


def spell_cell(value: Any, was_cell: bool) -> str:
    """Return a value as text, which a spreadsheet does not run unless it would have before."""
    plain = value if isinstance(value, str) else msgspec.to_builtins(value, enc_hook=_as_text)
    if not isinstance(plain, str):
        return "" if plain is None else json.dumps(plain, ensure_ascii=False)
    return f"'{plain}" if not was_cell and is_formula(plain.encode()) else plain


def _as_text(value: object) -> str:
    """Spell what msgspec does not know, such as the times that pyarrow takes from pandas."""
    return value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else str(value)


def _tsv_row(cells: list[str]) -> str:
    for cell in cells:
        if "\t" in cell or "\n" in cell:
            raise _unconvertible("tsv", f"the value {cell!r:.60} has a tab or a line break")
    return "\t".join(cells) + "\n"


def _write_parquet(chunks: Iterable[Values], layout: Layout, write: Write) -> None:
    """Write Parquet, with a type for each column that holds all its values."""
    import pyarrow as pa

    from prep_cli.output.parquet_rows import write_tables

    schema = pa.schema([(name, pa.string()) for name in _names(layout)])

    def noting_types() -> Iterator[Values]:
        nonlocal schema
        for rows in filter(None, chunks):
            types = pa.schema(pa.array(rows).type)
            schema = pa.unify_schemas([schema, types], promote_options="permissive")
            yield rows

    try:
        with spooled(noting_types()) as again:
            tables = (pa.Table.from_pylist(rows, schema) for rows in again)
            write_tables(tables, schema, as_file(write))
    except (pa.ArrowException, OverflowError) as error:
        problem = f"a field's values have no one Parquet type ({error})"
        raise _unconvertible("parquet", problem) from None


def _unconvertible(format: str, problem: str) -> PrepError:
    advice = "Write the source's own format, or end the output's name in .jsonl or .csv."
    return PrepError(f"the rows cannot be written as {format}: {problem}", advice)
