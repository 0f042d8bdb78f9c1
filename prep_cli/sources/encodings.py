"""Bring any encoding to UTF-8, and explain bytes that do not fit."""

import codecs
import re
from collections.abc import Iterator

from prep_cli.sources.source import EncodingError
from preprocessors.errors import UsageError

_MARKS = {  # UTF-32's little-endian mark begins with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_BINARY = "It looks like a binary file: prep reads text, plain or as gzip, bz2, xz or zstd."


def canonical_encoding(name: str) -> str:
    try:
        # Unlike a look-up, this refuses codecs such as base64 and idna.
        b"\xff".decode(name, "prep.surrogate")
        return codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        advice = "Use one of Python's names, such as utf-8, cp1252, utf-16-le or shift_jis."
        raise UsageError(f"no encoding named {name!r}", advice) from None


def choose_encoding(head: bytes, given: str | None, name: str, *, strict: bool) -> str:
    """Return the encoding of a source that begins with `head`: its mark's, `given`, or UTF-8."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if given in ("utf-16", "utf-32"):
        return f"{given}-be" if _guess_wide(head) == f"{given}-be" else f"{given}-le"
    if given:
        return given
    # These are often valid UTF-8, and would pass for text that is full of NULs.
    if wide := _guess_wide(head):
        raise EncodingError(
            name, 1, "this is not UTF-8", f"It looks like {wide.upper()}: pass --encoding {wide}."
        )
    if strict and b"\0" * 8 in head[:4096]:
        raise EncodingError(name, 1, "this is not UTF-8 text", _BINARY)
    return "utf-8"


def transcode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """Yield UTF-8. A bad byte becomes a lone surrogate, to be found where lines are counted."""
    if encoding == "utf-8":
        yield next(chunks, b"").removeprefix(codecs.BOM_UTF8)
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder(encoding)("prep.surrogate")
    for chunk in chunks:
        yield decoder.decode(chunk).encode(errors="surrogatepass")
    yield decoder.decode(b"", final=True).encode(errors="surrogatepass")


def replace_bad_bytes(data: bytes, encoding: str) -> bytes:
    if encoding == "utf-8":
        return data.decode(errors="replace").encode()
    return re.sub("[\ud800-\udfff]", "\ufffd", data.decode(errors="surrogatepass")).encode()


def bad_byte_error(
    data: bytes, byte_offset: int, encoding: str, name: str, line: int
) -> EncodingError:
    """Explain the bad byte at this offset into what `transcode` gave."""
    if encoding == "utf-8":
        byte = data[byte_offset]
        advice = _guess_advice(data[data.rfind(b"\n", 0, byte_offset) + 1 :][:8192])
    else:
        byte = ord(data[byte_offset : byte_offset + 3].decode(errors="surrogatepass")) & 0xFF
        advice = "Pass another --encoding, or --errors replace to go on."
    return EncodingError(name, line, f"byte {byte:#04x} is not valid {encoding.upper()}", advice)


def _as_surrogate(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("prep.surrogate", _as_surrogate)


def _guess_wide(head: bytes) -> str | None:
    """Name the UTF-16 or UTF-32 in which these bytes are text, if their NULs suggest one."""
    head = head[:4096]
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be") if b"\0" in head else ():
        text = _decode_prefix(head, encoding) or ""
        # Nearly any bytes decode as UTF-16, but few of the characters then are ASCII.
        narrow = len(re.findall(r"[ -~\t\r\n]", text))
        enough = narrow >= max(2, head.count(0) / 1.5) or (narrow and "32" in encoding)
        typical = narrow * 10 >= len(text) or "\n" in text
        if enough and typical and not re.search(r"[\0-\x08]", text):
            return encoding
    return None


def _guess_advice(sample: bytes) -> str:
    if len(re.findall(rb"[\0-\x08\x0e-\x1a]", sample)) * 50 > len(sample):
        return _BINARY
    text = sample.decode(errors="replace")
    if len(re.findall(r"[^\0-\x7f\ufffd]", text)) > text.count("\ufffd"):
        return "The rest looks like UTF-8: mend the line, or pass --errors replace to go on."
    name, encoding = _guess_legacy(sample)
    return f"It looks like {name}: pass --encoding {encoding}, or --errors replace to go on."


def _guess_legacy(sample: bytes) -> tuple[str, str]:
    runs = re.findall(rb"[\x80-\xff]+", sample)
    high = sum(map(len, runs))
    if high >= 1.6 * len(runs) and high >= 4:  # Accents come singly, other scripts in runs.
        for name, encoding, typical in (
            ("Shift JIS", "cp932", "[ぁ-ヶ]"),
            ("EUC-JP", "euc_jp", "[ぁ-ヶ]"),
            ("Korean", "cp949", "[다는이의에을를고하]"),
            ("GB 18030", "gb18030", "[的一是在了，。]"),
            ("Big5", "big5", "[的一是在了，。]"),
            ("Windows-1251", "cp1251", "[оеаит]"),
        ):
            if len(re.findall(typical, _decode_prefix(sample, encoding) or "")) * 30 > high:
                return name, encoding
    return "Windows-1252", "cp1252"


def _decode_prefix(sample: bytes, encoding: str) -> str | None:
    try:
        return codecs.getincrementaldecoder(encoding)().decode(sample)
    except UnicodeError:
        return None
