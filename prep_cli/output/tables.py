"""Records as rows of a table: the source's own with the masked text, in its format or another."""

import codecs
import csv
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from io import StringIO
from itertools import chain, count, islice
from typing import Any

import msgspec
import numpy as np

from prep_cli.dataset.dataset import SelectedRows
from prep_cli.masking.masked_block import MaskedBlock, integers, with_masked_title
from prep_cli.output.files import Write, as_file
from prep_cli.output.jsonl import escaper
from prep_cli.sources.rows import QUOTED
from prep_cli.sources.source import HOLE, ROW_END, Layout, Partition, TableData, distinct_names
from prep_cli.system.atomic import spooled
from preprocessors.block import Block
from preprocessors.breaks import (
    FIELD_BREAK,
    LINE_BREAK,
    SIDE_BREAK,
    cut,
    encode_line,
    with_newlines,
)
from preprocessors.errors import PrepError, UsageError

Row = Any
"""A row's bytes with its line end, or for Parquet, an Arrow batch and an index into it."""

JSON = ("jsonl", "json")

_LITERAL = re.compile(
    rb"-?(?:(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|Infinity)|true|false"
).fullmatch
_decode_string = msgspec.json.Decoder(str).decode
_JSON_VALUE = re.compile(rb'"(?:[^"\\]|\\.)*+"|(?! )(?: *+[^\s"{}\[\],:%b]++)+' % LINE_BREAK)
"""A string or any other value. A fake one may have spaces."""
_INNER_VALUE = re.compile(rb'(?<!\\)(\\++")(: ?+)([^"\\{}\[\],]++)(?=[,}])')
"""A member of JSON within a string of JSON: the quote that ends its key, and a bare value."""
_QUOTE = re.compile(rb'(?<!\\)\\*+"')
_FORMULA = re.compile(rb"[\s%b]*+(?!(?:[-+][\d ().,-]*|@\w+)\s*$)[-=+@]" % LINE_BREAK)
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
            return fill_rows(block.rest, _with_valid_json(block), block.original)

        return selected.items(selected.sources[self._side], render)

    def _check(self, name: str, layout: Layout | None) -> None:
        if layout is None:
            raise UsageError(f"{name} is read as lines, so it has no rows", "Give --from.")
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
        from prep_cli.output.parquet import fill_batch

        return fill_batch(table, split_cells(text))
    gaps, holes = table.rest.split(HOLE), integers(table.holes)
    if layout.format in JSON:
        cells = split_cells(escaper(text, breaks=LINE_BREAK)(text))
        plain = split_cells(text) if table.spellings else []
        for number, spelling in table.spellings.items():
            if encode_line(_decode_string(b'"%b"' % spelling)) == plain[number]:
                cells[number] = spelling
        spelt = list(map(cells.__getitem__, holes))
        if table.rest.count(b'"' + HOLE) < len(holes):  # A masked number needs quotes.
            pairs = zip(spelt, gaps, strict=False)
            spelt = [c if gap.endswith(b'"') or _LITERAL(c) else b'"%b"' % c for c, gap in pairs]
    elif layout.format == "documents":
        spelt = split_cells(text)
    else:
        spelt = _spell(_without_new_formulas(text, original), table, original)
    pieces = [b""] * (len(gaps) + len(spelt))
    pieces[::2], pieces[1::2] = gaps, spelt
    rows = b"".join(pieces).replace(LINE_BREAK, b"\n").split(ROW_END)[:-1]
    if QUOTED in table.rest:
        return [_QuotedRow(row[:-1]) if row.endswith(QUOTED) else row for row in rows]
    return rows


def _with_valid_json(block: MaskedBlock) -> bytes:
    """Return the text with quotes around masked numbers in cells of JSON, such as a tool call's."""
    if not (block.placeholders and (suspects := _like_json(block.text))):
        return block.text
    placeholders = {placeholder.encode() for _, placeholder in block.placeholders if placeholder}

    def quoted(value: bytes, quote: bytes) -> bytes:
        is_masked = placeholders & {value, value.strip(b"-+.0123456789")}
        return quote + value + quote if is_masked else value

    cells = split_cells(block.text)
    for number in suspects:
        cell = _INNER_VALUE.sub(lambda m: m[1] + m[2] + quoted(m[3], m[1]), cells[number])
        if not _is_json(cell):
            cell = _JSON_VALUE.sub(lambda m: quoted(m[0], b'"'), cell)
        if cell != cells[number] and _is_json(cell):
            cells[number] = cell
    return join_cells(cells)


def without_added_quotes(restored: bytes, original: bytes) -> bytes:
    """Undo `_with_valid_json` in the cells that have come back otherwise unchanged."""
    if not (suspects := _like_json(original)):
        return restored
    cells, olds = split_cells(restored), split_cells(original)
    if len(cells) != len(olds):
        return restored
    for number in suspects:
        if _QUOTE.sub(b"", olds[number]) == _QUOTE.sub(b"", cells[number]):
            cells[number] = olds[number]
    return join_cells(cells)


def _like_json(text: bytes) -> list[int]:
    """Return the numbers of the cells that may be JSON with an object in it."""
    if not (b'":' in text and (numbers := _starting_with(b"[{ " + LINE_BREAK, text))):
        return []
    cells = Block(cut(text, FIELD_BREAK + SIDE_BREAK)).take(np.array(numbers)).data.split(b"\n")
    return [number for number, cell in zip(numbers, cells, strict=False) if b'":' in cell]


