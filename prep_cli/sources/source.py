"""A source: a file, a URL or a pipe, of text or a table, and the base class of its readers."""

import errno
import os
import select
import stat
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import NamedTuple

import xxhash

from prep_cli.sources.compression import split_compression
from prep_cli.system import storage
from prep_cli.system.atomic import writing
from prep_cli.system.paths import Signature, StatCache, exists, file_digest, is_settled, signature
from prep_cli.system.storage import storage_of
from preprocessors.breaks import FIELD_BREAK, cut, decode_lines, rejoin
from preprocessors.errors import PrepError, UsageError, suggest

STDIN = "-"


class LocatedError(PrepError):
    """An error at one line of a file."""

    def __init__(self, file: str, line: int, problem: str, advice: str) -> None:
        super().__init__(f"{file}:{line}: {problem}", advice)
        self.args = file, line, problem, advice  # Unpickling calls the class with these.
        self.file, self.line, self.problem = file, line, problem


class EncodingError(LocatedError):
    """The error for bytes that are not valid in the file's encoding."""


def names_stream(source: str) -> bool:
    """Tell whether the name alone makes a source a stream, even if it leads to a regular file."""
    return source == STDIN or source.startswith(("/dev/std", "/dev/fd/", "/proc/"))


def is_stream(source: str) -> bool:
    """Tell whether the source can be read only once, and so has no side file."""
    if names_stream(source):
        return True
    try:
        mode = os.stat(source).st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def open_descriptor(source: str) -> int:
    """Return a descriptor that the caller closes."""
    try:
        if source == STDIN:
            return os.dup(0)
        if os.path.isdir(source):
            os.listdir(source)  # If it cannot be read, that is why it was not expanded.
            raise PrepError(f"{source}: is a folder", "Name one file in it.")
        return os.open(source, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    except FileNotFoundError:
        if os.path.islink(source):
            raise PrepError(f"{source}: broken symbolic link", "Fix it or remove it.") from None
        folder, name = os.path.split(source)
        neighbours = os.listdir(folder or ".") if os.access(folder or ".", os.R_OK) else []
        advice = (
            f"{suggest(name, neighbours)}Name a text file with one sentence a line, or a table."
        )
        raise PrepError(f"{source}: no such file", advice) from None
    except OSError as error:
        raise unreadable(source, error) from error


@contextmanager
def copied(pipe: str) -> Iterator[str]:
    """Provide the path of a temporary file with all that a pipe gives."""
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(prefix="prep-") as folder:
        path = os.path.join(folder, "pipe")
        with open(open_descriptor(pipe), "rb") as data, writing(path), open(path, "wb") as copy:
            shutil.copyfileobj(data, copy)
        yield path


def unreadable(path: str, error: OSError) -> PrepError:
    advice = "Check the path and its permissions."
    if error.errno == errno.EMFILE:
        advice = "Raise the limit with `ulimit -n`, or name fewer sources."
    return PrepError(f"{path}: cannot read: {error.strerror}", advice)


def pipe_error(name: str) -> UsageError:
    """Return the error for a preprocessor's file that is a pipe."""
    return UsageError(
        f"{name} can be read only once, so prep cannot tell when it changes",
        "Save it to a file, and name that.",
    )


TABLE_FORMATS = ("jsonl", "json", "csv", "tsv", "parquet")
SOURCE_FORMATS = (*TABLE_FORMATS, "documents", "lines")
_OTHER_SUFFIXES = {"ndjson": "jsonl", "tab": "tsv", "pq": "parquet"}

HOLE, ROW_END = b"\xff", b"\xfe"
"""Bytes that UTF-8 lacks. In `TableData.rest`, they mark a field's place and the end of a row."""

Partition = dict[str, str | None]
"""The columns that are in the names of a source's folders, with their values."""


class Table(NamedTuple):
    """The settings for reading a source as a table."""

    fields: tuple[str, ...]
    """The paths to process. If there is none, every string is."""
    format: str
    """Any JSON is "jsonl", as the reader tells its shape."""
    delimiter: str | None = None
    """A CSV file's delimiter, or None to detect it."""
    aligned: bool = False
    """Whether the fields are the sides of a parallel corpus."""
    skip: tuple[str, ...] = ()
    also: tuple[str, ...] = ()
    """Beside every string, the fields that the pipeline names, which may be numbers."""
    has_header: bool | None = None
    """For a masked CSV or TSV file, what its source has shown."""
    numbers: str = ""
    """A regular expression for the paths whose numbers are read as text, such as `phone`."""

    @property
    def as_given(self) -> "Table":
        """The settings without those that follow from the pipeline."""
        return self._replace(also=(), numbers="")

    @property
    def is_default(self) -> bool:
        """Whether a table's suffix alone gives these settings."""
        return self == Table((), self.format) and self.format != "documents"

    def flags(self) -> list[str]:
        """Return the settings as the words of a command."""
        words = [word for path in self.fields for word in ("--field", path)]
        words += [word for path in self.skip for word in ("--skip-field", path)]
        words += ["--from", self.format]
        words += ["--delimiter", self.delimiter] if self.delimiter else []
        return words + ["--aligned"] * self.aligned


class Layout(NamedTuple):
    """What all the rows of one table share."""

    format: str
    fields: tuple[str, ...]
    head: bytes = b""
    """What stands above the first row, or for Parquet, the serialised Arrow schema.

    For "json", a `ROW_END` in it stands for all the rows, with commas between them.
    """
    columns: tuple[str, ...] = ()
    """The names in a header or a schema."""
    delimiter: str = ""
    types: str = ""
    """The types of Parquet's columns."""
    compression: str = ""
    """The codec inside a Parquet file."""


class TableData(NamedTuple):
    """A block's rows without the text of their fields. With that, they can be written again."""

    layout: Layout
    rest: bytes
    """The rows as the source spells them, but for each `HOLE`. For Parquet, an Arrow batch."""
    holes: bytes = b""
    """For each hole, the index of its field among all the block's: little-endian uint32."""
    paths: bytes = b""
    """Each cell's path, laid out as the cells are, unless all rows have the layout's fields."""
    spellings: Mapping[int, bytes] = {}
    """By index, the cells that JSON spells with other escapes than prep writes."""

    def names(self, rows: int) -> list[str]:
        """Return the path of each cell of this many rows."""
        layout = self.layout
        if not self.paths:
            return [*layout.fields] * rows
        paths = decode_lines(cut(self.paths, FIELD_BREAK))
        if not (layout.delimiter and layout.columns):
            return paths
        names = {str(n): name for n, name in enumerate(distinct_names(layout.columns), 1) if name}
        return [names.get(path, path) for path in paths]


def distinct_names(names: Sequence[str]) -> list[str]:
    """Return the names of columns. One that is taken gains its number, until no column has it."""
    given, distinct = set(names), dict[str, None]()
    for number, own in enumerate(names, 1):
        name = own
        while name in distinct or (name != own and name in given):
            name = f"{name}_{number}"
        distinct[name] = None
    return list(distinct)


def table_format(path: str) -> str | None:
    """Return the format that a file's suffix names, under any compression."""
    suffix = os.path.splitext(split_compression(path)[0])[1].lower().removeprefix(".")
    return suffix if suffix in TABLE_FORMATS else _OTHER_SUFFIXES.get(suffix)


def reading_format(format: str | None) -> str | None:
    """Return what `Table.format` is for a format that is given, or that a suffix names."""
    return "jsonl" if format == "json" else format


def require_table_format(path: str) -> str:
    if not (format := table_format(path)):
        advice = f"Give --from with one of {', '.join(TABLE_FORMATS)}."
        raise UsageError(f"{path}: its name does not say what kind of table it is", advice)
    return format


_MARKUP = "Masking it as lines would break its tags and miss escaped text. Convert it to TSV"
_REFUSED = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), ("a workbook", "Save each sheet as CSV.")),
    **dict.fromkeys(
        (".docx", ".doc", ".odt", ".rtf", ".pdf"),
        ("a formatted document", "Save it as plain text."),
    ),
    ".tmx": ("TMX", f"{_MARKUP} with a column for each language, or pass --from lines."),
    **dict.fromkeys(
        (".xlf", ".xliff", ".sdlxliff", ".mqxliff"),
        ("XLIFF", f"{_MARKUP} with a column for each language, or pass --from lines."),
    ),
    ".xml": ("XML", f"{_MARKUP} or JSON Lines, or pass --from lines."),
}


