"""The gazetteer's matcher: it folds text, and advances a cursor from every likely word.

A step takes the rest of a word, up to eight bytes, into a running hash. A table of flags says
whether that may be a term, and whether it may begin one. A term is known by its 64-bit hash: with
100,000 of them, one word in a thousand terabytes is taken for a term by mistake.
"""

import unicodedata
from collections.abc import Collection, Iterator

import numpy as np

from preprocessors.block import Block, Integers, Mask, eights
from preprocessors.helpers.alphabet import is_unspaced
from preprocessors.helpers.arrays import MULTIPLIER, Keys, KeyTable, classify, decode_at, leftmost

_WORD, _ATTACHED, _SPACE, _REPLACED = 1, 2, 4, 8
"""Character flags. An accent is attached to what precedes it, as is a continuation byte."""


class FoldedText:
    """Folded UTF-8 text with its word boundaries. It has as many code points as the original.

    A sign, or a letter of a script without spaces, is a word of its own.
    """

    def __init__(self, data: bytes, ignore_case: bool) -> None:
        if ignore_case:
            data = _lower(data.decode()).encode()
        utf8 = np.frombuffer(bytearray(data) + b"\xff\xff\xff", np.uint8)
        leads = np.flatnonzero(utf8[:-3] >= 0xC0)
        codes = decode_at(utf8, leads, np)
        kinds, tails = classify(_kind, codes), 1 + (codes >= 0x800) + (codes >= 0x10000)
        # Odd spaces and apostrophes become ASCII, and their other bytes go.
        odd = kinds & _REPLACED != 0
        utf8[leads[odd]] = np.where(kinds[odd] & _SPACE, ord(" "), ord("'"))
        utf8[leads[odd] + 1] = utf8[leads[odd] + tails[odd]] = 0xFF
        leads, kinds, tails = (leads - np.cumsum(tails * odd))[~odd], kinds[~odd], tails[~odd]
        data = self.data = utf8.tobytes().translate(_PLAIN_SPACES, b"\xff")

        kind = np.frombuffer(bytearray(data.translate(_BYTE_KINDS)), np.uint8)
        kind[leads] = kinds
        # A character's last byte must tell the next one whether it is part of a word.
        kind[leads + tails] |= kinds & _WORD
        solid = kind & _SPACE == 0
        self._joined = np.zeros(len(data) + 1, bool)
        continues = kind[1:] & (kind[:-1] | _ATTACHED) & (_WORD | _ATTACHED) != 0
        self._joined[1:-1] = continues & solid[:-1]
        self.eight_bytes = eights(np.frombuffer(data, np.uint8))
        self.eight_last_bytes = eights((solid & ~self._joined[1:]).view(np.uint8) * np.uint8(0x80))
        """0x80 for each byte that ends a word."""

    def starts(self, first_bytes: Collection[int]) -> Integers:
        """Return where the words start that begin with one of these bytes."""
        wanted = self.data.translate(bytes(byte in first_bytes for byte in range(256)))
        return np.flatnonzero(np.frombuffer(wanted, bool) & ~self._joined[:-1])


def _lower(text: str) -> str:
    """Lower-case a text without changing its length (İ) or depending on position (Σ)."""
    return text.replace("İ", "i").lower().replace("ς", "σ")


def _kind(character: str) -> int:
    if character.isspace() or character in "’ʼ":
        return _REPLACED | _SPACE * character.isspace()
    is_mark = unicodedata.category(character).startswith("M")
    is_accent = is_mark and character not in "\ufe0e\ufe0f\u20e3"  # Those are parts of emoji.
    is_word = character.isalnum() or character == "_" or is_accent
    return _WORD * (is_word and not is_unspaced(character)) | _ATTACHED * is_mark


_PLAIN_SPACES = bytes.maketrans(b"\t\v\f\r\x1c\x1d\x1e\x1f", b" " * 8)
_BYTE_KINDS = bytes(_kind(chr(byte)) if byte < 0x80 else _ATTACHED for byte in range(256))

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


def _step(text: FoldedText, position: Integers, hashes: Keys) -> tuple[Integers, Keys, Mask]:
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
