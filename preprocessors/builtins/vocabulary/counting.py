"""Word splitting, counting and lookup, without a Python object for most words.

Five words in six fit into eight bytes, and are handled as integers. Only the others use a dict.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers, eights
from preprocessors.breaks import BREAKS
from preprocessors.helpers.arrays import LOW_BYTES, Keys, KeyTable, ranges

_SPACES = [chr(code).encode() for code in range(0x3001) if chr(code).isspace()]
_TO_SPACE = bytes(32 if bytes([byte]) in _SPACES or byte in BREAKS else byte for byte in range(256))
_ASCII = bytes(range(128))
_PADDING = np.frombuffer(b" " * 8, "<u8")[0]


class SplitText:
    """UTF-8 text split into words, as `str.split` would split it."""

    def __init__(self, data: bytes) -> None:
        beyond_ascii = data.translate(None, _ASCII)
        for space in (space for space in _SPACES if space in beyond_ascii):
            data = data.replace(space, b" " * len(space))
        text = np.frombuffer(b" %b " % data.translate(_TO_SPACE), np.uint8)
        is_space = text == ord(" ")
        self.starts, ends = np.flatnonzero(is_space[1:] != is_space[:-1]).reshape(-1, 2).T
        sizes = ends - self.starts
        self.is_long = sizes > 8
        masks = LOW_BYTES.take(sizes, mode="clip")
        self.keys: Keys = (eights(text[1:])[self.starts] ^ _PADDING) & masks
        """A short word's bytes, with zero for a space. A long word's key means nothing."""
        rows = np.flatnonzero(self.is_long)
        self.long = text.take(ranges(self.starts[rows], sizes[rows] + 1)).tobytes().split()


class WordCounts:
    """A mergeable count of words."""

    def __init__(self, words: SplitText) -> None:
        self._short = [np.unique(words.keys[~words.is_long], return_counts=True)]
        self._long = Counter(words.long)

    def update(self, other: "WordCounts") -> None:
        self._long.update(other._long)
        self._short += other._short
        if sum(len(keys) for keys, _ in self._short) > 4 * len(self._short[0][0]):
            self._compact()

    def total(self) -> int:
        return self._long.total() + sum(int(counts.sum()) for _, counts in self._short)

    def most_common(self, number: int | None, min_count: int) -> dict[str, int]:
        """Return at least `number` of the most common words, and all that tie with the last."""
        keys, counts = self._compact()
        every = np.append(counts, np.fromiter(self._long.values(), np.int64))
        if number is not None and number < len(every):
            min_count = max(min_count, int(np.sort(every)[-1 - number]))
        chosen = counts >= min_count
        packed = (keys[chosen] ^ _PADDING).astype("<u8").tobytes()
        short = (packed[at : at + 8].rstrip(b" ") for at in range(0, len(packed), 8))
        pairs = *zip(short, counts[chosen].tolist(), strict=True), *self._long.items()
        return {word.decode(): count for word, count in pairs if count >= min_count}

    def _compact(self) -> tuple[Keys, Integers]:
        keys, counts = map(np.concatenate, zip(*self._short, strict=True))
        order = np.argsort(keys, kind="stable")  # It merges the sorted runs.
        firsts = np.flatnonzero(np.diff(keys[order], prepend=np.uint64(0)))
        self._short = [(keys[order[firsts]], np.add.reduceat(counts[order], firsts))]
        return self._short[0]


class WordIds:
    """A table from words to their ids."""

    def __init__(self, ids: Mapping[bytes, int], unknown_id: int) -> None:
        self._ids, self._unknown_id = ids, unknown_id
        words = SplitText(b" ".join(ids))
        if len(words.starts) != len(ids):
            raise ValueError("a word is empty, or holds a space")
        numbers = np.fromiter(ids.values(), np.int32)
        self._short = KeyTable(words.keys[~words.is_long], numbers[~words.is_long], unknown_id)

    def look_up(self, words: SplitText) -> NDArray[np.int32]:
        ids = self._short.find(words.keys)
        long = map(self._ids.get, words.long, repeat(self._unknown_id))
        ids[words.is_long] = np.fromiter(long, np.int32, len(words.long))
        return ids
