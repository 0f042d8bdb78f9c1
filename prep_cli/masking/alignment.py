"""Number a translation's entities to match the reference: a parallel corpus's first source."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from functools import cache, lru_cache, reduce
from itertools import count, groupby
from operator import or_
from typing import Any, NamedTuple
from unicodedata import decimal, normalize

import numpy as np

from prep_cli.masking.masked_block import MaskedBlock, NumberedBlock
from prep_cli.masking.placeholders import Template, fold_label, template_of
from prep_cli.masking.restore import mangled_pattern
from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.builtins.rules.words import words

_NUMERAL_IN_WORD = re.compile(rb"(?<![\w.,])(\d{1,4})[a-z]{1,3}\b")


class ReferenceEntity(NamedTuple):
    """An entity of the reference."""

    label: str
    placeholder: str | None
    n: int
    value: str


class Reference:
    """The reference's side of the lines that a later source's block has.

    Each of its `blocks` is numbered by the index that its first line has in that one.
    """

    def __init__(self, blocks: list[NumberedBlock], line_count: int) -> None:
        self._blocks = blocks
        self.entities: dict[int, list[ReferenceEntity]] = {}
        """By the index of their line in the later source's block."""
        for shift, block in blocks:
            number = Template(block.template).number_of
            names = [(label, name, number(name, label)) for label, name in block.placeholders]
            for line, index, value in block.entity_values():
                if 0 <= line + shift < line_count:
                    entity = ReferenceEntity(*names[index], value)
                    self.entities.setdefault(line + shift, []).append(entity)

    def without_readable_numbers(self, entities: SpanColumns, block: Block) -> SpanColumns:
        """Leave out each NUMBER whose digits the reference has only unmasked, in a word.

        English "89th" is no entity, so a model that is to give "minuto 89" must see the 89 too.
        """
        if not self._blocks or "NUMBER" not in entities.labels:
            return entities
        readable = {
            line + shift: digits - {entity.value for entity in self.entities.get(line + shift, ())}
            for shift, first in self._blocks
            for line, digits in _numerals_in_words(first.masked).items()
        }
        is_number = entities.label == entities.labels.index("NUMBER")
        rows = np.flatnonzero(is_number & np.isin(entities.line, list(readable)))
        numbers, kept = entities[rows], np.ones(len(entities), bool)
        bounds = block.starts[numbers.line] + np.array([numbers.start, numbers.end])
        places = np.vstack((numbers.line, block.byte_offsets(bounds))).T.tolist()
        kept[rows] = [block.data[a:b].decode() not in readable[line] for line, a, b in places]
        return entities[kept]

    def align_numbers(
        self,
        entities: SpanColumns,
        values: list[str],
        literals: dict[int, bytes],
        template: Template,
    ) -> list[int]:
        """Return each entity's number: its counterpart's, or else one that the reference lacks.

        `literals` has the lines whose own text looks like a placeholder, and so takes its number.
        """
        keys = list(zip(entities.line.tolist(), entities.label.tolist(), strict=True))
        groups: dict[tuple[int, int], dict[str, int]] = defaultdict(dict)
        for key, value in zip(keys, values, strict=True):
            groups[key][value] = 0
        for (line, label_index), numbers in groups.items():
            label = entities.labels[label_index]
            folded, candidates = fold_label(label), self.entities.get(line, ())
            theirs = {e.value: e.n for e in candidates if fold_label(e.label) == folded}
            if line not in literals and (not theirs or numbers.keys() <= theirs.keys()):
                numbers.update({value: theirs.get(value, n) for n, value in enumerate(numbers, 1)})
                continue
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

    def mismatched(self, block: MaskedBlock) -> list[int]:
        """Return the lines that have other placeholders than the reference's, or not as often.

        Text that was spelt as a placeholder from the start counts too.
        """
        rows = zip(block.entities.line, block.entities.placeholder_id, strict=True)
        ours = {
            (line, tuple(sorted(block.placeholders[index] for _, index in group)))
            for line, group in groupby(rows, key=lambda row: row[0])
        }
        theirs = {(n, tuple(sorted(e[:2] for e in found))) for n, found in self.entities.items()}
        literals = {*_literals([(0, block)])} ^ {*_literals(self._blocks)}
        lines = {line for line, _ in (ours ^ theirs) | literals}
        return sorted(line for line in lines if 0 <= line < block.line_count)


