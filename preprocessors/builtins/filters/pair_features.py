"""What tells a translation from a bad pair, and the logistic model that weighs it."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from preprocessors.builtins.filters.identifier import load_identifier
from preprocessors.builtins.filters.language import CODES
from preprocessors.helpers.arrays import classify

Floats = NDArray[Any]


class Features(NamedTuple):
    """The measures of each pair. None changes if the sides swap places, with their languages."""

    wrong_language: Floats | float
    """The log odds of the likeliest language against the expected one, on the worse side."""
    length_ratio: Floats | float
    """The log of the longer side's length over the shorter one's."""
    extra_digits: Floats | float
    """1 if a side has a digit that the other lacks."""
    changed_digits: Floats | float
    """1 if both sides have."""
    shared_digits: Floats | float
    """The log of one more than the number of digits on both sides."""
    unmatched_symbols: Floats | float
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
    f"[{_HAN}]": 3.5,
    f"[{_KANA_AND_HANGUL}]": 2.2,
    "[\u05d0-\u05ea]": 1.4,  # Hebrew
    "[\u0621-\u06d3]": 1.2,  # Arabic
}
"""How many letters of an alphabet say as much as one character of a denser script."""

_LATIN = "a-z\xdf-\xf6\xf8-\u024f\u1e00-\u1eff"
_NOT_LETTERS = "\\d\x00-\u024f\u2000-\u2bff\u3000-\u3004\u3008-\u3020\U0001f000-\U0001faff"
# Not \w+, which splits Hindi at each vowel sign, and joins a Latin name to the Chinese around it.
_WORD = re.compile(f"[{_LATIN}]+|[^{_LATIN}{_NOT_LETTERS}]+")
_SMALL_CJK_NUMBER = re.compile(rf"(?<!\d)\d\d?(?= ?[{_HAN}{_KANA_AND_HANGUL}])")

_KINDS = [*"123456789", *_LETTERS_PER_CHARACTER, *map(re.escape, "([|/!?+*=&@#"), ""]
"""Patterns for a character. 0 is no digit, so 1,500.00 equals 1.500, and 5 million equals 500万."""
_DIGITS, _CJK, _SCRIPTS, _SYMBOLS = slice(9), slice(9, 11), slice(9, 13), slice(13, -1)
"""The parts of `_KINDS`. The last kind is any other character."""


def score_pairs(features: Features) -> Floats:
    """Return the probability that each pair is a translation, were half of all pairs junk."""
    log_odds = BIAS + sum(weight * value for weight, value in zip(WEIGHTS, features, strict=True))
    return np.where(np.isnan(log_odds), 0, 1 / (1 + np.exp(-log_odds)))


def measure_pairs(sides: Sequence[str], languages: Sequence[Sequence[str]]) -> Features:
    """Measure pairs whose sides alternate. A copy, or a side with no word, gives a NaN."""
    texts = [" ".join(unicodedata.normalize("NFKC", side).split()) for side in sides]
    text = "\n".join([*texts, ""]).lower().replace("؟", "?")
    counts = _count_kinds(text)
    digits, symbols = counts[..., _DIGITS], counts[..., _SYMBOLS]
    # Chinese, Japanese and Korean have digits where others have words: 3月 is March.
    has_cjk = counts[..., _CJK].any()
    due = _count_kinds(_SMALL_CJK_NUMBER.sub("", text))[..., _DIGITS] if has_cjk else digits
    has_extra_digits = (due > digits[::-1]).max(axis=2)
    # A length is in letters, plus 5 so that short texts may differ by more.
    denser = np.array([*_LETTERS_PER_CHARACTER.values()]) - 1
    characters = counts.sum(axis=2) - 1  # Less the newline.
    lengths = 5 + characters + (counts[..., _SCRIPTS] * denser).sum(axis=2)
    return Features(
        wrong_language=_odds_against(text, languages),
        length_ratio=np.abs(np.log(lengths[0] / lengths[1])),
        extra_digits=has_extra_digits[0] | has_extra_digits[1],
        changed_digits=has_extra_digits[0] & has_extra_digits[1],
        shared_digits=np.log1p(digits.min(axis=0).sum(axis=1)),
        unmatched_symbols=np.ptp(symbols, axis=0).sum(axis=1) / (symbols.sum(axis=(0, 2)) + 2),
    )


def _count_kinds(text: str) -> NDArray[np.intp]:
    """Return `[side, pair, kind]`: how many characters of each of `_KINDS` a line has."""
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    sizes = np.diff(np.flatnonzero(codes == ord("\n")), prepend=-1)
    cells = np.repeat(np.arange(len(sizes)) * len(_KINDS), sizes) + classify(_kind, codes)
    counts = np.bincount(cells, minlength=len(sizes) * len(_KINDS))
    return counts.reshape(-1, 2, len(_KINDS)).swapaxes(0, 1)


def _kind(character: str) -> int:
    plain = str(unicodedata.decimal(character, character))
    return next(number for number, kind in enumerate(_KINDS) if re.match(kind, plain))


def _odds_against(text: str, languages: Sequence[Sequence[str]]) -> Floats:
    lines, own, is_valid = map(_WORD.findall, text.split("\n")[:-1]), list[str](), []
    for first, second in zip(lines, lines, strict=True):
        is_valid.append(bool(first and second) and first != second)
        # Words on both sides are mostly names, which say nothing of a side's language.
        is_shared = set(first).intersection(second).__contains__
        own += " ".join(filterfalse(is_shared, first)), " ".join(filterfalse(is_shared, second))
    found = load_identifier(CODES).identify(own).astype(float).reshape(-1, 2, len(CODES))
    expected = (found * [np.isin(CODES, codes) for codes in languages]).sum(axis=2)
    odds = (np.maximum(expected, found.max(axis=2)) + 0.001) / (expected + 0.001)
    return np.where(is_valid, np.log(odds.max(axis=1)), np.nan)
