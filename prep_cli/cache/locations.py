"""Where a source's side files lie, and the working files beside them."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from prep_cli.stages.settings import FORMATS, Settings
from prep_cli.system.paths import (
    SUFFIXES,
    cache_folder,
    hidden_beside,
    local_stand_in,
    path_token,
    real,
    relative,
    source_of,
)
from prep_cli.system.urls import is_url


class Location(NamedTuple):
    """The path and format of a side file, from which its lock's and journal's paths follow."""

    path: str
    format: str
    is_fallback: bool = False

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
        return os.getcwd() if is_url(self.path) else os.path.dirname(os.path.realpath(self.path))

    def _working_file(self, ending: str) -> str:
        """Return a working file's path. Both formats of a source share it, and so the work."""
        if is_url(self.path):
            return hidden_beside(local_stand_in(source_of(self.path) or self.path), ending)
        folder, name = os.path.split(self.path)
        if source_of(name) is None:
            return hidden_beside(os.path.realpath(self.path), ending)
        stem = os.path.splitext(name)[0]
        return hidden_beside(os.path.join(os.path.realpath(folder), stem), ending)


def beside(source: str, format: str) -> Location:
    return Location(source + SUFFIXES[format], format)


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
    return [*in_user_cache(source, formats), *(beside(source, name) for name in formats)]


def trials(candidates: list[Location]) -> list[Location]:
    """Return the `trial` side files that exist beside these."""
    paths = dict.fromkeys(location.trial for location in candidates)
    return [Location(path, "msgpack") for path in paths if os.path.exists(path)]


def discover(folder: str = "", depth: int = 2) -> list[str]:
    """Return the sources with side files at the shallowest level that has any."""
    folders = [folder]
    for _ in range(depth + 1):
        entries = [(parent, entry) for parent in folders for entry in _entries(parent)]
        sources = {source_of(os.path.join(parent, entry.name)) for parent, entry in entries}
        if found := sorted(filter(None, sources)):
            return found
        folders = [
            os.path.join(parent, entry.name)
            for parent, entry in entries
            if not entry.name.startswith(".") and os.path.isdir(entry)
        ]
    return []


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder or "."))
    except OSError:
        return []
