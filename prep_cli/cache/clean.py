"""Remove what prep wrote for a source, and nothing else."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from prep_cli.cache.locations import Location
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.cache.writer import SideFileWriter
from prep_cli.system import urls
from prep_cli.system.atomic import prepare_upload, temporaries, temporaries_in, writing
from prep_cli.system.digests import StatCache
from prep_cli.system.paths import exists


class Cleaner:
    """The remover of side files and working files. It lists each folder only once."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._listing = cache(temporaries_in)

    def clean(self, source: str, locations: list[Location]) -> Iterator[str]:
        """Yield each path as it is removed."""
        StatCache(source, "digest").forget()
        for location in locations:
            for own in location, Location(location.trial, "msgpack"):
                files = [own.path, own.journal, *temporaries(own.path, self._listing)]
                if any(map(exists, [*files, own.lock])):
                    yield from self._remove(own, files)

    def _remove(self, location: Location, files: list[str]) -> Iterator[str]:
        prepare_upload(location.path)
        with writing(location.path), SideFileWriter(location) as writer:
            waiting = f"{location.path}: waiting for another prep that is writing it"
            writer.acquire(lambda: self._note(waiting))
            StatCache(location.path, "verified").forget()
            yield from writer.swept
            for path in filter(exists, files):
                if path == location.path and _is_foreign(path):
                    self._note(f"{path}: left alone, as prep did not write it")
                else:
                    (urls.remove if urls.is_url(path) else os.unlink)(path)
                    yield path


def sweep(location: Location) -> None:
    """Remove a killed build's lock and temporary file. Its journal may still be of use."""
    if os.path.exists(location.lock):
        with suppress(OSError), SideFileWriter(location) as writer:
            writer.try_acquire()


def _is_foreign(path: str) -> bool:
    try:
        SideFile(path).close()
    except UnusableError as error:
        return error.state == "foreign"
    return False
