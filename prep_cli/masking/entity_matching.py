"""Match the entities of a sentence with those of its translation."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from unicodedata import decimal, normalize

_AMOUNTS = {"NUMBER", "PERCENT", "MONEY"}
_CODES = {"PHONE", "CREDIT_CARD", "IBAN"}
_VERBATIM = {*_AMOUNTS, *_CODES, "URL", "EMAIL", "IP", "MENTION"}
"""A translation keeps these, so two that differ are not one entity, even if each is alone."""

_FIGURE = r"\d+(?:(?:[.,٫٬]|[ '’](?=\d{3}(?!\d)))\d+)*"
_SCALES = {
    r"billionen|trillion|tl?n\b|万亿": 12,
    r"billion|milliard|mrd|bl?n\b|b\b": 9,
    "[億亿]": 8,
    "crore": 7,
    r"million|mio|mil\b|ml?n\b|m\b": 6,
    "lakh": 5,
    "万": 4,
    r"thousand|tausend|k\b": 3,
    "hundred": 2,
}
_CURRENCIES = (
    r"\$|dollar|usd|美元|ドル",
    "€|eur|欧元",
    "£|pound|pfund|livre|gbp",
    "¥|yen|jpy|円|日元",
)
_MONTHS = """
    j[aä]n f[eé][bv] m(?:ar|är|aer) a[pv]r ma[iy] jui?n jui?l a(?:ug|o[uû]) sep o[ck]t nov d[eé][cz]
"""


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
    return label == "MONEY" and len({_currency(one), _currency(other)} - {None}) > 1


def _fold(value: str) -> str:
    return normalize("NFKC", value).casefold()


def _digits(value: str) -> str:
    return "".join(str(decimal(digit)) for digit in re.findall(r"\d", value))


def _parts(value: str) -> tuple[str, ...]:
    """Return the numbers in a value, sorted: 9.7.2031 is 07/09/2031, and 8:00 is 8 Uhr."""
    parts = (_digits(part).lstrip("0") for part in re.findall(r"\d+", value))
    return tuple(sorted(filter(None, parts)))


def _day(value: str) -> tuple[str, ...]:
    """Return a date's numbers, with its month: March 5 is 5. März and 05/03, but not 5. Juni."""
    text = _fold(value).replace("mardi", "")
    names = enumerate(_MONTHS.split(), 1)
    months = (n for n, name in names if re.search(f"(?<![a-z]){name}", text))
    return tuple(sorted([*_parts(value), *map(str, months)]))


def _clock(value: str) -> tuple[int, ...]:
    """Return a time on the 24-hour clock: 8:30 p.m. is 20.30 Uhr, and 12 a.m. is 0 h."""
    parts = [int(part) for part in re.findall(r"\d\d?", value)]
    if parts and (half := re.search(r"\d ?([ap])(?:\W*m\b|$)", _fold(value))):
        parts[0] = parts[0] % 12 + (12 if half[1] == "p" else 0)
    return *parts[:1], *filter(None, parts[1:])


def _amounts(value: str) -> tuple[Decimal, ...]:
    """Return the amounts in a value: 1,250.5 is 1.250,50, and 1.5 million is 150万."""
    text, amounts = _fold(value), []
    scales = (power for word, power in _SCALES.items() if re.search(rf"\d[ -]?(?:{word})", text))
    sign, power = "-" if text.startswith(("-", "−")) else "", next(scales, 0)
    for figure in re.findall(_FIGURE, text):
        *groups, last = map(_digits, re.findall(r"\d+", figure))
        # The last separator is the decimal one, unless three digits follow it.
        is_whole = not groups or (len(last) == 3 and groups[0].strip("0"))
        amounts.append(Decimal(f"{sign}{''.join(groups)}{'' if is_whole else '.'}{last}e{power}"))
    return tuple(amounts)


def _currency(value: str) -> str | None:
    return next((pattern for pattern in _CURRENCIES if re.search(pattern, _fold(value))), None)
