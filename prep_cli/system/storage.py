"""One interface for files on a disk and at URLs. `storage_of` gives the one that holds a path.

Whether a file exists is remembered until `forget`, as a request takes long. Whatever decides
freshness asks anew.
"""

from __future__ import annotations

import os
import re
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from stat import S_ISREG
from typing import Any, BinaryIO, NamedTuple

import xxhash

from preprocessors.errors import PrepError, UsageError, install_advice, require_extra

Signature = tuple[int, int, int, int]
"""What changes whenever a file does: its size, two times, and its inode or version."""


class LocalFile:
    """An open file, of which any thread can read any part. It outlasts a rename over it."""

    version = None

    def __init__(self, path: str) -> None:
        self.handle = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        self._close = weakref.finalize(self, os.close, self.handle)
        self._seeking = threading.Lock()
        self.opened_as = _stat_signature(self.handle)
        self.size = self.opened_as[0]

    def read(self, offset: int, size: int) -> bytes:
        if sys.platform != "win32":  # pread leaves alone the position, which forked readers share.
            return os.pread(self.handle, size, offset)
        with self._seeking:
            os.lseek(self.handle, offset, os.SEEK_SET)
            return os.read(self.handle, size)

    def chunks(self, size: int) -> Iterator[bytes]:
        """Yield all its bytes. This is for one thread, and for one pass."""
        return iter(lambda: os.read(self.handle, size), b"")

    def close(self) -> None:
        with self._seeking:
            self.handle = -1
            self._close()


class Disk:
    """The local file system. Its methods are the interface, which `Remote` has too."""

    is_remote = False
    exists = staticmethod(os.path.exists)
    is_file = staticmethod(os.path.isfile)
    is_folder = staticmethod(os.path.isdir)
    open = LocalFile

    def real(self, path: str) -> str:
        """Return the one name that all of a file's names lead to."""
        return os.path.realpath(path)

    def size(self, path: str) -> int | None:
        """Return the size of a regular file."""
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return None
        return found.st_size if S_ISREG(found.st_mode) else None

    def signature(self, file: str | int) -> Signature | None:
        try:
            return _stat_signature(file)
        except OSError:
            return None

    def version(self, path: str) -> tuple[str | None, int | None] | None:
        """Return the version and size that a store last gave for a file. A disk keeps none."""
        return None

    def may_read(self, path: str) -> bool:
        return os.access(path, os.R_OK)

    def below(self, folder: str, wanted: Callable[[str], bool]) -> list[str]:
        """Return the files below a folder, and the folders that cannot be listed, in order.

        Links are followed, but not in a circle. `wanted` is asked about each name on the way.
        """

        def walk(parent: str, ancestors: set[str]) -> Iterator[str]:
            if (resolved := os.path.realpath(parent)) in ancestors:
                return
            try:
                names = os.listdir(parent)
            except OSError:
                yield parent
                return
            for path in (os.path.join(parent, name) for name in filter(wanted, names)):
                yield from walk(path, ancestors | {resolved}) if os.path.isdir(path) else [path]

        return sorted(walk(folder, set())) if os.path.isdir(folder) else []

    def prefetch(self, folder: str) -> None:
        """Learn of all of a folder's files at once, where asking about each would be slow."""

    def refresh(self, path: str) -> None:
        """Make this machine see a file that another has just written."""
        with suppress(OSError):  # NFS remembers that a name is missing, until its folder is opened.
            os.close(os.open(os.path.dirname(path) or os.curdir, os.O_RDONLY))

    def make_folder(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)

    def put(self, file: BinaryIO, temporary: str, path: str) -> None:
        """Put an open temporary file in place, whole or not at all."""
        if os.name != "posix":  # Elsewhere it stays open, and so locked, until it is in place.
            file.close()
        os.replace(temporary, path)
        file.close()

    def remove(self, path: str) -> None:
        os.unlink(path)


