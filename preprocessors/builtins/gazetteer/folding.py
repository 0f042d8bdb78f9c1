"""Folding of spaces, apostrophes and case, and the word boundaries of the result."""

import unicodedata
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers, eights
from preprocessors.helpers.alphabet import is_unspaced
from preprocessors.helpers.arrays import decode_at

_WORD, _ATTACHED, _SPACE, _REPLACED, _KNOWN = 1, 2, 4, 8, 16
"""Character flags. An accent is attached to what precedes it, as is a continuation byte."""

_kinds = np.zeros(0x110000, np.uint8)
"""By code point, its flags. Filled lazily."""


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
        kinds, tails = _kinds_of(codes), 1 + (codes >= 0x800) + (codes >= 0x10000)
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
        self._joined[1:-1] = (
            kind[1:] & (kind[:-1] | _ATTACHED) & (_WORD | _ATTACHED) != 0
        ) & solid[:-1]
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


def _kinds_of(codes: Integers) -> NDArray[np.uint8]:
    for code in np.unique(codes[_kinds[codes] == 0]).tolist():
        _kinds[code] = _kind(chr(code))
    return _kinds[codes]


def _kind(character: str) -> int:
    if character.isspace() or character in "’ʼ":
        return _KNOWN | _REPLACED | _SPACE * character.isspace()
    is_mark = unicodedata.category(character).startswith("M")
    is_word = (
        character.isalnum()
        or character == "_"
        or (is_mark and character not in "\ufe0e\ufe0f\u20e3")
    )
    return _KNOWN | _WORD * (is_word and not is_unspaced(character)) | _ATTACHED * is_mark


_PLAIN_SPACES = bytes.maketrans(b"\t\v\f\r\x1c\x1d\x1e\x1f", b" " * 8)
_BYTE_KINDS = bytes(_kind(chr(byte)) if byte < 0x80 else _ATTACHED for byte in range(256))
