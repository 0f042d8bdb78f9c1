"""The bytes of a side file: its frame, which is valid msgpack or pickle, and each block's payload.

In a pickle, each part is a bytes object that is pushed and popped, and the index follows STOP.
So `pickle.load` sees only the records, while prep reads only the parts and unpickles nothing.
"""

import os
from collections.abc import Iterable
from typing import Any, TypeVar

import msgpack
import xxhash

from prep_cli.masking.masked_block import LineValues, MaskedBlock, with_blanked_title
from prep_cli.sources.source import Layout, TableData
from prep_cli.system.paths import Hint
from prep_cli.system.zstd import compress, decompress

SIGNATURE = "corpus-prep side file"
VERSION = 3
MAX_HEADER_BYTES = 1 << 20

_SIGNED = b"\x84" + msgpack.packb("signature") + msgpack.packb(SIGNATURE)
_PROTOCOL = b"\x80\x03"
_HEADER_OFFSET = {"msgpack": 0, "pickle": 7}  # The protocol, then BINBYTES and its length.

Stored = TypeVar("Stored")

Fields = dict[str, Any]
"""A block's map, as docs/side-file.md describes it. Its parts are still compressed."""


class MalformedError(Exception):
    """The error for bytes that are not what prep wrote."""


def pack(value: object) -> bytes:
    # File names need not be valid Unicode.
    return bytes(msgpack.packb(value, unicode_errors="surrogateescape"))


def unpack(data: bytes | memoryview) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogateescape")


def from_map(cls: type[Stored], data: dict[str, Any], **given: Any) -> Stored:
    """Make a dataclass or named tuple of a map's values, but for the fields that are `given`.

    Arrays become tuples, other keys are ignored, and a field that the map lacks has its default.
    `msgspec.convert` does this too, but importing it would slow a cache hit by 7%.
    """
    for name in cls.__annotations__:
        if name in data and name not in given:
            value = data[name]
            given[name] = tuple(value) if type(value) is list else value
    return cls(**given)


