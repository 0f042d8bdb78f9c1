"""The tagger's tokens, and their features as 64-bit keys.

A model file holds weights for these keys: any change to them needs a new version of its format.
"""

import unicodedata
from functools import cache

import numpy as np

from preprocessors.block import Integers
from preprocessors.helpers.alphabet import is_unspaced
from preprocessors.helpers.arrays import MULTIPLIER, Keys, ranges

WINDOW = 2
"""How many tokens away a feature still counts. That many newline tokens pad each line."""

_AROUND, _BESIDE, _SELF = (-2, -1, 0, 1, 2), (-1, 0, 1), (0,)

WORD_FEATURES = {
    "bias": _SELF,
    "word": _SELF,
    "lower": _AROUND,
    "shape": _AROUND,
    "size": _SELF,
    "prefix 2": _SELF,
    "prefix 3": _SELF,
    "prefix 4": _SELF,
    "prefix 5": _BESIDE,
    "suffix 1": _SELF,
    "suffix 2": _BESIDE,
    "suffix 3": _BESIDE,
    "suffix 4": _SELF,
}
"""Each feature's positions: the offsets of its word from the token being tagged."""

CONTEXT_FEATURES = {
    "pair": (-2, -1, 0, 1),
    "shapes": _SELF,
    "word before, shape": _SELF,
    "shape, word after": _SELF,
    "touches": (0, 1),
}

# What a character is. Those from _UPPER on join into words.
_SPACE, _ACCENT, _SIGN, _HAN, _OTHER_UNSPACED, _UPPER, _LOWER, _DIGIT, _UNCASED = range(1, 10)

_QUOTES = dict.fromkeys("‘’", "'") | dict.fromkeys("“”„«»", '"')

_characters = np.zeros(0x110000, np.uint32)
"""By code point, its unaccented lower-case form, with its kind in the top byte. Filled lazily."""


class Tokens:
    """The tokens of some whole lines, with their feature keys.

    A token is a word, a sign, or a letter of a script without spaces. Accents are ignored.
    """

    def __init__(self, text: str) -> None:
        spaced = "\n" * WINDOW + text.replace("\n", "\n" * WINDOW)
        characters = _look_up(np.frombuffer(spaced.encode("utf-32-le"), "<i4"))
        indices = None
        if (is_accent := characters >> 24 == _ACCENT).any():
            indices = np.flatnonzero(np.append(~is_accent, [True]))
            characters = characters[~is_accent]
        kinds = (characters >> 24).astype(np.uint8)
        joined = (kinds[1:] >= _UPPER) & (kinds[:-1] >= _UPPER)
        starts = np.flatnonzero((kinds != _SPACE) & np.append([True], ~joined))
        ends = np.flatnonzero((kinds != _SPACE) & np.append(~joined, [True])) + 1

        distinct, self.word_index = np.unique(
            _Hashes(characters).of(starts, ends), return_inverse=True
        )
        """For each token, its column in `word_keys`."""
        example = np.empty(len(distinct), np.intp)
        example[self.word_index] = np.arange(len(starts))
        words = _describe(characters, starts[example], ends[example]) | {"word": distinct}
        self.word_keys = _salted([words[name] for name in WORD_FEATURES], 0)
        """For each feature, its key for each distinct word."""
        touched = np.where(kinds[starts] >= _UPPER, characters[starts - 1], 0).astype(np.uint64)
        context = _context(
            words["lower"][self.word_index], words["shape"][self.word_index], touched
        )
        self.context_keys = _salted([context[n] for n in CONTEXT_FEATURES], len(WORD_FEATURES))
        """For each feature, its key for each token."""

        self.is_newline = characters[starts] & 0xFFFFFF == ord("\n")
        gaps = np.flatnonzero(self.is_newline)[::WINDOW]
        self.firsts, self.lengths = gaps[:-1] + WINDOW, np.diff(gaps) - WINDOW
        """Each line's first token, and how many it has."""
        self.starts, self.ends = (
            (starts, ends) if indices is None else (indices[starts], indices[ends])
        )
        self.origins = self.starts[self.firsts - 1] + 1
        """Where each line begins, in the offsets of `starts` and `ends`."""

    def __len__(self) -> int:
        return len(self.word_index)


