"""Count what the checks of `quality` need, for all the records of a block at once."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Block, Integers, Mask, eights
from preprocessors.breaks import with_newlines
from preprocessors.builtins.filters.hashing import CJK, SOUTH_EAST_ASIAN, UNSPACED_WORD
from preprocessors.builtins.filters.quality.checks import (
    COLUMNS,
    DUPLICATE_SIZES,
    STOP_WORDS,
    TOP_SIZES,
)
from preprocessors.helpers.arrays import LOW_BYTES, MULTIPLIER, Keys, classify

_ASIAN = re.compile(f"[{CJK}{SOUTH_EAST_ASIAN}\uac00-\ud7a3]")
"""The scripts without spaces, and the syllables of Hangul."""


class Text:
    """The records of a block, split into words. Blank lines are left out."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.by_line = Block(with_newlines(block.data))
        """The same bytes, with a line of the block for each line of a record."""
        self.codes = np.frombuffer(self.by_line.text.encode("utf-32-le"), "<u4")
        self.non_ascii = np.flatnonzero(self.codes > 127)
        """The offsets of the characters beyond ASCII. Looking only at these keeps English fast."""
        self.non_ascii_record = np.searchsorted(block.starts, self.non_ascii, side="right") - 1
        self.is_asian = 4 * self.count_non_ascii(_is_asian) > np.diff(block.starts)
        """For each record, whether over a quarter is in a script of East or South-East Asia."""
        self.starts, self.ends = self._find_words()
        """The code-point offsets of each word."""
        self.words = np.diff(np.searchsorted(self.starts, block.starts))
        self.record = np.repeat(np.arange(len(block)), self.words)
        """The record of each word."""
        self.characters = self.total(self.record, self.ends - self.starts)
        words_before = np.searchsorted(self.starts, self.by_line.starts)
        self.line_numbers = np.flatnonzero(np.diff(words_before))
        """The index in `by_line` of each line that has words."""
        self.first_words = words_before[self.line_numbers]
        self.last_words = words_before[self.line_numbers + 1] - 1
        self.line_record = self.record[self.first_words]

    def _find_words(self) -> tuple[Integers, Integers]:
        """Split at whitespace. In Asian records, also split as `count_words` does."""
        is_space = classify(str.isspace, self.codes).view(bool)
        is_edge = np.diff(is_space, prepend=True)
        for record in np.flatnonzero(self.is_asian):
            words = UNSPACED_WORD.finditer(self.by_line.text, *self.block.starts[record:][:2])
            is_edge[np.fromiter(chain.from_iterable(map(re.Match.span, words)), np.int64)] = True
        edges = np.flatnonzero(is_edge)
        firsts = np.flatnonzero(~is_space[edges])
        return edges[firsts], edges[firsts + 1]

    def first_lines(self) -> Integers:
        """Return the first line of each paragraph: one after a blank line, or a record's first."""
        follows_blank = np.diff(self.line_numbers, prepend=-1) > 1
        return np.flatnonzero(follows_blank | (np.diff(self.line_record, prepend=-1) > 0))

    def count_non_ascii(self, test: Callable[[str], bool]) -> Integers:
        """Count each record's characters beyond ASCII that pass a test."""
        return self.total(self.non_ascii_record, classify(test, self.codes[self.non_ascii]))

    def words_at(self, offsets: Integers) -> Integers:
        """Return the word that has the character at each offset."""
        return np.searchsorted(self.starts, offsets, side="right") - 1

    def is_any(self, offsets: Integers, characters: str) -> Mask:
        """Tell for each offset whether one of these characters stands there."""
        return np.isin(self.codes[offsets], list(map(ord, characters)))

    def total(self, records: Integers, weights: NDArray[Any] | None = None) -> Integers:
        """Count the items of each record, or add up their weights, given each item's record."""
        return np.bincount(records, weights, len(self.block)).astype(np.int64)

    @cached_property
    def is_letter(self) -> Mask:
        """For each character, whether it is a letter, of any script."""
        return classify(str.isalpha, self.codes).view(bool)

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


def _is_asian(character: str) -> bool:
    return bool(_ASIAN.match(character))


def _is_combining(character: str) -> bool:
    """Tell the combining marks below U+2000, where the widely used scripts have theirs."""
    return character < "\u2000" and unicodedata.category(character)[0] == "M"


Counts = Iterator[tuple[str, Integers]]
"""Names of columns, each with a number for every record."""

_BULLETS = "•‣⁃◦▪●■-–*"
_END_MARKS = ".?!"
_END_QUOTES = "\"'”’"
_FOREIGN_END_MARKS = "。｡．！？।॥؟۔։።፧။។"
_FOREIGN_END_QUOTES = "»«›“‘」』）"
_ENGLISH_WORDS = "I it this that and but not can what with from just it's don't I'm"
_ENGLISH_ENDS = "ay ce ck ct ds ed ew ey ff gh gs he ic ld ly my of ou ow rs ry sh th ts ty wn ys"
"""Last letters that are far more common in English than elsewhere, even in a list of keywords."""
_PARTICLES = "的 了 是 在 の は を に 는 을 를 에 "
_PARTICLES += "ที่ และ ของ ใน ທີ່ ແລະ ຂອງ ໃນ និង ដែល នៅ បាន သည် ကို များ နှင့်"
"""Function words of the Asian scripts, where no space sets them apart."""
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
    is_foreign = text.is_asian | ~_is_english(text)
    parts = _words(text, is_foreign), _lines(text), _ngrams(text), _c4(text, is_foreign)
    counts = dict(chain(*parts))
    return np.column_stack([counts[name].astype(np.uint32) for name in COLUMNS])


