"""The reader of Parquet. The other columns are kept as Arrow data, with their types."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, repeat
from operator import attrgetter
from typing import IO, Any, NamedTuple

from prep_cli.sources import lines
from prep_cli.sources.compression import decompress, peek
from prep_cli.sources.rows import RowBlocks, TableBlocks, covers, is_read_number, no_such_field
from prep_cli.sources.source import Layout, Reader, SourceBlock
from prep_cli.system.atomic import writing
from prep_cli.system.storage import storage_of
from preprocessors.errors import PrepError, UsageError, require_extra

require_extra("arrow", "pyarrow")
import pyarrow as pa  # noqa: E402
import pyarrow.compute as pc  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402

from prep_cli.sources.arrow import Leaf, leaf_types, leaves, with_texts  # noqa: E402

_MAX_BLOCK_ROWS = 8192
"""A column of repeated values is far larger than the file says."""

_MAX_BLOCK_BYTES = 256 << 20
"""Of rows like the first, as the file counts a long value once however many rows repeat it."""

_SPARE_BYTES = 16 << 10
"""A block's column may keep this much of a dictionary that its rows do not use."""

INT96 = " (INT96)"
"""Ends `Layout.types` if times have nanoseconds that Spark can read only in that form."""

_STRINGS = pa.string(), pa.large_string(), pa.string_view(), pa.null()
_BINARY = pa.binary(), pa.large_binary(), pa.binary_view()


class _LeafCell(NamedTuple):
    """A value of a nested column. Sorting puts a batch's in the order of their rows' text."""

    row: int
    field: int
    place: tuple[int, ...]
    hole: int
    text: bytes | None
    path: str
    is_system: bool


