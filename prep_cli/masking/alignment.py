"""Number a translation's entities as the first source of a parallel corpus numbers its own."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import count, groupby
from typing import Any, NamedTuple

from prep_cli.masking.entity_matching import pair_off
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.placeholders import Template, fold_label
from prep_cli.masking.restore import literals_by_line
from preprocessors.block import SpanColumns


class Led(NamedTuple):
    label: str
    placeholder: str | None
    n: int
    value: str


Lead = dict[int, list[Led]]
"""The first source's entities, by the index of their line in a later source's block."""


def lead_of(block: MaskedBlock, shift: int, line_count: int) -> Lead:
    """Return a block's entities by their line plus `shift`, as far as that is within the count."""
    number, lead = Template(block.template).number_of, defaultdict(list)
    kinds = [(label, name, number(name, label)) for label, name in block.kinds]
    values = block.values.decode().split("\n")
    for line, kind, value in zip(block.entities.line, block.entities.kind, values, strict=False):
        if 0 <= line + shift < line_count:
            lead[line + shift].append(Led(*kinds[kind], value))
    return dict(lead)


def follow(
    lead: Lead,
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
        alike = (led for led in lead.get(line, ()) if fold_label(led.label) == fold_label(label))
        theirs = {led.value: led.n for led in alike}
        taken = (
            template.numbers_in(literals[line], label, entities.labels)
            if line in literals
            else set()
        )
        usable = [value for value, n in theirs.items() if n not in taken]
        matched = {
            ours: theirs[own] for ours, own in pair_off(label.upper(), list(numbers), usable)
        }
        taken.update(theirs.values())
        free = (n for n in count(1) if n not in taken)
        numbers.update({value: matched.get(value) or next(free) for value in numbers})
    return [groups[key][value] for key, value in zip(keys, values, strict=True)]


def mismatched(lead: Lead, block: MaskedBlock) -> set[int]:
    """Return the lines that have other placeholders than the first source's, or not as often."""
    rows = zip(block.entities.line, block.entities.kind, strict=True)
    ours = {
        line: sorted(tuple(block.kinds[kind]) for _, kind in own)
        for line, own in groupby(rows, key=lambda row: row[0])
    }
    theirs = {line: sorted(led[:2] for led in own) for line, own in lead.items()}
    return _differing(ours, theirs)


def mismatched_literals(first: list[tuple[int, MaskedBlock]], block: MaskedBlock) -> set[int]:
    """The same for text that is spelt as a placeholder. Each of `first` comes with its shift."""

    def literals(each: MaskedBlock) -> dict[int, Any]:
        return literals_by_line(each.original().decode(), each.template)

    theirs = {line + shift: keys for shift, each in first for line, keys in literals(each).items()}
    return {line for line in _differing(literals(block), theirs) if 0 <= line < block.line_count}


def _differing(ours: Mapping[int, object], theirs: Mapping[int, object]) -> set[int]:
    return {line for line in {*ours, *theirs} if ours.get(line) != theirs.get(line)}
