"""The parts of scanning that need no numpy: a table's file, escapes, and the kernel's scanner.

Escapes such as `\\n`, `%2B` and `&#64;`, and markup, are matched by `re` and not by a table. The
kernel's scanner finds what `scanner.py` finds.
"""

import html
import os
import re
import struct
import sys
import threading
from array import array
from collections.abc import Collection, Iterable, Iterator
from ctypes import Structure, byref, c_char_p, c_int32, c_uint64
from enum import IntFlag
from functools import cache, lru_cache, partial
from typing import Any

import msgpack
import zstandard

from preprocessors import kernel
from preprocessors.helpers.alphabet import INVISIBLE, OTHER, ROW_CHUNKS, SEPARATOR, SYMBOLS
from preprocessors.labels import INSIDE_URLS

CONTEXT = 2
"""The automaton reads this many symbols before a match, and accepts this many after it."""

FOLD_CHUNK = 32
"""The fold and the transitions are stored as their distinct chunks, and each chunk's offset among
those. A chunk of the fold has this many code points."""


def table_path(name: str) -> str:
    return os.path.join(os.path.dirname(os.path.dirname(__file__)), name, "table.msgpack.zst")


def read_table(name: str) -> dict[str, Any]:
    """Return what `build.py` has stored. Large arrays are little-endian bytes."""
    with open(table_path(name), "rb") as file:
        return dict(msgpack.unpackb(zstandard.decompress(file.read())))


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


# As the enums of scan.h.
_Kind = IntFlag("_Kind", "LOOK_ALIKE NUMBER URL INSIDE_URLS USER OTHER_LABEL")
_Flag = IntFlag("_Flag", "CUED INCLUDED LUHN MOD_97")

_KINDS = {"": _Kind.LOOK_ALIKE, "NUMBER": _Kind.NUMBER, "URL": _Kind.URL, "USER": _Kind.USER}
_KINDS |= dict.fromkeys(INSIDE_URLS, _Kind.INSIDE_URLS)
_CHECKSUMS = {"": 0, "Luhn": _Flag.LUHN, "mod 97": _Flag.MOD_97}
_RULE = struct.Struct("HBBi")

_BYTES_PER_ESCAPE = 32
_FEW_ESCAPES = 1024
"""Escapes are decoded one by one, under the GIL. numpy is quicker for text that is full of them."""


@cache
def _stored_table(name: str) -> dict[str, Any]:
    stored = read_table(name)
    chunks, order = stored.pop("transitions_chunks"), stored.pop("transitions_order")
    transitions = kernel.join_chunks(chunks, order, stored["width"] // ROW_CHUNKS)
    return stored | {"transitions": transitions}


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class _Table(Structure):
    """`Table` of scan.h. Most fields are those of the table's file."""

    _fields_ = (
        *_fields(c_char_p, "folds_chunks folds_order transitions can_start accepting_rule"),
        *_fields(c_char_p, "rules escape_signs url_closers anchor_bits"),
        *_fields(c_uint64, "anchor_firsts anchor_lasts long_word_last"),
        *_fields(c_int32, "anchor_reach long_word_reach cue_reach width"),
        *_fields(c_int32, "start_state start_state_without_checksums first_accepting"),
        *_fields(c_int32, "invisible separator other searches_urls"),
    )


class KernelScanner:
    """A table in the kernel's form, with the labels to report. Thread-safe."""

    def __init__(self, name: str, labels: tuple[str, ...]) -> None:
        stored = _stored_table(name)
        columns = (
            stored[key] for key in ("labels", "value_states", "cued", "included", "checksums")
        )
        rules = b"".join(
            _RULE.pack(
                value_state,
                _KINDS.get(label, _Kind.OTHER_LABEL),
                cued * _Flag.CUED | included * _Flag.INCLUDED | _CHECKSUMS[checksum],
                labels.index(label) if label in labels else -1,
            )
            for label, value_state, cued, included, checksum in zip(*columns, strict=True)
        )
        self._folds = stored["folds_chunks"], memoryview(stored["folds_order"]).cast("I")
        self._table = _Table(
            **{field: stored[field] for field, *_ in _Table._fields_ if field in stored},
            rules=rules,
            escape_signs=kernel.byte_set(ESCAPE_SIGNS),
            url_closers=b"".join(closer + b"\0" for closer in URL_MARKUP),
            start_state=stored["start_states"][0],
            start_state_without_checksums=stored["start_states"][1],
            invisible=SYMBOLS.index(INVISIBLE),
            separator=SYMBOLS.index(SEPARATOR),
            other=SYMBOLS.index(OTHER),
            searches_urls=searches_urls(labels, stored["labels"]),
        )

    def scan(self, lines: bytes) -> bytes | None:
        """Return the `Span`s of kernel.h in whole lines of UTF-8, or None if that is declined."""
        if not (folded := kernel.call("fold", byref(self._table), lines, results=2)):
            return None
        symbols, signs = folded[0], memoryview(folded[1]).cast("I")
        if len(signs) > _FEW_ESCAPES + len(lines) // _BYTES_PER_ESCAPE:
            return None
        escapes, (chunks, order) = array("i"), self._folds
        for start, size, code in find_escapes(symbols, signs):
            escapes.extend((start, size, chunks[order[code // FOLD_CHUNK] + code % FOLD_CHUNK]))
        scan = partial(
            kernel.call, "scan", byref(self._table), symbols, escapes.tobytes(), results=2
        )
        if not (found := scan(b"")):
            return None
        spans, questions = found
        if not any(answers := _answer(questions)):  # See `is_opened` in match.c.
            return spans
        return found[0] if (found := scan(answers)) else None


def searches_urls(chosen: Collection[str], known: Collection[str]) -> bool:
    """Tell whether a scanner finds URLs that it does not report, and must look inside them."""
    return "URL" in known and "URL" not in chosen and any(label in chosen for label in INSIDE_URLS)


def _answer(questions: bytes) -> bytes:
    """Tell whether markup opened each URL. A question has the closer, and the text before."""
    pairs = (question.split(b"\0", 1) for question in questions.split(b"\n")[:-1])
    return bytes(bool(URL_MARKUP[closer].search(before)) for closer, before in pairs)


_scanner, _loading = cache(KernelScanner), threading.Lock()


def kernel_scanner(name: str, labels: tuple[str, ...]) -> KernelScanner:
    with _loading:  # Or each thread would load the table.
        return _scanner(name, labels)
