"""Byte-order marks, which choose the encoding of any text file that prep reads."""

import codecs

_ENCODINGS = {  # UTF-32's little-endian mark begins with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def marked_encoding(head: bytes) -> str | None:
    """Return the codec that reads a file with this beginning and drops its mark, if it has one."""
    return next((name for mark, name in _ENCODINGS.items() if head.startswith(mark)), None)
