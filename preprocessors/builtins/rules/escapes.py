"""Escapes such as `\\n`, `%2B` and `&#64;`, and markup: what is matched by `re`, not by a table."""

import html
import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache

from preprocessors.helpers.alphabet import OTHER, SEPARATOR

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

ESCAPE_SIGNS = bytes([*range(0x09), *range(0x0E, 0x1C)]) + b"%&\\\x7f"
"""Every escape starts with one of these. Only after a control character may a space follow."""

URL_MARKUP = {
    b"|": re.compile(rb"(?: [<\[|] | \|[ ]?[\w-]*url[ ]?=[ ]? ) \Z", re.VERBOSE),
    b"','": re.compile(rb"'\Z"),
}
"""What ends a URL only if the matching markup opened it: <url|text>, |url=...|, 'url','b'."""


def find_escapes(
    symbols: bytes | memoryview, starts: Iterable[int]
) -> Iterator[tuple[int, int, int]]:
    """Yield the offset, size and code point of each escape that begins at one of `starts`."""
    done = 0
    for start in starts:
        match = ESCAPE.match(symbols, start) if start >= done else None
        if match and (kind := match.lastgroup):
            code = code_point_of(kind, match[kind])
            if code is not None:
                done = match.end()
                yield start, done - start, code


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
