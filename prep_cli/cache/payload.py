"""One block as a side file stores it: the masked lines, and each preprocessor's own results."""

import threading
from typing import Any

import zstandard

from prep_cli.cache.container import MalformedError, pack, unpack
from prep_cli.masking.masked_block import LineValues, MaskedBlock

_MAX_RATIO = 1 << 15  # Four bytes of zstd expand to at most 128 KB.

# Level 1's search with a larger table: no slower to write, smaller, and quicker to read.
_PARAMETERS = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=20, hash_log=16, min_match=7
)


class _Codecs(threading.local):
    """A context is costly to make, and cannot be shared between threads."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(compression_params=_PARAMETERS)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def compress(data: bytes) -> bytes:
    return _codecs.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(data) <= len(data) * _MAX_RATIO:
            raise MalformedError
        return _codecs.decompressor.decompress(data)
    except zstandard.ZstdError:
        raise MalformedError from None


def pack_block(masked: MaskedBlock, columns: list[Any], outputs: dict[str, int]) -> bytes:
    """`outputs` says which of the dumped `columns` hold the block's own `outputs`."""
    return pack(
        {
            "masked": compress(masked.masked),
            "template": masked.template,
            "kinds": masked.placeholders,
            "entities": compress(masked.table),
            "values": compress(masked.values),
            "mismatched": masked.mismatched,
            "columns": columns,
            "outputs": outputs,
        }
    )


def unpack_block(payload: memoryview, entities: bool) -> tuple[MaskedBlock, list[Any]]:
    """Return the block, with or without its entities, and a dumped `Column` for each stamp."""
    fields = unpack(payload)
    text = decompress(fields["masked"])
    table, values = (
        decompress(fields[name]) if entities else b"" for name in ("entities", "values")
    )
    outputs = {kind: _output(fields, kind) for kind in fields["outputs"]}
    template, placeholders, mismatched = fields["template"], fields["kinds"], fields["mismatched"]
    return MaskedBlock(text, template, placeholders, table, values, mismatched, outputs), fields[
        "columns"
    ]


def unpack_ids(payload: memoryview, sizes_only: bool) -> tuple[LineValues, list[int]]:
    """Return only a block's ids and its mismatched lines, which is several times quicker."""
    fields = unpack(payload)
    return _output(fields, "encoder", sizes_only), fields["mismatched"]


def _output(fields: dict[str, Any], kind: str, sizes_only: bool = False) -> LineValues:
    column = fields["columns"][fields["outputs"][kind]]
    return LineValues(
        b"" if sizes_only else decompress(column["data"]), decompress(column["sizes"])
    )
