"""Find many terms at once, a word at a time.

Every word's hash is looked up in a table of flags: "may be a term" and "may begin one". Those that
may begin one are tried again with the next word, all in step. Only the few that may be a term reach
a dictionary, which makes the result exact. An Aho-Corasick automaton steps by the byte instead, and
reports every hit inside a word.
"""

import unicodedata
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.rules.alphabet import NAMED_UNSPACED, UNSPACED, fold_character

# A character's entry: its folded code point, and above that its class.
_CODE, _WORD, _MARK, _SPACE, _KNOWN = (1 << 24) - 1, 1, 2, 4, 8
_IS_TERM, _BEGINS_TERM = 1, 2
_BASE = 0x9E3779B1
_SLOTS_PER_TERM = 32


class Matcher:
    def __init__(self, terms: dict[str, str], ignore_case: bool) -> None:
        self.labels = tuple(dict.fromkeys(terms.values()))
        self._ignore_case = ignore_case
        self._entries = np.zeros(0x110000, np.uint32)
        numbers = {label: number for number, label in enumerate(self.labels)}
        for term, label in list(terms.items()):
            for spelling in () if term.isascii() else self._spellings(term):
                terms.setdefault(spelling, label)

        words = _Words(self._fold("\n".join([*terms, ""])))
        folded = words.text().split("\n")[:-1]
        # In reverse, so that the first of two terms that fold alike wins.
        self._terms = dict(
            zip(folded[::-1], map(numbers.get, reversed(terms.values())), strict=True)
        )
        self._shift = 32 - min(28, (len(words.starts) * _SLOTS_PER_TERM + 255).bit_length())
        self._flags = np.zeros(1 << (32 - self._shift), np.uint8)
        newlines = np.flatnonzero(words.codes == ord("\n"))
        line = np.searchsorted(newlines, words.starts)
        slots = words.hash(np.append(0, newlines + 1)[line], words.ends) >> self._shift
        is_whole = words.ends == newlines[line]
        self._flags[slots[is_whole]] |= _IS_TERM
        self._flags[slots[~is_whole]] |= _BEGINS_TERM

    def find(self, text: str) -> Integers:
        """Return rows of starts, ends and label indices. `text` ends in a newline."""
        words = _Words(self._fold(text))
        start, end = self._candidates(words)
        order = np.lexsort((-end, start))
        folded, terms, reach = words.text(), self._terms, 0
        found: list[int] = []
        for first, last in zip(start[order].tolist(), end[order].tolist(), strict=True):
            if first >= reach and (label := terms.get(folded[first:last])) is not None:
                found += first, last, label
                reach = last
        return np.array(found, np.int64).reshape(-1, 3).T

    def _candidates(self, words: "_Words") -> tuple[Integers, Integers]:
        start, last = words.starts, np.arange(len(words.starts))
        starts, ends = [start[:0]], [start[:0]]
        while len(start):
            end = words.ends.take(last)
            flags = self._flags.take(words.hash(start, end) >> self._shift)
            flagged = np.flatnonzero(flags != 0)
            start, end, last, flags = start[flagged], end[flagged], last[flagged], flags[flagged]
            starts.append(start[flags & _IS_TERM != 0])
            ends.append(end[flags & _IS_TERM != 0])
            goes_on = (flags & _BEGINS_TERM != 0) & (last + 1 < len(words.ends))
            start, last = start[goes_on], last[goes_on] + 1
        return np.concatenate(starts), np.concatenate(ends)

    def _spellings(self, term: str) -> Iterator[str]:
        """Folding keeps lengths, so the forms of another length are listed as terms too."""
        for cased in (term, term.upper()) if self._ignore_case else (term,):
            yield from (unicodedata.normalize(form, cased) for form in ("NFC", "NFD"))

    def _fold(self, text: str) -> NDArray[np.uint32]:
        """Return each character's entry, and work out those that have not been met before."""
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")
        entries = self._entries.take(codes)
        if not entries.all():
            for code in np.unique(codes[entries == 0]).tolist():
                self._entries[code] = _entry(chr(code), self._ignore_case)
            entries = self._entries.take(codes)
        return entries


class _Words:
    """A folded text, cut into words. A sign, or a letter of an unspaced script, is one alone."""

    def __init__(self, entries: NDArray[np.uint32]) -> None:
        self.codes = entries & _CODE
        kind = (entries >> 24).astype(np.uint8)
        solid = kind & _SPACE == 0
        joined = (kind[1:] & kind[:-1] & _WORD | kind[1:] & _MARK != 0) & solid[:-1]
        self.starts = np.flatnonzero(solid & ~np.append(False, joined)[: len(kind)])
        self.ends = np.flatnonzero(solid & ~np.append(joined, False)[: len(kind)]) + 1
        powers, self._inverses = _powers(len(kind).bit_length())
        self._sums = np.zeros(len(kind) + 1, np.uint32)
        np.cumsum(self.codes * powers[: len(kind)], out=self._sums[1:])

    def text(self) -> str:
        return str(self.codes.astype("<u4", copy=False).data, "utf-32-le", "surrogatepass")

    def hash(self, start: Integers, end: Integers) -> NDArray[np.uint32]:
        """Return a polynomial hash of each stretch, which is the same wherever it stands."""
        return (self._sums.take(end) - self._sums.take(start)) * self._inverses.take(start)


@cache
def _powers(bits: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Return the base's powers from the second, and its inverse's from the first."""
    powers, inverses = (
        np.cumprod(np.full(1 << bits, base, np.uint32), dtype=np.uint32)
        for base in (_BASE, pow(_BASE, -1, 1 << 32))
    )
    return powers * np.uint32(_BASE), inverses


def _entry(character: str, ignore_case: bool) -> int:
    folded, kind = "'" if character in "’ʼ" else character, _KNOWN
    if character.isspace():
        folded, kind = character if character == "\n" else " ", kind | _SPACE
    elif ignore_case:
        folded = min(folded.casefold(), folded.lower()[0], key=len)
    is_mark = unicodedata.category(character).startswith("M")
    is_spaced = fold_character(character) not in UNSPACED + NAMED_UNSPACED
    if is_spaced and (character.isalnum() or character == "_" or is_mark):
        kind |= _WORD * (character not in "\ufe0e\ufe0f\u20e3")
    return ord(folded) | (kind | _MARK * is_mark) << 24
