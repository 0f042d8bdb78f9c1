"""The reader of Parquet. The other columns are kept as Arrow data, with their types."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from prep_cli.sources import lines
from prep_cli.sources.compression import decompress, peek
from prep_cli.sources.lines import RowBlocks, no_such_field
from prep_cli.sources.source import Layout, Reader, SourceBlock
from prep_cli.system.atomic import writing
from prep_cli.system.storage import storage_of
from preprocessors.errors import PrepError, UsageError, require_extra

require_extra("arrow", "pyarrow")
import pyarrow as pa  # noqa: E402
import pyarrow.compute as pc  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402

_MAX_BLOCK_ROWS = 8192
"""A column of repeated values is far larger than the file says."""

_MAX_BLOCK_BYTES = 256 << 20
"""Of rows like the first, as the file counts a long value once however many rows repeat it."""

_SPARE_BYTES = 16 << 10
"""A block's column may keep this much of a dictionary that its rows do not use."""

INT96 = " (INT96)"
"""Ends `Layout.types` if times have nanoseconds that Spark can read only in that form."""

_STRINGS = pa.string(), pa.large_string(), pa.string_view(), pa.null()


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
        fields, schema, rows = self.source.table.fields, file.schema_arrow, RowBlocks(self.source)
        paths = [self._text_path(schema, field) for field in fields]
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
            texts = [column_at(batch, path).cast(pa.large_string()) for path in paths]
            for path, column in zip(paths, texts, strict=True):
                column.validate(full=True)  # That it is UTF-8.
                batch = with_texts(batch, path, [b""] * len(batch))
            cells = [text.cast(pa.large_binary()).to_pylist() for text in texts]
            for row in zip(*cells, strict=True):
                rows.add_texts(row)
            if rows:
                yield rows.take(self.layout, self.size * len(rows) / total, _serialise(batch))
        self.missing = rows.missing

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

    def _text_path(self, schema: Any, field: str) -> list[str]:
        types = dict(_leaves(schema))
        path = field_path(schema, field)
        if (type_ := types.get(tuple(path))) is None:
            raise no_such_field(self.source, field, list(map(".".join, types)))
        level = schema
        for name in path:
            named = [child.type for child in level if child.name == name]
            if len(named) > 1:
                message = f"{self.source.name}: {len(named)} columns are named {name!r}"
                raise UsageError(message, "Rename all but one, as only one would be masked.")
            level = named[0]
        if (type_.value_type if pa.types.is_dictionary(type_) else type_) not in _STRINGS:
            message = f"{self.source.name}: {field} holds {type_}, not text"
            raise UsageError(message, "Name a column of strings.")
        return path


def field_path(schema: Any, field: str) -> list[str]:
    """Return the names that lead to a field: its own, or else those between its dots."""
    return [field] if field in schema.names else field.split(".")


def column_at(batch: Any, path: Sequence[str]) -> Any:
    column = batch.column(path[0])
    for name in path[1:]:  # Unlike `field`, `flatten` gives null inside a struct that is null.
        column = column.flatten()[column.type.get_field_index(name)]
    return column


def with_texts(batch: Any, path: Sequence[str], texts: list[bytes]) -> Any:
    """Return a batch with these texts in one column. Its type and its nulls stay."""
    replaced = _with_texts(batch.to_struct_array(), path, texts)
    return pa.RecordBatch.from_arrays(replaced.flatten(), schema=batch.schema)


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


def _with_texts(column: Any, path: Sequence[str], texts: list[bytes]) -> Any:
    nulls, type_ = column.is_null(), column.type
    if path:
        children = [
            _with_texts(column.field(index), path[1:], texts)
            if child.name == path[0]
            else column.field(index)
            for index, child in enumerate(type_)
        ]
        return pa.StructArray.from_arrays(children, fields=list(type_), mask=nulls)
    if type_ == pa.null():
        return column
    return pa.array(texts, pa.string(), nulls.to_numpy(zero_copy_only=False)).cast(type_)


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


def _leaves(fields: Any, *parents: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the path and type of each column, and of those inside structs."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, *parents, field.name)
        else:
            yield (*parents, field.name), field.type
