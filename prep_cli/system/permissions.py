"""Permissions: keep a file no more readable than those that it was made from."""

import os
import stat
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from operator import and_

from prep_cli.system.paths import NO_FOLLOW, is_inside

_umask_lock = threading.Lock()


def current_umask() -> int:
    """Return the process's umask, which can be read only by setting it."""
    with _umask_lock:
        os.umask(umask := os.umask(0o077))
    return umask


def create(path: str, flags: int, as_private_as: Iterable[str]) -> int:
    """Open a file, not through a link, that is never more readable than any of `as_private_as`."""
    flags |= os.O_RDWR | os.O_CREAT | NO_FOLLOW | getattr(os, "O_BINARY", 0)
    # Not a here-document either, which /dev/stdin leads to under a name that is gone.
    models = list(filter(os.path.isfile, map(os.path.realpath, as_private_as)))
    if sys.platform == "win32" or not models:
        return os.open(path, flags, 0o666)
    folder = os.stat(os.path.dirname(path) or ".")
    group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
    granted = reduce(and_, (_granted(path, group, model) for model in models))
    descriptor = os.open(path, flags, 0o600 | granted)
    for model in models:
        restrict(path, model)
    return descriptor


def restrict(path: str, as_private_as: str) -> None:
    """Take from `path` the permissions that `as_private_as` denies to others, if it is ours."""
    with suppress(OSError):
        found = os.stat(path)
        allowed = 0o700 | _granted(path, found.st_gid, as_private_as)
        if stat.S_IMODE(found.st_mode) & ~allowed:
            os.chmod(path, found.st_mode & allowed)


def is_guarded(path: str) -> bool:
    """Tell whether a sticky folder, such as /tmp, keeps this user from replacing the file."""
    if sys.platform != "win32":
        with suppress(FileNotFoundError):
            owner, folder = os.stat(path).st_uid, os.stat(os.path.dirname(os.path.realpath(path)))
            is_sticky = bool(folder.st_mode & stat.S_ISVTX)
            return is_sticky and os.geteuid() not in (0, owner, folder.st_uid)
    return False


def _granted(path: str, group: int, model: str) -> int:
    """Return what `group` and others may do with `model`, behind the folders that `path` is not."""
    path, folder = os.path.realpath(path), os.path.realpath(model)
    granted = _bits(folder, group) & 0o066
    while not is_inside(path, folder := os.path.dirname(folder)) and os.path.basename(folder):
        granted &= (_bits(folder, group) & 0o011) * 0o7
    return granted


def _bits(path: str, group: int) -> int:
    """Return a path's mode as it applies to `group`.

    If the path has another group, a reader may be a member or not: count only what both may do.
    """
    found = os.stat(path)
    both = found.st_mode >> 3 & found.st_mode & 0o7
    return found.st_mode if found.st_gid == group else both * 0o011
