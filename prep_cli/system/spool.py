"""Keep a stream of objects in a temporary file, to read it again once it has ended."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from prep_cli.system.atomic import writing

Item = TypeVar("Item")


@contextmanager
def spooled(items: Iterable[Item]) -> Iterator[Iterator[Item]]:
    """Read the items to their end, and provide them again. The file has no name."""
    with writing(tempfile.gettempdir()):
        file = tempfile.TemporaryFile()  # noqa: SIM115
    with file:
        count = 0
        for item in items:
            with writing(tempfile.gettempdir()):
                pickle.dump(item, file)
                file.flush()
            count += 1
        file.seek(0)
        yield (pickle.load(file) for _ in range(count))
