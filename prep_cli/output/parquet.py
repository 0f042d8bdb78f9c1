"""Parquet: a source's rows filled with new text, and the export of records."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prep_cli.cache.manifest import Manifest
from prep_cli.dataset.dataset import Dataset, SelectedRows, side_manifests
from prep_cli.dataset.reading import Order
from prep_cli.dataset.selection import Ragged
from prep_cli.masking.masked_block import MaskedBlock, integers
from prep_cli.masking.placeholders import NONE
from prep_cli.sources.arrow import change_dictionaries, is_ordered, with_texts, without_unused
from prep_cli.sources.parquet import INT96
from prep_cli.sources.source import Layout, Partition, TableData, distinct_names
from prep_cli.system.atomic import spooled
from preprocessors.breaks import decode_lines, with_newlines
from preprocessors.errors import PrepError, UsageError

_GROUP_BYTES = 16 << 20
_CODECS = ("snappy", "gzip", "brotli", "lz4", "zstd")
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


def fill_batch(table: TableData, cells: list[bytes]) -> list[tuple[Any, int]]:
    """Return a block's rows with these cells, which has each field of each row."""
    fields, in_holes = table.layout.fields, map(cells.__getitem__, integers(table.holes))

    def texts(path: str, count: int) -> list[bytes]:
        own = islice(in_holes, count) if table.paths else cells[fields.index(path) :: len(fields)]
        return list(map(with_newlines, own))

    batch = with_texts(pa.ipc.open_stream(table.rest).read_next_batch(), fields, texts)
    return [(batch, row) for row in range(len(batch))]


def with_constants(rows: list[tuple[Any, int]], partition: Partition) -> list[tuple[Any, int]]:
    """Return the rows with more columns of strings, each of one value."""
    batches = {id(batch): batch for batch, _ in rows}
    for name, value in partition.items():
        for key, batch in batches.items():
            column = pa.repeat(pa.scalar(value, pa.string()), len(batch))
            batches[key] = batch.append_column(name, column)
    return [(batches[id(batch)], index) for batch, index in rows]


def widened_head(head: bytes, names: Sequence[str]) -> bytes:
    """Return a serialised schema with more columns of strings."""
    schema = pa.ipc.read_schema(pa.py_buffer(head))
    fields, metadata = [pa.field(name, pa.string()) for name in names], schema.metadata or {}
    if _SPARK_SCHEMA in metadata:  # Spark sees only the columns that this lists.
        spark = json.loads(metadata[_SPARK_SCHEMA])
        spark["fields"] += [
            {"name": field.name, "type": "string", "nullable": True, "metadata": {}}
            for field in fields
        ]
        metadata[_SPARK_SCHEMA] = json.dumps(spark)
    if pandas := schema.pandas_metadata:  # It may list them, with types that strings do not fit.
        pandas["columns"] = [column for column in pandas["columns"] if column["name"] not in names]
        metadata[b"pandas"] = json.dumps(pandas)
    return bytes(pa.schema([*schema, *fields], metadata).serialize())


def parquet_values(rows: list[tuple[Any, int]]) -> list[dict[str, Any]]:
    """Return each row's values by name. A time with nanoseconds is text."""
    batches, order = _gather(rows)
    values = [row for batch in batches for row in _values(batch.to_struct_array())]
    return list(map(values.__getitem__, order))


def _gather(rows: list[tuple[Any, int]]) -> tuple[list[Any], list[int]]:
    """Return the rows of each batch together, and where among those each given row is."""
    places: dict[int, list[int]] = {}
    for place, (batch, _) in enumerate(rows):
        places.setdefault(id(batch), []).append(place)
    batches = [_take(rows[own[0]][0], [rows[n][1] for n in own]) for own in places.values()]
    moved = list(chain.from_iterable(places.values()))
    return batches, sorted(range(len(rows)), key=moved.__getitem__)


def _take(batch: Any, indices: list[int]) -> Any:
    first, count = indices[0], len(indices)
    if indices == list(range(first, first + count)):
        return batch.slice(first, count)
    try:
        return batch.take(indices)
    except pa.ArrowNotImplementedError:  # For string views.
        whole = batch.to_struct_array()
        taken = pa.concat_arrays([whole[index : index + 1] for index in indices])
        return pa.RecordBatch.from_arrays(taken.flatten(), schema=batch.schema)


