"""A static hash table that looks up many 64-bit keys at once."""

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers

Keys = NDArray[np.uint64]

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""The multiplier of Fibonacci hashing, which mixes every bit into the top ones."""


class KeyTable:
    """A hash table with one key per slot. Colliding keys fall back to a binary search."""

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
