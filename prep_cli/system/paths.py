"""What prep asks of a path: its names, its permissions, and whether its bytes have changed."""

import os
import stat
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import reduce
from operator import and_

import xxhash

from prep_cli.system.process import is_out_of_descriptors
from prep_cli.system.storage import DISK, is_url, normalize, storage_of
from prep_cli.system.storage import Signature as Signature
from preprocessors.helpers.user_cache import cache_folder

SUFFIXES = {format: f"_preprocessed.{format}" for format in ("msgpack", "pickle")}
"""The suffix of a side file, by its format."""

HIDDEN = ".prep-side-files"
"""The folder with the side files of the shards beside it. Other tools' listings pass over it."""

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


def path_token(path: str) -> str:
    """Return a file name that stands for this path."""
    return xxhash.xxh3_128_hexdigest(os.fsencode(real(path)))


class Hint:
    """A small file that says something of a path: in the user's cache, or hidden beside it.

    A folder that cannot be written is no error, so whoever uses one must do without it too.
    """

    def __init__(self, about: str, topic: str, *, beside: bool = False) -> None:
        self._mode = 0o777 if beside else 0o700
        folder, name = os.path.split(about)
        near = os.path.join(folder, HIDDEN, name)
        stem = near if beside else os.path.join(cache_folder("hints"), path_token(about))
        self._path = f"{stem}.{topic}"

    def load(self) -> bytes:
        with suppress(OSError), open(self._path, "rb") as file:
            return file.read()
        return b""

    def save(self, data: bytes, *, replace: bool = True) -> None:
        with suppress(OSError):
            os.makedirs(os.path.dirname(self._path), self._mode, exist_ok=True)
            with open(temporary := f"{self._path}.{os.urandom(4).hex()}", "wb") as file:
                file.write(data)
            with suppress(OSError):
                (os.replace if replace else os.link)(temporary, self._path)
            if os.path.exists(temporary):
                os.unlink(temporary)

    def forget(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)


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
        # This normalises a URL too, as some stores take a//b and a/./b for a/b.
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
    if not (separator and format in SUFFIXES):
        return None
    folder, name = os.path.split(source)
    is_hidden = os.path.basename(folder) == HIDDEN
    return os.path.join(os.path.dirname(folder), name) if is_hidden else source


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


_umask_lock = threading.Lock()


def current_umask() -> int:
    """Return the process's umask, which can be read only by setting it."""
    with _umask_lock:
        os.umask(umask := os.umask(0o077))
    return umask


def create(path: str, flags: int, as_private_as: Iterable[str]) -> int:
    """Open a file, not through a link, that is never more readable than any of `as_private_as`."""
    flags |= os.O_RDWR | os.O_CREAT | NO_FOLLOW | getattr(os, "O_BINARY", 0)
    # Only files count. /dev/stdin may lead to a here-document, whose name no longer exists.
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
    """Return what `group` and others may do with `model`.

    Each folder above `model` that is not above `path` too must also let them in.
    """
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


STAT_CACHE_BYTES = 16 << 20
"""Smaller files are always read: it takes a few milliseconds."""

SETTLED_NS = 2_000_000_000
"""Within one tick of the file system's clock, a file can change and keep its times."""

Hints = dict[tuple[str, str], bytes]
"""Entries of the stat cache, by file and fact. They hold wherever the signature is the same."""


def signature(file: str | int) -> Signature | None:
    """Return what changes whenever a file does, or None if there is no such file."""
    return storage_of(file).signature(file) if isinstance(file, str) else DISK.signature(file)


def is_settled(seen: Signature) -> bool:
    """Tell whether any change from now on is sure to alter this signature."""
    if not (changed := max(seen[1:3])):  # It has a version instead of times.
        return True
    # On Windows, ctime is the time of creation: a restored mtime would hide an edit.
    return os.name == "posix" and time.time_ns() - changed > SETTLED_NS


def file_digest(path: str, *, use_stat_cache: bool = True) -> str | None:
    """Return the digest of a regular file's bytes, or None if it is missing or unreadable."""
    if not is_file(path):
        return None
    try:
        with closing(storage_of(path).open(path)) as file:
            cache, compute = StatCache(path, "digest"), lambda: _digest(file.chunks(1 << 18))
            return cache.recall(file.handle, compute, trust=use_stat_cache, seen=file.opened_as)
    except OSError as error:
        if is_out_of_descriptors(error):  # That says nothing of the file.
            raise
        return None


def _digest(chunks: Iterable[bytes]) -> str:
    digest = xxhash.xxh3_128()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


class StatCache:
    """A fact about a large or remote file, kept in the user's cache while its signature lasts."""

    def __init__(self, path: str, fact: str) -> None:
        self._file = path
        self._fact = fact

    @property
    def hint(self) -> Hint:
        return Hint(self._file, self._fact)

    def recall(
        self,
        file: int | str,
        compute: Callable[[], str],
        *,
        trust: bool = True,
        seen: Signature | None = None,
    ) -> str:
        """Return the fact about the open file or the URL, from the cache or else from `compute`.

        `seen` spares a request, if the caller has only just taken the file's signature.
        """
        before = seen or signature(file)
        if before is None or not self._is_worth_keeping(before):
            return compute()
        line = self.hint.load()
        value = line.partition(b" ")[0].decode(errors="replace")
        if trust and value and line == _line(before, value):
            return value
        self.forget()
        settled = is_settled(before)
        value = compute()
        if settled and signature(file) == before:
            self.remember(before, value)
        return value

    def remember(self, seen: Signature | None, value: str | None) -> None:
        if seen and value and self._is_worth_keeping(seen):
            self.hint.save(_line(seen, value))

    def forget(self) -> None:
        self.hint.forget()

    def _is_worth_keeping(self, seen: Signature) -> bool:
        return seen[0] >= STAT_CACHE_BYTES or storage_of(self._file).is_remote


def load_hints(paths: Iterable[str]) -> Hints:
    keys = ((path, fact) for path in paths for fact in ("digest", "verified"))
    return {key: line for key in keys if (line := Hint(*key).load())}


def store_hints(hints: Hints) -> None:
    for key, line in hints.items():
        if Hint(*key).load() != line:
            Hint(*key).save(line)


def _line(seen: Signature, value: str) -> bytes:
    """Tie a value to a signature, so that a torn or outdated entry matches nothing."""
    return f"{value} {xxhash.xxh3_128_hexdigest(f'{value} {seen}'.encode())}\n".encode()


def line_hashes(data: bytes) -> bytes:
    """Return the XXH3-64 of each line without its newline, as little-endian integers."""
    from preprocessors import kernel

    if hashes := kernel.call_with_hash("hash_lines", data):
        return hashes
    lines = data.split(b"\n")[:-1]
    return struct.pack(f"<{len(lines)}Q", *map(xxhash.xxh3_64_intdigest, lines))