class _Hashes:
    """Polynomial hashes of the slices of an array. Equal slices have equal hashes."""

    def __init__(self, values: Integers) -> None:
        powers, self._inverses = _powers(len(values).bit_length())
        self._sums = np.zeros(len(values) + 1, np.uint64)
        np.cumsum(values * powers[: len(values)], out=self._sums[1:])

    def of(self, starts: Integers, ends: Integers) -> Keys:
        return (self._sums.take(ends) - self._sums.take(starts)) * self._inverses.take(starts)


@cache
def _powers(bits: int) -> tuple[Keys, Keys]:
    powers, inverses = (
        np.cumprod(np.full(1 << bits, base, np.uint64), dtype=np.uint64)
        for base in (int(MULTIPLIER), pow(int(MULTIPLIER), -1, 1 << 64))
    )
    return powers, inverses


def _describe(characters: Integers, starts: Integers, ends: Integers) -> dict[str, Keys]:
    sizes = ends - starts
    ends = np.cumsum(sizes)
    packed = characters.take(ranges(starts, sizes))
    starts, kinds, letters = ends - sizes, packed >> 24, packed & 0xFFFFFF
    hash_letters = _Hashes(letters).of
    # A shape has a character for each run of a kind, as Xx for Berlin. A sign is its own shape.
    opens = np.append([True], kinds[1:] != kinds[:-1])
    opens[starts] = True
    runs = np.append([0], np.cumsum(opens))
    shape = _Hashes(np.where(kinds == _SIGN, packed, kinds)[opens]).of(runs[starts], runs[ends])
    size = sizes.clip(max=8).astype(np.uint64)
    keys = {
        "bias": size * 0,
        "lower": hash_letters(starts, ends),
        "shape": shape,
        "size": _mix(shape, size),
    }
    is_capital = (kinds[starts] == _UPPER).astype(np.uint64)
    for n in range(1, 6):
        keys[f"prefix {n}"] = hash_letters(starts, np.minimum(starts + n, ends)) + is_capital
        keys[f"suffix {n}"] = hash_letters(np.maximum(starts, ends - n), ends) + is_capital
    return keys


def _context(lower: Keys, shape: Keys, touched: Keys) -> dict[str, Keys]:
    before, after = np.roll(lower, 1), np.roll(lower, -1)
    return {
        "pair": _mix(lower, after),
        "shapes": _mix(_mix(np.roll(shape, 1), shape), np.roll(shape, -1)),
        "word before, shape": _mix(before, shape),
        "shape, word after": _mix(shape, after),
        "touches": touched,
    }


def _mix(first: Keys, second: Keys) -> Keys:
    return (first ^ first >> 29) * MULTIPLIER + second


def _salted(features: list[Keys], first_salt: int) -> list[Keys]:
    return [keys * MULTIPLIER + np.uint64(salt) for salt, keys in enumerate(features, first_salt)]


def _look_up(codes: Integers) -> Integers:
    characters = _characters.take(codes)
    new = np.flatnonzero(characters == 0)
    for code in np.unique(codes[new]).tolist():
        kind = _kind(chr(code))
        # Not for the unspaced scripts, where removing a mark changes the letter.
        plain = (
            chr(code) if kind == _OTHER_UNSPACED else unicodedata.normalize("NFKD", chr(code))[0]
        )
        letter = " " if kind == _SPACE else _QUOTES.get(plain, plain.lower()[0])
        _characters[code] = kind << 24 | ord(letter)
    characters[new] = _characters[codes[new]]
    return characters


def _kind(character: str) -> int:
    category = unicodedata.category(character)
    if character.isspace():
        return _SIGN if character == "\n" else _SPACE
    if "\u0300" <= character <= "\u036f":
        return _ACCENT
    if is_unspaced(character):
        return _HAN if unicodedata.name(character, "").startswith("CJK") else _OTHER_UNSPACED
    if category[0] not in "LMN" or character in "\ufe0e\ufe0f\u20e3":
        return _SIGN
    return {"Lu": _UPPER, "Lt": _UPPER, "Ll": _LOWER, "Nd": _DIGIT}.get(category, _UNCASED)