def _values(column: Any) -> list[Any]:
    """Do as `to_pylist`, which loses a column of a repeated name and needs pandas for times."""
    type_, items = column.type, list[Any]()
    if pa.types.is_struct(type_):
        names = distinct_names([field.name for field in type_])
        rows = zip(*map(_values, column.flatten()), strict=True)
        items = [dict(zip(names, row, strict=True)) for row in rows]
    elif pa.types.is_map(type_):
        maps = _values(column.view(pa.list_(type_.field(0))))
        return [pairs and [tuple(pair.values()) for pair in pairs] for pairs in maps]
    elif type_.num_fields:
        inner = iter(_values(column.flatten()))
        items = [list(islice(inner, n or 0)) for n in pc.list_value_length(column).to_pylist()]
    else:
        return _times(column) if getattr(type_, "unit", "") == "ns" else list(column.to_pylist())
    for index in pc.indices_nonzero(column.is_null()).to_pylist():
        items[index] = None
    return items


def _times(column: Any) -> list[Any]:
    """Return timestamps, times or durations in nanoseconds, of which Python's have none."""
    type_, counts = column.type, column.view(pa.int64()).to_pylist()
    is_duration = pa.types.is_duration(type_)
    if pa.types.is_timestamp(type_):
        coarse = pa.timestamp("us", type_.tz)
    else:
        coarse = pa.duration("us") if is_duration else pa.time64("us")
    values = pa.array([n and n // 1000 for n in counts], pa.int64()).view(coarse).to_pylist()

    def spell(value: Any, count: int) -> str:
        """Write it as msgspec writes the others, with three more digits."""
        if is_duration:
            days, rest = divmod(abs(count), 86_400 * 10**9)
            seconds = f"T{rest // 10**9}.{rest % 10**9:09}S"
            return "-" * (count < 0) + (f"P{days}D" if days else "P") + seconds
        whole, _, ending = msgspec.to_builtins(value.replace(microsecond=1)).partition(".")
        return f"{whole}.{count % 10**9:09}{ending[6:]}"

    pairs = zip(values, counts, strict=True)
    return [spell(value, count) if count and count % 1000 else value for value, count in pairs]


def write_parquet_rows(layout: Layout, chunks: Iterable[list[Any]], file: IO[bytes]) -> None:
    """Write rows. A dictionary holds no value but theirs, as the others' rows were left out."""
    schema = pa.ipc.read_schema(pa.py_buffer(layout.head))
    codec = layout.compression if layout.compression in _CODECS else "none"
    batches: Iterable[Any] = map(_joined, filter(None, chunks))
    if is_ordered(layout.types):
        batches = _with_written_categories(batches)
    tables = (pa.Table.from_batches([batch], schema) for batch in batches)
    write_tables(tables, schema, file, codec, int96=layout.types.endswith(INT96))


def _joined(rows: list[tuple[Any, int]]) -> Any:
    """Return the rows as one batch. Only an ordered dictionary still has other rows' values."""
    batches, order = _gather(rows)
    batches = [_changed(b, lambda c: c if c.type.ordered else without_unused(c)) for b in batches]
    if len(batches) == 1:
        return batches[0]
    try:
        joined = pa.concat_arrays([batch.to_struct_array() for batch in batches])
    except pa.ArrowInvalid as error:  # As for more values than a dictionary's indices can count.
        problem = f"the shuffled rows do not fit the types of their columns: {error}"
        raise PrepError(problem, "Use --output-dir, or leave out --shuffle.") from None
    return _take(pa.RecordBatch.from_arrays(joined.flatten(), schema=batches[0].schema), order)


def _with_written_categories(batches: Iterable[Any]) -> Iterator[Any]:
    """Give ordered dictionaries the values of all the rows, as readers take the first's order."""
    written = set()

    def note(column: Any) -> Any:
        if column.type.ordered:
            written.update(without_unused(column).dictionary.to_pylist())
        return column

    def keep(column: Any) -> Any:
        if not column.type.ordered:
            return column
        used = [n for n, value in enumerate(column.dictionary.to_pylist()) if value in written]
        return without_unused(column, pa.array(used, column.type.index_type))

    with spooled(_changed(batch, note) for batch in batches) as again:
        yield from (_changed(batch, keep) for batch in again)


def _changed(batch: Any, change: Callable[[Any], Any]) -> Any:
    columns = [change_dictionaries(column, change) for column in batch.columns]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def write_tables(
    tables: Iterable[Any], schema: Any, file: IO[bytes], codec: str = "zstd", *, int96: bool = False
) -> None:
    """Write Arrow tables as one Parquet file, gathered into row groups of a useful size."""
    waiting: list[Any] = []
    size = 0
    with pq.ParquetWriter(
        file, schema, compression=codec, use_deprecated_int96_timestamps=int96
    ) as writer:
        for table in tables:
            waiting.append(table.combine_chunks())
            if (size := size + waiting[-1].nbytes) > _GROUP_BYTES:
                writer.write_table(_row_group(waiting))
                waiting, size = [], 0
        if waiting:
            writer.write_table(_row_group(waiting))


def _row_group(tables: list[Any]) -> Any:
    """Join tables. Without one dictionary for a column, Arrow would write each value in full."""
    table = pa.concat_tables(tables)
    with suppress(pa.ArrowInvalid):  # There are too many values for the type of the indices.
        return table.unify_dictionaries()
    return table


def write_parquet(
    dataset: Dataset,
    order: Order,
    names: Sequence[Sequence[str]],
    file: IO[bytes],
    masked_only: bool,
) -> int:
    """Write the records, and return how many rows. `names` has the sources of each group."""
    schemas = {
        _schema(side_manifests(group), len(names) > 1, masked_only) for group in dataset.groups
    }
    if len(schemas) > 1:
        raise UsageError("the sources' records have different fields", "Export each on its own.")
    (schema,), rows = schemas, 0

    def read(block: int) -> Any:
        nonlocal rows
        rows += len((selected := dataset.selected(block)).rows)
        return _table(selected, names[selected.group][0], schema)

    def join(tables: list[Any]) -> tuple[int, Any]:
        return len(table := pa.concat_tables(tables).combine_chunks()), table.take

    write_tables(order.arrange(dataset, read, join), schema, file)
    return rows


def _schema(sides: list[Manifest], named: bool, masked_only: bool) -> Any:
    fields = {"source": pa.string()} if named else {}
    fields |= {"line": pa.int64()} | ({"mismatched": pa.bool_()} if len(sides) > 1 else {})
    entity = {"start": pa.int32(), "end": pa.int32(), "label": pa.string(), "text": pa.string()}
    entity = ({"label": pa.string()} if masked_only else entity) | {"placeholder": pa.string()}
    for side, manifest in enumerate(sides):
        kinds = {fingerprint.kind for fingerprint in manifest.active}
        masks = "extractor" in kinds and manifest.header.config.placeholder != NONE
        if masked_only and not (masks or "plain" in kinds):
            advice = "Give it an extractor, as in -p rules, or pass --with-originals."
            raise UsageError("this pipeline masks nothing, so its text is the original", advice)
        columns = {"text": pa.string()}
        if "plain" not in kinds:
            columns["entities"] = pa.list_(pa.struct(entity))
        elif not masked_only:
            columns["entities"] = pa.string()
        columns |= {} if masked_only else {"original": pa.string()}
        columns |= {"ids": pa.list_(pa.int32())} if manifest.encoder else {}
        fields |= {_name(field, side): type_ for field, type_ in columns.items()}
    return pa.schema(fields)


def _name(field: str, side: int) -> str:
    return f"{field}_{side + 1}" if side else field


def _table(selected: SelectedRows, source: str, schema: Any) -> Any:
    name = source.encode(errors="backslashreplace").decode()
    columns = {
        "source": pa.repeat(name, len(selected.rows)),
        "line": pa.array(selected.rows + selected.first_line),
        "mismatched": pa.array(selected.mismatched),
    }
    for side, parts in enumerate(selected.sides):
        for field in "text", "entities", "original", "ids":
            if (key := _name(field, side)) in schema.names:
                type_ = schema.field(key).type
                arrays = [_column(part.block, field, type_)[part.rows] for part in parts]
                columns[key] = pa.concat_arrays(arrays).take(selected.rows)
    return pa.table([columns[key] for key in schema.names], schema=schema)


def _column(block: MaskedBlock, field: str, type_: Any) -> Any:
    """Return one field of all a block's records."""
    if field == "entities":
        return _entities(block, type_)
    if field == "ids":
        ids = Ragged.of(block.outputs["encoder"])
        offsets = np.r_[ids.starts, len(ids.values)].astype(np.int32)
        return pa.ListArray.from_arrays(offsets, ids.values)
    return pa.array(decode_lines(block.text if field == "text" else block.original()), type_)


def _entities(block: MaskedBlock, type_: Any) -> Any:
    if (plain := block.plain_entities()) is not None:
        return pa.array(plain, type_)
    line, start, end, index, _ = map(np.asarray, block.entities)
    fields = {
        "start": pa.array(start, pa.int32()),
        "end": pa.array(end, pa.int32()),
        "label": pa.array([label for label, _ in block.placeholders], pa.string()).take(index),
        "placeholder": pa.array([name for _, name in block.placeholders], pa.string()).take(index),
    }
    wanted = list(type_.value_type)
    if any(field.name == "text" for field in wanted):  # Only then is the source needed.
        fields["text"] = pa.array(block.values.split(b"\n")[: len(line)], pa.string())
    rows = pa.StructArray.from_arrays([fields[field.name] for field in wanted], fields=wanted)
    offsets = np.searchsorted(line, np.arange(block.line_count + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, rows)
