"""Check digits, for many numbers at once. Each row is one number in ASCII, padded with spaces."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Characters = NDArray[np.uint8]

LONGEST = 64
"""No match of a rule with a checksum is longer."""

_DOUBLED = np.array([0, 2, 4, 6, 8, 1, 3, 5, 7, 9], np.uint8)
_POWERS_OF_TEN = np.array([pow(10, power, 97) for power in range(2 * LONGEST)], np.int16)


def passes_luhn(rows: Characters) -> NDArray[np.bool_]:
    """Test card numbers: with every second digit from the right doubled, the sum ends in 0."""
    backwards = rows[:, ::-1]
    is_digit = backwards >= ord("0")
    digits = (backwards - ord("0")) * is_digit
    is_second = is_digit.cumsum(axis=1, dtype=np.uint8) % 2 == 0
    totals: NDArray[np.uint64] = np.where(is_second, _DOUBLED[digits], digits).sum(axis=1)
    return np.equal(totals % 10, 0)


def passes_mod_97(rows: Characters) -> NDArray[np.bool_]:
    """Test IBANs: with the first four characters moved last and A as 10, the remainder is 1."""
    backwards = np.roll(rows, -4, axis=1)[:, ::-1]
    is_letter = backwards >= ord("A")
    digit_counts = (backwards >= ord("0")).astype(np.uint8) + is_letter
    values = np.where(is_letter, (backwards | 0x20) - (ord("a") - 10), backwards - ord("0"))
    places = digit_counts.cumsum(axis=1, dtype=np.uint8) - digit_counts
    totals: NDArray[np.int64] = (values * _POWERS_OF_TEN[places] * (digit_counts > 0)).sum(axis=1)
    return np.equal(totals % 97, 1)


CHECKSUMS: dict[str, Callable[[Characters], NDArray[np.bool_]]] = {
    "Luhn": passes_luhn,
    "mod 97": passes_mod_97,
}
