"""The tagger's tokens and words, and their features as 64-bit keys.

A model file holds weights for these keys: any change to them needs a new version of its format.
"""

import unicodedata
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers, Mask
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

_SIGNS = "\n.,:;!?'\"()[]{}<>-_/\\@#=&*|+"
SHAPES = 9 + len(_SIGNS)
"""How many values `Spellings.shapes` has. The commonest signs have one each."""

SETTINGS = 6
"""How many values `Tokens.settings` has."""

_QUOTES = dict.fromkeys("‘’", "'") | dict.fromkeys("“”„«»", '"')

_characters = np.zeros(0x110000, np.uint32)
"""By code point, its unaccented lower-case form, with its kind in the top byte. Filled lazily."""


class Tokens:
    """The tokens of some whole lines, each with its index among the distinct `words`.

    A token is a word, a sign, or a letter of a script without spaces. Accents are ignored.
    """

    def __init__(self, text: str) -> None:
        spaced = "\n" * WINDOW + text.replace("\n", "\n" * WINDOW)
        characters = _look_up(np.frombuffer(spaced.encode("utf-32-le"), "<i4"))
        kinds, indices = (characters >> 24).astype(np.uint8), None
        if (is_accent := kinds == _ACCENT).any():
            indices = np.flatnonzero(np.append(~is_accent, [True]))
            characters, kinds = characters[~is_accent], kinds[~is_accent]
        joined = (kinds[1:] >= _UPPER) & (kinds[:-1] >= _UPPER)
        starts = np.flatnonzero((kinds != _SPACE) & np.append([True], ~joined))
        ends = np.flatnonzero((kinds != _SPACE) & np.append(~joined, [True])) + 1

        self.is_newline = characters.take(starts) & 0xFFFFFF == ord("\n")
        gaps = np.flatnonzero(self.is_newline)[::WINDOW]
        self.firsts, self.lengths = gaps[:-1] + WINDOW, np.diff(gaps) - WINDOW
        """Each line's first token, and how many it has."""
        self.starts = starts if indices is None else indices[starts]
        self.ends = ends if indices is None else indices[ends]
        self.origins = self.starts[self.firsts - 1] + 1
        """Where each line begins, in the offsets of `starts` and `ends`."""

        initials, self._before = kinds.take(starts), characters.take(starts - 1)
        self._is_word = initials >= _UPPER
        touches = np.append([False], (starts[1:] == ends[:-1]) & ~self.is_newline[:-1])
        settings = (2 * self._capitals(initials) + touches) * ~self.is_newline
        hashes = _Hashes(characters).of(starts, ends)
        example, self.word_index = _distinct(hashes * MULTIPLIER + settings)
        self.words = Spellings(characters, starts.take(example), ends.take(example))
        self.settings = settings.take(example)
        """For each word, how its line uses capitals, and whether it touches the token before.

        A word counts as distinct for each setting that it has.
        """
        self._hashes = hashes.take(example)

    def __len__(self) -> int:
        return len(self.word_index)

    def _capitals(self, initials: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Return 0 in a line with no capital after its first, 2 with nothing else, and else 1."""
        is_capital = initials == _UPPER
        is_capital[self.firsts] = False
        lines = np.append([0], self.firsts)
        has_capital = np.logical_or.reduceat(is_capital, lines)
        has_lower = np.logical_or.reduceat(initials == _LOWER, lines)
        styles = np.where(has_lower, has_capital, 2).astype(np.uint8)
        return np.repeat(styles, np.diff(lines, append=len(initials)))

    @cached_property
    def word_keys(self) -> list[Keys]:
        """For each of `WORD_FEATURES`, its key for each distinct word."""
        keys = self.words.keys | {"word": self._hashes}
        return _salted([keys[name] for name in WORD_FEATURES], 0)

    def context_keys(self, at: Integers) -> list[Keys]:
        """Return, for each of `CONTEXT_FEATURES`, its key for each of these tokens."""
        around = [self.word_index.take(at + step, mode="wrap") for step in _BESIDE]
        before, lower, after = map(self.words.keys["lower"].take, around)
        shape_before, shape, shape_after = map(self.words.keys["shape"].take, around)
        keys = {
            "pair": _mix(lower, after),
            "shapes": _mix(_mix(shape_before, shape), shape_after),
            "word before, shape": _mix(before, shape),
            "shape, word after": _mix(shape, after),
            "touches": (self._before.take(at) * self._is_word.take(at)).astype(np.uint64),
        }
        return _salted([keys[name] for name in CONTEXT_FEATURES], len(WORD_FEATURES))


def _distinct(keys: Keys) -> tuple[Integers, Integers]:
    """Return an example of each key, and each key's number among those, as `np.unique` would.

    Sorting keys with their indices in the low bits is several times as quick as `argsort`. Keys
    that differ only in those bits may be listed twice, which costs nothing but time.
    """
    low = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = keys * MULTIPLIER & ~low | np.arange(len(keys), dtype=np.uint64)
    order = (np.sort(packed) & low).view(np.int64)
    ordered = keys.take(order)
    is_new = np.append([True], ordered[1:] != ordered[:-1])
    numbers = np.empty(len(keys), np.intp)
    numbers[order] = np.cumsum(is_new) - 1
    return order[is_new], numbers


class Spellings:
    """The spelling of some words, end to end."""

    def __init__(self, characters: Integers, starts: Integers, ends: Integers) -> None:
        self.sizes = ends - starts
        self.ends = np.cumsum(self.sizes)
        self.starts = self.ends - self.sizes
        self._characters = characters.take(ranges(starts, self.sizes))
        self._kinds = self._characters >> 24
        self.hash_letters = _Hashes(self._characters & 0xFFFFFF).of
        """Gives the hashes of slices in lower case."""

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def shapes(self) -> Integers:
        """A number for each word: as in word, Word, WORD, woRd, w0rd or 42, or for its kind."""
        first = self._kinds.take(self.starts)
        capitals = np.add.reduceat(self._kinds == _UPPER, self.starts, dtype=np.int32)
        digits = np.add.reduceat(self._kinds == _DIGIT, self.starts, dtype=np.int32)
        signs = np.zeros(129, np.intp)
        signs[list(_SIGNS.encode())] = np.arange(SHAPES - len(_SIGNS), SHAPES)
        sign = signs.take((self._characters.take(self.starts) & 0xFFFFFF).clip(max=128))
        cases = {
            1: digits == self.sizes,
            2: digits > 0,
            3: (capitals == 1) & (first == _UPPER),
            4: capitals == self.sizes,
            5: (capitals > 0) & (first == _UPPER),
            6: capitals > 0,
            7: first == _LOWER,
            8: first != _SIGN,
        }
        return np.select(list(cases.values()), list(cases), sign)

    @property
    def has_only_letters(self) -> Mask:
        return (self.shapes >= 3) & (self.shapes <= 8)

    @cached_property
    def keys(self) -> dict[str, Keys]:
        """The keys of most of `WORD_FEATURES`, for each word."""
        starts, ends, kinds = self.starts, self.ends, self._kinds
        # A shape has a character for each run of a kind, as Xx for Berlin. A sign is its own shape.
        opens = np.append([True], kinds[1:] != kinds[:-1])
        opens[starts] = True
        runs = np.append([0], np.cumsum(opens))
        outline = np.where(kinds == _SIGN, self._characters, kinds)[opens]
        shape = _Hashes(outline).of(runs[starts], runs[ends])
        size = self.sizes.clip(max=8).astype(np.uint64)
        keys = {
            "bias": size * 0,
            "lower": self.hash_letters(starts, ends),
            "shape": shape,
            "size": _mix(shape, size),
        }
        is_capital = (kinds[starts] == _UPPER).astype(np.uint64)
        for n in range(1, 6):
            prefix = self.hash_letters(starts, np.minimum(starts + n, ends))
            suffix = self.hash_letters(np.maximum(starts, ends - n), ends)
            keys[f"prefix {n}"], keys[f"suffix {n}"] = prefix + is_capital, suffix + is_capital
        return keys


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


def _mix(first: Keys, second: Keys) -> Keys:
    return (first ^ first >> 29) * MULTIPLIER + second


def _salted(features: list[Keys], first_salt: int) -> list[Keys]:
    return [keys * MULTIPLIER + np.uint64(salt) for salt, keys in enumerate(features, first_salt)]


def _look_up(codes: Integers) -> Integers:
    characters = _characters.take(codes)
    new = np.flatnonzero(characters == 0)
    for code in np.unique(codes[new]).tolist():
        kind = _kind(chr(code))
        # Accents go, but not in the unspaced scripts, where removing a mark changes the letter.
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
