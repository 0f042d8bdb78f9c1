"""The reader of Parquet. The other columns are kept as Arrow data, with their types."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from prep_cli.sources import chunker
from prep_cli.sources.compression import decompress, peek
from prep_cli.sources.rows import RowBlocks, no_such_field
from prep_cli.sources.source import Reader, SourceBlock
from prep_cli.sources.table import Layout
from prep_cli.system.atomic import writing
from prep_cli.system.urls import is_url
from preprocessors.errors import PrepError, UsageError, require_extra

require_extra("arrow", "pyarrow")
import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402

_MAX_BLOCK_ROWS = 8192
"""A column of repeated values is far larger than the file says."""

_STRINGS = pa.string(), pa.large_string(), pa.string_view(), pa.null()


class ParquetReader(Reader):
    """A reader of one Parquet file, a batch of rows at a time."""

    def __iter__(self) -> Iterator[SourceBlock]:
        with self._seekable() as file:
            try:
                yield from self._blocks(pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False))
            except (pa.ArrowException, OSError) as error:
                problem = f"{self.source.name}: it is not valid Parquet: {error}"
                raise PrepError(problem, "Fetch or write the file again.") from None

    def warnings(self) -> dict[str, tuple[int, str]]:
        return {}

    @contextmanager
    def _seekable(self) -> Iterator[IO[bytes]]:
        """Provide the file, or a copy if it is a pipe, remote or compressed."""
        head, chunks = peek(self._read())
        if head.startswith(b"PAR1") and not (self.source.is_stream or is_url(self.source.path)):
            for _ in chunks:  # For the digest.
                pass
            with open(self.source.path, "rb") as file:
                yield file
            return
        with tempfile.TemporaryFile() as copy:
            with writing(tempfile.gettempdir()):
                copy.writelines(decompress(head, chunks, self.source.name))
            yield copy

    def _blocks(self, file: Any) -> Iterator[SourceBlock]:
        assert self.source.table
        fields, schema, rows = self.source.table.fields, file.schema_arrow, RowBlocks(self.source)
        paths = [self._text_path(schema, field) for field in fields]
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        codec = groups[0].column(0).compression.lower() if groups else "zstd"
        columns, types = tuple(schema.names), ", ".join(map(str, schema.types))
        head = schema.serialize().to_pybytes()
        self.layout = Layout("parquet", fields, head, columns, types=types, compression=codec)

        total, size = file.metadata.num_rows, sum(group.total_byte_size for group in groups)
        count = min(_MAX_BLOCK_ROWS, 1 + chunker.BLOCK_BYTES * total // max(1, size))
        for batch in file.iter_batches(count, use_threads=False):
            texts = [column_at(batch, path).cast(pa.large_string()) for path in paths]
            for path, column in zip(paths, texts, strict=True):
                column.validate(full=True)  # That it is UTF-8.
                batch = with_texts(batch, path, [b""] * len(batch))
            for row in zip(
                *(text.cast(pa.large_binary()).to_pylist() for text in texts), strict=True
            ):
                rows.add_texts(row)
            if rows:
                yield rows.take(self.layout, self.size * len(rows) / total, _serialise(batch))
        self.missing = rows.missing

    def _text_path(self, schema: Any, field: str) -> list[str]:
        types = dict(_leaves(schema))
        path = field_path(schema, field)
        if (type_ := types.get(tuple(path))) is None:
            raise no_such_field(self.source, field, list(map(".".join, types)))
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
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return bytes(sink.getvalue())


def _leaves(fields: Any, *parents: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the path and type of each column, and of those inside structs."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, *parents, field.name)
        else:
            yield (*parents, field.name), field.type
