"""Find the records that repeat an earlier one, by sorting their hashes.

A record's *signature* is a row of bytes: a 128-bit hash, or 128 MinHashes. Records that agree on a
*band*, which is a few of those bytes, are candidates, and their whole signatures are compared.
An empty record's signature is all zeros.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers

Signatures = NDArray[np.uint8]
Mask = NDArray[np.bool_]

_CHUNK = 1 << 14
"""Work goes in parts, so that no temporary array is as long as the corpus."""

_EXACT_BYTES = 16

_MIX = np.uint64(0x9E3779B97F4A7C15)


class Copies(NamedTuple):
    """For each record that is a duplicate, by position, what it repeats."""

    earlier: Integers
    """The position of the earlier record."""
    percent: NDArray[np.uint8]
    """Their estimated similarity."""

    @classmethod
    def empty(cls, count: int) -> "Copies":
        return cls(np.zeros(count, np.min_scalar_type(count)), np.zeros(count, np.uint8))


def add_side(signatures: Signatures, more: Signatures, side: int, side_count: int) -> None:
    """Add one side's signatures to those of a parallel corpus, which start as zeros."""
    if more.shape[1] == _EXACT_BYTES:
        halves = signatures.view("<u8")
        halves[:] = halves * _MIX + more.view("<u8")
    elif side_count == 1:
        signatures[:] = more
    else:  # The sides take turns, so that the share of equal MinHashes is their mean similarity.
        has_text = more.any(axis=1)
        # Lacking the same side is no similarity, so the first side with text fills such turns.
        is_first = has_text & ~signatures.any(axis=1)
        signatures[is_first] = ~more[is_first]
        signatures[has_text, side::side_count] = more[has_text, side::side_count]


def find_duplicates(
    signatures: Signatures, wanted: Mask, similarity: float, copies: Copies
) -> Iterator[Integers]:
    """Yield the positions of those `wanted` records that repeat an earlier one of them.

    It notes each in `copies`, and may change `wanted`.
    """
    if similarity == 1:
        while wanted.any():  # A second round is for different hashes with the same leading bits.
            candidates = _candidates(signatures.view("<u8")[:, 0], wanted)
            wanted[:] = False
            for later, earlier in candidates:
                is_copy = _compare(signatures, later, earlier, similarity, copies)
                wanted[later[~is_copy]] = True
                yield later[is_copy]
        return
    # A pair at 0.8 shares one of 16 bands of 8 with a chance of 95%. Below, it takes shorter bands.
    for band in signatures.view("<u8" if similarity >= 0.8 else "<u4").T:
        for later, earlier in _candidates(band, wanted):
            is_new = copies.percent[later] == 0
            later, earlier = later[is_new], earlier[is_new]
            yield later[_compare(signatures, later, earlier, similarity, copies)]


def _candidates(band: NDArray[Any], wanted: Mask) -> Iterator[tuple[Integers, Integers]]:
    """Return records, in parts, each with the first record that has the same hash of this band."""
    # The position takes the place of a hash's last bits, so one sort in place orders by both.
    bits, end = len(band).bit_length(), 0
    keys = np.empty(np.count_nonzero(wanted), np.uint64)
    for start in range(0, len(band), _CHUNK):
        positions = start + np.flatnonzero(wanted[start : start + _CHUNK])
        hashes = (band[positions] * _MIX) >> bits << bits
        keys[end : end + len(positions)] = hashes | positions.astype(np.uint64)
        end += len(positions)
    keys.sort()

    def pairs(start: int) -> tuple[Integers, Integers]:
        part, last_bits = keys[start : start + _CHUNK], np.uint64((1 << bits) - 1)
        firsts = keys[np.searchsorted(keys, part & ~last_bits)]
        return (part & last_bits)[part != firsts], (firsts & last_bits)[part != firsts]

    return map(pairs, range(0, len(keys), _CHUNK))


def _compare(
    signatures: Signatures, later: Integers, earlier: Integers, similarity: float, copies: Copies
) -> Mask:
    """Tell which of these pairs are duplicates, and note them."""
    share = (signatures[later] == signatures[earlier]).mean(axis=1)
    is_copy: Mask = share >= similarity
    copies.earlier[later[is_copy]] = earlier[is_copy]
    copies.percent[later[is_copy]] = np.round(100 * share[is_copy])
    return is_copy
