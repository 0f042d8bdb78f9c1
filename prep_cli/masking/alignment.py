"""Number a translation's entities as the first source of a parallel corpus numbers its own."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import count, groupby
from typing import Any, NamedTuple

from prep_cli.masking.entity_matching import match_entities
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.placeholders import Template, fold_label
from prep_cli.masking.restore import literals_by_line
from preprocessors.block import SpanColumns


class ReferenceEntity(NamedTuple):
    label: str
    placeholder: str | None
    n: int
    value: str


ReferenceEntities = dict[int, list[ReferenceEntity]]
"""The first source's entities, by the index of their line in a later source's block."""


def reference_entities(block: MaskedBlock, shift: int, line_count: int) -> ReferenceEntities:
    """Return a block's entities by their line plus `shift`, as far as that is within the count."""
    number, reference = Template(block.template).number_of, defaultdict(list)
    placeholders = [(label, name, number(name, label)) for label, name in block.placeholders]
    values = block.values.decode().split("\n")
    for line, placeholder_id, value in zip(
        block.entities.line, block.entities.placeholder_id, values, strict=False
    ):
        if 0 <= line + shift < line_count:
            reference[line + shift].append(ReferenceEntity(*placeholders[placeholder_id], value))
    return dict(reference)


def align_numbers(
    reference: ReferenceEntities,
    entities: SpanColumns,
    values: list[str],
    literals: dict[int, bytes],
    template: Template,
) -> list[int]:
    """Return each entity's number: its counterpart's, or else one that the first source lacks."""
    keys = list(zip(entities.line.tolist(), entities.label.tolist(), strict=True))
    groups: dict[tuple[int, int], dict[str, int]] = defaultdict(dict)
    for key, value in zip(keys, values, strict=True):
        groups[key][value] = 0
    for (line, label_index), numbers in groups.items():
        label = entities.labels[label_index]
        alike = (
            entity
            for entity in reference.get(line, ())
            if fold_label(entity.label) == fold_label(label)
        )
        theirs = {entity.value: entity.n for entity in alike}
        taken = (
            template.numbers_in(literals[line], label, entities.labels)
            if line in literals
            else set()
        )
        usable = [value for value, n in theirs.items() if n not in taken]
        matched = {
            ours: theirs[own] for ours, own in match_entities(label.upper(), list(numbers), usable)
        }
        taken.update(theirs.values())
        free = (n for n in count(1) if n not in taken)
        numbers.update({value: matched.get(value) or next(free) for value in numbers})
    return [groups[key][value] for key, value in zip(keys, values, strict=True)]


def mismatched(reference: ReferenceEntities, block: MaskedBlock) -> set[int]:
    """Return the lines that have other placeholders than the first source's, or not as often."""
    rows = zip(block.entities.line, block.entities.placeholder_id, strict=True)
    ours = {
        line: sorted(tuple(block.placeholders[placeholder_id]) for _, placeholder_id in own)
        for line, own in groupby(rows, key=lambda row: row[0])
    }
    theirs = {line: sorted(entity[:2] for entity in own) for line, own in reference.items()}
    return _differing(ours, theirs)


def mismatched_literals(first: list[tuple[int, MaskedBlock]], block: MaskedBlock) -> set[int]:
    """The same for text that is spelt as a placeholder. Each of `first` comes with its shift."""

    def literals(each: MaskedBlock) -> dict[int, Any]:
        return literals_by_line(each.original().decode(), each.template)

    theirs = {line + shift: keys for shift, each in first for line, keys in literals(each).items()}
    return {line for line in _differing(literals(block), theirs) if 0 <= line < block.line_count}


def _differing(ours: Mapping[int, object], theirs: Mapping[int, object]) -> set[int]:
    return {line for line in {*ours, *theirs} if ours.get(line) != theirs.get(line)}
