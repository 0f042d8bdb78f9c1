"""A block under `--store spans`: it is stored without text, and made whole from its source."""

from dataclasses import replace
from typing import Any

import numpy as np

from prep_cli.cache.container import load_verdicts, pack_spans, unpack
from prep_cli.masking.mask import substitute
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.sources.source import SourceBlock
from prep_cli.stages.adapters import dump_rows, hash_lines, load_rows
from prep_cli.system.zstd import decompress
from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.breaks import cut, has_breaks


def pack_without_text(
    masked: MaskedBlock, columns: list[Any], original: bytes, cuts: set[bytes]
) -> bytes:
    """Serialise a block. `cuts` has the `breaks` of each column, whose lines are known by hash."""
    line, start, end, placeholder_id, _ = np.frombuffer(masked.table, "<u4").reshape(5, -1)
    spans = dump_rows(SpanColumns(line, start, end, placeholder_id, ()))["table"]
    cuts = cuts if has_breaks(original) else {b""}  # Without breaks, all give the same lines.
    hashes = [(breaks, hash_lines(cut(original, breaks)).tobytes()) for breaks in sorted(cuts)]
    return pack_spans(masked, spans, columns, hashes)


def unpack_spans(source: SourceBlock, payload: memoryview) -> MaskedBlock:
    fields = unpack(payload)
    entities = load_rows({"table": fields["spans"], "labels": ()})
    assert isinstance(entities, SpanColumns)
    # In place of a label, each entity has its index among these.
    placeholders = unpack(decompress(fields["kinds"]))
    masked = substitute(
        Block(source.data), entities, fields["template"], lambda *_: (placeholders, entities.label)
    )
    masked = replace(masked, mismatched=fields["mismatched"], rest=source.table)
    return replace(masked, **load_verdicts(fields))


def unpack_if_same(original: bytes, payload: memoryview) -> MaskedBlock | None:
    """Do as `unpack_spans`, if these are the lines that the block was made from."""
    for breaks, hashes in unpack(payload)["hashes"]:
        if hash_lines(cut(original, breaks)).tobytes() != hashes:
            return None
    return unpack_spans(SourceBlock(original, b"", 0, 0, 0), payload)


def unpack_hashes(breaks: bytes, payload: memoryview) -> Integers:
    """Return the hash of each of a block's lines, once its rows are cut at `breaks`."""
    hashes = dict(unpack(payload)["hashes"])
    return np.frombuffer(hashes[breaks if breaks in hashes else b""], "<u8")
