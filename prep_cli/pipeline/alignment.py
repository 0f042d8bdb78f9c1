"""Number a translation's entities as the first source of a parallel corpus numbers its own."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import count, groupby
from typing import NamedTuple
from unicodedata import decimal, normalize

from prep_cli.pipeline.masked import MaskedBlock
from prep_cli.pipeline.placeholders import Template
from preprocessors.block import SpanColumns

_AMOUNTS = {"NUMBER", "PERCENT", "MONEY"}
_CODES = {"PHONE", "CREDIT_CARD", "IBAN"}
_VERBATIM = {*_AMOUNTS, *_CODES, "URL", "EMAIL", "IP", "MENTION"}
"""A translation keeps these, so two that differ are not one entity, even if each is alone."""

_FIGURE = re.compile(r"\d+(?:(?:[.,٫٬]|[ '’](?=\d{3}(?!\d)))\d+)*")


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
        theirs = {led.value: led.n for led in lead.get(line, ()) if led.label == label}
        taken = template.numbers_in(literals[line], label) if line in literals else set()
        usable = {value: n for value, n in theirs.items() if n not in taken}
        matched = _match(label, list(numbers), usable)
        taken.update(theirs.values())
        free = (n for n in count(1) if n not in taken)
        numbers.update({value: matched.get(value) or next(free) for value in numbers})
    return [groups[key][value] for key, value in zip(keys, values, strict=True)]


def mismatched(lead: Lead, block: MaskedBlock) -> list[int]:
    """Return the lines that have other placeholders than the first source's, or not as often."""
    rows = zip(block.entities.line, block.entities.kind, strict=True)
    ours = {
        line: sorted(tuple(block.kinds[kind]) for _, kind in own)
        for line, own in groupby(rows, key=lambda row: row[0])
    }
    theirs = {line: sorted(led[:2] for led in own) for line, own in lead.items()}
    return sorted(line for line in ours | theirs if ours.get(line) != theirs.get(line))


def _match(label: str, ours: list[str], theirs: dict[str, int]) -> dict[str, int]:
    """Pair values off one to one, by the strictest likeness first."""
    matched = {value: theirs.pop(value) for value in ours if value in theirs}
    for likeness in _likenesses(label):
        left = [value for value in ours if value not in matched]
        if not (left and theirs):
            return matched
        waiting = defaultdict(list)
        for value in reversed(theirs):
            waiting[likeness(value)].append(value)
        for value in left:
            if (key := likeness(value)) and waiting[key]:
                matched[value] = theirs.pop(waiting[key].pop())
    left = [value for value in ours if value not in matched]
    if len(left) == len(theirs) == 1:
        ((value, n),) = theirs.items()
        if label not in _VERBATIM or (label in _AMOUNTS and _same_but_scale(left[0], value)):
            matched[left[0]] = n
    return matched


def _likenesses(label: str) -> list[Callable[[str], Hashable]]:
    if label in _AMOUNTS:
        return [_fold, _amounts]
    if label in _CODES:
        return [_fold, _digits]
    if label == "TIME":
        return [_fold, _clock, _parts]
    return [_fold, _parts] if label == "DATE" else [_fold]


def _fold(value: str) -> str:
    return normalize("NFKC", value).casefold()


def _digits(value: str) -> str:
    return "".join(str(decimal(digit)) for digit in re.findall(r"\d", value))


def _parts(value: str) -> tuple[str, ...]:
    """9.7.2031 is 07/09/2031, and 8:00 is 8 Uhr."""
    parts = (_digits(part).lstrip("0") for part in re.findall(r"\d+", value))
    return tuple(sorted(filter(None, parts)))


def _clock(value: str) -> tuple[int, ...]:
    """8:30 p.m. is 20.30 Uhr, and 12 a.m. is 0 h."""
    parts = [int(part) for part in re.findall(r"\d\d?", value)]
    if half := re.search(r"\d ?([ap])(?:\W*m\b|$)", _fold(value)):
        parts[0] = parts[0] % 12 + (12 if half[1] == "p" else 0)
    return *parts[:1], *filter(None, parts[1:])


def _amounts(value: str) -> tuple[str, ...]:
    """1,250.5 is 1.250,50: the last separator is the decimal one, unless three digits follow."""
    amounts = []
    for figure in _FIGURE.findall(_fold(value)):
        *groups, last = map(_digits, re.findall(r"\d+", figure))
        whole, part = ("".join(groups), last)
        if not groups or (len(last) == 3 and int(groups[0][:9])):
            whole, part = whole + last, ""
        amounts.append(f"{whole.lstrip('0')}.{part.rstrip('0')}")
    return ("-", *amounts) if value.startswith(("-", "−")) else tuple(amounts)


def _same_but_scale(one: str, other: str) -> bool:
    """1.5 million is 1 500 000 and 150万, while 15 is not 150."""
    scaled = re.search(
        r"\d\W?(?:[万億亿억만]|k\b|[mb]n?\b|[mbt]\w*ll|mio|mrd|thous|taus)",
        _fold(f"{one}  {other}"),
    )
    return bool(scaled) and _digits(one).strip("0") == _digits(other).strip("0")