def check_format(source: str, given: str | None) -> None:
    """Raise for a source whose name shows that reading it as lines would spoil it."""
    if table_format(source) == "parquet" and given in ("lines", "documents"):
        raise UsageError(f"{source}: Parquet cannot be read as lines", "Leave out --from.")
    suffix = os.path.splitext(split_compression(source)[0])[1].lower()
    if suffix in _REFUSED and given in (None, "documents"):
        kind, advice = _REFUSED[suffix]
        raise UsageError(f"{source}: it is {kind}, which prep does not read", advice)


def checked_fields(fields: Iterable[str | int] | str | int) -> tuple[str, ...]:
    names = tuple(map(str, [fields] if isinstance(fields, str | int) else fields))
    for name in names:
        if name.isdecimal() and int(name) == 0:
            raise UsageError(f"there is no field {name}", "Columns are counted from 1.")
        if names.count(name) > 1:
            raise UsageError(f"the field {name!r} is given twice", "Name each once.")
    return names


def checked_delimiter(name: str) -> str:
    delimiter = "\t" if name in ("tab", "\\t") else name
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise UsageError(f"{name!r} cannot be the delimiter", "Give one ASCII character, or tab.")
    return delimiter


MAX_LINE_BYTES = 16 << 20
_CHUNK_BYTES = 1 << 20

