"""Where a source's side file lies, and what the one that is there records."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from glob import glob
from itertools import groupby
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from prep_cli.cache.container import pack, unpack
from prep_cli.cache.manifest import Header, Manifest
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.stages.settings import FORMATS, Settings
from prep_cli.system.paths import (
    HIDDEN,
    SUFFIXES,
    Hint,
    absolute,
    exists,
    hidden_beside,
    local_stand_in,
    path_token,
    real,
    relative,
    shortest,
    source_of,
)
from prep_cli.system.storage import StorageError, is_url
from preprocessors.errors import PrepError
from preprocessors.helpers.user_cache import cache_folder


class Location(NamedTuple):
    """The path and format of a side file, from which its lock's and journal's paths follow."""

    path: str
    format: str
    is_fallback: bool = False

    @property
    def is_hidden(self) -> bool:
        return os.path.basename(os.path.dirname(self.path)) == HIDDEN

    @property
    def lock(self) -> str:
        return self._working_file("lock")

    @property
    def journal(self) -> str:
        return self._working_file("journal")

    @property
    def trial(self) -> str:
        """The side file of the pipeline that `prep diff` has last tried."""
        return self._working_file("trial")

    @property
    def folder(self) -> str:
        """What the paths in its header are relative to. For a URL, that is the working folder."""
        if is_url(self.path):
            return os.getcwd()
        folder = os.path.dirname(os.path.realpath(self.path))
        return os.path.dirname(folder) if os.path.basename(folder) == HIDDEN else folder

    def _working_file(self, ending: str) -> str:
        """Return a working file's path. All of a source's formats share it, and so the work."""
        if is_url(self.path):
            return hidden_beside(local_stand_in(source_of(self.path) or self.path), ending)
        if (source := source_of(self.path)) is None:
            return hidden_beside(os.path.realpath(self.path), ending)
        folder, name = os.path.split(source)
        return hidden_beside(os.path.join(os.path.realpath(folder), f"{name}_preprocessed"), ending)


class Recorded(NamedTuple):
    """A side file's header, with the location that its paths count from."""

    location: Location
    header: Header

    @classmethod
    def first_of(cls, candidates: list[Location]) -> "Recorded | None":
        headers = ((location, read_header(location)) for location in latest_formats(candidates))
        return next((cls(location, header) for location, header in headers if header), None)

    @classmethod
    def recall(cls, name: str) -> "Recorded | None":
        """Return what was last built for a source or a folder, if that side file still exists.

        So neither damage nor a forgotten --cache-dir loses the pipeline and the store.
        """
        noted = cls._noted(name)
        return (cls.first_of([noted.location]) or noted) if noted else None

    def remember(self, name: str) -> None:
        header, hint = replace(self.header, generation=0), Hint(name, "header")
        is_near = (source := source_of(self.location.path)) and exists(source)
        if self.is_default and is_near:
            hint.forget()
        elif not ((noted := self._noted(name)) and noted.header == header):
            location = self.location._replace(path=absolute(self.location.path))
            hint.save(pack([location, header.dump()]))

    @classmethod
    def _noted(cls, name: str) -> "Recorded | None":
        with suppress(ValueError, TypeError, KeyError, StorageError):
            place, header = unpack(Hint(name, "header").load())
            if exists((location := Location(*place)).path):
                return cls(location, Header.load(header))
        return None

    def for_peer(self) -> "Recorded":
        """Return what goes for the other shards too."""
        config = replace(self.header.config.without_default_table(), aligned_to=None)
        return self._replace(header=replace(self.header, config=config))

    @property
    def is_default(self) -> bool:
        return self.header.config.is_default and self.header.store == "text"

    @property
    def cwd(self) -> str:
        return os.path.normpath(os.path.join(self.location.folder, self.header.cwd))

    @property
    def reference(self) -> str | None:
        return (path := self.header.config.aligned_to) and absolute(path, self.cwd)

    @property
    def sides(self) -> list[str]:
        return [shortest(absolute(path, self.cwd)) for path in self.header.sides]


