"""From every extractor's spans to a masked block: merge overlaps, number, replace."""

from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np

from prep_cli.pipeline.masked import MaskedBlock, splice
from prep_cli.pipeline.placeholders import NONE, Template
from preprocessors.block import Block, Integers, SpanColumns


def mask(block: Block, found: Sequence[SpanColumns], template: Template) -> MaskedBlock:
    """Replace what the extractors found, given in pipeline order, by placeholders."""
    entities = merge_overlaps(block, found)
    if not len(entities):
        return MaskedBlock(block.data, [], b"", b"")
    base = block.starts[entities.line]
    byte_start = block.byte_offsets(base + entities.start)
    byte_end = block.byte_offsets(base + entities.end)
    starts, ends = byte_start.tolist(), byte_end.tolist()
    data = block.data
    values = [data[start:end] for start, end in zip(starts, ends, strict=True)]

    n: Integers = np.zeros(len(entities), np.int64)
    if template.numbered:
        n = _number(entities, values)
        _skip_literals(block, entities, n, template)
    labels = entities.labels
    codes, kind = np.unique(n * len(labels) + entities.label, return_inverse=True)
    numbered = [(labels[code % len(labels)], code // len(labels)) for code in codes.tolist()]
    kinds = [(label, template.fill(label, number)) for label, number in numbered]

    if template.text != NONE:
        placeholders = [(placeholder or "").encode() for _, placeholder in kinds]
        data = splice(data, starts, ends, [placeholders[k] for k in kind.tolist()])
        growth = np.array([len(p) for p in placeholders])[kind] - (byte_end - byte_start)
        byte_start = byte_start + np.cumsum(growth) - growth
    table = np.array([entities.line, entities.start, entities.end, kind, byte_start], "<u4")
    return MaskedBlock(data, kinds, table.tobytes(), b"\n".join(values))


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


def _number(entities: SpanColumns, values: list[bytes]) -> Integers:
    """Count the distinct values of each line and label, in order of appearance."""
    total = len(values)
    seen: dict[bytes, int] = {}
    value = np.fromiter(map(seen.setdefault, values, count()), np.int64, total)
    group = entities.line.astype(np.int64) * len(entities.labels) + entities.label
    _, first, same = np.unique(group * total + value, return_index=True, return_inverse=True)
    groups = group[first]  # Ascending, and reordering within a group leaves it so.
    n = np.empty(len(first), np.int64)
    rank = np.arange(len(first)) - np.searchsorted(groups, groups)
    n[np.argsort(groups * total + first, kind="stable")] = rank + 1
    return n[same]


def _skip_literals(block: Block, entities: SpanColumns, n: Integers, template: Template) -> None:
    """Renumber, in place, past the placeholders that a line held from the start."""
    for line, text in _lines_with_literals(block, entities.labels, template):
        rows = np.arange(*np.searchsorted(entities.line, [line, line + 1]))
        for label in set(entities.label[rows].tolist()):
            literals = template.look_alikes([entities.labels[label]]).finditer(text)
            taken = {int(literal["n"]) for literal in literals}
            own = rows[entities.label[rows] == label]
            free = islice((number for number in count(1) if number not in taken), len(own))
            n[own] = np.array(list(free))[n[own] - 1]


def _lines_with_literals(
    block: Block, labels: Sequence[str], template: Template
) -> Iterator[tuple[int, bytes]]:
    pattern, position = template.look_alikes(labels), 0
    while literal := pattern.search(block.data, position):
        line = int(np.searchsorted(block.byte_starts, literal.start(), side="right")) - 1
        start, position = block.byte_starts[line : line + 2].tolist()
        yield line, block.data[start:position]
