"""The rows of a Parquet source, filled with new text and written with the source's schema."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from prep_cli.sources.parquet import field_path, read_batch, with_texts
from prep_cli.sources.table import Layout, TableData
from preprocessors.breaks import with_newlines

_GROUP_BYTES = 16 << 20
_CODECS = ("snappy", "gzip", "brotli", "lz4", "zstd")


def fill_batch(table: TableData, cells: list[bytes]) -> list[tuple[Any, int]]:
    """Return a block's rows with these cells, which has each field of each row."""
    batch, fields = read_batch(table.rest), table.layout.fields
    for number, field in enumerate(fields):
        texts = list(map(with_newlines, cells[number :: len(fields)]))
        batch = with_texts(batch, field_path(batch.schema, field), texts)
    return [(batch, row) for row in range(len(batch))]


def batches_of(rows: Iterable[tuple[Any, int]]) -> Iterator[Any]:
    """Yield the rows in their order, with as few batches as that takes."""
    for _, group in groupby(rows, key=lambda row: id(row[0])):
        batches, indices = zip(*group, strict=True)
        is_run = indices == tuple(range(indices[0], indices[-1] + 1))
        yield (
            batches[0].slice(indices[0], len(indices)) if is_run else batches[0].take(list(indices))
        )


def write_parquet_rows(layout: Layout, chunks: Iterable[list[Any]], file: IO[bytes]) -> None:
    schema = pa.ipc.read_schema(pa.py_buffer(layout.head))
    tables = (pa.Table.from_batches(batches_of(rows), schema) for rows in chunks)
    codec = layout.compression if layout.compression in _CODECS else "none"
    write_tables(tables, schema, file, codec)


def write_tables(tables: Iterable[Any], schema: Any, file: IO[bytes], codec: str = "zstd") -> None:
    """Write Arrow tables as one Parquet file, gathered into row groups of a useful size."""
    waiting: list[Any] = []
    size = 0
    with pq.ParquetWriter(file, schema, compression=codec) as writer:
        for table in tables:
            waiting.append(table.combine_chunks())
            if (size := size + waiting[-1].nbytes) > _GROUP_BYTES:
                writer.write_table(pa.concat_tables(waiting))
                waiting, size = [], 0
        if waiting:
            writer.write_table(pa.concat_tables(waiting))
