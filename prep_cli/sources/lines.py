"""The reader of plain text, with one record on each line."""

import codecs
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import compress, count
from operator import ne

import xxhash

from prep_cli.sources.chunker import Chunker, LineTooLongError, unify_line_ends
from prep_cli.sources.compression import decompress, peek
from prep_cli.sources.encodings import bad_byte_error, choose_encoding, replace_bad_bytes, transcode
from prep_cli.sources.files import LocatedError
from prep_cli.sources.source import Reader, Source, SourceBlock
from preprocessors.kernel import confirms_utf8

_WARNINGS = {
    "replaced": "replaced bad bytes with U+FFFD, in {:,} of {:,} lines",
    "nul": "NUL characters, in {:,} of {:,} lines. If that is UTF-16, as PowerShell's >> appends "
    "it, nothing in it is masked: convert it to UTF-8",
}


class LineReader(Reader):
    """A reader that decompresses and decodes text, and cuts it into blocks of lines."""

    keeps_crlf = False

    def __init__(self, source: Source, known: Container[bytes], stop: int) -> None:
        super().__init__(source, known, stop)
        self.is_marked = False
        """Whether the source has a BOM, or another encoding than UTF-8."""
        self._lines = 0
        self._odd_lines: Counter[str] = Counter()
        """How many lines have earned each of the `_WARNINGS`."""
        self._first_odd_line: dict[str, int] = {}

    def __iter__(self) -> Iterator[SourceBlock]:
        try:
            yield from self._blocks()
        except LineTooLongError as error:
            problem = f"the line is over {self.source.max_line_bytes:,} bytes long"
            advice = "Put one sentence on each line, or raise --max-line-bytes."
            if self.source.table:
                advice = "Raise --max-line-bytes."
            raise LocatedError(self.source.name, error.line, problem, advice) from None

    def warnings(self) -> dict[str, tuple[int, str]]:
        return {
            topic: (line, _WARNINGS[topic].format(self._odd_lines[topic], self._lines))
            for topic, line in list(self._first_odd_line.items())
        }

    def _blocks(self) -> Iterator[SourceBlock]:
        source = self.source
        head, chunks = peek(self._read())
        head, chunks = peek(decompress(head, chunks, source.name))
        encoding = choose_encoding(head, source.encoding, source.name)
        self.is_marked = encoding != "utf-8" or head.startswith(codecs.BOM_UTF8)
        chunks = unify_line_ends(
            transcode(chunks, encoding), source.max_line_bytes, self.keeps_crlf
        )
        chunker = Chunker(source.max_line_bytes)
        fed, cut, weighed = 0, 0, 0.0

        def pieces() -> Iterator[bytes]:
            nonlocal fed
            for chunk in chunks:
                fed += len(chunk)
                yield from chunker.feed(chunk)
                if self._paused:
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

    def _valid(self, data: bytes, first_line: int, encoding: str) -> bytes:
        """Return a block as it is if it is valid UTF-8. Else raise, or replace the bad bytes."""
        if confirms_utf8(data):
            return data
        try:
            data.decode()
        except UnicodeDecodeError as error:
            if self.source.errors == "strict":
                line = first_line + data.count(b"\n", 0, error.start)
                raise bad_byte_error(data, error.start, encoding, self.source.name, line) from None
            valid = replace_bad_bytes(data, encoding)
            self._count_odd("replaced", first_line, map(ne, data.split(b"\n"), valid.split(b"\n")))
            return valid
        return data

    def _count_odd(self, topic: str, first_line: int, is_odd: Iterable[bool]) -> None:
        lines = list(compress(count(first_line), is_odd))
        self._odd_lines[topic] += len(lines)
        self._first_odd_line.setdefault(topic, lines[0])
