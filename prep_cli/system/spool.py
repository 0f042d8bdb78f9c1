"""Keep a stream of objects in a temporary file, to read it again once it has ended."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from prep_cli.system.atomic import writing

Item = TypeVar("Item")


@contextmanager
def spooled(items: Iterable[Item]) -> Iterator[Iterable[Item]]:
    """Read the items to their end, and provide them for one pass after another."""
    with writing(tempfile.gettempdir()):
        file = tempfile.TemporaryFile()  # noqa: SIM115
    with file:
        count = 0
        for item in items:
            with writing(tempfile.gettempdir()):
                pickle.dump(item, file)
                file.flush()
            count += 1
        yield _Spool(file, count)


@dataclass
class _Spool:
    """Pickled items in a file that has no name."""

    file: IO[bytes]
    size: int

    def __iter__(self) -> Iterator[Any]:
        self.file.seek(0)
        return (pickle.load(self.file) for _ in range(self.size))
