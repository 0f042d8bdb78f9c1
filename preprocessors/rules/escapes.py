"""Escapes such as `\\n`, `%2B` and `&#64;`, decoded so that patterns see what they stand for."""

import html
import re
import sys
from array import array
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.device import Array, to_host
from preprocessors.rules.alphabet import INVISIBLE, OTHER
from preprocessors.rules.symbols import CELL
from preprocessors.rules.table import shipped_table

_UTF8 = r"""(?i:
    [cd][0-9a-f] {0} [89ab][0-9a-f]
  | e[0-9a-f] (?: {0} [89ab][0-9a-f] ){{2}}
  | f[0-4] (?: {0} [89ab][0-9a-f] ){{3}}
)"""
# Text that was escaped twice has more backslashes, a %25 or an &amp; in front.
_BACKSLASH = r"\\{1,4}"
_PERCENT = r"%(?:25){0,2}"

ESCAPE = re.compile(
    rf"""
    (?P<control>
        (?: \x1b | {_BACKSLASH} (?: e | 033 | x1[bB] | u001[bB] ) )    # a colour code
        (?: \[ [0-9;:?]* [a-zA-Z] | \(B )
      | [\x02-\x08\x0e-\x1b\x7f]    # not NUL or U+0001, which separate fields
    )
  | {_BACKSLASH} (?:
        (?P<space> [nrt] )
      | (?P<literal> [/._@] )
      | (?P<code> u[0-9a-fA-F]{{4}} | U00[0-9a-fA-F]{{6}} | u\{{ [0-9a-fA-F]{{1,6}} \}} )
      | x (?P<bytes> {_UTF8.format(_BACKSLASH + "x")} | [0-9a-fA-F]{{2}} )
    )
  | (?! (?<![^\s(]) %(?: \d\d | 10+ ) (?![\w%]) )    # not the Turkish percentage %20
    (?! (?<=[0-9a-fA-F:]) (?<!%..) %(?![46]0)[3-7]\d (?![\w%]) )    # nor 50%50, or the zone ::1%41
    {_PERCENT} (?P<percent> {_UTF8.format(_PERCENT)} | [0-7][0-9a-fA-F] )
  | & (?:amp;){{0,2}} (?!amp;)
    (?P<reference> (?: \#\d{{1,8}} | \#[xX][0-9a-fA-F]{{1,8}} | [a-zA-Z][a-zA-Z0-9]{{1,31}} ) ; )
    """.encode(),
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class DecodedText:
    """Symbols in which each escape has become one symbol. All arrays are on the host."""

    symbols: NDArray[np.uint8]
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


def decode_escapes(symbols: Array) -> DecodedText:
    """Return folded text with its escapes decoded, still in a whole number of cells."""
    written = to_host(symbols)
    text, decoded, done = written.data, bytearray(), 0
    escapes, percent_escapes, removed = array("q"), array("q"), array("q", [0])
    for offset in to_host(_likely_escapes(symbols)).data:
        match = ESCAPE.match(text, offset) if offset >= done else None
        if not match or not (kind := match.lastgroup):
            continue
        if (symbol := symbol_of(kind, match[kind])) is not None:
            decoded += text[done:offset]
            escapes.append(len(decoded))
            if kind == "percent":
                percent_escapes.append(len(decoded))
            decoded.append(symbol)
            done = match.end()
            removed.append(done - len(decoded))
    if escapes:
        decoded += text[done:]
        decoded += b"\n" * (-len(decoded) % CELL)
        written = np.frombuffer(decoded, np.uint8)
    return DecodedText(written, *map(np.asarray, (escapes, percent_escapes, removed)))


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
def symbol_of(kind: str, body: bytes) -> int | None:
    """Return the symbol for what a group of `ESCAPE` matched, or None if it is no escape."""
    characters = _unescape(kind, body.decode())
    if len(characters) != 1:  # such as the unknown name in &foo;
        return None
    # A line has to stay one line, so a carriage return stands in for an escaped newline.
    return int(shipped_table(np).folds[ord(characters.replace("\n", "\r"))])


def _unescape(kind: str, body: str) -> str:
    match kind:
        case "control":
            return INVISIBLE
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
