"""Write rows as a table: in the format of their source, or converted to another."""

import codecs
import csv
import json
from collections.abc import Container, Iterable, Iterator
from io import StringIO
from itertools import count
from typing import Any

import msgspec

from prep_cli.output.files import Write, as_file
from prep_cli.output.rows import Row, is_formula, tsv_cells
from prep_cli.sources.table import Layout, Partition, distinct_names
from prep_cli.system.spool import spooled
from preprocessors.errors import PrepError

Values = list[dict[str, Any]]
"""Some rows, each as its values by name."""

_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

_TOO_DEEP = "a row's lists or objects are nested too deeply"

_MAX_PARQUET_DEPTH = 50
"""Arrow writes deeper files, but reads only 100 levels, of which a list takes two."""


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
                write(msgspec.json.Encoder(enc_hook=str).encode_lines(rows))
        elif format == "parquet":
            _write_parquet(values, layout, write)
        else:
            _write_delimited(values, layout, format, write)
    except (ValueError, OverflowError) as error:  # As for half a character, or the year 10000.
        raise _unconvertible(format, str(error)) from None
    except RecursionError:
        raise _unconvertible(format, _TOO_DEEP) from None


def _write_as_they_are(layout: Layout, chunks: Iterable[list[Row]], write: Write) -> None:
    if layout.format == "parquet":
        from prep_cli.output.parquet_rows import write_parquet_rows

        write_parquet_rows(layout, chunks, as_file(write))
        return
    write(layout.head)
    for rows in chunks:
        write(b"".join(rows))


def widened(layout: Layout, partition: Partition) -> Layout:
    """Return the layout of the rows that `add_columns` gives."""
    if not (names := tuple(_lacking(partition, layout.columns))):
        return layout
    if layout.format == "parquet":
        from prep_cli.output.parquet_rows import widened_head

        head = widened_head(layout.head, names)
    elif layout.columns:
        head = _extended(layout.head, _more_cells(layout, names))
    else:
        return layout
    return layout._replace(head=head, columns=layout.columns + names)


def add_columns(layout: Layout, rows: list[Row], partition: Partition) -> list[Row]:
    """Return the rows with these columns at their ends, but for any that they have already."""
    if not (partition := _lacking(partition, layout.columns)):
        return rows
    if layout.format == "parquet":
        from prep_cli.output.parquet_rows import with_constants

        return with_constants(rows, partition)
    if layout.format == "jsonl":
        return [_with_members(row, partition) for row in rows]
    more, delimiter = _more_cells(layout, partition.values()), layout.delimiter.encode()
    if not layout.columns:
        return [_extended(row, more) for row in rows]
    missing = [len(layout.columns) - (len(cells) or 1) for cells in _cells(layout, rows)]
    if min(missing) < 0:
        problem = f"a row is wider than its header, so it cannot gain {', '.join(partition)}"
        raise PrepError(problem, "Use --output-dir, which keeps the folders that name them.")
    return [_extended(row, delimiter * n + more) for row, n in zip(rows, missing, strict=True)]


def _lacking(partition: Partition, names: Container[str]) -> Partition:
    return {name: value for name, value in partition.items() if name not in names}


def _with_members(row: bytes, partition: Partition) -> bytes:
    try:
        names = _decode_members(row)
    except msgspec.DecodeError:  # As for NaN.
        names = json.loads(row)
    if not (members := msgspec.json.encode(_lacking(partition, names))[1:-1]):
        return row
    start, brace, end = row.rpartition(b"}")
    return start + b"," * bool(names) + members + brace + end


def _more_cells(layout: Layout, values: Iterable[str | None]) -> bytes:
    """Spell cells to follow those of a row."""
    cells = ["", *(value or "" for value in values)]
    if layout.format == "tsv":
        return _tsv_row(cells).removesuffix("\n").replace("\t", layout.delimiter).encode()
    csv.writer(text := StringIO(), delimiter=layout.delimiter).writerow(cells)
    return text.getvalue().removesuffix("\r\n").encode()


def _extended(row: bytes, more: bytes) -> bytes:
    cells = row.rstrip(b"\r\n")
    return type(row)(cells + more + row[len(cells) :])  # A row's type may say how it is quoted.


def row_values(layout: Layout, rows: list[Row]) -> Values:
    """Return each row's values. A cell of CSV or TSV is a string, and no type is guessed."""
    if layout.format == "parquet":
        from prep_cli.output.parquet_rows import parquet_values

        return parquet_values(rows)
    if layout.format == "jsonl":
        return list(map(json.loads, rows))
    names, cells = _names(layout), _cells(layout, rows)
    return [dict(zip(names or map(str, count(1)), row, strict=False)) for row in cells]


def _cells(layout: Layout, rows: list[Row]) -> Iterable[list[str]]:
    # The reader has raised this limit only if this process has read the source.
    csv.field_size_limit(max([csv.field_size_limit(), *map(len, rows)]))
    if layout.format == "tsv":
        return (tsv_cells(row, layout.delimiter) for row in rows)
    return csv.reader(map(bytes.decode, rows), delimiter=layout.delimiter)


def _names(layout: Layout) -> list[str]:
    """Return the names of a table's columns. A heading that is empty becomes its number."""
    if layout.format == "parquet":
        return distinct_names(layout.columns)
    return distinct_names([name or str(number) for number, name in enumerate(layout.columns, 1)])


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
    plain = value if isinstance(value, str) else msgspec.to_builtins(value, enc_hook=str)
    if not isinstance(plain, str):
        return "" if plain is None else json.dumps(plain, ensure_ascii=False)
    return f"'{plain}" if not was_cell and is_formula(plain.encode()) else plain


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
            if _depth(type_ := pa.array(rows).type) > _MAX_PARQUET_DEPTH:
                raise _unconvertible("parquet", _TOO_DEEP)
            schema = pa.unify_schemas([schema, pa.schema(type_)], promote_options="permissive")
            yield rows

    try:
        with spooled(noting_types()) as again:
            tables = (pa.Table.from_pylist(rows, schema) for rows in again)
            write_tables(tables, schema, as_file(write))
    except (pa.ArrowException, OverflowError) as error:
        problem = f"a field's values have no one Parquet type ({error})"
        raise _unconvertible("parquet", problem) from None


def _depth(type_: Any) -> int:
    return 1 + max((_depth(type_.field(n).type) for n in range(type_.num_fields)), default=0)


def _unconvertible(format: str, problem: str) -> PrepError:
    advice = "Write the source's own format, or end the output's name in .jsonl or .csv."
    return PrepError(f"the rows cannot be written as {format}: {problem}", advice)
