"""Match the entities of a sentence with those of its translation."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from functools import cache
from typing import Any
from unicodedata import decimal, normalize

from preprocessors.builtins.rules.words import words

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
    month = _month(value)
    return tuple(sorted([*_parts(value), *([str(month)] if month else [])]))


def _month(value: str) -> int | None:
    """Return the month that a date names. In Hebrew, the name has a prefix of one letter."""
    months = _meanings("months", "short_months")
    names = re.findall(r"[^\s\d.,/:-]+", _plain(value))
    return next(filter(None, (months.get(name) or months.get(name[1:]) for name in names)), None)


def _clock(value: str) -> tuple[int, ...]:
    """Return a time on the 24-hour clock: 8:30 p.m. is 20.30 Uhr, and 12 a.m. is 0 h."""
    parts = [int(part) for part in re.findall(r"\d\d?", re.sub("[半반]", " 30", value))]
    if parts and (half := re.search(r"\d ?([ap])(?:\W*m\b|$)", _fold(value))):
        parts[0] = parts[0] % 12 + (12 if half[1] == "p" else 0)
    elif parts and (hours := _find(_plain(value), "periods", "periods_first")) is not None:
        parts[0] = parts[0] % 12 + hours
    return *parts[:1], *filter(None, parts[1:])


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


def _plain(value: str) -> str:
    """Return a value without case or accents."""
    return normalize("NFC", re.sub("[\u0300-\u036f]", "", normalize("NFD", _fold(value))))
