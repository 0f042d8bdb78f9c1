"""Normalise line ends, and cut a stream of lines into blocks at content-defined points.

A side file under `--store spans` is read by cutting its source again, so the cuts must not change.
"""

from collections.abc import Iterator
from io import BytesIO
from itertools import chain, repeat

from xxhash import xxh3_64_intdigest

from preprocessors import kernel

BLOCK_BYTES = 1 << 20
FIRST_BLOCK_BYTES = (1 << 14, 1 << 16, 1 << 18)
"""The first blocks are small, so that the first records come soon even from a slow model."""


def unify_line_ends(
    chunks: Iterator[bytes], max_line_bytes: int, keep_crlf: bool = False
) -> Iterator[bytes]:
    """Make every line end a LF: CRLF is one, and so is CR in a source with no LF at all."""
    held = bytearray()
    for chunk in chunks:
        held += chunk
        if b"\n" in chunk:
            chunks = chain([bytes(held)], chunks)
            yield from chunks if keep_crlf else _without_crlf(chunks)
            return
        if len(held) > max_line_bytes + 1:
            break
    for chunk in chain([bytes(held)], chunks):
        if b"\n" in chunk:  # So those CRs ended no line.
            raise LineTooLongError(line=1)
        yield chunk.replace(b"\r", b"\n")


def _without_crlf(chunks: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        chunk = held + chunk
        held = b"\r" if chunk.endswith(b"\r") else b""
        yield chunk.removesuffix(held).replace(b"\r\n", b"\n") if b"\r" in chunk else chunk
    yield held


class LineTooLongError(Exception):
    """The error for a line over the size limit. The reader adds the source's name."""

    def __init__(self, line: int) -> None:
        self.line = line


class Chunker:
    """A buffer that takes bytes and yields blocks of whole lines.

    A block ends at a line chosen by its hash, so that an edit moves no cut but the nearest, and the
    other blocks keep their bytes.
    """

    def __init__(self, max_line_bytes: int) -> None:
        self.next_line = 1
        self._max_line_bytes = max_line_bytes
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
        if len(self._buffer) - self._whole > self._max_line_bytes:
            yield from self.flush()
            raise LineTooLongError(self.next_line)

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
        start = 0
        while len(block) - start > self._max_line_bytes:
            end = block.rfind(b"\n", start, start + self._max_line_bytes + 1)
            if end < 0:
                raise LineTooLongError(self.next_line + block.count(b"\n", 0, start))
            start = end + 1
