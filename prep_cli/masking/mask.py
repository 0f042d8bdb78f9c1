"""From every extractor's spans to a masked block: merge overlaps, number, replace."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from prep_cli.masking.alignment import Reference, lines_with
from prep_cli.masking.masked_block import (
    LineValues,
    MaskedBlock,
    NumberedBlock,
    PackedSpans,
    Placeholders,
    mask_packed,
)
from prep_cli.masking.placeholders import NONE, Key, Template, fold_label
from preprocessors.block import Block, Integers, SpanColumns, gather
from preprocessors.breaks import SIDE_BREAK, cut, has_breaks, with_newlines
from preprocessors.marked import MARK, MarkedBlock


def mask(
    block: Block,
    found: Sequence[SpanColumns],
    template: Template,
    reference: list[NumberedBlock] | None = None,
    key: Key | None = None,
) -> MaskedBlock:
    """Replace what the extractors found, given in pipeline order, by placeholders.

    `reference` has the same lines of the source that this one is aligned to, if it is.
    """
    entities = merge_overlaps(block, found)
    if SIDE_BREAK in block.data:
        return _mask_sides(block, entities, template, key)
    if reference is None and key is None:
        packed = PackedSpans(entities.pack(), entities.labels)
        if by_kernel := mask_packed(block.data, packed, template):
            return by_kernel[0]
    theirs = Reference(reference or [], len(block))
    entities = theirs.without_readable_numbers(entities, block)

    def choose(values: Integers, sizes: Integers) -> tuple[Placeholders, Integers]:
        if key:
            return _choose_pseudonyms(entities, values, template, key)
        return _choose_numbered(block, entities, values, sizes, template, theirs)

    masked = substitute(block, entities, template.text, choose)
    return masked if reference is None else replace(masked, mismatched=theirs.mismatched(masked))


def _mask_sides(
    rows: Block, entities: SpanColumns, template: Template, key: Key | None
) -> MaskedBlock:
    """Mask rows whose fields are translations, and number each field as the first."""
    sides = Block(cut(rows.data, SIDE_BREAK))
    count, entities = len(sides) // len(rows), moved(entities, rows, sides)
    # With the later sides empty, one block of the first sides can be shifted onto each of them.
    firsts = Block(re.sub(SIDE_BREAK + b".*", b"\n" * (count - 1), rows.data))
    first = mask(firsts, [entities[entities.line % count == 0]], template, None, key)
    masked = mask(sides, [entities], template, [(side, first) for side in range(1, count)], key)
    line, start, end, placeholder_id, offset = np.array(masked.entities, np.int64)
    in_rows = moved(SpanColumns(line, start, end, placeholder_id, ()), sides, rows)
    table = np.array([in_rows.line, in_rows.start, in_rows.end, placeholder_id, offset], "<u4")
    text = np.frombuffer(masked.masked, np.uint8).copy()
    text[np.flatnonzero(text == ord("\n")).reshape(-1, count)[:, :-1]] = SIDE_BREAK[0]
    mismatched = sorted({n // count for n in masked.mismatched if n % count})
    return replace(masked, masked=text.tobytes(), table=table.tobytes(), mismatched=mismatched)


def moved(spans: SpanColumns, old: Block, new: Block) -> SpanColumns:
    """Return spans in a block that has the same characters, but for where its lines end."""
    base = old.starts[spans.line]
    return new.spans_at(base + spans.start, base + spans.end, spans.label, spans.labels)


def substitute(
    block: Block,
    entities: SpanColumns,
    template: str,
    choose: Callable[[Integers, Integers], tuple[Placeholders, Integers]],
) -> MaskedBlock:
    """Replace sorted, disjoint entities by what `choose` picks, given their bytes and sizes."""
    if not len(entities):
        return MaskedBlock(block.data, template, [], b"", b"")
    byte_start, sizes, values, inside = gather_values(block, entities)
    placeholders, ids = choose(values, sizes)

    text = block.data
    if template != NONE:
        spelled = np.array([(name or "").encode() for _, name in placeholders], object)
        # Two bytes that UTF-8 lacks mark what is to go, and where a placeholder is to come.
        data = np.frombuffer(block.data, np.uint8).copy()
        data[inside], data[byte_start] = 0xFF, 0xFE
        cut = data.tobytes().translate(None, b"\xff")
        text = cut.replace(b"%", b"%%").replace(b"\xfe", b"%b") % tuple(spelled[ids].tolist())
        growth = np.array(list(map(len, spelled)))[ids] - sizes
        byte_start = byte_start + np.cumsum(growth) - growth
    table = np.array([entities.line, entities.start, entities.end, ids, byte_start], "<u4")
    return MaskedBlock(text, template, placeholders, table.tobytes(), values[:-1].tobytes())


def gather_values(
    block: Block, entities: SpanColumns
) -> tuple[Integers, Integers, Integers, Integers]:
    """Return the entities' offsets and sizes in bytes, their text, and where each byte was."""
    base = block.starts[entities.line]
    byte_start = block.byte_offsets(base + entities.start)
    byte_end = block.byte_offsets(base + entities.end)
    sizes = byte_end - byte_start
    # Each entity, and the byte after it, which becomes a newline.
    ends = np.cumsum(sizes + 1)
    inside = np.repeat(byte_end + 1 - ends, sizes + 1)
    inside += np.arange(len(inside))
    values = np.frombuffer(block.data, np.uint8).take(inside)
    values[ends - 1], inside[ends - 1] = ord("\n"), byte_start
    return byte_start, sizes, values, inside


