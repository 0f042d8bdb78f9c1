"""The tagger's network: a vector for each distinct word, then one layer over seven tokens.

That layer also gets the mean of the whole line, which tells it such things as the language.

Inputs, weights and activations are small multiples of powers of two, so every sum is exact in
float32, up to 8,192, which trained weights are far from reaching. A line's result therefore depends
neither on its block nor on the device.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.builtins.tagger.features import SETTINGS, SHAPES, WINDOW, Spellings, Tokens
from preprocessors.device import Array, ArrayModule, to_host
from preprocessors.helpers.arrays import MULTIPLIER, Keys, KeyTable

OFFSETS = np.arange(-WINDOW - 1, WINDOW + 2)
"""The tokens that the context layer sees, from the one being tagged."""

LAYERS = ("word", "gate", "line", "context", "output")
"""The names of the weight matrices. `gate` has a column for each label, `output` for each tag."""

WEIGHT_STEP = 2**-7
MAX_ACTIVATION, ACTIVATION_STEP = 6, 2**-4
INPUT_STEP = 2**-2

LONGEST_PREFIX, LONGEST_SUFFIX = 14, 6
_SIZES = 8
"""Sizes in letters are told apart up to this."""

_CATEGORIES = (SHAPES, SETTINGS, _SIZES, _SIZES, _SIZES)


def piece_keys(hashes: Keys, *, is_suffix: bool) -> Keys:
    """Return the 32-bit keys under which a lexicon has these slices of words."""
    return (~hashes if is_suffix else hashes) * MULTIPLIER >> np.uint64(32)


@dataclass(frozen=True)
class Lexicon:
    """What is known before training: a vector for each of many words, prefixes and suffixes."""

    pieces: NDArray[np.uint32]
    vectors: NDArray[np.int8]
    """A row for each piece, and a last one for no piece."""

    @property
    def width(self) -> int:
        return 2 * int(self.vectors.shape[1]) + sum(_CATEGORIES)

    def inputs(self, tokens: Tokens) -> NDArray[np.int8]:
        """Return a row for each distinct word, in units of `INPUT_STEP`."""
        words = tokens.words
        prefix, known = self.longest(words, is_suffix=False)
        suffix, _ = self.longest(words, is_suffix=True)
        sizes = (words.sizes - 1) // 2, known, words.sizes - known
        categories = words.shapes, tokens.settings, *(size.clip(max=_SIZES - 1) for size in sizes)
        flags = np.zeros((len(words), sum(_CATEGORIES)), np.int8)
        offsets = np.arange(0, flags.size, flags.shape[1])
        for category, count in zip(categories, _CATEGORIES, strict=True):
            flags.put(offsets + category, 1 / INPUT_STEP)
            offsets += count
        return np.hstack((self.vectors.take(prefix, 0), self.vectors.take(suffix, 0), flags))

    def longest(self, words: Spellings, *, is_suffix: bool) -> tuple[Integers, Integers]:
        """Return the row and the size of each word's longest known prefix, or proper suffix."""
        rows = np.full(len(words), len(self.pieces))
        sizes = np.minimum(words.sizes - is_suffix, LONGEST_SUFFIX if is_suffix else LONGEST_PREFIX)
        left = np.flatnonzero(sizes)
        while len(left):
            size = sizes.take(left)
            starts = words.ends.take(left) - size if is_suffix else words.starts.take(left)
            hashes = words.hash_letters(starts, starts + size)
            rows[left] = found = self._table.find(piece_keys(hashes, is_suffix=is_suffix))
            is_unknown = found == len(self.pieces)
            sizes[left] = size - is_unknown
            left = left[is_unknown & (size > 1)]
        return rows, sizes

    @cached_property
    def _table(self) -> KeyTable:
        count = len(self.pieces)
        return KeyTable(self.pieces.astype(np.uint64), np.arange(count), missing=count)


@dataclass(frozen=True)
class WindowNetwork:
    """A lexicon, and the weights of `LAYERS` on a device."""

    lexicon: Lexicon
    weights: Mapping[str, Array]

    def words(self, inputs: Array, xp: ArrayModule) -> Array:
        """Return the vector of each word."""
        return _activate(inputs.astype(xp.float32) @ (self.weights["word"] * INPUT_STEP), xp)

    def gate(self, words: Array) -> Array:
        """Return `[word, label]`, which is positive if the word could be in such an entity."""
        return words @ self.weights["gate"]

    def lines(self, words: Array, tokens: Integers, firsts: Integers, lengths: Integers) -> Array:
        """Return, on the host, the mean of the first units of each line's words.

        `tokens` has the row of each token's word. A newline counts as one more word of zeros.
        """
        units = to_host(words[:, : len(self.weights["line"])]) / ACTIVATION_STEP
        # Four units are added at once, as one 64-bit number, in runs too short to overflow.
        seen = np.ascontiguousarray(units, np.uint16).view(np.uint64).take(tokens, axis=0)
        runs = np.sort(np.concatenate((firsts, firsts + lengths, np.arange(0, len(tokens), 512))))
        runs = runs[np.diff(runs, append=len(tokens)) > 0]
        totals = np.add.reduceat(seen, runs, axis=0).view(np.uint16).cumsum(axis=0, dtype=np.int64)
        totals = np.pad(totals, ((1, 0), (0, 0)))
        before, after = np.searchsorted(runs, (firsts, firsts + lengths))
        sums = totals[after] - totals[before]
        return (np.rint(sums / (lengths[:, None] + 1)) * ACTIVATION_STEP).astype(np.float32)

    def context(self, around: Array, lines: Array, xp: ArrayModule) -> Array:
        """Return the vector of each token, from those of its window's words and of its line."""
        return _activate(around @ self.weights["context"] + lines @ self.weights["line"], xp)

    def scores(self, contexts: Array) -> Array:
        """Return `[token, tag]`."""
        return contexts @ self.weights["output"]


def windows(tokens: Tokens, at: Integers) -> Integers:
    """Return `[token, offset]`: the distinct words around these tokens."""
    indices = at[:, None] + OFFSETS
    # A window reaches one token past the newlines between two lines, but must not see the other.
    indices[:, 0] += tokens.is_newline.take(indices[:, 1])
    indices[:, -1] -= tokens.is_newline.take(indices[:, -2])
    return tokens.word_index.take(indices)


def _activate(sums: Array, xp: ArrayModule) -> Array:
    """Clip and round in place. The first unit is always 1, and gives the next layer its bias."""
    xp.clip(sums, 0, MAX_ACTIVATION, out=sums)
    sums *= 1 / ACTIVATION_STEP
    xp.rint(sums, out=sums)
    sums *= ACTIVATION_STEP
    sums[:, 0] = 1
    return sums


def rounded(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the nearest weights with which sums are exact."""
    return np.asarray(np.rint(weights / WEIGHT_STEP) * WEIGHT_STEP, np.float32)
