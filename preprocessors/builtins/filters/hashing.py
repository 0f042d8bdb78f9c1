"""The hashes by which `dedup` knows a record: of its text, of its n-grams, and of a test set's."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from preprocessors.block import Block, Integers
from preprocessors.breaks import FIELD_BREAK
from preprocessors.builtins.filters.words import ngrams
from preprocessors.errors import PrepError
from preprocessors.helpers.arrays import Keys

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
