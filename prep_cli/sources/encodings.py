"""Convert any encoding to UTF-8, and report the bytes that do not decode."""

import codecs
import re
from collections.abc import Iterator

from prep_cli.sources.files import EncodingError
from preprocessors.errors import UsageError
from preprocessors.helpers.bom import marked_encoding


def canonical_encoding(name: str) -> str:
    try:
        # Unlike a look-up, this refuses codecs such as base64 and idna.
        b"\xff".decode(name, "prep.surrogate")
        return codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        advice = "Use one of Python's names, such as utf-8, cp1252, utf-16-le or shift_jis."
        raise UsageError(f"no encoding named {name!r}", advice) from None


def choose_encoding(head: bytes, given: str | None, name: str) -> str:
    """Return the encoding of a source that begins with `head`: its mark's, `given`, or UTF-8."""
    if marked := marked_encoding(head):
        return marked.removesuffix("-sig")
    if given in ("utf-16", "utf-32"):  # These name no byte order, and only one gives whitespace.
        orders = f"{given}-le", f"{given}-be"
        texts = {codec: head[:4096].decode(codec, "ignore") for codec in orders}
        return max(texts, key=lambda codec: texts[codec].count(" ") + texts[codec].count("\n"))
    # UTF-16 is often valid UTF-8, and would pass for text that is full of NULs.
    if not given and re.match(rb"[^\n]*(?:\0[^\n]*\0|\0\n|\n\0)", head[:4096]):
        advice = "If it is UTF-16, pass --encoding utf-16. prep does not read binary files."
        raise EncodingError(name, 1, "it begins with NUL bytes, so it is not UTF-8 text", advice)
    return given or "utf-8"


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
    else:
        byte = ord(data[byte_offset : byte_offset + 3].decode(errors="surrogatepass")) & 0xFF
    advice = "Name the file's encoding, as in --encoding cp1252, or pass --errors replace to go on."
    return EncodingError(name, line, f"byte {byte:#04x} is not valid {encoding.upper()}", advice)


def _as_surrogate(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("prep.surrogate", _as_surrogate)
