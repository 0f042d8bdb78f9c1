"""The digest of something that a preprocessor depends on: a file, or the answer to a *lookup*.

A lookup has a path that no file has, so it is recorded and checked just as a file is.
"""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import filterfalse

import xxhash

from prep_cli.system.paths import counts_in_folder, file_digest, files_in, shortest, signature

VARIABLE, ENVIRONMENT, LIBRARY = "*variable*", "*environment*", "*library*"
LISTING, EXISTENCE = "*listing*", "*existence*"

_IN_WORDS = {
    VARIABLE: "the environment variable {}",
    ENVIRONMENT: "the environment",
    LIBRARY: "the library {}",
    LISTING: "the list of files in {}",
    EXISTENCE: "{}",
}

_FOR_WORKERS = re.compile(r"(CUDA|MKL|OMP|OPENBLAS)_.*|PYTHONPATH")
"""The variables that say where and how a process runs, and that prep may set for its workers."""

_OF_THE_SHELL = re.compile(r"MAKEFLAGS|MAKELEVEL|MAKE_TERM...|MFLAGS|(OLD)?PWD|SHLVL|_")
"""Those that differ from one command to the next. They count only if they are read by name."""


def lookup(kind: str, subject: str = "") -> str:
    """Return the path that stands for a question about a path, or about a name."""
    return os.path.join("" if kind in (LISTING, EXISTENCE) else os.sep, subject, kind)


def split_lookup(path: str) -> tuple[str | None, str]:
    """Return a lookup's kind and subject, or for a file, None and its path."""
    subject, kind = os.path.split(path)
    if kind not in _IN_WORDS:
        return None, path
    is_path = kind in (LISTING, EXISTENCE)
    return kind, (subject or os.curdir) if is_path else os.path.basename(subject)


def describe_dependency(path: str) -> str:
    kind, subject = split_lookup(path)
    return _IN_WORDS.get(kind or "", "{}").format(shortest(subject))


def content_digest(path: str, *, use_stat_cache: bool = True) -> str | None:
    """Return the digest of a file, of all the files in its folder, or of a lookup."""
    kind, subject = split_lookup(path)
    if kind:
        return answer(kind, subject, os.environ)
    if os.path.isdir(path):
        files = [
            (os.path.relpath(file, path), file_digest(file, use_stat_cache=use_stat_cache))
            for file in files_in(path)
        ]
        return xxhash.xxh3_128_hexdigest(ascii(files).encode())
    # SQLite's readers make and remove an empty write-ahead log, which says no more than none.
    if path.endswith("-wal") and (signature(path) or (0,))[0] == 0:
        return None
    return file_digest(path, use_stat_cache=use_stat_cache)


def answer(kind: str, subject: str, environment: Mapping[str, str]) -> str | None:
    """Return the digest of a lookup's answer, or None if there is no such thing."""
    found: object = None
    if kind == VARIABLE:
        found = None if _FOR_WORKERS.fullmatch(subject) else environment.get(subject)
    elif kind == ENVIRONMENT:
        names = filterfalse(_OF_THE_SHELL.fullmatch, sorted(environment))
        found = [(name, environment[name]) for name in names if not _FOR_WORKERS.fullmatch(name)]
    elif kind == LIBRARY:
        found = installed_as(subject)
    elif kind == EXISTENCE:
        found = os.path.exists(subject) or None
    else:
        with suppress(OSError):
            found = sorted(filter(counts_in_folder, os.listdir(subject)))
    name = "" if kind in (LISTING, EXISTENCE) else subject  # A folder may move.
    return None if found is None else xxhash.xxh3_128_hexdigest(ascii((name, found)).encode())


def installed_as(name: str) -> list[str] | None:
    """Return what a package has in the first site folder that has it. One name has its version."""
    folders = (path for path in sys.path if path.endswith(("site-packages", "dist-packages")))
    listings = (_site_entries(folder, signature(folder)) for folder in folders)
    return next(filter(None, (entries.get(_normalised(name)) for entries in listings)), None)


@cache
def _site_entries(folder: str, _: object) -> dict[str, list[str]]:
    """List a folder by package. `importlib.metadata` would add half to the time of a cache hit."""
    entries: dict[str, list[str]] = {}
    with suppress(OSError):
        for entry in sorted(os.listdir(folder)):
            package = _normalised(entry.partition("-")[0].removesuffix(".py"))
            entries.setdefault(package, []).append(entry)
    return entries


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
