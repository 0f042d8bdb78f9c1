"""A source, the table of its possible formats, and the base class of their readers."""

import os
import select
import sys
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from contextlib import closing
from dataclasses import dataclass
from pkgutil import resolve_name

import xxhash

from prep_cli.sources.files import (
    STDIN,
    LocatedError,
    is_stream,
    names_stream,
    open_source,
    unreadable,
)
from prep_cli.sources.table import Layout, Table, TableData
from prep_cli.system import urls
from prep_cli.system.digests import Signature, StatCache, file_digest, is_settled, signature
from prep_cli.system.paths import exists
from prep_cli.system.storage import storage_of
from preprocessors.errors import PrepError

MAX_LINE_BYTES = 16 << 20
_CHUNK_BYTES = 1 << 20

READERS = {
    "lines": "prep_cli.sources.lines:LineReader",
    "jsonl": "prep_cli.sources.jsonl:JsonlReader",
    "csv": "prep_cli.sources.delimited:DelimitedReader",
    "tsv": "prep_cli.sources.delimited:DelimitedReader",
    "parquet": "prep_cli.sources.parquet:ParquetReader",
}
"""The `Reader` of each format. It is imported on use, as a cache hit needs none."""


@dataclass(frozen=True)
class Source:
    """A file, a URL or a pipe, and how to read it."""

    path: str
    encoding: str | None = None
    errors: str = "strict"
    max_line_bytes: int = MAX_LINE_BYTES
    table: Table | None = None
    """If it is None, the source is read as lines."""

    @property
    def name(self) -> str:
        """What messages call it."""
        return "<stdin>" if self.path == STDIN else self.path

    @property
    def exists(self) -> bool:
        return exists(self.path)

    @property
    def is_stream(self) -> bool:
        """Whether it can be read only once, and so has no side file."""
        return is_stream(self.path)

    @property
    def size(self) -> int | None:
        """Its size in bytes as it is stored, or None if it is not a regular file."""
        return None if names_stream(self.path) else storage_of(self.path).size(self.path)

    def check_readable(self) -> None:
        """Raise a clear error now if it cannot be opened."""
        if storage_of(self.path).is_remote:
            urls.require_file(self.path)
        elif not self.is_stream:
            os.close(open_source(self.path))

    def reader(self, *, known: Container[bytes] = (), stop: int = sys.maxsize) -> "Reader":
        """Return a reader for one pass over its blocks, which reads at most `stop` bytes.

        `known` has the keys of blocks that have been found valid before.
        """
        format = self.table.format if self.table else "lines"
        reader: Reader = resolve_name(READERS[format])(self, known, stop)
        return reader

    def layout(self) -> Layout | None:
        """Read the top of a table, and return what its rows share."""
        reader = self.reader()
        next(iter(reader), None)
        return reader.layout

    def error_at(self, record: int, problem: str, advice: str) -> PrepError:
        """Return the error for a record, which in a table need not be on the line of its number."""
        if self.table:
            return PrepError(f"{self.name}: row {record}: {problem}", advice)
        return LocatedError(self.name, record, problem, advice)


@dataclass(frozen=True, slots=True)
class SourceBlock:
    """About a megabyte of a source, as whole lines of valid UTF-8 that each end in LF.

    For a table, a line is the chosen fields of one row, with the `breaks` between their lines.
    """

    data: bytes
    key: bytes
    """The digest of `data` and `table`."""
    first_line: int
    line_count: int
    weight: float
    """About how many of the source's own bytes it stands for."""
    table: TableData | None = None


class Reader(ABC):
    """One pass over a source. A format's reader turns `_read`'s bytes into blocks."""

    def __init__(self, source: Source, known: Container[bytes], stop: int) -> None:
        self.source = source
        self.size = 0
        """How many of the source's bytes have been read."""
        self.layout: Layout | None = None
        """A table's, once reading has begun."""
        self.missing = 0
        """How many of a table's fields were null or absent, once reading has ended."""
        self.version: str | None = None
        """The ETag or other version of a source at a URL, if it was the same from start to end."""
        self._known = known
        self._stop = stop
        self._hash = xxhash.xxh3_128()
        self._paused = False
        self._settled_as: Signature | None = None

    @abstractmethod
    def __iter__(self) -> Iterator[SourceBlock]:
        """Yield the blocks. The same bytes must always be cut into the same blocks."""

    def warnings(self) -> dict[str, tuple[int, str]]:
        """Return what was odd about the text so far: by topic, its first line and a message."""
        return {}

    @property
    def digest(self) -> str:
        """The digest of the bytes that have been read."""
        return self._hash.hexdigest()

    def check_unchanged(self) -> None:
        """Raise unless the source still holds the bytes that were read."""
        source = self.source
        if source.is_stream:
            return
        if self._settled_as is not None and signature(source.path) == self._settled_as:
            StatCache(source.path, "digest").remember(self._settled_as, self.digest)
            return
        self.version = None
        if file_digest(source.path, use_stat_cache=False) != self.digest:
            advice = "Run prep again once nothing writes to it."
            raise PrepError(f"{source.name}: changed while it was being read", advice)

    def _read(self) -> Iterator[bytes]:
        """Yield the raw bytes, and an empty chunk whenever a pipe has nothing more for now."""
        try:
            for chunk in self._read_pipe() if self.source.is_stream else self._read_file():
                self._hash.update(chunk := chunk[: self._stop - self.size])
                self.size += len(chunk)
                yield chunk
                if self.size == self._stop:
                    return
        except OSError as error:
            self.source.check_readable()  # It knows the usual causes, and has better advice.
            raise unreadable(self.source.name, error) from error

    def _read_file(self) -> Iterator[bytes]:
        with closing(storage_of(self.source.path).open(self.source.path)) as file:
            self._settled_as = file.opened_as if is_settled(file.opened_as) else None
            self.version = file.version
            yield from file.chunks(_CHUNK_BYTES)

    def _read_pipe(self) -> Iterator[bytes]:
        with open(open_source(self.source.path), "rb", buffering=0) as file:
            while True:
                if os.name == "posix" and not select.select([file], [], [], 0.1)[0]:
                    self._paused = True
                    yield b""
                    self._paused = False
                    select.select([file], [], [])
                if not (chunk := file.read(_CHUNK_BYTES)):
                    return
                yield chunk
