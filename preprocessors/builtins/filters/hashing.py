"""Words and their n-grams, also in scripts without spaces, and the hashes that `dedup` compares."""

import re
import string
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from preprocessors.block import Block, Integers
from preprocessors.breaks import BREAKS, FIELD_BREAK
from preprocessors.helpers.arrays import MULTIPLIER, Keys, ranges

CJK = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff0f\uff1a-\uff1f\uff61-\uff9f"
CJK += "\U00020000-\U0003ffff"
SOUTH_EAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_UNSPACED_RUN = re.compile(f"[{CJK}{SOUTH_EAST_ASIAN}]+")
UNSPACED_WORD = re.compile(f"[{CJK}]{{1,2}}|[{SOUTH_EAST_ASIAN}]{{1,4}}")

# Not \W, which has the vowel signs of Indic scripts, and emoji.
_PUNCTUATION = re.compile(
    "[\x80-\xa1«»¿\u060c\u061f\u0964\u2000-\u206f\u3000-\u3003\u3008-\u3011\ufeff"
    "\uff01-\uff0f\uff1a-\uff1f]"
)
_SEPARATORS = string.punctuation.encode() + BREAKS
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_PROSE_SEPARATORS = b";?'\"`_)[]{}" + BREAKS
_PROSE_TO_SPACES = bytes.maketrans(_PROSE_SEPARATORS, b" " * len(_PROSE_SEPARATORS))
_PROSE_PUNCTUATION = re.compile(
    r"[-.,:!(\x80-\xa1«»¿\u060c\u061f\u0964\u2000-\u202f\u2039-\u206f\u3000-\u3003\u3008-\u3011"
    r"""\ufeff\uff01\uff02\uff07-\uff09\uff0c\uff0e\uff1a\uff1b\uff1f]
    # But not where it is a sign or part of a number:
    (?! (?<=[-–.!]) (?<![a-z\d.-].) [a-z\d$€£]  # -5, .5, !x
      | (?<=\d[-.,:]) \d                        # 1.5, 3:2
      | (?<=\w-) -?(?!\S)                       # A-, x--
      | (?<=:) -?\(                             # :(
      | =                                       # x != 1
    )""",
    re.VERBOSE,
)
_END = b"\xff"
"""A word that UTF-8 lacks, which stands for the end of a record."""


def count_words(block: Block) -> list[int]:
    """Count each record's words: what stands between spaces, or some letters that have none."""
    return [
        len((line if line.isascii() else UNSPACED_WORD.sub(" x ", line)).split())
        for line in block.lines
    ]


class Words(NamedTuple):
    """The hashes of a block's words, and where each record's begin and end among them."""

    hashes: Keys
    firsts: Integers
    ends: Integers

    @classmethod
    def of(cls, block: Block, *, symbols: bool = False) -> "Words":
        """Ignore case and punctuation, or with `symbols`, only that of prose: C# is not C++."""
        hashes = np.fromiter(map(xxh3_64_intdigest, _words(block, symbols)), np.uint64)
        ends = np.flatnonzero(hashes == xxh3_64_intdigest(_END))
        firsts = np.append([0], ends[:-1] + 1)
        for record in np.flatnonzero(firsts == ends).tolist():
            start, stop = block.byte_starts[record : record + 2]
            hashes[ends[record]] = xxh3_64_intdigest(block.data[start:stop])
        return cls(hashes, firsts, ends)

    def ngrams(self, n: int) -> tuple[Keys, Integers]:
        """Return the hash of each run of `n` words, and where each record's begin among them.

        A shorter record has one n-gram, of all its words. One with none has that of its very text.
        """
        counts = np.maximum(self.ends - self.firsts - n + 1, 1)
        positions, limits = ranges(self.firsts, counts), np.repeat(self.ends, counts)
        combined = np.zeros(len(positions), np.uint64)
        for offset in range(n):
            combined = combined * MULTIPLIER + self.hashes[np.minimum(positions + offset, limits)]
        return combined, np.cumsum(counts) - counts


def _words(block: Block, symbols: bool) -> list[bytes]:
    """Return the words in lower case, and `_END`s. A letter of an unspaced script is a word."""
    text = block.data.translate(_PROSE_TO_SPACES if symbols else _TO_SPACES).decode().lower()
    text = (_PROSE_PUNCTUATION if symbols else _PUNCTUATION).sub(" ", text)
    text = _UNSPACED_RUN.sub(lambda run: f" {' '.join(run[0])} ", text)
    return text.encode().replace(b"\n", b" %b " % _END).split()


