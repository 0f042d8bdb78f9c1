"""From every extractor's spans to a masked block: merge overlaps, number, replace."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import count, islice
from operator import or_

import numpy as np

from prep_cli.masking.alignment import ReferenceEntities, align_numbers
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.placeholders import NONE, Template, fold_label
from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.marked import MARK, MarkedBlock


def mask(
    block: Block,
    found: Sequence[SpanColumns],
    template: Template,
    reference: ReferenceEntities | None = None,
) -> MaskedBlock:
    """Replace what the extractors found, given in pipeline order, by placeholders.

    `reference` has the entities of the same lines in the source that this one is aligned to.
    """
    entities = merge_overlaps(block, found)
    if not len(entities):
        return MaskedBlock(block.data, template.text, [], b"", b"")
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
    value_lines = values[:-1].tobytes()

    n: Integers = np.zeros(len(entities), np.int64)
    folds = list(map(fold_label, entities.labels))
    folded = replace(entities, label=np.array(list(map(folds.index, folds)))[entities.label])
    if template.numbered and reference is not None:
        literals = dict(_lines_with_literals(block, entities, template))
        n = np.array(
            align_numbers(reference, folded, value_lines.decode().split("\n"), literals, template)
        )
    elif template.numbered:
        n = _number(folded, values, sizes)
        _skip_literals(block, folded, n, template)
    labels = entities.labels
    code = n * len(labels) + entities.label
    in_use = np.bincount(code) > 0
    codes, placeholder_id = np.flatnonzero(in_use), (np.cumsum(in_use) - 1)[code]
    numbered = [(labels[each % len(labels)], each // len(labels)) for each in codes.tolist()]
    placeholders = [(label, template.fill(label, number)) for label, number in numbered]

    text = block.data
    if template.text != NONE:
        spelled = np.array(
            [(placeholder or "").encode() for _, placeholder in placeholders], object
        )
        # Bytes that UTF-8 lacks mark what is to go, and where a placeholder is to come.
        data = data.copy()
        data[inside], data[byte_start] = 0xFF, 0xFE
        cut = data.tobytes().translate(None, b"\xff")
        text = cut.replace(b"%", b"%%").replace(b"\xfe", b"%b") % tuple(
            spelled[placeholder_id].tolist()
        )
        growth = np.array(list(map(len, spelled)))[placeholder_id] - sizes
        byte_start = byte_start + np.cumsum(growth) - growth
    table = np.array(
        [entities.line, entities.start, entities.end, placeholder_id, byte_start], "<u4"
    )
    return MaskedBlock(text, template.text, placeholders, table.tobytes(), value_lines)


def marked(block: MaskedBlock) -> MarkedBlock:
    """Return the text as it stands so far, with its placeholders marked for the next phase."""
    number = Template(block.template).number_of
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
    opens = np.append(True, start[1:] >= reach[:-1])
    first = np.flatnonzero(opens)
    last = np.append(first[1:], len(start)) - 1
    winner = np.lexsort((stage, start - end, np.cumsum(opens)))[first]
    return block.spans_at(start[first], reach[last], spans.label[order[winner]], spans.labels)


def _number(entities: SpanColumns, values: Integers, sizes: Integers) -> Integers:
    """Count the distinct values of each line and label, in order of appearance."""
    group = entities.line.astype(np.int64) * len(entities.labels) + entities.label
    first = _first_equal(group, values, sizes)
    rows = np.flatnonzero(first == np.arange(len(first)))
    rows = rows[np.argsort(group[rows], kind="stable")]
    places = np.arange(len(rows))
    opens = np.diff(group[rows], prepend=-1) != 0
    n = np.empty(len(first), np.int64)
    n[rows] = 1 + places - np.maximum.accumulate(places * opens)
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
    first[rows] = [
        seen.setdefault((own_group, text[start:end]), row)
        for row, own_group, start, end in np.array(
            [rows, group[rows], starts[rows], ends[rows]]
        ).T.tolist()
    ]
    return first


def _skip_literals(block: Block, entities: SpanColumns, n: Integers, template: Template) -> None:
    """Renumber, in place, past the placeholders that a line held from the start."""
    for line, text in _lines_with_literals(block, entities, template):
        rows = np.arange(*np.searchsorted(entities.line, [line, line + 1]))
        for label in set(entities.label[rows].tolist()):
            taken = template.numbers_in(text, entities.labels[label], entities.labels)
            own = rows[entities.label[rows] == label]
            free = islice((number for number in count(1) if number not in taken), len(own))
            n[own] = np.array(list(free))[n[own] - 1]


def _lines_with_literals(
    block: Block, entities: SpanColumns, template: Template
) -> Iterator[tuple[int, bytes]]:
    """The pattern is slow, so it is shown only the lines that could matter."""
    lines = entities.line[np.diff(entities.line, prepend=-1) != 0]
    if template.telltale_bytes:
        data = np.frombuffer(block.data, np.uint8)
        signs = np.flatnonzero(reduce(or_, (data == byte for byte in template.telltale_bytes)))
        has_sign = np.zeros(len(block), bool)
        has_sign[np.searchsorted(block.byte_starts, signs, side="right") - 1] = True
        lines = lines[has_sign[lines]]
    if len(lines):
        has_literal = template.look_alikes(entities.labels).search
        for line, text in zip(lines.tolist(), block.take(lines).data.split(b"\n"), strict=False):
            if has_literal(text):
                yield line, text
