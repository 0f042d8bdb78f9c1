"""Words and their n-grams, also in scripts without spaces, and the hashes that `dedup` compares."""

import re
import string
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from preprocessors.block import Block, Integers
from preprocessors.breaks import BREAKS, FIELD_BREAK
from preprocessors.errors import PrepError
from preprocessors.helpers.arrays import MULTIPLIER, Keys, ranges

_CJK = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff0f\uff1a-\uff1f\uff61-\uff9f"
_CJK += "\U00020000-\U0003ffff"
_SOUTH_EAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_UNSPACED_RUN = re.compile(f"[{_CJK}{_SOUTH_EAST_ASIAN}]+")
_UNSPACED_WORD = re.compile(f"[{_CJK}]{{1,2}}|[{_SOUTH_EAST_ASIAN}]{{1,4}}")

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


class Ngrams(NamedTuple):
    """The hashes of a block's n-grams, and where each record's begin among them."""

    hashes: Keys
    starts: Integers


def count_words(block: Block) -> list[int]:
    """Count each record's words: what stands between spaces, or some letters that have none."""
    return [
        len((line if line.isascii() else _UNSPACED_WORD.sub(" x ", line)).split())
        for line in block.lines
    ]


def ngrams(block: Block, n: int, *, symbols: bool = False) -> Ngrams:
    """Hash each run of `n` words, whatever their case and the punctuation between them.

    A shorter record has one n-gram, of all its words. One with no word has that of its very text.
    With `symbols`, only the punctuation of prose is ignored, so that C# is not C++.
    """
    hashes = np.fromiter(map(xxh3_64_intdigest, _words(block, symbols)), np.uint64)
    is_end = hashes == xxh3_64_intdigest(_END)
    ends = np.flatnonzero(is_end)
    firsts = np.append([0], ends[:-1] + 1)
    for record in np.flatnonzero(firsts == ends).tolist():
        start, stop = block.byte_starts[record : record + 2]
        hashes[ends[record]] = xxh3_64_intdigest(block.data[start:stop])

    counts = np.maximum(ends - firsts - n + 1, 1)
    positions, limits = ranges(firsts, counts), np.repeat(ends, counts)
    combined = np.zeros(len(positions), np.uint64)
    for offset in range(n):
        combined = combined * MULTIPLIER + hashes[np.minimum(positions + offset, limits)]
    return Ngrams(combined, np.cumsum(counts) - counts)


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
    hashes, starts = ngrams(block, n, symbols=True)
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


def read_test_set(path: str, n: int) -> Keys:
    """Return the sorted hashes of the n-grams of a file's lines."""
    advice = "Write its text with: prep stream FILE [--field NAME] --placeholder none -o test.txt"
    if re.search(r"\.(jsonl?|ndjson|[ct]sv|parquet)$", path.lower()):  # Keys would count as words.
        raise PrepError(f"dedup: {path}: against= takes plain text, not a table", advice)
    try:
        text = Path(path).read_text("utf-8-sig")
    except OSError as error:
        message = f"dedup: {path}: cannot read: {error.strerror}"
        raise PrepError(message, "Check its path.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise PrepError(f"dedup: {path}: against= takes uncompressed UTF-8 text", advice)
    if not (lines := list(filter(str.strip, text.split("\n")))):
        raise PrepError(f"dedup: {path}: the file has no text", "Name the test set.")
    return np.unique(ngrams(Block.of(lines), n).hashes)


def count_shared(block: Block, test_set: Keys, n: int) -> Integers:
    """Count each record's n-grams that the test set has."""
    hashes, starts = ngrams(block, n)
    is_shared = test_set.take(np.searchsorted(test_set, hashes), mode="clip") == hashes
    counts: Integers = np.add.reduceat(is_shared, starts, dtype=np.uint32)
    return counts
