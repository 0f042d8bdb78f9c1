"""The reader of plain text: decode it, and cut it into blocks by content. Tables build on it.

A side file under `--store spans` is read by cutting its source again, so the cuts must not change.
"""

import codecs
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from io import BytesIO
from itertools import chain, compress, count, repeat
from operator import ne

import xxhash
from xxhash import xxh3_64_intdigest

from prep_cli.sources.compression import decompress, peek
from prep_cli.sources.rows import Cell, RowBlocks
from prep_cli.sources.source import (
    EncodingError,
    Layout,
    LocatedError,
    Reader,
    Source,
    SourceBlock,
    Table,
)
from preprocessors import kernel
from preprocessors.breaks import encode_line
from preprocessors.errors import PrepError, UsageError
from preprocessors.helpers.bom import marked_encoding
from preprocessors.kernel import confirms_utf8

BLOCK_BYTES = 1 << 20
FIRST_BLOCK_BYTES = (1 << 14, 1 << 16, 1 << 18)
"""The first blocks are small, so that the first records come soon even from a slow model."""


def _without_crlf(chunks: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        chunk = held + chunk
        held = b"\r" if chunk.endswith(b"\r") else b""
        yield chunk.removesuffix(held).replace(b"\r\n", b"\n") if b"\r" in chunk else chunk
    yield held


def _too_long(source: Source, line: int) -> LocatedError:
    problem = f"the line is over {source.max_line_bytes:,} bytes long"
    advice = "Raise" if source.table else "Put one sentence on each line, or raise"
    return LocatedError(source.name, line, problem, f"{advice} --max-line-bytes.")


class Chunker:
    """A buffer that takes bytes and yields blocks of whole lines.

    A block ends at a line chosen by its hash, so that an edit moves no cut but the nearest, and the
    other blocks keep their bytes.
    """

    def __init__(self, source: Source) -> None:
        self.next_line = 1
        self._source = source
        self._buffer = bytearray()
        self._whole = 0  # Where the buffer's last complete line ends.
        self._sizes = chain(FIRST_BLOCK_BYTES, repeat(BLOCK_BYTES))
        self._size = next(self._sizes)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if end := chunk.rfind(b"\n") + 1:
            self._whole = len(self._buffer) + end
        self._buffer += chunk
        while self._whole >= self._size * 3 // 2:
            yield self._take()
        if len(self._buffer) - self._whole > self._source.max_line_bytes:
            yield from self.flush()
            raise _too_long(self._source, self.next_line)

    def count_waiting(self) -> int:
        return self._buffer.count(b"\n")

    def flush(self) -> Iterator[bytes]:
        """Yield every complete line."""
        while self._whole:
            yield self._take()

    def finish(self) -> Iterator[bytes]:
        if len(self._buffer) > self._whole:
            yield from self.feed(b"\n")
        yield from self.flush()

    def _take(self) -> bytes:
        end = self._find_cut()
        block = bytes(memoryview(self._buffer)[:end])
        self._check_lengths(block)
        del self._buffer[:end]
        self._whole -= end
        self._size = next(self._sizes)
        self.next_line += kernel.count_lines(block)
        return block

    def _find_cut(self) -> int:
        end, last = self._line_end(self._size * 7 // 8), self._line_end(self._size * 3 // 2 - 1)
        # A line's chance is in proportion to its length, so short lines make no small blocks.
        lines, spacing = bytes(memoryview(self._buffer)[end:last]), self._size // 8
        if cut := kernel.call_with_hash("find_cut", lines, spacing):
            return end + int.from_bytes(cut, "little")
        for line in BytesIO(lines):
            end += len(line)
            if xxh3_64_intdigest(line) % spacing < len(line):
                break
        return end

    def _line_end(self, byte_offset: int) -> int:
        return self._buffer.find(b"\n", byte_offset) + 1 or self._whole

    def _check_lengths(self, block: bytes) -> None:
        start, limit = 0, self._source.max_line_bytes
        while len(block) - start > limit:
            end = block.rfind(b"\n", start, start + limit + 1)
            if end < 0:
                raise _too_long(self._source, self.next_line + block.count(b"\n", 0, start))
            start = end + 1


def text_blocks(texts: Iterable[object]) -> Iterator[SourceBlock]:
    """Yield blocks with a line for each string, whose newlines become breaks."""
    lines: list[bytes] = []
    first, size = 1, 0
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise TypeError(f"text {number} is {text!r:.40}, not a string")
        try:
            lines.append(encode_line(text) + b"\n")
        except UnicodeEncodeError as error:
            message = f"text {number}: {text[error.start]!a} is half a character"
            raise PrepError(message, "Repair or remove it.") from None
        if (size := size + len(lines[-1])) > BLOCK_BYTES:
            yield SourceBlock(b"".join(lines), b"", first, len(lines), size)
            lines, first, size = [], number + 1, 0
    if lines:
        yield SourceBlock(b"".join(lines), b"", first, len(lines), size)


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


def _as_surrogate(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("prep.surrogate", _as_surrogate)

_BAD_BYTE_ADVICE = (
    "Name the file's encoding, as in --encoding cp1252, or pass --errors replace to go on."
)
_WARNINGS = {
    "replaced": "replaced bad bytes with U+FFFD, in {:,} of {:,} lines",
    "nul": "NUL characters, in {:,} of {:,} lines. If that is UTF-16, as PowerShell's >> appends "
    "it, nothing in it is masked: convert it to UTF-8",
}


class LineReader(Reader):
    """A reader that decompresses and decodes text, and cuts it into blocks of lines."""

    keeps_crlf = False
    top_lines = 0
    """The first block has this many lines if the source has, however slowly a pipe gives them."""

    def __init__(self, source: Source, known: Container[bytes], stop: int) -> None:
        super().__init__(source, known, stop)
        self.is_marked = False
        """Whether the source has a BOM, or another encoding than UTF-8."""
        self._lines = 0
        self._odd_lines: Counter[str] = Counter()
        """How many lines have earned each of the `_WARNINGS`."""
        self._first_odd_line: dict[str, int] = {}

    def __iter__(self) -> Iterator[SourceBlock]:
        return self._line_blocks()

    def warnings(self) -> dict[str, tuple[int, str]]:
        return {
            topic: (line, _WARNINGS[topic].format(self._odd_lines[topic], self._lines))
            for topic, line in list(self._first_odd_line.items())
        }

    def _line_blocks(self) -> Iterator[SourceBlock]:
        source = self.source
        head, chunks = peek(self._read())
        head, chunks = peek(decompress(head, chunks, source.name))
        encoding = choose_encoding(head, source.encoding, source.name)
        self.is_marked = encoding != "utf-8" or head.startswith(codecs.BOM_UTF8)
        chunks = self._as_lines(transcode(chunks, encoding))
        chunker = Chunker(source)
        fed, cut, weighed = 0, 0, 0.0

        def pieces() -> Iterator[bytes]:
            nonlocal fed
            for chunk in chunks:
                fed += len(chunk)
                yield from chunker.feed(chunk)
                if self._paused and (self._lines or chunker.count_waiting() >= self.top_lines):
                    yield from chunker.flush()
            yield from chunker.finish()

        for data in pieces():
            cut += len(data)
            weight = max(0.0, self.size * min(1.0, cut / fed) - weighed)
            weighed += weight
            line, self._lines = self._lines + 1, chunker.next_line - 1
            key = xxhash.xxh3_128_digest(data)
            if key not in self._known and (valid := self._valid(data, line, encoding)) is not data:
                data, key = valid, xxhash.xxh3_128_digest(valid)
            if b"\0" in data:
                self._count_odd("nul", line, (b"\0" in text for text in data.split(b"\n")))
            yield SourceBlock(data, key, line, chunker.next_line - line, weight)

    def _as_lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Make every line end a LF: CRLF is one, and so is CR in a source with no LF at all."""
        held = bytearray()
        for chunk in chunks:
            held += chunk
            if b"\n" in chunk:
                chunks = chain([bytes(held)], chunks)
                yield from chunks if self.keeps_crlf else _without_crlf(chunks)
                return
            if len(held) > self.source.max_line_bytes + 1:
                break
        for chunk in chain([bytes(held)], chunks):
            if b"\n" in chunk:  # So those CRs ended no line.
                raise _too_long(self.source, 1)
            yield chunk.replace(b"\r", b"\n")

    def _valid(self, data: bytes, first_line: int, encoding: str) -> bytes:
        """Return a block as it is if it is valid UTF-8. Else raise, or replace the bad bytes."""
        try:
            if not confirms_utf8(data):
                data.decode()
            return data
        except UnicodeDecodeError as error:
            at = error.start
        if encoding == "utf-8":
            byte, text = data[at], data.decode(errors="replace")
        else:  # `transcode` has put a lone surrogate for each bad byte.
            byte = ord(data[at : at + 3].decode(errors="surrogatepass")) & 0xFF
            text = re.sub("[\ud800-\udfff]", "\ufffd", data.decode(errors="surrogatepass"))
        if self.source.errors == "strict":
            line = first_line + data.count(b"\n", 0, at)
            problem = f"byte {byte:#04x} is not valid {encoding.upper()}"
            raise EncodingError(self.source.name, line, problem, _BAD_BYTE_ADVICE)
        valid = text.encode()
        self._count_odd("replaced", first_line, map(ne, data.split(b"\n"), valid.split(b"\n")))
        return valid

    def _count_odd(self, topic: str, first_line: int, is_odd: Iterable[bool]) -> None:
        lines = list(compress(count(first_line), is_odd))
        self._odd_lines[topic] += len(lines)
        self._first_odd_line.setdefault(topic, lines[0])


_MAIL_HEADER = re.compile(rb"From |[A-Za-z-]+: ")
_ENCODED_MAIL = (
    re.compile(rb"(?i)=\?[\w-]+\?[bq]\?|\ncontent-transfer-encoding: *base64"),
    re.compile(rb"(?is)\A(?>.*?\ncontent-transfer-encoding: *quoted-p).*?=(?:\r?\n|[\dA-F]{2})"),
)


class DocumentReader(LineReader):
    """A reader of a whole file as one row, with one field."""

    keeps_crlf = True
    _ending = b""

    def __iter__(self) -> Iterator[SourceBlock]:
        text, limit = bytearray(), self.source.max_line_bytes
        for block in self._line_blocks():
            text += block.data
            if len(text) > limit + 1:
                problem = f"the document is over {limit:,} bytes long"
                raise self.source.error_at(1, problem, "Split it, or raise --max-line-bytes.")
        if _MAIL_HEADER.match(text) and any(p.search(text) for p in _ENCODED_MAIL):
            problem = "it is a mail with encoded parts, in which names and numbers would be missed"
            advice = "Save it as plain text, or pass --from lines to mask only what is readable."
            raise self.source.error_at(1, problem, advice)
        self.layout = Layout("documents", ("text",), codecs.BOM_UTF8 * self.is_marked)
        ending = (b"\r\n" if text.endswith(b"\r\n") else b"\n") * (self._ending == b"\n")
        content = bytes(text.removesuffix(ending or b"\n"))  # The chunker adds one that is missing.
        rows = RowBlocks(Table(self.layout.fields, "documents"))
        rows.add(ending, [Cell(0, 0, content)])
        yield rows.take(self.layout, self.size)

    def _as_lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in super()._as_lines(chunks):
            self._ending = chunk[-1:] or self._ending
            yield chunk