class RemoteFile:
    """A file at a URL, as the store describes it when it is opened."""

    def __init__(self, url: str) -> None:
        self.handle = url
        self._entry = require_file(url, anew=True)
        self.opened_as = self._entry.signature
        self.version = self._entry.version

    @property
    def size(self) -> int:
        if self._entry.size is None:
            problem = f"{self.handle}: the server gives no size, so parts cannot be read"
            advice = "Copy it to a disk. For a side file, name a local --cache-dir."
            raise StorageError(problem, advice)
        return self._entry.size

    def read(self, offset: int, size: int) -> bytes:
        """Return some bytes. Small parts are kept, as a side file's ends are often read.

        If another file has replaced it, the bytes are that one's.
        """
        stop = min(offset + size, self.size)
        if offset >= stop:
            return b""
        reader = _read_once if self.version and size <= SMALL_READ_BYTES else _read
        return reader(self.handle, self._entry, offset, stop)

    def chunks(self, size: int) -> Iterator[bytes]:
        """Yield its bytes, `size` at a time, and none of a file that has replaced it."""
        url = self.handle
        if url.startswith(_HTTP) and (self._entry.size is None or not _serves_ranges(url)):
            yield from self._whole_reply(size)
            return
        for offset in range(0, self.size, _PIECE_BYTES):
            piece = self.read(offset, _PIECE_BYTES)
            if look_up(url, anew=True) != self._entry:
                raise _changed(url)
            yield from (piece[start : start + size] for start in range(0, len(piece), size))

    def close(self) -> None:
        """Do nothing, as nothing is held open."""

    def _whole_reply(self, size: int) -> Iterator[bytes]:
        """Yield one reply. This is the last resort, as a server may hang up on a slow pipeline."""
        total = 0
        with _reply(self.handle) as file:
            while chunk := file.read(size):
                total += len(chunk)
                yield chunk
        if self._entry.size not in (None, total) or look_up(self.handle, anew=True) != self._entry:
            raise _changed(self.handle)


class Remote:
    """The stores that fsspec reaches, with the methods of `Disk`."""

    is_remote = True
    open = RemoteFile

    def exists(self, url: str) -> bool:
        return bool(look_up(url))

    def is_file(self, url: str) -> bool:
        return (entry := look_up(url)) is not None and entry.is_file

    def is_folder(self, url: str) -> bool:
        return self.exists(url) and not self.is_file(url)

    def real(self, url: str) -> str:
        return url.rstrip("/")

    def size(self, url: str) -> int | None:
        return (entry := look_up(url)) and entry.size

    def signature(self, url: str) -> Signature | None:
        return (entry := look_up(url, anew=True)) and entry.signature

    def version(self, url: str) -> tuple[str | None, int | None] | None:
        return (entry := look_up(url)) and (entry.version, entry.size)

    def may_read(self, url: str) -> bool:
        return True  # Only a request can tell, and its failure is a clear error.

    def below(self, folder: str, wanted: Callable[[str], bool]) -> list[str]:
        self.prefetch(folder)
        known, prefix = list(_entries.items()), os.path.join(folder, "")
        urls = (url for url, entry in known if entry and entry.is_file and url.startswith(prefix))
        names = {url: os.path.relpath(url, folder).split(os.sep) for url in sorted(urls)}
        return [url for url in names if all(map(wanted, names[url]))]

    def prefetch(self, folder: str) -> None:
        prefix = os.path.join(folder, "")
        if prefix in _listed or not look_up(folder):
            return
        with _request(folder, "list") as (store, path):
            root = os.path.join(path, "")
            found = store.find(path, detail=True)
        folders = {name[:at] for name in found for at, char in enumerate(name) if char == "/"}
        for name, info in found.items():
            if name.startswith(root) and not name.endswith(("/", "_$folder$")):
                url = prefix + name.removeprefix(root)
                is_marker = name in folders and not info["size"]
                _entries[url] = _FOLDER if is_marker else _entry(url, info)
        _listed.add(prefix)

    def refresh(self, url: str) -> None:
        look_up(url, anew=True)

    def make_folder(self, folder: str) -> None:
        """Do nothing: an upload makes its own folder, in a store that has any."""

    def put(self, file: BinaryIO, temporary: str, url: str) -> None:
        """Upload it. Outside object stores, it first lands under its temporary name."""
        with _request(url, "write") as (store, path):
            if url.partition(":")[0] in _OBJECT_STORES:
                store.put_file(temporary, path)
            else:
                folder = path.rpartition("/")[0]
                store.makedirs(folder, exist_ok=True)
                store.put_file(temporary, landed := f"{folder}/{os.path.basename(temporary)}")
                store.mv(landed, path)
        self.refresh(url)

    def remove(self, url: str) -> None:
        with _request(url, "remove") as (store, path):
            store.rm_file(path)
        _entries[url] = None


