"""Files at fsspec URLs, such as objects in S3, with clear errors.

Whether a file exists is remembered until `forget`, as a request takes long. Whatever decides
freshness asks anew.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from preprocessors.errors import PrepError, UsageError, install_advice, require_extra

_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://")
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oci", "oss"}
"""These have buckets and no folders, and an upload appears only when it is whole."""

_PIECE_BYTES = 8 << 20
SMALL_READ_BYTES = 1 << 14


class StorageError(PrepError):
    """The error for a request that has failed. It says nothing of the file, so it ends the work."""


class Entry(NamedTuple):
    """What a store says of a URL."""

    is_file: bool
    size: int = 0
    version: str | None = None
    """What changes whenever the bytes do, if the store has such a thing."""


_FOLDER = Entry(is_file=False)

_entries: dict[str, Entry | None] = {}
"""What is known of each URL since the last `forget`."""
_listed: set[str] = set()
"""The folders, each with a final slash, of which `_entries` has every file."""


def is_url(path: str) -> bool:
    return "://" in path and bool(_SCHEME.match(path))


def require_local(path: str, option: str) -> None:
    if is_url(path):
        message = f"{option} must be a local file, not {path}"
        raise UsageError(message, "Copy it to a disk, which under --shared-storage all must see.")


def forget() -> None:
    _listed.clear()
    _entries.clear()


def look_up(url: str, *, anew: bool = False) -> Entry | None:
    """Return a URL's entry, or None if nothing is there."""
    if not anew and (url in _entries or url.startswith(tuple(_listed))):
        is_listed_folder = os.path.join(url, "") in _listed
        return _FOLDER if is_listed_folder else _entries.get(url)
    with _request(url, "read") as (store, path):
        try:
            entry = _entry(store.info(path))
        except FileNotFoundError:
            entry = None
    # fsspec ignores a final slash, and may find an object of that name.
    if entry and url.endswith("/"):
        entry = _FOLDER
    _entries[url] = entry
    return entry


def is_file(url: str) -> bool:
    entry = look_up(url)
    return entry is not None and entry.is_file


def list_files(folder: str) -> list[str]:
    """Return the URLs of all the files below a folder, in order."""
    prefix = os.path.join(folder, "")
    if prefix not in _listed and look_up(folder):
        with _request(folder, "list") as (store, path):
            root = os.path.join(path, "")
            for name, info in store.find(path, detail=True).items():
                if name.startswith(root) and not name.endswith("/"):
                    _entries[prefix + name.removeprefix(root)] = _entry(info)
        _listed.add(prefix)
    known = list(_entries.items())
    return sorted(url for url, entry in known if entry and entry.is_file and url.startswith(prefix))


def require_bucket(url: str) -> None:
    scheme, _, path = url.partition("://")
    if scheme in _OBJECT_STORES and not look_up(bucket := f"{scheme}://{path.partition('/')[0]}"):
        raise StorageError(f"{url}: there is no bucket {bucket}", "Check its name, or create it.")


def require_file(url: str, *, anew: bool = False) -> Entry:
    if not (entry := look_up(url, anew=anew)):
        require_bucket(url)
        raise PrepError(f"{url}: no such file", "Check its name.")
    if not entry.is_file:
        raise PrepError(f"{url}: is a folder, or holds no source", "Name a file in it.")
    return entry


def read(url: str, entry: Entry, offset: int, size: int) -> bytes:
    """Return some of a file's bytes. Small parts are kept, as a side file's ends are often read."""
    stop = min(offset + size, entry.size)
    if offset >= stop:
        return b""
    if entry.version and size <= SMALL_READ_BYTES:
        return _read_once(url, entry.version, offset, stop)
    return _read(url, offset, stop)


def read_all(url: str, entry: Entry) -> Iterator[bytes]:
    """Yield a file's bytes, a megabyte at a time, and none of a file that has replaced it."""
    for offset in range(0, entry.size, _PIECE_BYTES):
        piece = read(url, entry, offset, _PIECE_BYTES)
        if look_up(url, anew=True) != entry:
            raise _changed(url)
        yield from (piece[start : start + (1 << 20)] for start in range(0, len(piece), 1 << 20))


def upload(file: str, url: str) -> None:
    """Copy a local file to a URL, where it appears whole or not at all.

    Outside object stores it first lands under the local file's name, which must be a temporary one.
    """
    with _request(url, "write") as (store, path):
        if url.partition(":")[0] in _OBJECT_STORES:
            store.put_file(file, path)
        else:
            folder = path.rpartition("/")[0]
            store.makedirs(folder, exist_ok=True)
            store.put_file(file, temporary := f"{folder}/{os.path.basename(file)}")
            store.mv(temporary, path)
    look_up(url, anew=True)


def remove(url: str) -> None:
    with _request(url, "remove") as (store, path):
        store.rm_file(path)
    _entries[url] = None


def _read(url: str, start: int, stop: int) -> bytes:
    with _request(url, "read") as (store, path):
        data: bytes = store.cat_file(path, start=start, end=stop)
    if len(data) != stop - start:
        raise _changed(url)
    return data


@lru_cache(1024)
def _read_once(url: str, version: str, start: int, stop: int) -> bytes:
    """Do as `_read`, once for each version of the file."""
    return _read(url, start, stop)


def _changed(url: str) -> StorageError:
    advice = "Run prep again once nothing writes to it."
    return StorageError(f"{url}: changed while it was being read", advice)


def _entry(info: dict[str, Any]) -> Entry:
    version = info.get("ETag") or info.get("etag") or info.get("generation")
    return Entry(info["type"] == "file", info["size"] or 0, str(version) if version else None)


@contextmanager
def _request(url: str, verb: str) -> Iterator[tuple[Any, str]]:
    """Provide a URL's file system, and its path there."""
    require_extra("s3", "fsspec")
    from fsspec.core import url_to_fs

    try:
        found = url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        advice = install_advice("s3") if url.startswith("s3") else "See fsspec's list of protocols."
        raise StorageError(f"{url}: {error}", advice) from None
    try:
        yield found
    except Exception as error:  # Each store's library has error classes of its own.
        advice = "Check the network and the endpoint, and run prep again. Finished work is kept."
        if isinstance(error, PermissionError) or "credentials" in str(error).lower():
            advice = (
                "Give credentials that allow it, as in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                " To read a public bucket, set FSSPEC_S3_ANON=true and name a local --cache-dir."
            )
        raise StorageError(f"{url}: cannot {verb}: {error or repr(error)}", advice) from error
