"""A block's words, lines and paragraphs as arrays, with hashes by which to compare them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Block, Integers, eights
from preprocessors.breaks import with_newlines
from preprocessors.helpers.arrays import LOW_BYTES, MULTIPLIER, Keys

Flags = NDArray[np.bool_]


class Text:
    """The records of a block, split into words at whitespace. Blank lines are left out."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.by_line = Block(with_newlines(block.data))
        """The same bytes, with a line of the block for each line of a record."""
        self.codes = np.frombuffer(self.by_line.text.encode("utf-32-le"), "<u4")
        is_space = _table(np.strings.isspace)[self.codes]
        edges = np.flatnonzero(np.diff(is_space, prepend=True))
        self.starts, self.ends = edges[::2], edges[1::2]
        """The code-point offsets of each word."""
        words_in_records = np.diff(np.searchsorted(self.starts, block.starts))
        self.record = np.repeat(np.arange(len(block)), words_in_records)
        """The record of each word."""
        words_before = np.searchsorted(self.starts, self.by_line.starts)
        self.line_numbers = np.flatnonzero(np.diff(words_before))
        """The index in `by_line` of each line that has words."""
        self.first_words = words_before[self.line_numbers]
        self.last_words = words_before[self.line_numbers + 1] - 1
        self.line_record = self.record[self.first_words]

    def first_lines(self) -> Integers:
        """Return the first line of each paragraph: one after a blank line, or a record's first."""
        follows_blank = np.diff(self.line_numbers, prepend=-1) > 1
        return np.flatnonzero(follows_blank | (np.diff(self.line_record, prepend=-1) > 0))

    def has_letter(self) -> Flags:
        """Tell for each word whether it has a letter, of any script."""
        return np.logical_or.reduceat(_table(np.strings.isalpha)[self.codes], self.starts)

    def is_any(self, offsets: Integers, characters: str) -> Flags:
        """Tell for each offset whether one of these characters stands there."""
        return np.isin(self.codes[offsets], list(map(ord, characters)))

    def total(self, records: Integers, weights: NDArray[Any] | None = None) -> Integers:
        """Count the items of each record, or add up their weights, given each item's record."""
        return np.bincount(records, weights, len(self.block)).astype(np.int64)

    @cached_property
    def hashes(self) -> Keys:
        """A hash of each word, made of its bytes eight at a time."""
        starts, ends = self.block.byte_offsets(self.starts), self.block.byte_offsets(self.ends)
        counts = (ends - starts + 7) // 8
        firsts = np.cumsum(counts) - counts
        offsets = np.repeat(starts - 8 * firsts, counts) + 8 * np.arange(counts.sum())
        pieces = eights(np.frombuffer(self.block.data, np.uint8))[offsets]
        pieces[firsts + counts - 1] &= LOW_BYTES[(ends - starts - 1) % 8 + 1]
        # With the length, a word differs from the same word followed by NUL characters.
        return combine(hash_runs(pieces, firsts), ends - starts)


def combine(first: Integers, second: Integers) -> Keys:
    """Return a 64-bit hash of each pair of numbers, by the mixing steps of SplitMix64."""
    mixed = (first.astype(np.uint64) + np.uint64(1)) * MULTIPLIER
    mixed += second.astype(np.uint64, copy=False)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def hash_runs(values: Keys, firsts: Integers) -> Keys:
    """Return a hash of each run of values. A run starts at each of `firsts`, of which one is 0."""
    places = np.arange(len(values)) - np.repeat(firsts, np.diff(firsts, append=len(values)))
    return np.add.reduceat(combine(places, values), firsts)


@cache
def _table(test: Callable[[Any], Flags]) -> Flags:
    """Return a test's result for every code point."""
    return test(np.arange(sys.maxunicode + 1, dtype=np.uint32).view("U1"))
