"""Remove what prep wrote for a source, and nothing else."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from prep_cli.cache.locations import Place
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.cache.writer import Draft
from prep_cli.system.atomic import temporaries, temporaries_in, writing
from prep_cli.system.digests import Hint


class Cleaner:
    """It lists each folder once, however many sources are in it."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._listing = cache(temporaries_in)

    def clean(self, source: str, places: list[Place]) -> Iterator[str]:
        """Yield each path as it is removed."""
        Hint(source, "digest").forget()
        for place in places:
            files = [place.path, place.journal, *temporaries(place.path, self._listing)]
            if any(map(os.path.exists, [*files, place.lock])):
                yield from self._remove(place, files)

    def _remove(self, place: Place, files: list[str]) -> Iterator[str]:
        with writing(place.path), Draft(place) as draft:
            waiting = f"{place.path}: waiting for another prep that is writing it"
            draft.acquire(lambda: self._note(waiting))
            Hint(place.path, "verified").forget()
            yield from draft.swept
            for path in filter(os.path.exists, files):
                if path == place.path and _is_foreign(path):
                    self._note(f"{path}: left alone, as prep did not write it")
                else:
                    os.unlink(path)
                    yield path


def sweep(place: Place) -> None:
    """Remove a killed build's lock and temporary file. Its journal may still be of use."""
    if os.path.exists(place.lock):
        with suppress(OSError), Draft(place) as draft:
            draft.try_acquire()


def _is_foreign(path: str) -> bool:
    try:
        SideFile(path).close()
    except UnusableError as error:
        return error.state == "foreign"
    return False
