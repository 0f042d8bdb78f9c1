"""A source: a file or a pipe of records, and the table of the formats that it can have."""

import os
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from prep_cli.sources.files import STDIN, is_stream, open_source

if TYPE_CHECKING:
    from prep_cli.sources.reader import Reader

MAX_LINE_BYTES = 16 << 20

READERS = {"lines": "prep_cli.sources.lines:LineReader"}
"""The `Reader` of each format. It is imported on use, as a cache hit needs none."""


@dataclass(frozen=True)
class Source:
    """A file or a pipe, and how to read it."""

    path: str
    encoding: str | None = None
    errors: str = "strict"
    max_line_bytes: int = MAX_LINE_BYTES
    format: str = "lines"

    @property
    def name(self) -> str:
        """What messages call it."""
        return "<stdin>" if self.path == STDIN else self.path

    @property
    def exists(self) -> bool:
        return os.path.exists(self.path)

    @property
    def is_stream(self) -> bool:
        """Whether it can be read only once, and so has no side file."""
        return is_stream(self.path)

    @property
    def size(self) -> int | None:
        """Its size in bytes as it is stored, or None if it is not a regular file."""
        is_file = os.path.isfile(self.path) and not self.is_stream
        return os.path.getsize(self.path) if is_file else None

    def check_readable(self) -> None:
        """Raise a clear error now if it cannot be opened."""
        if not self.is_stream:
            os.close(open_source(self.path))

    def reader(self) -> "Reader":
        """Return a reader for one pass over its blocks."""
        reader: Reader = resolve_name(READERS[self.format])(self)
        return reader