def beside(source: str, format: str, hidden: bool = False) -> Location:
    folder, name = os.path.split(source)
    stem = os.path.join(folder, HIDDEN, name) if hidden else source
    return Location(stem + SUFFIXES[format], format)


def in_user_cache(source: str, formats: Sequence[str]) -> list[Location]:
    """Return the locations for a source in a read-only folder."""
    stem = os.path.join(cache_folder("side-files"), path_token(source))
    return [Location(stem + SUFFIXES[format], format, is_fallback=True) for format in formats]


def in_folder(source: str, folder: str, format: str) -> Location:
    """Return the location under `--cache-dir`. It holds if source and folder move together."""
    path = relative(real(source), real(folder))
    name = f"{os.path.basename(source)[:48]}.{xxh3_64_hexdigest(os.fsencode(path))}"
    return Location(os.path.join(folder, name + SUFFIXES[format]), format)


def locations(source: str, settings: Settings, format: str | None = None) -> list[Location]:
    """Return where to look, in order."""
    if side_file := settings.side_file:
        by_name = "pickle" if side_file.endswith((".pickle", ".pkl")) else "msgpack"
        return [Location(side_file, format or by_name)]
    formats = [format] if format else FORMATS
    if settings.cache_dir:
        return [in_folder(source, settings.cache_dir, name) for name in formats]
    # The user's own comes first: it exists only if their last run could not write the other.
    places = (True, False) if settings.found_in else (False, True)
    near = [beside(source, name, hidden) for hidden in places for name in formats]
    return [*in_user_cache(source, formats), *near]


def trials(candidates: list[Location]) -> list[Location]:
    """Return the `trial` side files that exist beside these."""
    by_folder = {os.path.dirname(location.path): location for location in candidates}
    paths = dict.fromkeys(location.trial for location in by_folder.values())
    return [Location(path, "msgpack") for path in paths if os.path.exists(path)]


def discover() -> list[str]:
    """Return the sources with side files, at the first of three levels of folders that has any."""
    names = "*", ".*", os.path.join(HIDDEN, "*"), os.path.join(HIDDEN, ".*")
    for folders in (), ("*",), ("*", "*"):
        paths = (path for name in names for path in glob(os.path.join(*folders, name)))
        if found := set(filter(None, map(source_of, paths))):
            return sorted(found)
    return []


def latest_formats(candidates: list[Location]) -> list[Location]:
    """Return the side files that exist, but of several formats only the one written last.

    Several exist if a build was killed before it removed the old one, or an older prep kept both.
    """
    existing = (location for location in candidates if exists(location.path))
    places = (list(group) for _, group in groupby(existing, lambda at: at.is_fallback))
    return [max(found, key=_generation) if len(found) > 1 else found[0] for found in places]


def next_generation(existing: list[Location]) -> int:
    """Return the number by which a new side file comes after these."""
    return 1 + max([0, *map(_generation, existing)])


def read_manifest(location: Location) -> Manifest | None:
    return found.manifest if isinstance(found := _try_open(location), SideFile) else None


def read_header(location: Location) -> Header | None:
    """Return a side file's header, which a damaged one may have too."""
    found = _try_open(location)
    return found.manifest.header if isinstance(found, SideFile) else found


def open_existing(candidates: list[Location]) -> list[SideFile]:
    """Return the side files that can be opened, fresh or not."""
    return [found for found in map(_try_open, candidates) if isinstance(found, SideFile)]


def _try_open(location: Location) -> SideFile | Header | None:
    """Return the side file, or if it cannot be used, whatever is left of its header."""
    try:
        return SideFile(location.path) if exists(location.path) else None
    except UnusableError as error:
        return error.header
    except StorageError:
        raise
    except PrepError:
        return None


def _generation(location: Location) -> int:
    return header.generation if (header := read_header(location)) else -1
