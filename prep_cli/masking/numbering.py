"""Decide what replaces each entity. This is the only place that does."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import compress, count, islice
from operator import or_

import numpy as np

from prep_cli.masking.alignment import ReferenceEntities, align_numbers
from prep_cli.masking.masked_block import Placeholders
from prep_cli.masking.placeholders import Template, fold_label
from prep_cli.masking.pseudonyms import Key
from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.breaks import has_breaks, with_newlines


def choose_placeholders(
    block: Block,
    entities: SpanColumns,
    values: Integers,
    sizes: Integers,
    template: Template,
    key: Key | None,
    reference: ReferenceEntities | None,
) -> tuple[Placeholders, Integers]:
    """Return the distinct pairs of label and placeholder, and each entity's index among them.

    `values` has the entities' own bytes, each followed by a newline, and `sizes` their lengths.
    """
    if key:
        return _choose_pseudonyms(entities, values, template, key)
    labels = entities.labels
    n: Integers = np.zeros(len(entities), np.int64)
    folds = list(map(fold_label, labels))
    folded = replace(entities, label=np.array(list(map(folds.index, folds)))[entities.label])
    if template.numbered and reference is not None:
        literals = dict(_lines_with_literals(block, entities, template))
        texts = values[:-1].tobytes().decode().split("\n")
        n = np.array(align_numbers(reference, folded, texts, literals, template))
    elif template.numbered:
        n = _number(folded, values, sizes)
        _skip_literals(block, folded, n, template)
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


def _skip_literals(block: Block, entities: SpanColumns, n: Integers, template: Template) -> None:
    """Renumber, in place, past the placeholders that a line held from the start."""
    for line, text in _lines_with_literals(block, entities, template):
        rows = np.arange(*np.searchsorted(entities.line, [line, line + 1]))
        for label in set(entities.label[rows].tolist()):
            taken = template.numbers_in(text, entities.labels[label], entities.labels)
            labelled = rows[entities.label[rows] == label]
            free = islice((number for number in count(1) if number not in taken), len(labelled))
            n[labelled] = np.array(list(free))[n[labelled] - 1]


def _lines_with_literals(
    block: Block, entities: SpanColumns, template: Template
) -> Iterator[tuple[int, bytes]]:
    """Yield the lines that have entities and also text that looks like a placeholder.

    The pattern is slow, so it is tried only on lines that have one of the telltale bytes.
    """
    has_entity = np.bincount(entities.line, minlength=len(block)) > 0
    # A table's row may be a long document, so it is tried line by line.
    parts = Block(with_newlines(block.data)) if has_breaks(block.data) else block
    starts = parts.byte_starts[:-1]
    if template.telltale_bytes:
        data = np.frombuffer(block.data, np.uint8)
        signs = np.flatnonzero(reduce(or_, (data == byte for byte in template.telltale_bytes)))
        suspects = np.unique(np.searchsorted(starts, signs, side="right") - 1)
    else:
        suspects = np.arange(len(parts))
    lines = np.searchsorted(block.byte_starts, starts[suspects], side="right") - 1
    suspects, lines = suspects[has_entity[lines]], lines[has_entity[lines]]
    if len(lines):
        has_literal = template.look_alikes(entities.labels).search
        texts = parts.take(suspects).data.split(b"\n")
        for line in dict.fromkeys(compress(lines.tolist(), map(has_literal, texts))):
            yield line, block.data[block.byte_starts[line] : block.byte_starts[line + 1] - 1]