def _is_english(text: Text) -> Mask:
    """Tell the records in which one word in 12 looks English. An accented word counts against."""
    last = text.ends - 2 + text.is_letter[text.ends - 1]  # Before a comma or a dot.
    # Setting the bit of 32 makes an ASCII letter lower case.
    first, second = (np.minimum(text.codes[each], 127) | 32 for each in (last - 1, last))
    is_typical = np.isin(first | second << 8, np.array(_ENGLISH_ENDS.split(), "S2").view("<u2"))
    is_typical |= np.isin(text.hashes, Text(Block.of([_ENGLISH_WORDS])).hashes)
    votes = is_typical.astype(np.int8)
    latin = text.non_ascii[text.codes[text.non_ascii] < 0x250]  # The Latin letters end there.
    votes[text.words_at(latin[text.is_letter[latin]])] = -1
    return 12 * text.total(text.record, votes) >= text.words


def _words(text: Text, is_foreign: Mask) -> Counts:
    yield "words", text.words
    yield "characters", text.characters
    # A combining mark is less than a letter, and an ideograph or a Hangul syllable is more.
    marks = text.count_non_ascii(_is_combining) * is_foreign
    yield "mean_word_length", (text.characters - marks // 3) * np.where(text.is_asian, 2, 1)
    yield "hashes_per_word", _occurrences(text.block, b"#")
    yield "ellipses_per_word", _occurrences(text.block, b"...", "…".encode())
    has_letter = np.logical_or.reduceat(text.is_letter, text.starts)
    yield "alphabetic_words", text.total(text.record, has_letter)
    stop_words = Text(Block.of(STOP_WORDS)).hashes
    found = [text.total(text.record[text.hashes == word]) for word in stop_words]
    yield "stop_words", np.maximum(np.count_nonzero(found, 0), _function_words(text, is_foreign))


def _function_words(text: Text, is_foreign: Mask) -> Integers:
    """Count a foreign record's short words that repeat, or its particles, per 100 words."""
    foreign = np.flatnonzero(is_foreign[text.record])
    records, initials = text.record[foreign], text.codes[text.starts[foreign]].view("U1")
    frequencies, is_repeat = _repeats(combine(records, text.hashes[foreign]))
    lengths = text.ends[foreign] - text.starts[foreign]
    is_short = 3 * lengths * text.words[records] <= 2 * text.characters[records]  # 2/3 of mean.
    is_plain = np.strings.isalpha(initials) & ~np.strings.isupper(initials)
    # A language has few words of one letter. Random letters have many, which repeat by chance.
    letters = text.total(records, is_plain & (lengths == 1) & ~is_repeat)
    is_plain &= (lengths > 1) | (letters[records] <= 7)
    counts = text.total(records, is_repeat & is_short & is_plain)
    asian = np.flatnonzero(text.is_asian)
    counts[asian] = _occurrences(text.block.take(asian), *_PARTICLES.encode().split())
    # In prose about half of the vocabulary occurs once. In a list of keywords all of it repeats.
    counts *= text.total(records, frequencies == 1) >= 0.45 * text.total(records, ~is_repeat)
    rates: Integers = 100 * counts // text.words.clip(min=100)
    return rates.clip(max=len(STOP_WORDS))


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
    capped: Integers = np.minimum(characters, text.characters)
    return capped


def _c4(text: Text, is_foreign: Mask) -> Counts:
    yield "lorem_ipsum", _occurrences(Block(text.block.data.lower()), b"lorem ipsum")
    yield "curly_brackets", _occurrences(text.block, b"{")
    data, citations = _CITATION.subn(b"", text.block.data)
    yield "sentences", _sentences(Text(Block(data)) if citations else text, is_foreign)


def _sentences(text: Text, is_foreign: Mask) -> Integers:
    """Count the sentences in the lines that C4 would keep."""
    notices = _occurrences(Block(text.by_line.data.lower()), *_NOTICES)
    ends_sentence, is_quoted = _word_endings(text, is_foreign)
    is_kept = (
        (ends_sentence | is_quoted)[text.last_words]
        & ~_ends_in_ellipsis(text)
        & (text.last_words - text.first_words + 1 >= _MIN_LINE_WORDS)
        & (notices[text.line_numbers] == 0)
    )
    ends_sentence[text.last_words] = True
    sentences = np.add.reduceat(ends_sentence, text.first_words)
    return text.total(text.line_record, sentences * is_kept)


def _word_endings(text: Text, is_foreign: Mask) -> tuple[Mask, Mask]:
    """Tell for each word whether it ends a sentence, and whether it ends in a quotation mark."""
    is_quoted = text.is_any(text.ends - 1, _END_QUOTES)
    is_quoted |= text.is_any(text.ends - 1, _FOREIGN_END_QUOTES) & is_foreign[text.record]
    ends_sentence = text.is_any(text.ends - 1 - is_quoted, _END_MARKS)
    # A mark may stand inside a word, as no space follows it in Chinese.
    foreign = text.non_ascii[is_foreign[text.non_ascii_record]]
    is_mark = text.is_any(foreign, _FOREIGN_END_MARKS)
    # Thai and Lao, at U+0E00 to U+0EFF, end a sentence with a space.
    is_mark |= (text.codes[foreign] >> 8 == 0x0E) & text.is_any(foreign + 1, " \r\n")
    ends_sentence[text.words_at(foreign[is_mark])] = True
    return ends_sentence, is_quoted


def _ends_in_ellipsis(text: Text) -> Mask:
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


def _repeats(keys: Keys) -> tuple[Integers, Mask]:
    """Return for each key how often it occurs, and whether it has occurred before."""
    # Not return_index=True: it takes a stable sort, which is several times slower.
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    places = np.arange(len(keys))
    firsts = np.full(len(sizes), len(keys))
    np.minimum.at(firsts, groups, places)
    return sizes[groups], firsts[groups] < places