def _numerals_in_words(masked: bytes) -> dict[int, set[str]]:
    """Return, by line, the digits of what is left unmasked such as 89th, 1980s and 5km."""
    data, starts = np.frombuffer(masked, np.uint8), Block(masked).byte_starts
    places = np.flatnonzero((data[:-1] - ord("0") < 10) & (data[1:] - ord("a") < 26))
    lines = np.unique(np.searchsorted(starts, places, side="right") - 1).tolist()
    found = ((n, _NUMERAL_IN_WORD.findall(masked, starts[n], starts[n + 1])) for n in lines)
    return {line: set(map(bytes.decode, digits)) for line, digits in found if digits}


def _literals(blocks: list[NumberedBlock]) -> Iterator[tuple[int, object]]:
    """Yield each line whose own text has what `restore` would take for placeholders, with those."""
    for shift, block in blocks:
        template = template_of(block.template)
        if template.numbered or template.delimited:  # Otherwise, ordinary words would pass.
            original, find = Block(block.original()), mangled_pattern(template, ()).finditer
            lines = lines_with(original, template.telltale_bytes if template.delimited else b"")
            texts = original.take(lines).data.decode(errors="surrogateescape").split("\n")
            for line, text in zip(lines.tolist(), texts, strict=False):
                if keys := sorted(map(template.parse, find(text))):
                    yield line + shift, tuple(keys)


def lines_with(block: Block, signs: bytes) -> Integers:
    """Return the indices of the lines that have any of these bytes, or if there is none, of all."""
    if not signs:
        return np.arange(len(block))
    data = np.frombuffer(block.data, np.uint8)
    places = np.flatnonzero(reduce(or_, (data == sign for sign in signs)))
    return np.unique(np.searchsorted(block.byte_starts, places, side="right") - 1)


_AMOUNTS = {"NUMBER", "PERCENT", "MONEY"}
_CODES = {"PHONE", "CREDIT_CARD", "IBAN"}
_VERBATIM = {*_AMOUNTS, *_CODES, "URL", "EMAIL", "IP", "MENTION"}
"""A translation keeps these, so two that differ are not one entity, even if each is alone."""

_FIGURE = r"\d+(?:(?:[.,٫٬]|[ '’](?=\d{3}(?!\d)))\d+)*"
_ABBREVIATED_SCALES = {
    "tn": 12, "tln": 12, "b": 9, "bn": 9, "bln": 9, "crore": 7, "m": 6, "mn": 6, "mil": 6,
    "lakh": 5, "k": 3, "千": 3, "hundred": 2,
}  # fmt: skip
_CURRENCY_SIGNS = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "livre": "GBP"}
_UNSPACED_SCALE = "[千천万億亿兆만억]+"

_memoized = lru_cache(1 << 14)


def match_entities(label: str, ours: list[str], theirs: list[str]) -> Iterator[tuple[str, str]]:
    """Yield pairs of distinct values, by the strictest key first. Ambiguous ones stay unpaired."""
    for key_of in _match_keys(label):
        if not (ours and theirs):
            return
        alike: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, values in enumerate((ours, theirs)):
            for value in values:
                alike[key_of(value)][side].append(value)
        pairs = {
            one[0]: other[0]
            for key, (one, other) in alike.items()
            if key and len(one) == len(other) == 1 and not _conflict(label, one[0], other[0])
        }
        yield from pairs.items()
        used = set(pairs.values())
        ours, theirs = [v for v in ours if v not in pairs], [v for v in theirs if v not in used]


def _match_keys(label: str) -> list[Callable[[str], Hashable]]:
    """Return the functions whose equal results make two values a match, the strictest first."""
    by_label: list[Callable[[str], Hashable]] = []
    if label in _AMOUNTS:
        by_label = [lambda value: _amounts(value) and (_amounts(value), _currency(value)), _amounts]
    elif label in _CODES:
        by_label = [_digits]
    elif label in ("DATE", "TIME"):
        by_label = [_clock if label == "TIME" else _day, _parts]
    # `bool` makes all alike, which pairs the last two.
    return [str, _fold, *by_label, *(() if label in _VERBATIM else (bool,))]


def _conflict(label: str, one: str, other: str) -> bool:
    """Tell whether two values name other currencies or months."""
    named = {"MONEY": _currency, "DATE": _month}.get(label)
    return named is not None and len({named(one), named(other)} - {None}) > 1


@_memoized
def _fold(value: str) -> str:
    return normalize("NFKC", value).casefold()


def _digits(value: str) -> str:
    return "".join(str(decimal(digit)) for digit in re.findall(r"\d", value))


