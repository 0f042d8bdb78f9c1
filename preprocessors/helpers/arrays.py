"""Array routines that several built-ins share: a hash table, ranges, and code points."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers, Mask
from preprocessors.device import Array, ArrayModule

Keys = NDArray[np.uint64]

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""The multiplier of Fibonacci hashing, which mixes every bit into the top ones."""

LOW_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)
"""At `n`, the mask for the first `n` bytes of a number from `eights`."""


class KeyTable:
    """A static hash table that looks up many 64-bit keys at once.

    It has one key per slot. Colliding keys fall back to a binary search.
    """

    def __init__(self, keys: Keys, values: Integers, missing: int) -> None:
        order = np.argsort(keys)
        # A last entry keeps the arrays from being empty, and stands for every absent key.
        self._keys = np.append(keys[order], np.uint64(0))
        self._values = np.append(values[order], [missing]).astype(np.int32)
        self._shift = 64 - (8 * len(self._keys)).bit_length()
        slots = self._slots(self._keys[:-1])
        self._rows = np.full(1 << (64 - self._shift), len(keys), np.int32)
        self._rows[slots] = np.arange(len(keys))
        self._rows[slots[self._rows[slots] != np.arange(len(keys))]] = -1

    def find(self, keys: Keys) -> NDArray[np.int32]:
        rows = self._rows.take(self._slots(keys))
        colliding = np.flatnonzero(rows < 0)
        rows[colliding] = np.searchsorted(self._keys[:-1], keys[colliding])
        return np.where(self._keys.take(rows) == keys, self._values.take(rows), self._values[-1])

    def _slots(self, keys: Keys) -> Integers:
        return (keys * MULTIPLIER >> self._shift).view(np.int64)


def ranges(starts: Integers, lengths: Integers) -> Integers:
    """Return every offset of these ranges, one range after the other."""
    shifts: Integers = starts + lengths - np.cumsum(lengths)
    return np.repeat(shifts, lengths) + np.arange(int(lengths.sum()))


def leftmost(starts: Integers, ends: Integers) -> Mask:
    """Tell which sorted ranges to keep, so that none overlaps an earlier one that is kept."""
    keep = starts >= np.append([0], np.maximum.accumulate(ends))[:-1]
    # Only the few ranges that are overlapped by dropped ones alone need a loop.
    covered = 0
    for row in np.flatnonzero(starts >= np.maximum.accumulate(ends * keep)).tolist():
        if starts[row] >= covered:
            keep[row], covered = True, ends[row]
    return keep


def decode_at(utf8: Array, leads: Array, xp: ArrayModule) -> Array:
    """Return the code points whose first bytes are at `leads`, none of them ASCII."""
    lead = utf8.take(leads)
    extra = (lead >= 0xE0).view(xp.uint8) + (lead >= 0xF0).view(xp.uint8)  # bytes beyond two
    # Decode as if each had four bytes, then shift out those that belong to the next.
    code = (lead & (0x1F >> extra)).astype(xp.int32)
    for index in (1, 2, 3):
        code <<= 6
        code |= utf8[index:].take(leads) & 0x3F
    return code >> (12 - 6 * extra)


_UNKNOWN = 255


def classify(kind_of: Callable[[str], int], codes: Integers) -> NDArray[np.uint8]:
    """Return each code point's kind, from 0 to 254. `kind_of` is asked once for a character."""
    table = _known_kinds(kind_of)
    kinds = table.take(codes)
    new = np.flatnonzero(np.bincount(codes[kinds == _UNKNOWN]))
    table[new] = list(map(kind_of, map(chr, new.tolist())))
    return table.take(codes) if len(new) else kinds


@cache
def _known_kinds(kind_of: Callable[[str], int]) -> NDArray[np.uint8]:
    return np.full(0x110000, _UNKNOWN, np.uint8)
