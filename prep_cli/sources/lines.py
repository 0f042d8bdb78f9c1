"""Read a source from start to end as blocks of valid UTF-8 lines."""

import os
import select
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, count
from operator import ne

import xxhash

from prep_cli.sources.chunker import Chunker, LineTooLongError, unify_line_ends
from prep_cli.sources.compression import decompress
from prep_cli.sources.encodings import bad_byte_error, choose_encoding, replace_bad_bytes, transcode
from prep_cli.sources.source import STDIN, LocatedError, is_stream, open_source, unreadable
from prep_cli.system.digests import Signature, file_digest, is_settled, signature
from preprocessors.errors import PrepError


@dataclass(frozen=True, slots=True)
class SourceBlock:
    data: bytes
    key: bytes
    """The digest of `data`."""
    first_line: int
    line_count: int
    weight: float
    """About how many of the source's own bytes it stands for."""


@dataclass
class _LineCount:
    """How many lines have some fault, and the number of the first."""

    count: int = 0
    first: int = 0

    def add(self, first_line: int, faulty: Iterable[bool]) -> None:
        lines = list(compress(count(first_line), faulty))
        self.count += len(lines)
        self.first = self.first or lines[0]


class LineReader:
    """One pass over a source. Its digest and its counts hold once the pass has ended."""

    def __init__(self, source: str, encoding: str | None, errors: str, max_line_bytes: int) -> None:
        self.name = "<stdin>" if source == STDIN else source
        self.known: Container[bytes] = ()
        """The keys of blocks that have been found valid before."""
        self.size = 0
        self.lines = 0
        self._replaced = _LineCount()
        self._with_nuls = _LineCount()
        self._source = source
        self._encoding = encoding
        self._strict = errors == "strict"
        self._max_line_bytes = max_line_bytes
        self._hash = xxhash.xxh3_128()
        self._paused = False
        self._settled_as: Signature | None = None

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def warnings(self) -> Iterator[str]:
        """Say what was odd about the lines that have been read so far."""
        if (bad := self._replaced).count:
            yield (
                f"{self.name}:{bad.first}: replaced bad bytes with U+FFFD, "
                f"in {bad.count:,} of {self.lines:,} lines"
            )
        if (nuls := self._with_nuls).count:
            yield (
                f"{self.name}:{nuls.first}: NUL characters, in {nuls.count:,} of {self.lines:,} "
                "lines. If that is UTF-16, as PowerShell's >> appends it, nothing in it is masked: "
                "convert it to UTF-8"
            )

    def __iter__(self) -> Iterator[SourceBlock]:
        try:
            yield from self._blocks()
        except LineTooLongError as error:
            raise LocatedError(
                self.name,
                error.line,
                f"the line is over {self._max_line_bytes:,} bytes long",
                "Put one sentence on each line, or raise --max-line-bytes.",
            ) from None

    def _blocks(self) -> Iterator[SourceBlock]:
        head, chunks = _peek(self._read())
        head, chunks = _peek(decompress(head, chunks, self.name))
        encoding = choose_encoding(head, self._encoding, self.name, strict=self._strict)
        chunker = Chunker(self._max_line_bytes)
        fed, cut, weighed = 0, 0, 0.0

        def pieces() -> Iterator[bytes]:
            nonlocal fed
            for chunk in unify_line_ends(transcode(chunks, encoding), self._max_line_bytes):
                fed += len(chunk)
                yield from chunker.feed(chunk)
                if self._paused:
                    yield from chunker.flush()
            yield from chunker.finish()

        line = 1
        for data in pieces():
            cut += len(data)
            weight = max(0.0, self.size * min(1.0, cut / fed) - weighed)
            weighed += weight
            key = xxhash.xxh3_128_digest(data)
            if key not in self.known and (valid := self._valid(data, line, encoding)) is not data:
                data, key = valid, xxhash.xxh3_128_digest(valid)
            if b"\0" in data:
                self._with_nuls.add(line, (b"\0" in each for each in data.split(b"\n")))
            self.lines = chunker.next_line - 1
            yield SourceBlock(data, key, line, chunker.next_line - line, weight)
            line = chunker.next_line

    def _read(self) -> Iterator[bytes]:
        """Yield the raw bytes, and an empty chunk whenever a pipe falls silent."""
        stream = is_stream(self._source)
        with open(open_source(self._source), "rb", buffering=0) as file:
            if (seen := signature(file.fileno())) and is_settled(seen):
                self._settled_as = seen
            try:
                while True:
                    if stream and os.name == "posix" and not select.select([file], [], [], 0.1)[0]:
                        self._paused = True
                        yield b""
                        self._paused = False
                        select.select([file], [], [])
                    if not (chunk := file.read(1 << 20)):
                        break
                    self._hash.update(chunk)
                    self.size += len(chunk)
                    yield chunk
            except OSError as error:
                raise unreadable(self.name, error) from error

    def check_unchanged(self) -> None:
        """Raise unless the source still holds the bytes that were read."""
        untouched = self._settled_as is not None and signature(self._source) == self._settled_as
        if untouched or is_stream(self._source):
            return
        if file_digest(self._source, use_stat_cache=False) != self.digest:
            raise PrepError(
                f"{self.name}: changed while it was being read",
                "Run prep again once nothing writes to it.",
            )

    def _valid(self, data: bytes, first_line: int, encoding: str) -> bytes:
        try:
            data.decode()
        except UnicodeDecodeError as error:
            line = first_line + data.count(b"\n", 0, error.start)
            if self._strict:
                raise bad_byte_error(data, error.start, encoding, self.name, line) from None
            mended = replace_bad_bytes(data, encoding)
            self._replaced.add(first_line, map(ne, data.split(b"\n"), mended.split(b"\n")))
            return mended
        return data


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return enough of the beginning to tell a format by, and all the chunks."""
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= 64 or b"\n" in head:
            break
    return head, chain([head], chunks)
