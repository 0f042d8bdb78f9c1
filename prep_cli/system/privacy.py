"""Permissions: keep a file no more readable than the one that it was made from."""

import os
import stat
import sys
from contextlib import suppress

from prep_cli.system.paths import is_inside


def create(path: str, flags: int, as_private_as: str | None) -> int:
    """Open a file for writing that at no moment is more readable than `as_private_as`."""
    flags |= os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
    if sys.platform == "win32" or as_private_as is None or not os.path.exists(as_private_as):
        return os.open(path, flags, 0o666)
    folder = os.stat(os.path.dirname(path) or ".")
    group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
    descriptor = os.open(path, flags, 0o600 | _granted(path, group, as_private_as))
    restrict(path, as_private_as)
    return descriptor


def restrict(path: str, as_private_as: str) -> None:
    """Take from `path` the permissions that `as_private_as` denies to others, if it is ours."""
    with suppress(OSError):
        own = os.stat(path)
        allowed = 0o700 | _granted(path, own.st_gid, as_private_as)
        if stat.S_IMODE(own.st_mode) & ~allowed:
            os.chmod(path, own.st_mode & allowed)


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
    """In another group, a reader may be either kind of outsider: count what both may do."""
    found = os.stat(path)
    both = found.st_mode >> 3 & found.st_mode & 0o7
    return found.st_mode if found.st_gid == group else both * 0o011
