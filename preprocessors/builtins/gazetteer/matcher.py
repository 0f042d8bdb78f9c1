"""The gazetteer's matcher: it advances a cursor from every word that could begin a term.

A step takes the rest of a word, up to eight bytes, into a running hash. A table of flags says
whether that may be a term, and whether it may begin one. A term is known by its 64-bit hash: with
100,000 of them, one word in a thousand terabytes is taken for a term by mistake.
"""

import unicodedata
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Block, Integers
from preprocessors.builtins.gazetteer.folding import FoldedText
from preprocessors.helpers.arrays import MULTIPLIER, Keys, KeyTable, leftmost

_IS_TERM, _BEGINS_TERM = 1, 2
_SLOTS_PER_HASH = 8


class Matcher:
    """A hashed index of terms, which finds the leftmost longest ones in a text."""

    def __init__(self, terms: dict[str, str], ignore_case: bool) -> None:
        self.labels = tuple(dict.fromkeys(terms.values()))
        self._ignore_case = ignore_case
        terms = dict(terms)
        for term, label in [item for item in terms.items() if not item[0].isascii()]:
            for spelling in self._spellings(term):
                terms.setdefault(spelling, label)
        text = FoldedText("\n".join([*terms, ""]).encode(), ignore_case)
        starts = Block(text.data).byte_starts
        self._first_bytes = set(np.frombuffer(text.data, np.uint8)[starts[:-1]].tolist())
        whole, prefixes = _hash_terms(text, starts)

        self._shift = 64 - ((len(whole) + len(prefixes)) * _SLOTS_PER_HASH + 255).bit_length()
        self._flags = np.zeros(1 << (64 - self._shift), np.uint8)
        self._flags[whole >> self._shift] |= _IS_TERM
        self._flags[prefixes >> self._shift] |= _BEGINS_TERM
        distinct, first = np.unique(whole, return_index=True)
        numbers = {label: number for number, label in enumerate(self.labels)}
        labels = np.array([numbers[label] for label in terms.values()], np.int64)
        self._terms = KeyTable(distinct, labels[first], missing=-1)

    def find(self, data: bytes) -> tuple[Integers, Integers, Integers]:
        """Return the starts and ends, in code points, and the label indices."""
        text = FoldedText(data, self._ignore_case)
        starts = text.starts(self._first_bytes)
        ends, labels = np.zeros(len(starts), np.int64), np.zeros(len(starts), np.int64)
        cursors, position, hashes = np.arange(len(starts)), starts, np.zeros(len(starts), np.uint64)
        while len(cursors):
            position, hashes, at_end = _step(text, position, hashes)
            flags = self._flags.take((hashes >> self._shift).view(np.int64))
            maybe = np.flatnonzero(at_end & (flags & _IS_TERM != 0))
            label = self._terms.find(hashes[maybe])
            found = maybe[label >= 0]
            ends[cursors[found]], labels[cursors[found]] = position[found], label[label >= 0]
            going = np.flatnonzero((flags >= _BEGINS_TERM) & (position < len(text.data)))
            cursors, position, hashes = cursors[going], position[going], hashes[going]
        rows = np.flatnonzero(ends > 0)
        rows = rows[leftmost(starts[rows], ends[rows])]
        offsets = Block(text.data).offsets
        return offsets(starts[rows]), offsets(ends[rows]), labels[rows]

    def _spellings(self, term: str) -> Iterator[str]:
        """Yield a term's forms that may differ in length, which folding does not unify."""
        for cased in (term, term.upper()) if self._ignore_case else (term,):
            yield from (unicodedata.normalize(form, cased) for form in ("NFC", "NFD"))


def _step(
    text: FoldedText, position: Integers, hashes: Keys
) -> tuple[Integers, Keys, NDArray[np.bool_]]:
    """Hash up to eight bytes at each position. Return new positions, hashes and word ends."""
    last_bytes = text.eight_last_bytes[position]
    mask = last_bytes ^ (last_bytes - 1)  # Up to the first last byte, or all eight.
    sizes = np.bitwise_count(mask) >> 3
    hashes = (hashes ^ (text.eight_bytes[position] & mask)) * MULTIPLIER
    return position + sizes, ((hashes ^ hashes >> 32) + sizes) * MULTIPLIER, last_bytes != 0


def _hash_terms(text: FoldedText, starts: Integers) -> tuple[Keys, Keys]:
    """Return the hash of each line, and the hashes of all its prefixes."""
    line, position = np.arange(len(starts) - 1), starts[:-1]
    whole = np.zeros(len(line), np.uint64)
    prefixes = [whole[:0]]
    while len(line):
        position, whole[line], _ = _step(text, position, whole[line])
        going = position < starts[line + 1] - 1
        line, position = line[going], position[going]
        prefixes.append(whole[line])
    return whole, np.concatenate(prefixes)
