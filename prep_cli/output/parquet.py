"""Export records as Parquet."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa

from prep_cli.cache.manifest import Manifest
from prep_cli.dataset.dataset import BlockSlice, Dataset, SelectedRows, side_manifests
from prep_cli.dataset.selection import Ragged
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.placeholders import NONE
from prep_cli.output.parquet_rows import write_tables
from preprocessors.breaks import decode_lines
from preprocessors.errors import UsageError


def write_parquet(
    dataset: Dataset, names: Sequence[Sequence[str]], file: IO[bytes], *, masked_only: bool
) -> int:
    """Write the records, and return how many rows. `names` has the sources of each group."""
    schemas = {
        _schema(side_manifests(group), len(names) > 1, masked_only) for group in dataset.groups
    }
    if len(schemas) > 1:
        raise UsageError("the sources' records have different fields", "Export each on its own.")
    (schema,), rows = schemas, 0

    def tables() -> Iterator[Any]:
        nonlocal rows
        for selected in map(dataset.selected, range(len(dataset.blocks))):
            rows += len(selected.rows)
            yield _table(selected, names[selected.group][0], schema)

    write_tables(tables(), schema, file)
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
            advice = "Give it an extractor, as in -p rules, and a placeholder."
            raise UsageError("--masked-only: this pipeline masks nothing", advice)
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
        for field, make in _MAKERS.items():
            if (key := _name(field, side)) in schema.names:
                arrays = map(partial(_column, make, schema.field(key).type), parts)
                columns[key] = pa.concat_arrays(list(arrays)).take(selected.rows)
    return pa.table([columns[key] for key in schema.names], schema=schema)


def _column(make: Any, type_: Any, part: BlockSlice) -> Any:
    return make(part.block, type_)[part.rows]


def _strings(data: bytes, type_: Any) -> Any:
    return pa.array(decode_lines(data), type_)


def _entities(block: MaskedBlock, type_: Any) -> Any:
    if (plain := block.plain_entities()) is not None:
        return pa.array(plain, type_)
    line, start, end, index, _ = map(np.asarray, block.entities)
    fields = {
        "start": pa.array(start, pa.int32()),
        "end": pa.array(end, pa.int32()),
        "label": pa.array([label for label, _ in block.placeholders], pa.string()).take(index),
        "text": pa.array(block.values.split(b"\n")[: len(line)], pa.string()),
        "placeholder": pa.array([name for _, name in block.placeholders], pa.string()).take(index),
    }
    wanted = list(type_.value_type)
    rows = pa.StructArray.from_arrays([fields[field.name] for field in wanted], fields=wanted)
    offsets = np.searchsorted(line, np.arange(block.line_count + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, rows)


def _ids(block: MaskedBlock, _: Any) -> Any:
    ids = Ragged.of(block.outputs["encoder"])
    offsets = np.r_[ids.starts, len(ids.values)].astype(np.int32)
    return pa.ListArray.from_arrays(offsets, ids.values)


_MAKERS = {
    "text": lambda block, type_: _strings(block.text, type_),
    "entities": _entities,
    "original": lambda block, type_: _strings(block.original(), type_),
    "ids": _ids,
}