@_memoized
def _parts(value: str) -> tuple[str, ...]:
    """Return the numbers in a value, sorted: 9.7.2031 is 07/09/2031, and 8:00 is 8 Uhr."""
    parts = (_digits(part).lstrip("0") for part in re.findall(r"\d+", value))
    return tuple(sorted(filter(None, parts)))


@_memoized
def _day(value: str) -> tuple[str, ...]:
    """Return a date's numbers, with its month: March 5 is 5. März and 05/03, but not 5. Juni."""
    month = _month(value)
    return tuple(sorted([*_parts(value), *([str(month)] if month else [])]))


@_memoized
def _month(value: str) -> int | None:
    """Return the month that a date names. In Hebrew, the name has a prefix of one letter."""
    months = _meanings("months", "short_months")
    names = re.findall(r"[^\s\d.,/:-]+", _plain(value))
    return next(filter(None, (months.get(name) or months.get(name[1:]) for name in names)), None)


@_memoized
def _clock(value: str) -> tuple[int, ...]:
    """Return a time on the 24-hour clock: 8:30 p.m. is 20.30 Uhr, and 12 a.m. is 0 h."""
    parts = [int(part) for part in re.findall(r"\d\d?", re.sub("[半반]", " 30", value))]
    if parts and (half := re.search(r"\d ?([ap])(?:\W*m\b|$)", _fold(value))):
        parts[0] = parts[0] % 12 + (12 if half[1] == "p" else 0)
    elif parts and (hours := _find(_plain(value), "periods", "periods_first")) is not None:
        parts[0] = parts[0] % 12 + hours
    return *parts[:1], *filter(None, parts[1:])


@_memoized
def _amounts(value: str) -> tuple[Decimal, ...]:
    """Return the amounts in a value: 1,250.5 is 1.250,50, and 1.5 million is 150万."""
    text = _plain(value)
    sign = -1 if text.startswith(("-", "−")) else 1
    if re.search(_UNSPACED_SCALE, value) and not re.search(r"\d[–-]", text):
        # Each part has its own scale: 1億2500万.
        parts = re.findall(rf"({_FIGURE}) ?({_UNSPACED_SCALE})?", _fold(value))
        terms = (_figure(figure).scaleb(sum(map(_power, scale))) for figure, scale in parts)
        return (sign * sum(terms, Decimal(0)),)
    # 5mil is English for millions, but 5 mil is Spanish for thousands.
    is_thousands = re.search(r"\d mil\b(?!\.| mil)", text)
    power = 3 if is_thousands else _power(re.sub(r".*\d[ -]?", "", text))
    return tuple(sign * _figure(figure).scaleb(power) for figure in re.findall(_FIGURE, text))


def _figure(figure: str) -> Decimal:
    *groups, last = map(_digits, re.findall(r"\d+", figure))
    # The last separator is the decimal one, unless three digits follow it.
    is_whole = not groups or (len(last) == 3 and groups[0].strip("0"))
    return Decimal(f"{''.join(groups)}{'' if is_whole else '.'}{last}")


def _power(text: str) -> int:
    """Return the power of ten of the scale word that a text starts with, or 0."""
    match, first = _pattern("scales").match(text), re.split(r"[\W\d]", text)[0]
    if match and (" " in match[0] or first not in _ABBREVIATED_SCALES):
        return int(_meanings("scales")[match[0]])
    return _ABBREVIATED_SCALES.get(first, 0)


@_memoized
def _currency(value: str) -> str | None:
    text = _plain(value)
    codes = (code for sign, code in _CURRENCY_SIGNS.items() if sign in text or code.lower() in text)
    return next(codes, None) or _find(text, "currencies", "unspaced_currencies")


def _find(text: str, *kinds: str) -> Any:
    """Return the meaning of the first word of these kinds in a text, or None."""
    match = _pattern(*kinds).search(text)
    return match and _meanings(*kinds)[match[0]]


@cache
def _meanings(*kinds: str) -> dict[str, Any]:
    return {_plain(word): meaning for kind in kinds for word, meaning in words(kind).items()}


@cache
def _pattern(*kinds: str) -> re.Pattern[str]:
    """Match the longest of these kinds' words, at the start of a word of an alphabet."""
    longest_first = sorted(_meanings(*kinds), key=len, reverse=True)
    return re.compile(f"(?<![a-z\u0400-\u097f])(?:{'|'.join(map(re.escape, longest_first))})")


@_memoized
def _plain(value: str) -> str:
    """Return a value without case or accents."""
    return normalize("NFC", re.sub("[\u0300-\u036f]", "", normalize("NFD", _fold(value))))