def marked(block: MaskedBlock, *, for_encoder: bool = False) -> MarkedBlock:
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


def _choose_numbered(
    block: Block,
    entities: SpanColumns,
    values: Integers,
    sizes: Integers,
    template: Template,
    reference: Reference,
) -> tuple[Placeholders, Integers]:
    """Return the distinct pairs of label and placeholder, and each entity's index among them.

    `values` has the entities' own bytes, each followed by a newline, and `sizes` their lengths.
    """
    labels = entities.labels
    n: Integers = np.zeros(len(entities), np.int64)
    if template.numbered:
        folds = list(map(fold_label, labels))
        folded = replace(entities, label=np.array(list(map(folds.index, folds)))[entities.label])
        n = _number(folded, values, sizes)
        literals = dict(_lines_with_literals(block, entities, template))
        if lines := [*literals, *reference.entities]:  # Some of their numbers are spoken for.
            rows = np.isin(entities.line, lines)
            texts = list(compress(values.tobytes().decode().split("\n"), rows.tolist()))
            n[rows] = reference.align_numbers(folded[rows], texts, literals, template)
    codes = n * len(labels) + entities.label
    in_use = np.bincount(codes) > 0
    pairs = (divmod(code, len(labels)) for code in np.flatnonzero(in_use).tolist())
    placeholders = [(labels[i], template.fill(labels[i], number)) for number, i in pairs]
    return placeholders, (np.cumsum(in_use) - 1)[codes]


def _choose_pseudonyms(
    entities: SpanColumns, values: Integers, template: Template, key: Key
) -> tuple[Placeholders, Integers]:
    labels = map(entities.labels.__getitem__, entities.label.tolist())
    found = list(zip(labels, values[:-1].tobytes().decode().split("\n"), strict=True))
    ids = {entity: number for number, entity in enumerate(dict.fromkeys(found))}
    placeholders = [(label, key.pseudonym(template, label, value)) for label, value in ids]
    return placeholders, np.array(list(map(ids.__getitem__, found)))


def _number(entities: SpanColumns, values: Integers, sizes: Integers) -> Integers:
    """Count the distinct values of each line and label, in order of appearance."""
    group = entities.line.astype(np.int64) * len(entities.labels) + entities.label
    first = _first_equal(group, values, sizes)
    rows = np.flatnonzero(first == np.arange(len(first)))
    rows = rows[np.argsort(group[rows], kind="stable")]
    positions = np.arange(len(rows))
    opens = np.diff(group[rows], prepend=-1) != 0
    n = np.empty(len(first), np.int64)
    n[rows] = 1 + positions - np.maximum.accumulate(positions * opens)
    return n[first]


