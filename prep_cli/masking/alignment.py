"""Number a translation's entities to match the reference: a parallel corpus's first source."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import count, groupby
from typing import NamedTuple

import numpy as np

from prep_cli.masking.entity_matching import match_entities
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.placeholders import Template, fold_label
from prep_cli.masking.restore import literals_by_line
from preprocessors.block import Block, SpanColumns

_NUMERAL_IN_WORD = re.compile(rb"(?<![\w.,])(\d{1,4})[a-z]{1,3}\b")


class ReferenceEntity(NamedTuple):
    """An entity of the reference."""

    label: str
    placeholder: str | None
    n: int
    value: str


ReferenceEntities = dict[int, list[ReferenceEntity]]
"""The reference's entities, by the index of their line in a later source's block."""


ReferenceBlocks = list[tuple[int, MaskedBlock]]
"""The reference's blocks, each with the index that its first line has in a later source's."""


def reference_entities(blocks: ReferenceBlocks, line_count: int) -> ReferenceEntities:
    """Return the entities of those lines that a later source's block has too."""
    reference = defaultdict(list)
    for shift, block in blocks:
        number = Template(block.template).number_of
        placeholders = [(label, name, number(name, label)) for label, name in block.placeholders]
        values = block.values.decode().split("\n")
        rows = zip(block.entities.line, block.entities.placeholder_id, values, strict=False)
        for line, index, value in rows:
            if 0 <= line + shift < line_count:
                reference[line + shift].append(ReferenceEntity(*placeholders[index], value))
    return dict(reference)


def without_readable_numbers(
    entities: SpanColumns,
    block: Block,
    readable: Mapping[int, Collection[str]],
    reference: ReferenceEntities,
) -> SpanColumns:
    """Leave out each NUMBER whose digits the reference has only among its `readable` ones.

    English "89th" is no entity, so a model that is to give "minuto 89" must see the 89 there too.
    """
    if "NUMBER" not in entities.labels:
        return entities
    is_number = entities.label == entities.labels.index("NUMBER")
    rows = np.flatnonzero(is_number & np.isin(entities.line, list(readable)))
    numbers, kept = entities[rows], np.ones(len(entities), bool)
    base = block.starts[numbers.line]
    starts, ends = block.byte_offsets(base + numbers.start), block.byte_offsets(base + numbers.end)
    for row, line, start, end in np.column_stack((rows, numbers.line, starts, ends)).tolist():
        value = block.data[start:end].decode()
        is_masked_there = any(entity.value == value for entity in reference.get(line, ()))
        kept[row] = is_masked_there or value not in readable[line]
    return entities[kept]


def numerals_in_words(masked: bytes, shift: int = 0) -> dict[int, set[str]]:
    """Return, by line, the digits of what is left unmasked such as 89th, 1980s and 5km."""
    found, line, position = defaultdict(set), shift, 0
    for match in _NUMERAL_IN_WORD.finditer(masked):
        line, position = line + masked.count(b"\n", position, match.start()), match.start()
        found[line].add(match[1].decode())
    return dict(found)


def align_numbers(
    reference: ReferenceEntities,
    entities: SpanColumns,
    values: list[str],
    literals: dict[int, bytes],
    template: Template,
) -> list[int]:
    """Return each entity's number: its counterpart's, or else one that the reference lacks."""
    keys = list(zip(entities.line.tolist(), entities.label.tolist(), strict=True))
    groups: dict[tuple[int, int], dict[str, int]] = defaultdict(dict)
    for key, value in zip(keys, values, strict=True):
        groups[key][value] = 0
    for (line, label_index), numbers in groups.items():
        label = entities.labels[label_index]
        folded, candidates = fold_label(label), reference.get(line, ())
        theirs = {e.value: e.n for e in candidates if fold_label(e.label) == folded}
        taken = set()
        if line in literals:
            taken = template.numbers_in(literals[line], label, entities.labels)
        usable = [value for value, n in theirs.items() if n not in taken]
        pairs = match_entities(label.upper(), list(numbers), usable)
        matched = {value: theirs[counterpart] for value, counterpart in pairs}
        taken.update(theirs.values())
        free = (n for n in count(1) if n not in taken)
        numbers.update({value: matched.get(value) or next(free) for value in numbers})
    return [groups[key][value] for key, value in zip(keys, values, strict=True)]


def mismatched(
    block: MaskedBlock, blocks: ReferenceBlocks, entities: ReferenceEntities
) -> list[int]:
    """Return the lines that have other placeholders than the reference's, or not as often.

    Text that was spelt as a placeholder from the start counts too.
    """
    rows = zip(block.entities.line, block.entities.placeholder_id, strict=True)
    ours = {
        line: sorted(block.placeholders[index] for _, index in group)
        for line, group in groupby(rows, key=lambda row: row[0])
    }
    theirs = {line: sorted(entity[:2] for entity in found) for line, found in entities.items()}
    lines = _differing(ours, theirs) | _differing(_literals([(0, block)]), _literals(blocks))
    return sorted(line for line in lines if 0 <= line < block.line_count)


def _literals(blocks: ReferenceBlocks) -> dict[int, object]:
    return {
        line + shift: found
        for shift, block in blocks
        for line, found in literals_by_line(
            block.original().decode(errors="surrogateescape"), block.template
        ).items()
    }


def _differing(ours: Mapping[int, object], theirs: Mapping[int, object]) -> set[int]:
    return {line for line in {*ours, *theirs} if ours.get(line) != theirs.get(line)}
