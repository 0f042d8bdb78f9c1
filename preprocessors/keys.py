"""Find many 64-bit keys at once in a fixed set."""

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers

Keys = NDArray[np.uint64]

ODD = np.uint64(0x9E3779B97F4A7C15)
"""Multiplying by it stirs every bit into the top ones."""


class KeyTable:
    """A hash table with one key a slot. Only a slot that several keys want costs a search."""

    def __init__(self, keys: Keys, values: Integers, missing: int) -> None:
        order = np.argsort(keys)
        # A last entry keeps the arrays from being empty, and stands for every absent key.
        self._keys = np.append(keys[order], np.uint64(0))
        self._values = np.append(values[order], missing).astype(np.int32)
        self._shift = 64 - (8 * len(self._keys)).bit_length()
        slots = self._slots(self._keys[:-1])
        self._places = np.full(1 << (64 - self._shift), len(keys), np.int32)
        self._places[slots] = np.arange(len(keys))
        self._places[slots[self._places[slots] != np.arange(len(keys))]] = -1

    def find(self, keys: Keys) -> NDArray[np.int32]:
        places = self._places.take(self._slots(keys))
        crowded = np.flatnonzero(places < 0)
        places[crowded] = np.searchsorted(self._keys[:-1], keys[crowded])
        return np.where(
            self._keys.take(places) == keys, self._values.take(places), self._values[-1]
        )

    def _slots(self, keys: Keys) -> Integers:
        return (keys * ODD >> self._shift).view(np.int64)
