"""One block as a side file stores it: the masked lines, and each preprocessor's own results."""

from typing import Any

from prep_cli.cache.container import from_map, pack, unpack
from prep_cli.masking.masked_block import LineValues, MaskedBlock
from prep_cli.sources.table import Layout, TableData
from prep_cli.system.zstd import compress, decompress


def pack_block(masked: MaskedBlock, columns: list[Any], outputs: dict[str, int]) -> bytes:
    """Serialise a block. `outputs` says which of the dumped `columns` hold its `outputs`."""
    return _pack(
        masked,
        masked=compress(masked.masked),
        kinds=masked.placeholders,
        entities=compress(masked.table),
        values=compress(masked.values),
        columns=columns,
        outputs=outputs,
        table=masked.rest and _dump_table(masked.rest),
    )


def pack_spans(
    masked: MaskedBlock, spans: bytes, columns: list[Any], hashes: list[tuple[bytes, bytes]]
) -> bytes:
    """Serialise a block under `--store spans`. `spans.py` reads it."""
    kinds = compress(pack(masked.placeholders))
    return _pack(masked, kinds=kinds, spans=spans, columns=columns, hashes=hashes)


def _pack(block: MaskedBlock, **fields: Any) -> bytes:
    """Serialise these fields, and those that a block has whether or not its text is stored."""
    fields |= {"template": block.template, "mismatched": block.mismatched}
    if block.title is not None:
        fields["title"] = block.title
    if block.checks:
        fields["dropped"] = compress(block.dropped)
        fields["checks"] = [(name, compress(packed)) for name, packed in block.checks.items()]
    return pack(fields)


def unpack_block(payload: memoryview, entities: bool) -> MaskedBlock:
    """Return the block, whole or only its text."""
    fields = unpack(payload)
    text = decompress(fields["masked"])
    table = decompress(fields["entities"]) if entities else b""
    values = decompress(fields["values"]) if entities else b""
    rest = _load_table(fields["table"]) if entities and fields.get("table") else None
    template, placeholders, mismatched = fields["template"], fields["kinds"], fields["mismatched"]
    verdicts = load_verdicts(fields, entities)
    block = MaskedBlock(
        text, template, placeholders, table, values, mismatched, {}, rest, **verdicts
    )
    for kind in fields["outputs"]:
        block = block.with_output(kind, _output(fields, kind))
    return block


def load_verdicts(fields: dict[str, Any], checks: bool = True) -> dict[str, Any]:
    """Return what the filters have decided, and a title's entities."""
    dropped = decompress(fields["dropped"]) if "dropped" in fields else b""
    verdicts = _checks(fields) if checks else {}
    return {"dropped": dropped, "checks": verdicts, "title": fields.get("title")}


def unpack_columns(payload: memoryview) -> list[Any]:
    """Return only each fingerprint's dumped `Column`."""
    return list(unpack(payload)["columns"])


def unpack_ids(payload: memoryview, sizes_only: bool) -> tuple[LineValues, list[int]]:
    """Return only a block's ids and its mismatched lines, which is several times quicker."""
    fields = unpack(payload)
    return _output(fields, "encoder", sizes_only), fields["mismatched"]


def unpack_dropped(payload: memoryview) -> bytes:
    """Return only a block's `dropped`."""
    return decompress(unpack(payload)["dropped"])


def unpack_checks(payload: memoryview) -> dict[str, bytes]:
    """Return only a block's `checks`."""
    return _checks(unpack(payload))


def unpack_values(number: int, payload: memoryview) -> bytes:
    """Return only the values of one stage's column, end to end."""
    return decompress(unpack(payload)["columns"][number]["data"])


def _checks(fields: dict[str, Any]) -> dict[str, bytes]:
    return {name: decompress(packed) for name, packed in fields.get("checks", ())}


def _output(fields: dict[str, Any], kind: str, sizes_only: bool = False) -> LineValues:
    column = fields["columns"][fields["outputs"][kind]]
    data = b"" if sizes_only else decompress(column["data"])
    return LineValues(data, decompress(column["sizes"]))


def _dump_table(table: TableData) -> dict[str, Any]:
    return table.layout._asdict() | {"rest": compress(table.rest), "holes": compress(table.holes)}


def _load_table(data: dict[str, Any]) -> TableData:
    return TableData(from_map(Layout, data), decompress(data["rest"]), decompress(data["holes"]))
