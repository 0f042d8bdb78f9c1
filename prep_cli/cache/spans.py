"""A block that is stored without its values, or without any text, and its source makes whole."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from prep_cli.cache.container import load_verdicts, unpack, unpack_block
from prep_cli.masking.mask import gather_values, substitute
from prep_cli.masking.masked_block import MaskedBlock, Placeholders
from prep_cli.sources.source import SourceBlock
from prep_cli.stages.adapters import dump_rows, hash_lines, load_rows
from prep_cli.system.zstd import decompress
from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.breaks import cut

Unveil = Callable[[bytes, bytes], bytes]
"""Gives one block's stored hashes as they were, given their purpose."""


def dump_spans(masked: MaskedBlock) -> bytes:
    """Return the entities for `pack_spans`, with the index of a placeholder for each label."""
    return bytes(dump_rows(_spans(masked))["table"])


def unpack_with_source(source: SourceBlock, payload: memoryview) -> MaskedBlock:
    fields, lines = unpack(payload), Block(source.data)
    if "masked" in fields:
        masked = unpack_block(payload, entities=True)
        return replace(masked, value_source=values_in(source, masked), rest=source.table)
    entities, placeholders = _stored_spans(fields)
    masked = substitute(
        lines, entities, fields["template"], lambda *_: (placeholders, entities.label)
    )
    masked = replace(masked, mismatched=fields["mismatched"], rest=source.table)
    return replace(masked, **load_verdicts(fields))


def values_in(source: SourceBlock, masked: MaskedBlock) -> bytes:
    return (
        gather_values(Block(source.data), _spans(masked))[2][:-1].tobytes() if masked.table else b""
    )


def unpack_if_same(original: bytes, values: bytes, payload: memoryview) -> MaskedBlock | None:
    """Return a block's entities and drops, if it had these values. Its text is not to be used."""
    fields = unpack(payload)
    if "digest" not in fields:  # In format 2, only the same lines show that.
        is_same = all(hash_lines(cut(original, at)).tobytes() == h for at, h in fields["hashes"])
        return unpack_with_source(SourceBlock(original, b"", 0, 0, 0), payload) if is_same else None
    if fields["digest"] != xxh3_128_digest(values):
        return None
    if "masked" in fields:
        return replace(unpack_block(payload, entities=True), value_source=values)
    spans, placeholders = _stored_spans(fields)
    table = np.array([spans.line, spans.start, spans.end, spans.label, spans.start], "<u4")
    block = MaskedBlock(original, "", placeholders, table.tobytes(), values)
    return replace(block, **load_verdicts(fields))


def _stored_spans(fields: dict[str, Any]) -> tuple[SpanColumns, Placeholders]:
    """Return the entities. In place of a label, each has its index among the placeholders."""
    entities = load_rows({"table": fields["spans"], "labels": ()})
    assert isinstance(entities, SpanColumns)
    return entities, unpack(decompress(fields["kinds"]))


def unpack_hashes(breaks: bytes, unveil: Unveil, payload: memoryview) -> Integers:
    """Return the hash of each of a block's lines, once its rows are cut at `breaks`."""
    hashes = dict(unpack(payload)["hashes"])
    breaks = breaks if breaks in hashes else b""
    return np.frombuffer(unveil(breaks, hashes[breaks]), "<u8")


def _spans(masked: MaskedBlock) -> SpanColumns:
    line, start, end, placeholder_id, _ = np.frombuffer(masked.table, "<u4").reshape(5, -1)
    return SpanColumns(line, start, end, placeholder_id, ())