def _is_json(cell: bytes) -> bool:
    try:
        return bool(msgspec.json.decode(with_newlines(cell), type=msgspec.Raw))
    except (msgspec.DecodeError, RecursionError):
        return False


def tsv_cells(row: bytes, delimiter: str) -> list[str]:
    """Return the cells of a TSV row that `fill_rows` gave."""
    if isinstance(row, _QuotedRow):
        return next(csv.reader([row.decode()], delimiter=delimiter))
    return row.decode().rstrip("\r\n").split(delimiter)


def split_cells(text: bytes) -> list[bytes]:
    """Return each field of each row. A newline in one is still a `LINE_BREAK`."""
    return cut(text, FIELD_BREAK + SIDE_BREAK).split(b"\n")[:-1]


def join_cells(cells: Iterable[bytes]) -> bytes:
    """Return a text that has these cells, as far as filling rows can tell."""
    return b"\n".join([*cells, b""])


def _starting_with(signs: bytes, text: bytes) -> list[int]:
    """Return the numbers of the cells that start with one of these bytes."""
    cells = Block(cut(text, FIELD_BREAK + SIDE_BREAK))
    firsts = np.frombuffer(cells.data, np.uint8).take(cells.byte_starts[:-1])
    return [*np.flatnonzero(np.isin(firsts, list(signs))).tolist()]


def is_formula(cell: bytes) -> bool:
    """Tell whether a spreadsheet might run a cell. A number, phone number or handle is harmless."""
    return bool(_FORMULA.match(cell))


def _without_new_formulas(text: bytes, original: Callable[[], bytes]) -> list[bytes]:
    """Return the cells, with an apostrophe before each that has only now become a formula."""
    cells, starts = split_cells(text), _starting_with(b"-=+@ \t\r\v\f" + LINE_BREAK, text)
    suspects = [number for number in starts if is_formula(cells[number])]
    olds = split_cells(original()) if suspects else []
    for number in suspects:
        cells[number] = b"'" * (not is_formula(olds[number])) + cells[number]
    return cells


def _spell(cells: list[bytes], table: TableData, original: Callable[[], bytes]) -> list[bytes]:
    """Return what fills each hole of CSV or TSV. A hole that follows a quote is quoted."""
    layout, holes, rest = table.layout, integers(table.holes), np.frombuffer(table.rest, np.uint8)
    spelt = [cells[hole].replace(b'"', b'""') for hole in holes]
    before_holes = rest[np.flatnonzero(rest == ord(HOLE)) - 1]
    bare = np.flatnonzero(before_holes != ord('"')).tolist()
    separators = "\t" if layout.format == "tsv" else f"\r{layout.delimiter}"
    signs = b'"' + LINE_BREAK + separators.encode()
    joined = b"".join([spelt[n] for n in bare])
    if not any(sign in joined for sign in signs):
        return spelt
    has_sign = re.compile(b"[%b]" % re.escape(signs)).search
    old_cells = cache(lambda: split_cells(original()))
    for n in [n for n in bare if has_sign(spelt[n])]:
        cell = cells[holes[n]]
        if layout.format == "csv":
            spelt[n] = b'"%b"' % spelt[n]
        elif _ENCLOSED.fullmatch(cell) and cell[1:-1] == old_cells()[holes[n]]:
            # Masking hid all that it was quoted for, so `restore` has read its quotes as text.
            spelt[n] = b'"%b"' % cell[1:-1].replace(b'"', b'""')
        else:  # No quotes are added, as the file may be raw.
            spelt[n] = cell.replace(b"\t", b" ").replace(LINE_BREAK, b" ")
    return spelt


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
    if format == "json" and layout.format != "json":
        format = "jsonl"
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
        from prep_cli.output.parquet import write_parquet_rows

        write_parquet_rows(layout, chunks, as_file(write))
        return
    if layout.format == "json":
        _write_array(layout, filter(None, chunks), write)
        return
    write(layout.head)
    is_open = False
    for rows in filter(None, chunks):
        write(b"\n" * is_open + b"".join(rows))
        is_open = layout.format == "documents" and not rows[-1].endswith(b"\n")


def _write_array(layout: Layout, chunks: Iterator[list[Row]], write: Write) -> None:
    """Write rows as an array. An only object stays one, if it is still alone."""
    opening, closing = layout.head.split(ROW_END)
    first = list(chain.from_iterable(islice(chunks, 2)))
    if len(first) != 1 and not opening.endswith(b"["):
        opening, closing = b"[", b"]" + closing
    write(opening + b",".join(first))
    for rows in chunks:
        write(b",".join([b"", *rows]))
    write(closing)


def widened(layout: Layout, partition: Partition) -> Layout:
    """Return the layout of the rows that `add_columns` gives."""
    if not (names := tuple(_lacking(partition, layout.columns))):
        return layout
    if layout.format == "parquet":
        from prep_cli.output.parquet import widened_head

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
        from prep_cli.output.parquet import with_constants

        return with_constants(rows, partition)
    if layout.format == "documents":
        return rows
    if layout.format in JSON:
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
        from prep_cli.output.parquet import parquet_values

        return parquet_values(rows)
    if layout.format in JSON:
        return list(json.loads(b"[%b]" % b",".join(rows)))
    if layout.format == "documents":
        return [{"text": row.decode()} for row in rows]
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

    from prep_cli.output.parquet import write_tables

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
