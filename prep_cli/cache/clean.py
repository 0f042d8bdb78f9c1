"""Remove what prep wrote for a source, and nothing else."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from prep_cli.cache.locations import Location, locations
from prep_cli.cache.manifest import Inputs
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.stages.settings import Settings
from prep_cli.system.atomic import prepare_upload, temporaries, temporaries_in, touch_after, writing
from prep_cli.system.digests import StatCache
from prep_cli.system.paths import exists
from prep_cli.system.permissions import restrict
from prep_cli.system.storage import storage_of
from preprocessors.errors import PrepError


class Cleaner:
    """The remover of side files and working files. It lists each folder only once."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._listing = cache(temporaries_in)

    def clean(self, source: str, candidates: list[Location]) -> Iterator[str]:
        """Yield each path as it is removed."""
        StatCache(source, "digest").forget()
        for location in candidates:
            for own in location, Location(location.trial, "msgpack"):
                files = [own.path, own.journal, *temporaries(own.path, self._listing)]
                if any(map(exists, [*files, own.lock])):
                    yield from self._remove(own, files)

    def _remove(self, location: Location, files: list[str]) -> Iterator[str]:
        from prep_cli.cache.writer import SideFileWriter

        prepare_upload(location.path)
        with writing(location.path), SideFileWriter(location) as writer:
            waiting = f"{location.path}: waiting for another prep that is writing it"
            writer.acquire(lambda: self._note(waiting))
            StatCache(location.path, "verified").forget()
            yield from writer.swept
            for path in filter(exists, files):
                if path == location.path and _state(path) == "foreign":
                    self._note(f"{path}: left alone, as prep did not write it")
                else:
                    storage_of(path).remove(path)
                    yield path


def maintain(
    location: Location, source: str, settings: Settings, inputs: Inputs, *, is_new: bool = False
) -> None:
    """Leave a fresh side file its source's only one, no more readable, and for Make, no older."""
    if not is_new:
        sweep(location)
    elif storage_of(location.path).is_remote:
        SideFile(location.path).mark_verified()
    for other in locations(source, settings):
        # Where the user's own is needed, the one beside the source is someone else's.
        if other.path != location.path and other.is_fallback >= location.is_fallback:
            with suppress(OSError, PrepError):
                if (
                    exists(other.path)
                    and not os.path.islink(other.path)
                    and _state(other.path) in ("whole", "damaged")
                ):
                    storage_of(other.path).remove(other.path)
    if settings.side_file or not os.path.islink(location.path):
        restrict(location.path, source)
        touch_after(location.path, inputs)


def sweep(location: Location) -> None:
    """Remove a killed build's lock and temporary file. Its journal may still be of use."""
    if os.path.exists(location.lock):
        from prep_cli.cache.writer import SideFileWriter

        with suppress(OSError), SideFileWriter(location) as writer:
            writer.try_acquire()


def _state(path: str) -> str:
    try:
        SideFile(path).close()
    except UnusableError as error:
        return error.state
    return "whole"