DISK, _REMOTE = Disk(), Remote()


def storage_of(path: str) -> Disk | Remote:
    return _REMOTE if is_url(path) else DISK


def _stat_signature(file: str | int) -> Signature:
    stat = os.stat(file)
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://")
_LOCAL = re.compile(r"(?i)(?:file|local):(?://(?:localhost(?=/))?|(?=/))")
_ALIASES = {"s3a": "s3", "gcs": "gs", "abfss": "abfs", "az": "abfs", "ssh": "sftp"}
_OBJECT_STORES = {"s3", "gs", "abfs", "oci", "oss"}
"""These have buckets and no folders, and an upload appears only when it is whole."""
_HTTP = "http://", "https://"

_PIECE_BYTES = 8 << 20
SMALL_READ_BYTES = 1 << 14


class StorageError(PrepError):
    """The error for a request that has failed. It says nothing of the file, so it ends the work."""


class UrlEntry(NamedTuple):
    """What a store says of a URL."""

    is_file: bool
    size: int | None = 0
    """None if the server does not say, as for a chunked reply."""
    version: str | None = None
    """What changes whenever the bytes do, if the store has such a thing."""

    @property
    def signature(self) -> Signature:
        """A file's signature, with its version in place of the inode.

        One without a version seems to have just changed, so that nothing about it is remembered.
        """
        version = xxhash.xxh3_128_intdigest((self.version or "").encode())
        return self.size or 0, 0 if self.version else time.time_ns(), 0, version


_FOLDER = UrlEntry(is_file=False)

_entries: dict[str, UrlEntry | None] = {}
"""What is known of each URL since the last `forget`."""
_listed: set[str] = set()
"""The folders, each with a final slash, of which `_entries` has every file."""


def is_url(path: str) -> bool:
    return "://" in path and bool(_SCHEME.match(path))


def normalize(name: str | os.PathLike[str]) -> str:
    """Return the one spelling of a name that prep uses: a path for file://, and s3:// for s3a://.

    Every name that a user gives passes through here, so that two names of one file compare equal.
    """
    name = os.fspath(name)
    if local := _LOCAL.match(name):  # As in fsspec, ~ is the home folder and %20 is no escape.
        path = os.path.expanduser(name[local.end() :])
        return re.sub("^/(?=[A-Za-z]:)", "", path) if os.name == "nt" else path
    if not is_url(name.lower()):
        return name
    scheme, _, path = name.partition("://")
    scheme = _ALIASES.get(scheme.lower(), scheme.lower())
    return f"{scheme}://{path.lstrip('/') if scheme in _OBJECT_STORES else path}"


def require_local(path: str, option: str) -> None:
    if is_url(path):
        message = f"{option} must be a local file, not {path}"
        raise UsageError(message, "Copy it to a disk, which under --shared-storage all must see.")


def forget() -> None:
    _listed.clear()
    _entries.clear()


def look_up(url: str, *, anew: bool = False) -> UrlEntry | None:
    """Return a URL's entry, or None if nothing is there."""
    if not anew and (url in _entries or url.startswith(tuple(_listed))):
        is_listed_folder = os.path.join(url, "") in _listed
        return _FOLDER if is_listed_folder else _entries.get(url)
    with _request(url, "read") as (store, path):
        try:
            entry = _entry(url, store.info(path))
        except FileNotFoundError as error:
            # Over HTTP, fsspec also calls a file missing if it cannot connect.
            if url.startswith(_HTTP) and isinstance(error.__cause__, OSError):
                raise ConnectionError(error.__cause__) from None
            entry = None
        is_empty = entry and entry.is_file and entry.size == 0
        if is_empty and any(name.startswith(f"{path}/") for name in store.find(path)):
            entry = _FOLDER  # Some tools mark a folder with an empty object of its name.
    # fsspec ignores a final slash, and may find an object of that name.
    if entry and url.endswith("/"):
        entry = _FOLDER
    _entries[url] = entry
    return entry


