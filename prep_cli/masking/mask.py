"""From every extractor's spans to a masked block: merge overlaps, number, replace."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from prep_cli.masking.alignment import (
    ReferenceBlocks,
    ReferenceEntities,
    mismatched,
    numerals_in_words,
    reference_entities,
    without_readable_numbers,
)
from prep_cli.masking.kernel_mask import PackedSpans, mask_packed
from prep_cli.masking.masked_block import MaskedBlock, Placeholders
from prep_cli.masking.numbering import choose_placeholders
from prep_cli.masking.placeholders import NONE, Template
from prep_cli.masking.pseudonyms import Key
from prep_cli.masking.sides import split_sides
from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.breaks import SIDE_BREAK, cut, rejoin
from preprocessors.marked import MARK, MarkedBlock


def mask(
    block: Block,
    found: Sequence[SpanColumns],
    template: Template,
    reference: ReferenceBlocks | None = None,
    key: Key | None = None,
) -> MaskedBlock:
    """Replace what the extractors found, given in pipeline order, by placeholders.

    `reference` has the same lines of the source that this one is aligned to, if it is.
    """
    entities = merge_overlaps(block, found)
    if SIDE_BREAK in block.data:
        return _mask_sides(block, entities, template, key)
    if reference is None:
        return _replace(block, entities, template, key, None)
    theirs = reference_entities(reference, len(block))
    readable = ChainMap(*(numerals_in_words(first.masked, shift) for shift, first in reference))
    entities = without_readable_numbers(entities, block, readable, theirs)
    masked = _replace(block, entities, template, key, theirs)
    return replace(masked, mismatched=mismatched(masked, reference, theirs))


def _mask_sides(
    rows: Block, entities: SpanColumns, template: Template, key: Key | None
) -> MaskedBlock:
    """Mask rows whose fields are translations, and number each field as the first."""
    sides = Block(cut(rows.data, SIDE_BREAK))
    count, entities = len(sides) // len(rows), moved(entities, rows, sides)
    firsts = _replace(sides, entities[entities.line % count == 0], template, key, None)
    reference = {
        line + side: found
        for line, found in reference_entities([(0, firsts)], len(sides)).items()
        for side in range(1, count)
    }
    readable = {
        line + side: found
        for line, found in numerals_in_words(firsts.masked).items()
        for side in range(1, count)
        if line % count == 0
    }
    entities = without_readable_numbers(entities, sides, readable, reference)
    by_side, in_rows = (
        _replace(sides, entities, template, key, reference),
        moved(entities, sides, rows),
    )
    table = np.array([in_rows.line, in_rows.start, in_rows.end, *by_side.entities[3:]], "<u4")
    text = rejoin(cut(by_side.masked), like=rows.data)
    masked = replace(by_side, masked=text, table=table.tobytes())
    first, *later = split_sides(masked)
    theirs = reference_entities([(0, first)], len(rows))
    differing = {row for side in later for row in mismatched(side, [(0, first)], theirs)}
    return replace(masked, mismatched=sorted(differing))


def moved(spans: SpanColumns, old: Block, new: Block) -> SpanColumns:
    """Return spans in a block that has the same characters, but for where its lines end."""
    base = old.starts[spans.line]
    return new.spans_at(base + spans.start, base + spans.end, spans.label, spans.labels)


def _replace(
    block: Block,
    entities: SpanColumns,
    template: Template,
    key: Key | None,
    reference: ReferenceEntities | None,
) -> MaskedBlock:
    if reference is None and key is None:
        packed = PackedSpans(entities.pack(), entities.labels)
        if by_kernel := mask_packed(block.data, packed, template):
            return by_kernel[0]

    def choose(values: Integers, sizes: Integers) -> tuple[Placeholders, Integers]:
        return choose_placeholders(block, entities, values, sizes, template, key, reference)

    return substitute(block, entities, template.text, choose)


def substitute(
    block: Block,
    entities: SpanColumns,
    template: str,
    choose: Callable[[Integers, Integers], tuple[Placeholders, Integers]],
) -> MaskedBlock:
    """Replace sorted, disjoint entities by what `choose` picks, given their bytes and sizes."""
    if not len(entities):
        return MaskedBlock(block.data, template, [], b"", b"")
    base = block.starts[entities.line]
    byte_start = block.byte_offsets(base + entities.start)
    byte_end = block.byte_offsets(base + entities.end)
    sizes, data = byte_end - byte_start, np.frombuffer(block.data, np.uint8)
    # Each entity, and the byte after it, which becomes a newline.
    ends = np.cumsum(sizes + 1)
    inside = np.repeat(byte_end + 1 - ends, sizes + 1)
    inside += np.arange(len(inside))
    values = data.take(inside)
    values[ends - 1], inside[ends - 1] = ord("\n"), byte_start
    placeholders, ids = choose(values, sizes)

    text = block.data
    if template != NONE:
        spelled = np.array([(name or "").encode() for _, name in placeholders], object)
        # Two bytes that UTF-8 lacks mark what is to go, and where a placeholder is to come.
        data = data.copy()
        data[inside], data[byte_start] = 0xFF, 0xFE
        cut = data.tobytes().translate(None, b"\xff")
        text = cut.replace(b"%", b"%%").replace(b"\xfe", b"%b") % tuple(spelled[ids].tolist())
        growth = np.array(list(map(len, spelled)))[ids] - sizes
        byte_start = byte_start + np.cumsum(growth) - growth
    table = np.array([entities.line, entities.start, entities.end, ids, byte_start], "<u4")
    return MaskedBlock(text, template, placeholders, table.tobytes(), values[:-1].tobytes())


def marked(block: MaskedBlock, *, for_encoder: bool) -> MarkedBlock:
    """Return the text as it stands so far, with its placeholders marked for the next phase."""
    template = Template(block.template)
    if for_encoder and template.keyed:  # Pseudonyms are too many to have ids, and count as text.
        return MarkedBlock(block.text, {}, block.template)
    number = template.number_of
    placeholders = {
        name: (label, number(name, label)) for label, name in block.placeholders if name
    }
    if rewritten := block.outputs.get("rewriter"):
        return MarkedBlock(rewritten.data, placeholders, block.template)
    if not placeholders:
        return MarkedBlock(block.text, placeholders, block.template)
    starts = np.array(block.entities.byte_offset, np.int64)
    sizes = np.array([len((placeholder or "").encode()) for _, placeholder in block.placeholders])
    edges = np.column_stack((starts, starts + sizes[block.entities.placeholder_id])).ravel()
    data = np.insert(np.frombuffer(block.masked, np.uint8), edges, MARK[0]).tobytes()
    return MarkedBlock(data, placeholders, block.template)


def merge_overlaps(block: Block, found: Sequence[SpanColumns]) -> SpanColumns:
    """Return disjoint spans in order, each labelled as the longest of those that it covers."""
    spans = SpanColumns.join(found)
    base = block.starts[spans.line]
    start, end = base + spans.start, base + spans.end
    if (start[1:] >= end[:-1]).all():
        return spans
    order = np.argsort(start, kind="stable")
    stage = np.repeat(np.arange(len(found)), [len(part) for part in found])[order]
    start, end = start[order], end[order]
    reach = np.maximum.accumulate(end)
    opens = np.append([True], start[1:] >= reach[:-1])
    first = np.flatnonzero(opens)
    last = np.append(first[1:], [len(start)]) - 1
    winner = np.lexsort((stage, start - end, np.cumsum(opens)))[first]
    return block.spans_at(start[first], reach[last], spans.label[order[winner]], spans.labels)
