"""Checksums of many numbers at once. Each column is one number in ASCII, with any spacing."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Characters = NDArray[np.uint8]


def passes_luhn(columns: Characters) -> NDArray[np.bool_]:
    """Test card numbers: with every second digit from the right doubled, the sum ends in 0."""
    total = np.zeros(columns.shape[1], np.uint8)
    doubles = np.zeros(columns.shape[1], bool)
    for characters in columns[::-1]:
        is_digit = characters >= ord("0")
        value = (characters - ord("0")) * is_digit << doubles
        total += value - (value > 9) * np.uint8(9)
        doubles ^= is_digit
    return np.equal(total % 10, 0)


def passes_mod_97(columns: Characters) -> NDArray[np.bool_]:
    """Test IBANs: with the first four characters moved last and A as 10, the remainder is 1."""
    rotated = np.roll(columns, -4, axis=0).astype(np.int16)
    kinds = [rotated >= ord("A"), rotated >= ord("0")]
    values = np.select(kinds, [(rotated | 0x20) - ord("a") + 10, rotated - ord("0")], 0)
    remainder = np.zeros(columns.shape[1], np.int64)
    for value, shift in zip(values, np.select(kinds, [100, 10], 1), strict=True):
        remainder = (remainder * shift + value) % 97
    return np.equal(remainder, 1)


CHECKSUMS: dict[str, Callable[[Characters], NDArray[np.bool_]]] = {
    "Luhn": passes_luhn,
    "mod 97": passes_mod_97,
}
