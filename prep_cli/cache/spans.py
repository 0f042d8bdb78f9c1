"""A block that is stored without its values, or without any text, and its source makes whole."""

from dataclasses import replace

import numpy as np
from xxhash import xxh3_128_digest

from prep_cli.cache.container import Fields, load_block, load_verdicts, unpack
from prep_cli.masking.mask import gather_values, substitute
from prep_cli.masking.masked_block import MaskedBlock, Placeholders
from prep_cli.sources.source import SourceBlock
from prep_cli.stages.adapters import dump_rows, hash_lines, load_rows
from prep_cli.system.zstd import decompress
from preprocessors.block import Block, SpanColumns
from preprocessors.breaks import cut


def dump_spans(masked: MaskedBlock) -> bytes:
    """Return the entities for `pack_spans`, with the index of a placeholder for each label."""
    return bytes(dump_rows(_spans(masked))["table"])


def load_with_source(fields: Fields, source: SourceBlock) -> MaskedBlock:
    if "masked" in fields:
        masked = load_block(fields)
        return replace(masked, value_source=values_in(source, masked), rest=source.table)
    entities, placeholders = _stored_spans(fields)
    masked = substitute(
        Block(source.data), entities, fields["template"], lambda *_: (placeholders, entities.label)
    )
    masked = replace(masked, mismatched=fields["mismatched"], rest=source.table)
    return replace(masked, **load_verdicts(fields))


def values_in(source: SourceBlock, masked: MaskedBlock) -> bytes:
    if not masked.table:
        return b""
    return gather_values(Block(source.data), _spans(masked))[2][:-1].tobytes()


def load_if_same(fields: Fields, original: bytes, values: bytes) -> MaskedBlock | None:
    """Return a block's entities and drops, if it had these values. Its text is not to be used."""
    if "digest" not in fields:  # In format 2, only the same lines show that.
        is_same = all(hash_lines(cut(original, at)).tobytes() == h for at, h in fields["hashes"])
        return load_with_source(fields, SourceBlock(original, b"", 0, 0, 0)) if is_same else None
    if fields["digest"] != xxh3_128_digest(values):
        return None
    if "masked" in fields:
        return replace(load_block(fields), value_source=values)
    spans, placeholders = _stored_spans(fields)
    table = np.array([spans.line, spans.start, spans.end, spans.label, spans.start], "<u4")
    block = MaskedBlock(original, "", placeholders, table.tobytes(), values)
    return replace(block, **load_verdicts(fields))


def _stored_spans(fields: Fields) -> tuple[SpanColumns, Placeholders]:
    """Return the entities. In place of a label, each has its index among the placeholders."""
    entities = load_rows({"table": fields["spans"], "labels": ()})
    assert isinstance(entities, SpanColumns)
    return entities, unpack(decompress(fields["kinds"]))


def _spans(masked: MaskedBlock) -> SpanColumns:
    line, start, end, placeholder_id, _ = np.frombuffer(masked.table, "<u4").reshape(5, -1)
    return SpanColumns(line, start, end, placeholder_id, ())