def checksum(data: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(data)


def seal(fields: dict[str, Any]) -> bytes:
    """Pack a map whose last eight bytes are the checksum of all before them."""
    body = pack(fields | {"checksum": bytes(8)})[:-8]
    return body + xxhash.xxh3_64_digest(body)


def unseal(data: bytes) -> Any:
    if xxhash.xxh3_64_digest(data[:-8]) != data[-8:]:
        raise MalformedError
    return unpack(data)


def head(format: str, pipeline: dict[str, Any]) -> bytes:
    sealed = seal({"signature": SIGNATURE, "version": VERSION, "pipeline": pipeline})
    return _wrap_head(format, sealed)


def read_head(format: str, data: bytes) -> tuple[dict[str, Any], int]:
    """Return the header with which `data` begins, and where the first block starts."""
    # Skipping allocates nothing, whatever lengths a damaged header claims.
    unpacker = msgpack.Unpacker()
    unpacker.feed(data[_HEADER_OFFSET[format] :])
    try:
        unpacker.skip()
    except (ValueError, msgpack.UnpackException):
        raise MalformedError from None
    sealed = data[_HEADER_OFFSET[format] :][: unpacker.tell()]
    if not data.startswith(wrapped := _wrap_head(format, sealed)):
        raise MalformedError
    return unseal(sealed), len(wrapped)


def frame(format: str, payload: bytes, records: Iterable[tuple[Any, ...]]) -> bytes:
    if format == "msgpack":
        return payload
    import pickle

    # Protocol 3 numbers its memo explicitly. Later ones count it, and then go wrong if spliced.
    appends = pickle.dumps(list(records), 3).removeprefix(_PROTOCOL + b"]q\x00")[:-1]
    return _hidden(payload) + appends


def fields_of(format: str, frame: bytes) -> Fields:
    size = int.from_bytes(frame[1:5], "little")
    fields: Fields = unpack(frame if format == "msgpack" else memoryview(frame)[5 : 5 + size])
    return fields


def stop(format: str) -> bytes:
    """Return what stands between the last block and the index."""
    return b"." if format == "pickle" else b""


def trailer(format: str, index_size: int) -> bytes:
    return pack([index_size.to_bytes(8, "little"), format[:1], SIGNATURE])


TRAILER_BYTES = len(trailer("msgpack", 0))


def read_trailer(data: bytes) -> tuple[str, int] | None:
    """Return the format and the index's size, if these last bytes of a file are a trailer."""
    index_size = int.from_bytes(data[3:11], "little")
    formats = (name for name in _HEADER_OFFSET if data == trailer(name, index_size))
    return next(((name, index_size) for name in formats), None)


def signed_format(data: bytes) -> str | None:
    """Name the format if a file begins as a side file does, as far as it goes."""
    if _SIGNED.startswith(data[: len(_SIGNED)]):
        return "msgpack"
    if (_PROTOCOL + b"B").startswith(data[:3]) and _SIGNED.startswith(data[7:][: len(_SIGNED)]):
        return "pickle"
    return None


def _wrap_head(format: str, sealed: bytes) -> bytes:
    return sealed if format == "msgpack" else _PROTOCOL + _hidden(sealed) + b"]"


def _hidden(data: bytes) -> bytes:
    return b"B" + len(data).to_bytes(4, "little") + data + b"0"


LineHashes = list[tuple[bytes, bytes]]
"""For each way to cut a block's rows, the bytes that it cuts at, and the hash of each line."""

SAMPLES = b"samples"
"""The purpose for which an index entry's samples are veiled. That of `LineHashes` is their cut."""


def user_secret() -> bytes:
    """Return this user's key for `veil`. Losing it costs only the reuse of an edited block."""
    hint, new = Hint(os.sep, "secret"), os.urandom(32)
    if not hint.load():
        hint.save(new, replace=False)
    return hint.load() or new


def veil(secret: bytes, block_key: bytes, purpose: bytes, hashes: bytes) -> bytes:
    """Encrypt the hashes of a block's lines, or decrypt them.

    Beside its masked text, a line's plain hash gives a short value away to whoever tries them all.
    """
    from hashlib import shake_128

    pad = shake_128(secret + block_key + purpose).digest(len(hashes))
    return (int.from_bytes(hashes) ^ int.from_bytes(pad)).to_bytes(len(hashes))


def pack_block(
    masked: MaskedBlock, columns: list[Any], outputs: dict[str, int], hashes: LineHashes | None
) -> bytes:
    """Serialise a block. `outputs` says which of the dumped `columns` hold its `outputs`.

    Under `--store masked`, it has `hashes` in place of its values.
    """
    rest = masked.rest
    if rest and hashes and masked.title:
        rest = rest._replace(layout=with_blanked_title(rest.layout, masked.title))
    return _pack(
        masked,
        masked=compress(masked.masked),
        kinds=masked.placeholders,
        entities=compress(masked.table),
        **({"hashes": hashes} if hashes else {"values": compress(masked.values)}),
        columns=columns,
        outputs=outputs,
        table=rest and _dump_table(rest),
    )


def pack_spans(masked: MaskedBlock, spans: bytes, columns: list[Any], hashes: LineHashes) -> bytes:
    """Serialise a block under `--store spans`. `spans.py` reads it."""
    kinds = compress(pack(masked.placeholders))
    return _pack(masked, kinds=kinds, spans=spans, columns=columns, hashes=hashes)


def _pack(block: MaskedBlock, **fields: Any) -> bytes:
    """Serialise these fields, and those that a block has whether or not its text is stored."""
    fields |= {"template": block.template, "mismatched": block.mismatched}
    if "hashes" in fields:
        fields["digest"] = xxhash.xxh3_128_digest(block.values)
    if block.title is not None:
        fields["title"] = block.title
    if block.checks:
        fields["dropped"] = compress(block.dropped)
        fields["checks"] = [(name, compress(packed)) for name, packed in block.checks.items()]
    return pack(fields)


def load_block(fields: Fields, entities: bool = True) -> MaskedBlock:
    """Return the block as far as it is stored, or only its text."""
    text = decompress(fields["masked"])
    table = decompress(fields["entities"]) if entities else b""
    values = decompress(fields["values"]) if entities and "values" in fields else b""
    rest = _load_table(fields["table"]) if entities and fields.get("table") else None
    template, placeholders, mismatched = fields["template"], fields["kinds"], fields["mismatched"]
    verdicts = load_verdicts(fields, entities)
    block = MaskedBlock(
        text, template, placeholders, table, values, mismatched, {}, rest, **verdicts
    )
    for kind in fields["outputs"]:
        block = block.with_output(kind, load_output(fields, kind))
    return block


def load_verdicts(fields: Fields, checks: bool = True) -> dict[str, Any]:
    """Return what the filters have decided, and a title's entities."""
    dropped = decompress(fields["dropped"]) if "dropped" in fields else b""
    verdicts = load_checks(fields) if checks else {}
    return {"dropped": dropped, "checks": verdicts, "title": fields.get("title")}


def load_checks(fields: Fields) -> dict[str, bytes]:
    return {name: decompress(packed) for name, packed in fields.get("checks", ())}


def load_output(fields: Fields, kind: str, sizes_only: bool = False) -> LineValues:
    column = fields["columns"][fields["outputs"][kind]]
    data = b"" if sizes_only else decompress(column["data"])
    return LineValues(data, decompress(column["sizes"]))


def _dump_table(table: TableData) -> dict[str, Any]:
    parts = {"rest": table.rest, "holes": table.holes}
    if table.paths:
        parts["paths"] = table.paths
    if table.spellings:
        parts["spellings"] = pack([*table.spellings.items()])
    return table.layout._asdict() | {name: compress(part) for name, part in parts.items()}


def _load_table(data: dict[str, Any]) -> TableData:
    rest, holes, paths = (
        decompress(data[n]) if n in data else b"" for n in ("rest", "holes", "paths")
    )
    spellings = dict(unpack(decompress(data["spellings"]))) if "spellings" in data else {}
    return TableData(from_map(Layout, data), rest, holes, paths, spellings)
