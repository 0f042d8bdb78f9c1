"""Helpers for paths and URLs: naming prep's own files, comparing and showing, listing folders."""

import os
import stat
import sys
from contextlib import suppress

import xxhash

from prep_cli.system.storage import storage_of
from prep_cli.system.urls import is_url, normalize

SUFFIXES = {format: f"_preprocessed.{format}" for format in ("msgpack", "pickle")}
"""The suffix of a side file, by its format."""

NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)


def exists(path: str) -> bool:
    return storage_of(path).exists(path)


def is_file(path: str) -> bool:
    return storage_of(path).is_file(path)


def is_folder(path: str) -> bool:
    return storage_of(path).is_folder(path)


def absolute(path: str | os.PathLike[str], folder: str = "") -> str:
    """Return the absolute form of a path that is relative to `folder`, or a URL's normal form."""
    path = normalize(path)
    return path if is_url(path) else os.path.abspath(os.path.join(folder, path))


def real(path: str) -> str:
    return storage_of(path).real(path)


def cache_folder(name: str) -> str:
    """Return a folder in the user's cache. It need not exist yet."""
    default = os.environ.get("LOCALAPPDATA") if sys.platform == "win32" else None
    home = os.environ.get("XDG_CACHE_HOME") or default or os.path.expanduser("~/.cache")
    return os.path.join(home, "prep", name)


def path_token(path: str) -> str:
    """Return a file name that stands for this path."""
    return xxhash.xxh3_128_hexdigest(os.fsencode(real(path)))


def local_stand_in(path: str) -> str:
    """Return the path beside which a file's working files lie. A URL's is in the user's cache."""
    return os.path.join(cache_folder("uploads"), path_token(path)) if is_url(path) else path


def hidden_beside(path: str, ending: str) -> str:
    """Name a working file for `path`, with a leading dot so that `data/*` does not list it."""
    folder, name = os.path.split(path)
    if len(os.fsencode(name)) > 200:  # The ending must still fit into a file name.
        name = xxhash.xxh3_128_hexdigest(os.fsencode(name))
    return os.path.join(folder, f".{name}.{ending}")


def remove_link(path: str) -> None:
    """Remove a link that has the name of a working file, so that nothing is written through it."""
    with suppress(FileNotFoundError):
        found = os.lstat(path)
        if stat.S_ISLNK(found.st_mode) or (stat.S_ISREG(found.st_mode) and found.st_nlink > 1):
            os.unlink(path)


def same_file(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        # Of a URL too, as some stores take a//b and a/./b for a/b.
        return os.path.realpath(one) == os.path.realpath(other)


def is_pipe(path: str) -> bool:
    """Tell whether a path is a pipe or one of a process's descriptors, as /dev/stdin is."""
    with suppress(OSError, ValueError):
        if stat.S_ISFIFO(os.stat(path).st_mode):
            return True
    return path.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/fd/"))


def is_inside(path: str, folder: str) -> bool:
    """Tell whether one absolute path is the other or lies below it."""
    return path == folder or path.startswith(os.path.join(folder, ""))


def relative(path: str, folder: str) -> str:
    try:
        return os.path.relpath(path, folder) if is_url(path) == is_url(folder) else path
    except ValueError:  # Another drive on Windows.
        return path


def shortest(path: str) -> str:
    """Return the path as a user would type it: relative if it lies below the current folder."""
    return os.path.relpath(path) if is_inside(path, os.getcwd()) else path


def source_of(path: str) -> str | None:
    """Return the source whose side file has this name, if it is a side file's name."""
    source, separator, format = path.rpartition("_preprocessed.")
    return source if separator and format in SUFFIXES else None


def is_shown(name: str) -> bool:
    return not name.startswith((".", "__pycache__"))


def counts_in_folder(name: str) -> bool:
    """Tell whether a name is part of a folder's content, unlike hidden files and side files."""
    return is_shown(name) and source_of(name) is None


def files_in(folder: str) -> list[str]:
    """Return the files that count below a folder, in order."""
    found = storage_of(folder).below(folder, counts_in_folder)
    return [path for path in found if not os.path.isdir(path)]


def shown_below(folder: str) -> list[str]:
    """Return the files below a folder but for hidden ones, and any folder that cannot be read."""
    return storage_of(folder).below(folder, is_shown)
