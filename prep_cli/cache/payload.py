"""One block as a side file stores it: the masked lines, and each preprocessor's own results."""

from typing import Any

from prep_cli.cache.container import pack, unpack
from prep_cli.masking.masked_block import LineValues, MaskedBlock
from prep_cli.sources.table import Layout, TableData
from prep_cli.system.zstd import compress, decompress


def pack_block(masked: MaskedBlock, columns: list[Any], outputs: dict[str, int]) -> bytes:
    """Serialise a block. `outputs` says which of the dumped `columns` hold its `outputs`."""
    return pack(
        _dump_verdicts(masked)
        | {
            "masked": compress(masked.masked),
            "template": masked.template,
            "kinds": masked.placeholders,
            "entities": compress(masked.table),
            "values": compress(masked.values),
            "mismatched": masked.mismatched,
            "columns": columns,
            "outputs": outputs,
            "table": masked.rest and _dump_table(masked.rest),
        }
    )


def pack_spans(
    masked: MaskedBlock, spans: bytes, columns: list[Any], hashes: list[tuple[bytes, bytes]]
) -> bytes:
    """Serialise a block under `--store spans`. `spans.py` reads it."""
    return pack(
        _dump_verdicts(masked)
        | {
            "template": masked.template,
            "kinds": compress(pack(masked.placeholders)),
            "spans": spans,
            "mismatched": masked.mismatched,
            "columns": columns,
            "hashes": hashes,
        }
    )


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


def _dump_verdicts(masked: MaskedBlock) -> dict[str, Any]:
    """Return the fields that hold what the filters have decided, and a title's entities."""
    checks = [(name, compress(packed)) for name, packed in masked.checks.items()]
    title = {} if masked.title is None else {"title": masked.title}
    return title | ({"dropped": compress(masked.dropped), "checks": checks} if checks else {})


def load_verdicts(fields: dict[str, Any], checks: bool = True) -> dict[str, Any]:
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
    layout = table.layout
    return {
        "format": layout.format,
        "fields": layout.fields,
        "head": layout.head,
        "columns": layout.columns,
        "delimiter": layout.delimiter,
        "types": layout.types,
        "compression": layout.compression,
        "rest": compress(table.rest),
        "holes": compress(table.holes),
    }


def _load_table(data: dict[str, Any]) -> TableData:
    layout = Layout(
        data["format"],
        tuple(data["fields"]),
        data["head"],
        tuple(data["columns"]),
        data["delimiter"],
        data["types"],
        data["compression"],
    )
    return TableData(layout, decompress(data["rest"]), decompress(data["holes"]))
