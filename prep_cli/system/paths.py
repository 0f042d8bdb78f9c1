"""Helpers for paths: naming prep's own files, comparing and showing paths, listing folders."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

import xxhash

SUFFIXES = {format: f"_preprocessed.{format}" for format in ("msgpack", "pickle")}
"""The suffix of a side file, by its format."""

NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)


def cache_folder(name: str) -> str:
    """Return a folder in the user's cache. It need not exist yet."""
    default = os.environ.get("LOCALAPPDATA") if sys.platform == "win32" else None
    home = os.environ.get("XDG_CACHE_HOME") or default or os.path.expanduser("~/.cache")
    return os.path.join(home, "prep", name)


def path_token(path: str) -> str:
    """Return a file name that stands for this path."""
    return xxhash.xxh3_128_hexdigest(os.fsencode(os.path.realpath(path)))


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
        return os.path.relpath(path, folder)
    except ValueError:  # Another drive on Windows.
        return path


def shortest(path: str) -> str:
    """Return the path as a user would type it: relative if it lies below the current folder."""
    return os.path.relpath(path) if is_inside(path, os.getcwd()) else path


def source_of(path: str) -> str | None:
    """Return the source whose side file has this name, if it is a side file's name."""
    return next((path.removesuffix(s) for s in SUFFIXES.values() if path.endswith(s)), None)


def is_shown(name: str) -> bool:
    return not name.startswith((".", "__pycache__"))


def counts_in_folder(name: str) -> bool:
    """Tell whether a name is part of a folder's content, unlike hidden files and side files."""
    return is_shown(name) and source_of(name) is None


def files_in(folder: str) -> list[str]:
    """Return the files that count below a folder, in order."""
    return [path for path in below(folder, counts_in_folder) if not os.path.isdir(path)]


def below(folder: str, wanted: Callable[[str], bool]) -> list[str]:
    """Return the files below a folder, and the folders that cannot be listed, in order.

    Links are followed, but not in a circle. `wanted` is asked about each name on the way.
    """

    def walk(parent: str, ancestors: set[str]) -> Iterator[str]:
        if (real := os.path.realpath(parent)) in ancestors:
            return
        try:
            names = os.listdir(parent)
        except OSError:
            yield parent
            return
        for path in (os.path.join(parent, name) for name in filter(wanted, names)):
            yield from walk(path, ancestors | {real}) if os.path.isdir(path) else [path]

    return sorted(walk(folder, set())) if os.path.isdir(folder) else []