def _first_equal(group: Integers, values: Integers, sizes: Integers) -> Integers:
    """Return, for each row, the first row with the same group and value."""
    ends = np.cumsum(sizes + 1) - 1
    starts = ends - sizes
    # Most values differ in size or at an end, and only the others need to be compared.
    rough = ((group << 8 | sizes & 0xFF) << 8 | values[starts]) << 8 | values[ends - 1]
    order = np.argsort(rough, kind="stable")
    alike = np.flatnonzero(np.diff(rough[order]) == 0)
    rows = np.union1d(order[alike], order[alike + 1])
    text, first = values.tobytes(), np.arange(len(group))
    seen: dict[tuple[int, bytes], int] = {}
    candidates = np.array([rows, group[rows], starts[rows], ends[rows]]).T.tolist()
    first[rows] = [seen.setdefault((key, text[a:b]), row) for row, key, a, b in candidates]
    return first


def _lines_with_literals(
    block: Block, entities: SpanColumns, template: Template
) -> Iterator[tuple[int, bytes]]:
    """Yield the lines that have entities and also text that looks like a placeholder.

    The pattern is slow, so it is tried only on lines that have one of the telltale bytes.
    """
    has_entity = np.bincount(entities.line, minlength=len(block)) > 0
    # A table's row may be a long document, so it is tried line by line.
    parts = Block(with_newlines(block.data)) if has_breaks(block.data) else block
    suspects = lines_with(parts, template.telltale_bytes)
    lines = np.searchsorted(block.byte_starts, parts.byte_starts[suspects], side="right") - 1
    suspects, lines = suspects[has_entity[lines]], lines[has_entity[lines]]
    if len(lines):
        has_literal = template.look_alikes(entities.labels).search
        texts = parts.take(suspects).data.split(b"\n")
        for line in dict.fromkeys(compress(lines.tolist(), map(has_literal, texts))):
            yield line, block.data[block.byte_starts[line] : block.byte_starts[line + 1] - 1]


def split_sides(block: MaskedBlock) -> list[MaskedBlock]:
    """Return the blocks that aligned sources with these fields as their lines would have."""
    if (count := block.side_count) == 1:
        return [block]
    row, start, end, placeholder_id, offset = np.array(block.entities, np.int64)
    # Only the values' lengths matter here, and the values themselves may need the source.
    blanked = replace(block, value_source=b"\n".join(map(b"x".__mul__, (end - start).tolist())))
    masked, original = (Block(cut(data, SIDE_BREAK)) for data in (block.masked, blanked.original()))
    line = np.searchsorted(masked.byte_starts, offset, side="right") - 1
    shift = original.starts[line] - original.starts[row * count]
    offset -= masked.byte_starts[line]

    def side(number: int) -> MaskedBlock:
        lines, is_ours = np.arange(number, len(masked), count), line % count == number
        text = masked.take(lines)
        table = [row, start - shift, end - shift, placeholder_id, offset + text.byte_starts[row]]
        return MaskedBlock(
            text.data,
            block.template,
            block.placeholders if is_ours.any() else [],
            np.array(table, "<u4")[:, is_ours].tobytes(),
            lambda: b"\n".join(compress(block.values.split(b"\n"), is_ours)),
            block.mismatched if number else (),
            {kind: _take(kind, output, lines) for kind, output in block.outputs.items()},
        )

    return list(map(side, range(count)))


def _take(kind: str, output: LineValues, lines: Integers) -> LineValues:
    if kind == "rewriter":
        return LineValues(Block(cut(output.data, SIDE_BREAK)).take(lines).data, b"")
    sizes = np.frombuffer(output.sizes, "<u4")
    starts = np.append([0], np.cumsum(sizes, dtype=np.int64))
    return LineValues(gather(output.data, starts, lines), sizes[lines].tobytes())