class ParquetReader(Reader):
    """A reader of one Parquet file, a batch of rows at a time."""

    def __iter__(self) -> Iterator[SourceBlock]:
        with self._seekable() as file:
            try:
                yield from self._blocks(file)
            except (pa.ArrowException, OSError) as error:
                problem = f"{self.source.name}: it is not valid Parquet: {error}"
                raise PrepError(problem, "Fetch or write the file again.") from None

    @contextmanager
    def _seekable(self) -> Iterator[IO[bytes]]:
        """Provide the file, or a copy if it is a pipe, remote or compressed."""
        head, chunks = peek(self._read())
        can_seek = not (self.source.is_stream or storage_of(self.source.path).is_remote)
        if head.startswith(b"PAR1") and can_seek:
            for _ in chunks:  # For the digest.
                pass
            with open(self.source.path, "rb") as file:
                yield file
            return
        with tempfile.TemporaryFile() as copy:
            with writing(tempfile.gettempdir()):
                copy.writelines(decompress(head, chunks, self.source.name))
            yield copy

    def _blocks(self, data: IO[bytes]) -> Iterator[SourceBlock]:
        assert self.source.table
        unit = self._int96_unit(data)
        file = _open(data, unit)
        table = TableBlocks(self.source)
        first = next(file.iter_batches(64, use_threads=False), None)
        chosen = [self._chosen(file.schema_arrow, rows, first) for rows in table.all]
        fields, schema = chosen[0], file.schema_arrow
        empty = pa.record_batch([pa.nulls(0, type_) for type_ in schema.types], schema)
        schema = with_texts(empty, fields, lambda *_: []).schema
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        codec = groups[0].column(0).compression.lower() if groups else "zstd"
        columns, types = tuple(schema.names), ", ".join(map(str, schema.types))
        types += INT96 if unit == "ns" else ""
        head = schema.serialize().to_pybytes()
        self.layout = Layout("parquet", fields, head, columns, types=types, compression=codec)

        total, size = file.metadata.num_rows, sum(group.total_byte_size for group in groups)
        count = min(_MAX_BLOCK_ROWS, 1 + lines.BLOCK_BYTES * total // max(1, size))
        if first := next(file.iter_batches(1, use_threads=False), None):
            self._check_sizes(first, 1)
            count = min(count, 1 + _MAX_BLOCK_BYTES // max(1, _size(first)))
        number = 1
        for batch in file.iter_batches(count, use_threads=False):
            self._check_sizes(batch, number)
            number += len(batch)
            if len(batch):
                for rows, paths in zip(table.all, chosen, strict=True):
                    self._add(rows, batch, paths)
                rest = _serialise(with_texts(batch, fields, lambda _, count: [b""] * count))
                yield table.take(self.layout, self.size * len(batch) / total, rest)
        self.missing = table.main.missing

    def _add(self, rows: RowBlocks, batch: Any, paths: Sequence[str]) -> None:
        """Add a batch's cells, in the order of the fields, and then in that which JSON has."""
        found = list(leaves(batch, paths))
        texts = list(map(self._texts, found))
        if found and len(found) == len(paths) and not any(leaf.is_in_list for leaf in found):
            by_path = dict(zip((leaf.path for leaf in found), texts, strict=True))
            for row in zip(*map(by_path.get, paths), strict=True):
                rows.add_texts(row)
            return
        cells: list[_LeafCell] = []
        for leaf, own in zip(found, texts, strict=True):
            field = next((n for n, name in enumerate(rows.fields) if covers(name, leaf.path)), 0)
            holes = range(len(cells), len(cells) + len(own))
            columns = leaf.rows, repeat(field), leaf.places(), holes, own, *leaf.details()
            cells += map(_LeafCell, *columns)
        cells.sort()
        by_row = {row: list(own) for row, own in groupby(cells, attrgetter("row"))}
        rows.holes = [0] * len(cells)
        for in_row in (by_row.get(row, ()) for row in range(len(batch))):
            for number, cell in enumerate(in_row, rows.cell_count):
                rows.holes[cell.hole] = number
                rows.system_cells += [number] * cell.is_system
            rows.add_texts([cell.text for cell in in_row], [cell.path for cell in in_row])

    def _texts(self, leaf: Leaf) -> list[bytes | None]:
        try:
            return leaf.texts()
        except pa.ArrowInvalid:
            advice = "Leave it out with --skip-field, or write it again as UTF-8."
            raise PrepError(f"{self.source.name}: {leaf.path} is not valid UTF-8", advice) from None

    def _int96_unit(self, data: IO[bytes]) -> str:
        """Return the unit that holds all the INT96 times, which Spark, Hive and Impala write.

        Arrow's default, nanoseconds, silently wraps around outside the years 1677 to 2262.
        """
        coarse = _open(data, "us")
        schema = coarse.schema
        columns = [n for n in range(len(schema)) if schema.column(n).physical_type == "INT96"]
        if not columns:
            return "us"
        has_nanoseconds = is_far = False
        readings = (_each_column(file, columns) for file in (coarse, _open(data, "ns")))
        for micros, nanos in zip(*readings, strict=True):
            # The product wraps around just as the reading does.
            has_nanoseconds |= not pc.multiply(micros, 1000).equals(nanos)
            is_far |= (pc.max(pc.abs(micros)).as_py() or 0) >= 2**63 // 1000
        if has_nanoseconds and is_far:
            problem = "its INT96 times have both nanoseconds and years outside 1677 to 2262"
            advice = "No Arrow type holds both. Write the file again with times in microseconds."
            raise PrepError(f"{self.source.name}: {problem}", advice)
        return "ns" if has_nanoseconds else "us"

    def _check_sizes(self, batch: Any, first_row: int) -> None:
        """Raise for a row that is over the line limit, with all its columns."""
        limit = self.source.max_line_bytes
        if batch.get_total_buffer_size() <= limit or _size(batch) <= limit:
            return
        if not (half := len(batch) // 2):
            problem = f"the row is over {limit:,} bytes long"
            raise self.source.error_at(first_row, problem, "Raise --max-line-bytes.")
        self._check_sizes(batch[:half], first_row)
        self._check_sizes(batch[half:], first_row + half)

    def _chosen(self, schema: Any, rows: RowBlocks, first: Any) -> tuple[str, ...]:
        """Return the paths of the leaves that hold these rows' fields. `first` has a few rows."""
        assert self.source.table
        types, chosen = list(leaf_types(schema)), dict[str, None]()
        paths = [path for path, _ in types]
        for field in rows.fields or ("", *self.source.table.also):
            below = [(path, type_) for path, type_ in types if not field or covers(field, path)]
            if field and not below:
                raise no_such_field(self.source, field, paths)
            for path, type_ in below:
                if field and covers(path, field):
                    self._check_named(field, type_, paths.count(path), rows.is_view)
                elif _is_number(type_):
                    if rows.is_view or not is_read_number(self.source.table.numbers, path):
                        continue
                elif not (type_ in _STRINGS or (type_ in _BINARY and _is_text(first, path))):
                    continue
                chosen[path] = None
        skip = () if rows.is_view else self.source.table.skip
        return tuple(path for path in chosen if not any(covers(name, path) for name in skip))

    def _check_named(self, field: str, type_: Any, count: int, is_view: bool) -> None:
        if count > 1:
            message = f"{self.source.name}: {count} columns are named {field!r}"
            raise UsageError(message, "Rename all but one, as only one would be masked.")
        if not (is_view or type_ in (*_STRINGS, *_BINARY) or _is_number(type_)):
            message = f"{self.source.name}: {field} holds {type_}, not text"
            raise UsageError(message, "Name a column of strings or numbers.")


def _is_number(type_: Any) -> bool:
    return any(
        kind(type_) for kind in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )


def _is_text(batch: Any, path: str) -> bool:
    """Tell whether a binary column starts with text, as the strings of Impala and old Hive do."""
    try:
        return batch is not None and all(leaf.texts() is not None for leaf in leaves(batch, [path]))
    except pa.ArrowInvalid:
        return False


def read_batch(data: bytes) -> Any:
    return pa.ipc.open_stream(data).read_next_batch()


def change_dictionaries(column: Any, change: Callable[[Any], Any]) -> Any:
    """Return a column with `change` applied to each dictionary array in it, at any depth."""
    type_ = column.type
    if pa.types.is_dictionary(type_):
        return change(column)
    if not type_.num_fields or "dictionary<" not in str(type_):
        return column
    if pa.types.is_struct(type_):
        children = [change_dictionaries(child, change) for child in column.flatten()]
        return pa.StructArray.from_arrays(children, fields=list(type_), mask=column.is_null())
    column = pa.concat_arrays([column])  # A slice of lists still has the values of the whole.
    buffers, values = column.buffers(), change_dictionaries(column.values, change)
    return pa.Array.from_buffers(
        type_, len(column), buffers[: type_.num_buffers], children=[values]
    )


def without_unused(column: Any, used: Any = None) -> Any:
    """Return a dictionary array with only the values at the indices `used`, by default its own."""
    used = pc.unique(column.indices).drop_null().sort() if used is None else used
    indices = pc.index_in(column.indices, used).cast(column.type.index_type)
    values = column.dictionary.take(used)
    return pa.DictionaryArray.from_arrays(indices, values, ordered=column.type.ordered)


def is_ordered(types: object) -> bool:
    """Tell whether types include a dictionary whose order has a meaning."""
    return "ordered=1" in str(types)


def _open(data: IO[bytes], int96_unit: str) -> Any:
    return pq.ParquetFile(
        data, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
    )


def _each_column(file: Any, columns: list[int]) -> Iterator[Any]:
    """Yield the values of these leaves of the schema as integers, some of one leaf at a time."""
    for index in columns:
        for batch in file.reader.iter_batches(1 << 16, range(file.num_row_groups), [index], False):
            column = batch.column(0)
            while column.type.num_fields:
                column = column.flatten()[0] if pa.types.is_struct(column.type) else column.values
            yield column.view(pa.int64())


def _size(batch: Any) -> int:
    return sum(change_dictionaries(column, without_unused).nbytes for column in batch.columns)


def _serialise(batch: Any) -> bytes:
    batch = pa.RecordBatch.from_arrays(list(map(_trimmed, batch.columns)), schema=batch.schema)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return bytes(sink.getvalue())


def _trimmed(column: Any) -> Any:
    """Drop the values of other blocks: each is read with the dictionary of its whole row group."""
    small = column if is_ordered(column.type) else change_dictionaries(column, without_unused)
    return small if small is not column and column.nbytes > small.nbytes + _SPARE_BYTES else column