READERS = {
    "lines": "prep_cli.sources.lines:LineReader",
    "jsonl": "prep_cli.sources.jsonl:JsonlReader",
    "csv": "prep_cli.sources.delimited:DelimitedReader",
    "tsv": "prep_cli.sources.delimited:DelimitedReader",
    "documents": "prep_cli.sources.lines:DocumentReader",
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
    views: tuple[tuple[str, ...], ...] = ()
    """For each filter that names fields of its own, those fields. They are read beside the rest."""
    alias: str | None = None
    """The pipe that it is a copy of."""

    @property
    def name(self) -> str:
        """What messages call it."""
        return "<stdin>" if (path := self.alias or self.path) == STDIN else path

    @property
    def exists(self) -> bool:
        return exists(self.path)

    @cached_property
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
            storage.require_file(self.path)
        elif not self.is_stream:
            os.close(open_descriptor(self.path))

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
    """The digest of `data` and `table`, and then a digest of the table's `spellings`, if any."""
    first_line: int
    line_count: int
    weight: float
    """About how many of the source's own bytes it stands for."""
    table: TableData | None = None
    system_cells: Sequence[int] = ()
    """The indices of the cells that are in a conversation's system prompt."""
    views: "Mapping[tuple[str, ...], SourceBlock]" = field(default_factory=dict)
    """The same rows, with each of the source's `views` as their fields."""

    def without_prompts(self, text: bytes) -> bytes:
        """Empty the system prompts in these rows' text, as a shared one would make all alike."""
        cells = cut(text, FIELD_BREAK).split(b"\n") if self.system_cells else []
        for number in self.system_cells:
            cells[number] = b""
        return rejoin(b"\n".join(cells), text, FIELD_BREAK) if cells else text


class Reader(ABC):
    """One pass over a source. A format's reader turns `_read`'s bytes into blocks."""

    patience = 0.003
    """For how many seconds in all a pipe is waited for, before its lines so far become a block."""

    def __init__(self, source: Source, known: Container[bytes], stop: int) -> None:
        self.source = source
        self.size = 0
        """How many of the source's bytes have been read."""
        self.layout: Layout | None = None
        """What a table's rows share, once reading has begun."""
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
        """Yield the raw bytes, and an empty chunk whenever a pipe has used up the `patience`."""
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
        with open(open_descriptor(self.source.path), "rb", buffering=0) as file:
            patience = self.patience
            while True:
                began = time.perf_counter()
                if os.name == "posix" and not select.select([file], [], [], max(0, patience))[0]:
                    self._paused = True
                    yield b""
                    self._paused = False
                    select.select([file], [], [])
                    patience = self.patience
                else:
                    patience -= time.perf_counter() - began
                if not (chunk := file.read(_CHUNK_BYTES)):
                    return
                yield chunk
