"""What tells a translation from a bad pair, and the logistic model that weighs it."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from preprocessors.builtins.filters.language import identify


class Features(NamedTuple):
    """The measures of a pair. None changes if the sides swap places, with their languages."""

    wrong_language: float
    """The log odds of the likeliest language against the expected one, on the worse side."""
    length_ratio: float
    """The log of the longer side's length over the shorter one's."""
    extra_digits: float
    """1 if a side has a digit that the other lacks."""
    changed_digits: float
    """1 if both sides have."""
    shared_digits: float
    """The log of one more than the number of digits on both sides."""
    unmatched_symbols: float
    """The share of brackets, question marks and the like that only one side has."""


# benchmarks/pairs.py fits and prints these.
WEIGHTS = Features(
    wrong_language=-0.82,
    length_ratio=-3.19,
    extra_digits=-2.87,
    changed_digits=-1.93,
    shared_digits=0.47,
    unmatched_symbols=-2.63,
)
BIAS = 1.39

_HAN = "\u3400-\u9fff"
_KANA_AND_HANGUL = "\u3040-\u30ff\uac00-\ud7a3"
_LETTERS_PER_CHARACTER = {
    re.compile(f"[{_HAN}]"): 3.5,
    re.compile(f"[{_KANA_AND_HANGUL}]"): 2.2,
    re.compile("[\u05d0-\u05ea]"): 1.4,  # Hebrew
    re.compile("[\u0621-\u06d3]"): 1.2,  # Arabic
}
"""How many letters of an alphabet say as much as one character of a denser script."""

_LATIN = "a-z\xdf-\xf6\xf8-\u024f\u1e00-\u1eff"
_NOT_LETTERS = "\\d\x00-\u024f\u2000-\u2bff\u3000-\u3004\u3008-\u3020\U0001f000-\U0001faff"
# Not \w+, which splits Hindi at each vowel sign, and joins a Latin name to the Chinese around it.
_WORD = re.compile(f"[{_LATIN}]+|[^{_LATIN}{_NOT_LETTERS}]+")
_DIGIT = re.compile(r"\d")
_SMALL_CJK_NUMBER = re.compile(rf"(?<!\d)\d\d?(?= ?[{_HAN}{_KANA_AND_HANGUL}])")
_SYMBOL = re.compile(r"[(\[|/!?+*=&@#]")


def score_pair(features: Features | None) -> float:
    """Return the probability that a pair is a translation, were half of all pairs junk."""
    if features is None:
        return 0.0
    log_odds = BIAS + sum(weight * value for weight, value in zip(WEIGHTS, features, strict=True))
    return 1 / (1 + math.exp(-log_odds))


def measure_pair(sides: Sequence[str], languages: Sequence[Sequence[str]]) -> Features | None:
    """Return a pair's features, or None if a side has no word or both have the same words."""
    first, second = map(_normalize, sides)
    first_words, second_words = _WORD.findall(first), _WORD.findall(second)
    if not first_words or not second_words or first_words == second_words:
        return None
    has_extra_digits = _has_extra_digits(first, second), _has_extra_digits(second, first)
    return Features(
        wrong_language=max(
            _odds_against(languages[0], first_words, set(second_words)),
            _odds_against(languages[1], second_words, set(first_words)),
        ),
        length_ratio=abs(math.log(_length(first) / _length(second))),
        extra_digits=any(has_extra_digits),
        changed_digits=all(has_extra_digits),
        shared_digits=math.log1p((_digits(first) & _digits(second)).total()),
        unmatched_symbols=_unmatched_symbols(first, second),
    )


def _normalize(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).lower().replace("؟", "?")
    return " ".join(text.split())


def _odds_against(codes: Sequence[str], words: list[str], other_words: set[str]) -> float:
    # Words on both sides are mostly names, which say nothing of a side's language.
    probabilities = identify(" ".join(word for word in words if word not in other_words))
    expected = sum(probabilities[code] for code in codes)
    likeliest = max(expected, *probabilities.values())
    return math.log((likeliest + 0.001) / (expected + 0.001))


def _length(text: str) -> float:
    """Return a text's length in letters, plus 5 so that short texts may differ by more."""
    scripts = _LETTERS_PER_CHARACTER.items()
    return len(text) + 5 + sum((n - 1) * len(script.findall(text)) for script, n in scripts)


def _digits(text: str) -> Counter[int]:
    """Count the digits but 0, so that 1,500.00 equals 1.500, and 5 million equals 500万."""
    return Counter(filter(None, map(int, _DIGIT.findall(text))))


def _has_extra_digits(text: str, other: str) -> bool:
    # Chinese, Japanese and Korean have digits where others have words: 3月 is March.
    return bool(_digits(_SMALL_CJK_NUMBER.sub("", text)) - _digits(other))


def _unmatched_symbols(first: str, second: str) -> float:
    ours, theirs = Counter(_SYMBOL.findall(first)), Counter(_SYMBOL.findall(second))
    total = ours.total() + theirs.total()
    return (total - 2 * (ours & theirs).total()) / (total + 2)