MINHASHES = 128

_MULTIPLIERS = [xxh3_64_intdigest(b"%d" % seed) >> 32 | 1 for seed in range(MINHASHES)]
_MIX = np.uint32(0x9E3779B1)


def text_hashes(block: Block) -> NDArray[np.uint8]:
    """Return a 128-bit hash of each record, or zeros for an empty one."""
    digests = bytearray().join(map(xxh3_128_digest, block.data.split(b"\n")[:-1]))
    hashes = np.frombuffer(digests, np.uint8).reshape(-1, 16)
    hashes[_empty_records(block)] = 0
    return hashes


def minhashes(block: Block, n: int) -> NDArray[np.uint8]:
    """Return a byte of each MinHash of each record's n-grams, or zeros for an empty one.

    Two records agree in a share of these that estimates their Jaccard similarity.
    """
    hashes, starts = Words.of(block, symbols=True).ngrams(n)
    low, high = hashes.astype(np.uint32), (hashes >> 32).astype(np.uint32)
    least, permuted = np.empty((MINHASHES, len(block)), np.uint8), np.empty_like(low)
    for row, multiplier in zip(least, _MULTIPLIERS, strict=True):
        np.multiply(low, multiplier, out=permuted)
        permuted += high
        row[:] = np.minimum.reduceat(permuted, starts) * _MIX >> 24
    least[:, _empty_records(block)] = 0
    return least.T


def _empty_records(block: Block) -> list[int]:
    """Return the records that have nothing in any of their fields."""
    data, starts = block.data, block.byte_starts
    firsts = np.frombuffer(data, np.uint8)[starts[:-1]]
    likely = np.flatnonzero((firsts == ord("\n")) | (firsts == ord(FIELD_BREAK))).tolist()
    return [n for n in likely if not data[starts[n] : starts[n + 1] - 1].strip(FIELD_BREAK)]


SHORTEST_ITEM = 5
"""A test item of fewer words would be found in many records by chance."""


class TestSet:
    """The n-grams of a test set's items. An item of fewer words is one shorter n-gram."""

    def __init__(self, items: Block, n: int, *, across_items: bool) -> None:
        """`across_items` is for lines of text, of which several may be one item."""
        words = Words.of(items)
        sizes, numbers = words.ends - words.firsts, np.arange(1, len(items) + 1)
        self.shortest = min(n, SHORTEST_ITEM)
        self.short_items = int(((sizes > 0) & (sizes < self.shortest)).sum())
        is_text = np.array([bool(line.strip()) for line in items.lines])
        lengths = np.where(sizes < self.shortest, n, sizes.clip(max=n))
        self._tables: dict[int, tuple[Keys, Integers]] = {}
        """By length, the n-grams' hashes in order, and the number of an item that has each."""
        for length in np.unique([n, *lengths[is_text]]).tolist():
            chosen = is_text & (lengths == length)
            of_length = Words(words.hashes, words.firsts[chosen], words.ends[chosen])
            hashes, starts = of_length.ngrams(length)
            owners = np.repeat(numbers[chosen], np.diff(starts, append=len(hashes)))
            if across_items and length == n and (total := int(sizes.sum())) > n:
                joined = Words(np.delete(words.hashes, words.ends[:-1]), *np.array([[0], [total]]))
                hashes = np.append(hashes, joined.ngrams(n)[0])
                owners = np.append(owners, np.repeat(numbers, sizes)[: total - n + 1])
            hashes, firsts = np.unique(hashes, return_index=True)
            if len(hashes):
                self._tables[length] = hashes, owners[firsts]

    def find(self, block: Block) -> Integers:
        """Return for each record how many of the n-grams it has, and the item that has the most."""
        words, hits = Words.of(block), []
        for length, (known, owners) in self._tables.items():
            hashes, starts = words.ngrams(length)
            places = np.searchsorted(known, hashes).clip(max=len(known) - 1)
            shared = np.flatnonzero(known[places] == hashes)
            records = np.searchsorted(starts, shared, side="right") - 1
            hits.append([records, owners[places[shared]]])
        pairs, counts = np.unique(np.hstack(hits), axis=1, return_counts=True)
        found = np.zeros((len(block), 2), np.int64)
        np.add.at(found[:, 0], pairs[0], counts)
        for record, item in pairs.T[np.argsort(counts, kind="stable")].tolist():
            found[record, 1] = item
        return found
