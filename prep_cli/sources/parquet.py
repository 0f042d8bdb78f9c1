"""The reader of Parquet. The other columns are kept as Arrow data, with their types."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter
from typing import IO, Any

from prep_cli.sources import lines
from prep_cli.sources.compression import decompress, peek
from prep_cli.sources.rows import RowBlocks, TableReader, covers, is_read_number, no_such_field
from prep_cli.sources.source import Layout, SourceBlock
from prep_cli.system.atomic import writing
from prep_cli.system.storage import storage_of
from preprocessors.errors import PrepError, UsageError, require_extra

require_extra("arrow", "pyarrow")
import pyarrow as pa  # noqa: E402
import pyarrow.compute as pc  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402

from prep_cli.sources.arrow import (  # noqa: E402
    Leaf,
    LeafCell,
    change_dictionaries,
    is_ordered,
    leaves,
    with_texts,
    without_unused,
)

_MAX_BLOCK_ROWS = 8192
"""A limit, as a column of repeated values is far larger in memory than the file says."""

_MAX_BLOCK_BYTES = 256 << 20
"""A limit on a block of rows like the first. The file counts a repeated long value only once."""

_SPARE_BYTES = 16 << 10
"""A block's column may keep this much of a dictionary that its rows do not use."""

INT96 = " (INT96)"
"""Ends `Layout.types` if times have nanoseconds that Spark can read only in that form."""

_STRINGS = pa.string(), pa.large_string(), pa.string_view(), pa.null()
_BINARY = pa.binary(), pa.large_binary(), pa.binary_view()


class ParquetReader(TableReader):
    """A reader of one Parquet file, a batch of rows at a time."""

    def _row_blocks(self) -> Iterator[SourceBlock]:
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
        unit = self._int96_unit(data)
        file = _open(data, unit)
        schema, first = file.schema_arrow, next(file.iter_batches(64, use_threads=False), None)
        empty = pa.record_batch([pa.nulls(0, type_) for type_ in schema.types], schema)
        chosen = [self._chosen(empty, rows, first) for rows in self._buffers]
        fields = chosen[0]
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
        for batch in filter(len, file.iter_batches(count, use_threads=False)):
            self._check_sizes(batch, number)
            number += len(batch)
            for rows, paths in zip(self._buffers, chosen, strict=True):
                self._add(rows, batch, paths)
            rest = _serialise(with_texts(batch, fields, lambda _, count: [b""] * count))
            yield self._take(self.size * len(batch) / total, rest)

    def _add(self, rows: RowBlocks, batch: Any, paths: Sequence[str]) -> None:
        """Add a batch's cells, in the order of the fields, and within each as JSON would."""
        found = list(leaves(batch, paths))
        texts = list(map(self._texts, found))
        if found and len(found) == len(paths) and not any(leaf.is_in_list for leaf in found):
            by_path = dict(zip((leaf.path for leaf in found), texts, strict=True))
            for row in zip(*map(by_path.get, paths), strict=True):
                rows.add_texts(row)
            return
        cells: list[LeafCell] = []
        for leaf, own in zip(found, texts, strict=True):
            covering = (n for n, name in enumerate(rows.table.fields) if covers(name, leaf.path))
            cells += leaf.cells(next(covering, 0), len(cells), own)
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

    def _chosen(self, empty: Any, rows: RowBlocks, first: Any) -> tuple[str, ...]:
        """Return the paths of the leaves that hold these rows' fields. `first` has a few rows."""
        types = [(leaf.path, leaf.type) for leaf in leaves(empty)]
        table, chosen = rows.table, dict[str, None]()
        paths = [path for path, _ in types]
        for field in table.fields or ("", *table.also):
            below = [(path, type_) for path, type_ in types if not field or covers(field, path)]
            if field and not below:
                raise no_such_field(self.source, field, paths)
            for path, type_ in below:
                if is_named := field and covers(path, field):
                    self._check_named(field, type_, paths.count(path), rows.is_view)
                is_read = _is_number(type_) and is_read_number(table.numbers, path)
                if is_named or is_read or _is_text(type_, first, path):
                    chosen[path] = None
        rows.unseen.clear()  # The schema has every field.
        return tuple(path for path in chosen if not any(covers(name, path) for name in table.skip))

    def _check_named(self, field: str, type_: Any, count: int, is_view: bool) -> None:
        if count > 1:
            message = f"{self.source.name}: {count} columns are named {field!r}"
            raise UsageError(message, "Rename all but one, as only one would be masked.")
        if not (is_view or type_ in (*_STRINGS, *_BINARY) or _is_number(type_)):
            message = f"{self.source.name}: {field} holds {type_}, not text"
            raise UsageError(message, "Name a column of strings or numbers.")


def _is_number(type_: Any) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(is_kind(type_) for is_kind in kinds)


def _is_text(type_: Any, batch: Any, path: str) -> bool:
    """Tell whether a leaf has strings, or bytes that start with text, as Impala and Hive write."""
    if type_ not in _BINARY or batch is None:
        return type_ in _STRINGS
    try:
        return all(leaf.texts() is not None for leaf in leaves(batch, [path]))
    except pa.ArrowInvalid:
        return False


def _open(data: IO[bytes], int96_unit: str) -> Any:
    return pq.ParquetFile(
        data, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
    )


def _each_column(file: Any, columns: list[int]) -> Iterator[Any]:
    """Yield the values of these leaves of the schema as integers, some of one leaf at a time."""
    for index in columns:
        for batch in file.reader.iter_batches(1 << 16, range(file.num_row_groups), [index], False):
            yield from (leaf.values.view(pa.int64()) for leaf in leaves(batch))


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
