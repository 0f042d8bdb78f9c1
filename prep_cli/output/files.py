"""A function that takes an output's bytes, and the same as a file."""

import io
from collections.abc import Callable
from typing import IO, Any, cast

Write = Callable[[bytes], object]


def as_file(write: Write) -> IO[bytes]:
    """Return a file, which cannot seek, for libraries that want one."""
    return cast(IO[bytes], _Sink(write))


class _Sink(io.RawIOBase):
    """A file that passes its bytes to a function."""

    def __init__(self, write: Write) -> None:
        self._write = write
        self._size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._write(chunk := bytes(data))
        self._size += len(chunk)
        return len(chunk)

    def tell(self) -> int:
        return self._size
