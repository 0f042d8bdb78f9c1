"""Remove what prep wrote for a source, and nothing else."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from prep_cli.cache.draft import Draft
from prep_cli.cache.places import Place
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.system.atomic import writing
from prep_cli.system.digests import Hint


def clean(source: str, places: list[Place], note: Callable[[str], None]) -> Iterator[str]:
    """Yield each path as it is removed."""
    Hint(source, "digest").forget()
    for place in places:
        if any(map(os.path.exists, [place.path, place.journal, place.lock])):
            yield from _clean_place(place, note)


def sweep(place: Place) -> None:
    """Remove a killed build's lock and temporary file. Its journal may still be of use."""
    if os.path.exists(place.lock):
        with suppress(OSError), Draft(place) as draft:
            draft.try_acquire()


def _clean_place(place: Place, note: Callable[[str], None]) -> Iterator[str]:
    with writing(place.path), Draft(place) as draft:
        draft.acquire(lambda: note(f"{place.path}: waiting for another prep that is writing it"))
        Hint(place.path, "verified").forget()
        yield from draft.swept
        for path in filter(os.path.exists, [place.path, place.journal]):
            if path == place.path and _is_foreign(path):
                note(f"{path}: left alone, as prep did not write it")
            else:
                os.unlink(path)
                yield path


def _is_foreign(path: str) -> bool:
    try:
        SideFile(path).close()
    except UnusableError as error:
        return error.state == "foreign"
    return False