def require_bucket(url: str) -> None:
    scheme, _, path = url.partition("://")
    if scheme in _OBJECT_STORES and not look_up(bucket := f"{scheme}://{path.partition('/')[0]}"):
        raise StorageError(f"{url}: there is no bucket {bucket}", "Check its name, or create it.")


def require_writable(url: str) -> None:
    # A chain such as simplecache://::s3://b/c would hide which file is replaced.
    if url.startswith(_HTTP) or "::" in url:
        advice = "Name a path or an object store. For a side file, do so with --cache-dir."
        raise UsageError(f"{url}: prep does not write over HTTP or through `::`", advice)
    require_bucket(url)


def require_file(url: str, *, anew: bool = False) -> UrlEntry:
    if not (entry := look_up(url, anew=anew)):
        require_bucket(url)
        raise PrepError(f"{url}: no such file", "Check its name.")
    if not entry.is_file:
        raise PrepError(f"{url}: is a folder, or holds no source", "Name a file in it.")
    return entry


@contextmanager
def _reply(url: str, **headers: str) -> Iterator[Any]:
    """Provide an HTTP reply as a file that has not been read yet."""
    with _request(url, "read") as (store, path):
        from aiohttp import ClientTimeout

        headers = store.kwargs.get("headers", {}) | headers
        timeout = ClientTimeout(connect=30, sock_read=300)  # The default ends any reply at 300 s.
        # With no block size fsspec streams, and with any size it does not ask for one.
        with store.open(path, block_size=0, size=1, headers=headers, timeout=timeout) as file:
            yield file


def _serves_ranges(url: str) -> bool:
    with _reply(url, Range="bytes=0-0") as file:
        return bool(file.r.status == 206)


def _read(url: str, entry: UrlEntry, start: int, stop: int) -> bytes:
    with _request(url, "read") as (store, path):
        data: bytes = store.cat_file(path, start=start, end=stop)
    if len(data) == entry.size:  # A server may ignore Range, and send the whole file.
        data = data[start:stop]
    if len(data) != stop - start:
        raise _changed(url)
    return data


_read_once = lru_cache(1024)(_read)
"""Do as `_read`, once for each version of the file."""


def _changed(url: str) -> StorageError:
    advice = "Run prep again once nothing writes to it."
    return StorageError(f"{url}: changed while it was being read", advice)


def _entry(url: str, info: dict[str, Any]) -> UrlEntry:
    version = info.get("ETag") or info.get("etag") or info.get("generation")
    size = info.get("size")
    if size == 0 and url.startswith(_HTTP):  # Some servers answer HEAD so for any chunked reply.
        size = None
    return UrlEntry(info["type"] == "file", size, str(version) if version else None)


@contextmanager
def _request(url: str, verb: str) -> Iterator[tuple[Any, str]]:
    """Provide a URL's file system, and its path there."""
    require_extra("s3", "fsspec")
    from fsspec.core import url_to_fs

    if url.startswith("s3://") and "?versionId=" in url:  # s3fs would use the latest version.
        raise UsageError(f"{url}: prep cannot address a version", "Copy it to a key of its own.")
    found = None
    try:
        found = url_to_fs(url, use_listings_cache=False)  # FTP and others connect here.
        yield found
    except Exception as error:  # Each store's library has error classes of its own.
        if found is None and isinstance(error, ImportError | ValueError):
            is_s3 = url.startswith("s3")
            advice = install_advice("s3") if is_s3 else "See fsspec's list of protocols."
            raise StorageError(f"{url}: {error}", advice) from None
        advice = "Check the network and the endpoint, and run prep again. Finished work is kept."
        if isinstance(error, PermissionError) or "credentials" in str(error).lower():
            advice = (
                "Give credentials that allow it, as in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                " To read a public bucket, set FSSPEC_S3_ANON=true and name a local --cache-dir."
            )
        raise StorageError(f"{url}: cannot {verb}: {error or repr(error)}", advice) from error
