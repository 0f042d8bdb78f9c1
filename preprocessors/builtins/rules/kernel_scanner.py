"""The scanner as the kernel runs it. It finds what `scanner.py` finds, and needs no numpy."""

import struct
import threading
from array import array
from collections.abc import Collection
from ctypes import Structure, byref, c_char_p, c_int32, c_uint64
from enum import IntFlag
from functools import cache, partial
from typing import Any

from preprocessors import kernel
from preprocessors.builtins.rules.escapes import ESCAPE_SIGNS, URL_MARKUP, find_escapes
from preprocessors.builtins.rules.table_file import FOLD_CHUNK, read_table
from preprocessors.helpers.alphabet import INVISIBLE, OTHER, ROW_CHUNKS, SEPARATOR, SYMBOLS
from preprocessors.labels import INSIDE_URLS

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
    """Tell for each line, which has a closer and what precedes a URL, whether that opens markup."""
    pairs = (question.split(b"\0", 1) for question in questions.split(b"\n")[:-1])
    return bytes(bool(URL_MARKUP[closer].search(before)) for closer, before in pairs)


_scanner, _loading = cache(KernelScanner), threading.Lock()


def kernel_scanner(name: str, labels: tuple[str, ...]) -> KernelScanner:
    with _loading:  # Or each thread would load the table.
        return _scanner(name, labels)
