"""Count what the checks of `quality` need, for all the records of a block at once."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Block, Integers, eights
from preprocessors.breaks import with_newlines
from preprocessors.builtins.filters.quality.checks import (
    COLUMNS,
    DUPLICATE_SIZES,
    STOP_WORDS,
    TOP_SIZES,
)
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


Counts = Iterator[tuple[str, Integers]]
"""Names of columns, each with a number for every record."""

_BULLETS = "•‣⁃◦▪●■-–*"
_END_MARKS = ".?!"
_END_QUOTES = "\"'”’"
_CITATION = re.compile(rb"\[(?:\d*|edit|citation needed)\]")
_NOTICES = (
    b"javascript",
    b"terms of use",
    b"privacy policy",
    b"cookie policy",
    b"uses cookies",
    b"use of cookies",
    b"use cookies",
)
_MIN_LINE_WORDS = 5


def count_block(block: Block) -> NDArray[np.uint32]:
    """Return a row of `COLUMNS` for each record."""
    text = Text(block)
    scores = np.zeros((len(block), len(COLUMNS)), np.uint32)
    for name, counts in chain(_words(text), _lines(text), _ngrams(text), _c4(text)):
        scores[:, COLUMNS.index(name)] = counts
    return scores


def _words(text: Text) -> Counts:
    characters = text.total(text.record, text.ends - text.starts)
    yield "words", text.total(text.record)
    yield "characters", characters
    yield "mean_word_length", characters
    yield "hashes_per_word", _occurrences(text.block, b"#")
    yield "ellipses_per_word", _occurrences(text.block, b"...", "…".encode())
    yield "alphabetic_words", text.total(text.record, text.has_letter())
    stop_words = Text(Block.of(STOP_WORDS)).hashes
    found = [text.total(text.record[text.hashes == word]) for word in stop_words]
    yield "stop_words", np.count_nonzero(found, axis=0)


def _lines(text: Text) -> Counts:
    has_bullet = text.is_any(text.starts[text.first_words], _BULLETS)
    yield "bullet_lines", text.total(text.line_record, has_bullet)
    yield "ellipsis_lines", text.total(text.line_record, _ends_in_ellipsis(text))
    # A line is a run of words, and a paragraph is a run of lines.
    records, hashes, lengths = text.record, text.hashes, text.ends - text.starts
    for unit, firsts in ("line", text.first_words), ("paragraph", text.first_lines()):
        records, hashes = records[firsts], hash_runs(hashes, firsts)
        lengths = np.add.reduceat(lengths, firsts)
        _, is_repeat = _repeats(combine(records, hashes))
        yield f"{unit}s", text.total(records)
        yield f"duplicate_{unit}s", text.total(records, is_repeat)
        yield f"duplicate_{unit}_characters", text.total(records, lengths * is_repeat)


def _ngrams(text: Text) -> Counts:
    """Count the characters in each record's most frequent n-gram, and in its repeated ones."""
    characters_before = np.concatenate(([0], np.cumsum(text.ends - text.starts)))
    record_of = np.append(text.record, [-1])
    firsts, keys = np.arange(len(text.record)), combine(text.record, text.hashes)
    for n in chain(TOP_SIZES, DUPLICATE_SIZES):
        fits = record_of[firsts + n - 1] == record_of[firsts]
        firsts = firsts[fits]
        keys = combine(keys[fits], text.hashes[firsts + n - 1])
        frequencies, is_repeat = _repeats(keys)
        repeats = firsts[is_repeat]
        if n in TOP_SIZES:
            lengths = characters_before[repeats + n] - characters_before[repeats]
            yield f"top_{n}gram", _top(text, record_of[repeats], frequencies[is_repeat], lengths)
        else:
            # Each repeat is cut short where the next starts, so that no word counts twice.
            ends = np.minimum(repeats + n, np.append(repeats[1:], [len(text.record)]))
            lengths = characters_before[ends] - characters_before[repeats]
            yield f"duplicate_{n}grams", text.total(record_of[repeats], lengths)
        # Only an n-gram that repeats can start a longer one that does. In prose, few are left.
        firsts, keys = firsts[frequencies > 1], keys[frequencies > 1]


def _top(text: Text, records: Integers, frequencies: Integers, lengths: Integers) -> Integers:
    """Return frequency times length for each record's most frequent n-gram, the longest if tied."""
    highest, characters = np.zeros((2, len(text.block)), np.int64)
    np.maximum.at(highest, records, frequencies)
    np.maximum.at(characters, records, frequencies * lengths * (frequencies == highest[records]))
    # An n-gram can overlap itself, as in "ha ha ha", and so add up to more than the record has.
    capped: Integers = np.minimum(characters, text.total(text.record, text.ends - text.starts))
    return capped


def _c4(text: Text) -> Counts:
    yield "lorem_ipsum", _occurrences(Block(text.block.data.lower()), b"lorem ipsum")
    yield "curly_brackets", _occurrences(text.block, b"{")
    data, citations = _CITATION.subn(b"", text.block.data)
    yield "sentences", _sentences(Text(Block(data)) if citations else text)


def _sentences(text: Text) -> Integers:
    """Count the sentences in the lines that C4 would keep."""
    notices = _occurrences(Block(text.by_line.data.lower()), *_NOTICES)
    is_kept = (
        text.is_any(text.ends[text.last_words] - 1, _END_MARKS + _END_QUOTES)
        & ~_ends_in_ellipsis(text)
        & (text.last_words - text.first_words + 1 >= _MIN_LINE_WORDS)
        & (notices[text.line_numbers] == 0)
    )
    is_quoted = text.is_any(text.ends - 1, _END_QUOTES)
    ends_sentence = text.is_any(text.ends - 1 - is_quoted, _END_MARKS)
    ends_sentence[text.last_words] = True
    sentences = np.add.reduceat(ends_sentence, text.first_words)
    return text.total(text.line_record, sentences * is_kept)


def _ends_in_ellipsis(text: Text) -> Flags:
    """Tell for each line whether it ends in an ellipsis."""
    last = text.ends[text.last_words] - 1
    # An offset before the block's start wraps round to its final newline, which is no dot.
    dots = text.is_any(last, ".") & text.is_any(last - 1, ".") & text.is_any(last - 2, ".")
    return dots | text.is_any(last, "…")


def _occurrences(block: Block, *phrases: bytes) -> Integers:
    """Count these phrases in each line of a block."""
    matches = chain.from_iterable(re.finditer(re.escape(each), block.data) for each in phrases)
    offsets = np.fromiter(map(re.Match.start, matches), np.int64)
    lines = np.searchsorted(block.byte_starts, offsets, side="right") - 1
    return np.bincount(lines, minlength=len(block))


def _repeats(keys: Keys) -> tuple[Integers, Flags]:
    """Return for each key how often it occurs, and whether it has occurred before."""
    # Not return_index=True: it takes a stable sort, which is several times slower.
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    places = np.arange(len(keys))
    firsts = np.full(len(sizes), len(keys))
    np.minimum.at(firsts, groups, places)
    return sizes[groups], firsts[groups] < places
