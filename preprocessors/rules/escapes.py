"""Escapes such as `\\n`, `%2B` and `&#64;`, decoded so that patterns see what they stand for."""

import html
import re
import string
import sys
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.device import Array, to_host
from preprocessors.rules.alphabet import OTHER, SEPARATOR
from preprocessors.rules.symbols import CELL
from preprocessors.rules.table import Table

_UTF8 = r"""(?i:
    [cd][0-9a-f] {0} [89ab][0-9a-f]
  | e[0-9a-f] (?: {0} [89ab][0-9a-f] ){{2}}
  | f[0-4] (?: {0} [89ab][0-9a-f] ){{3}}
)"""
# Text that was escaped twice has more backslashes, a %25 or an &amp; in front.
_BACKSLASH = r"\\{1,4}"
_PERCENT = r"%(?:25){0,2}"
# Tabs, line breaks, spaces and punctuation. Encoders leave letters and digits alone.
_ENCODED_ASCII = r"(?i: 0[9ad] | 2[0-9a-f] | 3[a-f] | [46]0 | 5[b-f] | 7[b-e] )"

ESCAPE = re.compile(
    rf"""
    (?P<control>
        (?: \x1b | {_BACKSLASH} (?: e | 033 | x1[bB] | u001[bB] ) )    # a colour code
        (?: \[ [0-9;:?]* [a-zA-Z] | \(B )
      | [\x02-\x08\x0e-\x1b\x7f]    # not NUL or U+0001, which separate fields
    )
  | (?<![\w\\,.!?]) \\{{1,3}} (?P<unc> \\ ) (?= [nrt] [\w-]{{0,62}} \.[a-z] )    # \\nas.example.org
  | {_BACKSLASH} (?:
        (?P<space> [nrt] )
      | (?P<literal> [/._@] )
      | (?P<code> u[0-9a-fA-F]{{4}} | U00[0-9a-fA-F]{{6}} | u\{{ [0-9a-fA-F]{{1,6}} \}} )
      | x (?P<bytes> {_UTF8.format(_BACKSLASH + "x")} | [0-9a-fA-F]{{2}} )
    )
  | {_PERCENT} (?P<percent> {_UTF8.format(_PERCENT)} | {_ENCODED_ASCII} )
  | & (?:amp;){{0,2}} (?!amp;)
    (?P<reference> (?: \#\d{{1,8}} | \#[xX][0-9a-fA-F]{{1,8}} | [a-zA-Z][a-zA-Z0-9]{{1,31}} ) ; )
    """.encode(),
    re.VERBOSE,
)

_HEX_DIGITS = np.array([int(c, 16) if c in string.hexdigits else -1 for c in map(chr, range(256))])


@dataclass(frozen=True, slots=True)
class DecodedText:
    """Symbols in which each escape has become one symbol. All arrays are on the host."""

    symbols: NDArray[np.uint8]
    written: NDArray[np.uint8]
    """The symbols before decoding."""
    escapes: Integers
    """The offsets of the symbols that were escapes."""
    percent_escapes: Integers
    """The offsets of those that were percent escapes."""
    removed: Integers
    """At `n`, how much shorter the first `n` escapes have made the text."""

    def original_offsets(self, offsets: Integers) -> Integers:
        """Turn offsets into `symbols` into offsets into the text as it was written."""
        if not len(self.escapes):
            return offsets
        return offsets + self.removed.take(np.searchsorted(self.escapes, offsets))


def decode_escapes(symbols: Array, table: Table) -> DecodedText:
    """Return folded text with its escapes decoded, still in a whole number of cells."""
    written, starts = to_host(symbols), to_host(_likely_escapes(symbols))
    folds = table.host.folds
    sizes, values = _decode_json_escapes(written, starts, folds)
    rows = np.flatnonzero(sizes == 0)
    text, size_at, value_at, symbol_of, done = written.data, sizes.data, values.data, folds.data, 0
    for row, start in zip(rows.data, starts[rows].data, strict=True):
        match = ESCAPE.match(text, start) if start >= done else None
        if match and (kind := match.lastgroup):
            code = code_point_of(kind, match[kind])
            if code is not None:
                done = match.end()
                size_at[row], value_at[row] = done - start, symbol_of[code]
    starts, values, extra = starts[sizes > 0], values[sizes > 0], sizes[sizes > 0] - 1
    removed = np.append(0, np.cumsum(extra))
    escapes, decoded = starts - removed[:-1], written
    if len(escapes):
        decoded = np.delete(written, np.repeat(escapes + 1, extra) + np.arange(removed[-1]))
        decoded = np.pad(decoded, (0, -len(decoded) % CELL), constant_values=ord("\n"))
        decoded[escapes] = values
    return DecodedText(decoded, written, escapes, escapes[written[starts] == ord("%")], removed)


def _decode_json_escapes(
    written: NDArray[np.uint8], starts: Integers, folds: NDArray[np.uint8]
) -> tuple[Integers, NDArray[np.uint8]]:
    """Return the size and symbol of each \\uXXXX, and size 0 at other starts.

    This is a fast path for `ESCAPE`: JSON may have such an escape for every letter.
    """
    found = (written[starts] == ord("\\")) & (written[starts + 1] == ord("u"))
    found &= written[starts - 1] != ord("\\")
    codes = np.zeros(len(starts), np.int32)
    for place in range(2, 6):
        codes = codes << 4 | _HEX_DIGITS.take(written[place:].take(starts))
    found &= codes >= ord(" ")  # not a bad digit, which is negative, or a control character
    return found * 6, folds.take(codes * found)


def _likely_escapes(symbols: Array) -> Array:
    """Return the offsets where `ESCAPE` could match. Searching with it would double a scan."""
    found = symbols < 0x1C  # control characters,
    found &= symbols - ord("\t") > ord("\r") - ord("\t")  # but no tab or line break
    for sign in b"%&\\\x7f":
        found |= symbols == sign
    # Few cells have any, and it is quicker to look for those first.
    cells = found.reshape(-1, CELL)
    (rows,) = (found.view(np.uint64) != 0).nonzero()
    row, column = cells.take(rows, axis=0).nonzero()
    return rows.take(row) * CELL + column


@lru_cache(maxsize=1 << 14)
def code_point_of(kind: str, body: bytes) -> int | None:
    """Return the code point for what a group of `ESCAPE` matched, or None if it is no escape."""
    characters = _unescape(kind, body.decode())
    if len(characters) != 1:  # such as the unknown name in &foo;
        return None
    # A line has to stay one line, so a carriage return replaces an escaped newline.
    return ord(characters.replace("\n", "\r"))


def _unescape(kind: str, body: str) -> str:
    match kind:
        case "control":
            return SEPARATOR
        case "space":
            return "\t"
        case "code":
            code = int(body.strip("uU{}"), 16)
            return chr(code) if code <= sys.maxunicode else OTHER
        case "bytes" | "percent":
            data = bytes.fromhex(re.sub(rf"{_BACKSLASH}x|{_PERCENT}", "", body))
            return data.decode("latin-1" if len(data) == 1 else "utf-8", "replace")
        case "reference":
            return html.unescape(f"&{body}") or OTHER
    return body
