"""The sources that a folder or a pattern stands for."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import pairwise
from typing import Any

from prep_cli.sources.source import STDIN, Partition, is_stream, unreadable
from prep_cli.system.paths import (
    HIDDEN,
    absolute,
    exists,
    is_file,
    is_folder,
    is_inside,
    is_shown,
    real,
    relative,
    shown_below,
    source_of,
)
from prep_cli.system.storage import StorageError, is_url, storage_of
from preprocessors.errors import PrepError, require_extra

_METADATA = re.compile(
    r"(?i:readme|licen[cs]e)(\.(md|txt|rst))?|(dataset_(infos?|dict)|state)\.json"
    r"|_SUCCESS|_(common_)?metadata|_(committed|started)_(vacuum)?\d+|.*_\$folder\$"
    r"|deletion_vector_[-\w]+\.bin"
)
"""The files that people, Hugging Face's `datasets`, Spark and its like put beside shards."""

_METADATA_FOLDERS = {
    "_temporary",
    "_spark_metadata",
    "_delta_log",
    "_change_data",
    "_delta_index",
    "_symlink_format_manifest",
    "_impala_insert_staging",
}
"""They hold unfinished files, logs and old rows, which may have the suffix of the shards."""

_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def expand(name: str, folder: str = "") -> list[str]:
    """Return the sources below a folder, or that match a pattern, in order. Else just the name.

    Names are relative to `folder`. A folder that cannot be read is returned as if it were a source,
    so that it fails as one and is not left out silently.
    """
    path = _joined(folder, name)
    if not stands_for_many(name, folder):
        return [path]
    found = list(filter(_is_source, _entries(name, folder)))
    root = root_of(path) or os.curdir
    found = [entry for entry in found if _METADATA_FOLDERS.isdisjoint(_folders(entry, root))]
    if is_folder(path) or name.rstrip(os.sep).endswith("*"):  # Not for a pattern such as *.md.
        found = [entry for entry in found if not _METADATA.fullmatch(os.path.basename(entry))]
    return found or [path]


def root_of(name: str) -> str:
    """Return the folder that a pattern searches, or a folder itself."""
    while _is_pattern(name) and not os.path.isdir(name):
        name = os.path.dirname(name)
    return name


def partitions(paths: Sequence[str], names: Sequence[str]) -> list[Partition]:
    """Return the columns that Hive keeps in the names of each source's folders, as in lang=en/.

    The folders count that lie below the folder or pattern among `names` that gave the source, or
    below the one that all the sources share. Each source gets every column, if only as null.
    """
    if not any("=" in path for path in paths):
        return [{} for _ in paths]
    from urllib.parse import unquote

    paths = list(map(absolute, paths))
    roots = [absolute(root_of(name)) for name in names if stands_for_many(name)]
    # Not commonpath, which spoils URLs and raises if they are mixed with files.
    roots.append(os.path.dirname(os.path.commonprefix(paths)))  # noqa: RUF071
    found = []
    for path in paths:
        root = min((root for root in roots if is_inside(path, root)), key=len, default=path)
        matches = filter(None, map(_PARTITION.fullmatch, _folders(path, root)))
        found.append({unquote(m[1]): None if m[2] == _NULL else unquote(m[2]) for m in matches})
    keys = dict.fromkeys(key for columns in found for key in columns)
    return [keys | columns for columns in found]


def gone(name: str) -> list[str]:
    """Return the sources of a folder or a pattern of which only a side file is left."""
    if not stands_for_many(name):
        return []
    if is_folder(name):
        found = storage_of(name).below(name, lambda step: is_shown(step) or step == HIDDEN)
    else:
        folder, last = os.path.split(name.rstrip(os.sep))
        places = name, os.path.join(folder, HIDDEN, last), os.path.join(name, "**", HIDDEN, "*")
        patterns = name, *(f"{pattern}_preprocessed.*" for pattern in places)
        found = [entry for pattern in patterns for entry in _entries(pattern, "")]
    sources = filter(None, map(source_of, map(_plain, found)))
    return sorted({s for s in sources if not (exists(s) or os.path.islink(s))})


def left_out(name: str, sources: Collection[str]) -> list[str]:
    """Return the files of a folder or a pattern that are neither among `sources` nor prep's own.

    A hidden folder counts as one.
    """
    hidden: list[str] = []

    def note_hidden(step: str) -> bool:
        if not is_shown(step) and step != HIDDEN and "_preprocessed." not in step:
            hidden.append(step)
        return is_shown(step)

    if is_folder(name):
        found = list(map(_plain, storage_of(name).below(name, note_hidden)))
    else:
        found = _entries(name, "") if stands_for_many(name) else []
    others = [path for path in found if path not in sources and _is_source(path)]
    known = set(map(real, sources)) if others else ()
    return [*(path for path in others if real(path) not in known), *hidden]


def stands_for_many(name: str, folder: str = "") -> bool:
    path = _joined(folder, name)
    return name != STDIN and not is_file(path) and (is_folder(path) or _is_pattern(name))


def _joined(folder: str, name: str) -> str:
    return name if is_url(name) else os.path.join(folder, name)


def _entries(name: str, folder: str) -> list[str]:
    """Return the paths that a folder or a pattern stands for, in order.

    A file that is reached twice, as through a link to a folder beside it, counts once.
    """
    if is_url(name):
        return _url_entries(name)
    path, real = os.path.join(folder, name), cache(os.path.realpath)
    entries: dict[tuple[str, str], str] = {}
    for match in [path] if os.path.isdir(path) else _matches(name, folder):
        for entry in shown_below(match) if os.path.isdir(match) else [match]:
            parent, base = os.path.split(entry.rstrip(os.sep))
            entries.setdefault((real(parent), base), _plain(entry))
    return sorted(entries.values())


def _url_entries(name: str) -> list[str]:
    root = root_of(name)
    found = storage_of(root).below(root, lambda step: is_shown(step) or step in name.split("/"))
    if not _is_pattern(name):
        return found
    from fsspec.utils import glob_translate

    patterns = [glob_translate(name.rstrip("/") + ending) for ending in ("", "/**")]
    return [url for url in found if any(re.match(pattern, url) for pattern in patterns)]


def _matches(pattern: str, folder: str) -> list[str]:
    """Return a pattern's matches, and the folders that it cannot search, which glob skips."""
    from glob import glob
    from pathlib import PurePath

    def find(pattern: str) -> list[str]:
        found = glob(pattern, root_dir=folder or None, recursive=True)
        return [os.path.join(folder, path) for path in found]

    matches, whole = find(pattern), PurePath(pattern)
    for child, parent in pairwise([whole, *whole.parents]):
        needed = os.R_OK | os.X_OK if _is_pattern(child.name) else os.X_OK
        matches += [path for path in find(f"{parent}{os.sep}") if not os.access(path, needed)]
    return sorted(matches)


def _folders(path: str, root: str) -> list[str]:
    """Return the names of the folders between a root and a file."""
    return relative(path, root).split(os.sep)[:-1]


def _is_pattern(name: str) -> bool:
    return not set(name).isdisjoint("*?[")


def _is_source(path: str) -> bool:
    name = os.path.basename(path)
    return name != "prep.toml" and source_of(name) is None and not is_stream(path)


def _plain(path: str) -> str:
    short = path.rstrip(os.sep).removeprefix(os.curdir + os.sep)
    return path if short == STDIN else short


_INNER_FOLDER = re.compile(r".+=.*|\w\w")
"""A partition, or a random prefix."""

_LOG_FILE = re.compile(r"(\d{20})(\.json|\.checkpoint\..*parquet)")


def refuse_deleted_rows(paths: Iterable[str]) -> None:
    """Raise for a source in a Delta table that has rows which the table does not."""
    whole_files = cache(_whole_files)
    for path in paths:
        if not path.endswith(".parquet") or path.startswith(("http://", "https://")):
            continue
        table = os.path.dirname(file := absolute(path))
        while whole_files(table) is None and _INNER_FOLDER.fullmatch(os.path.basename(table)):
            table = os.path.dirname(table)
        whole = whole_files(table)
        if whole is not None and relative(file, table).replace(os.sep, "/") not in whole:
            raise PrepError(
                f"{path}: it has rows that its Delta table has deleted, replaced or not committed",
                "prep reads whole files. Export the table as Parquet with a tool that reads Delta,"
                " or run VACUUM, after REORG TABLE ... APPLY (PURGE) if it has deletion vectors.",
            )


def _whole_files(table: str) -> set[str] | None:
    """Return the files that a table has with all their rows, or None if no log names any."""
    from urllib.parse import unquote

    files: dict[str, bool] = {}
    for path in _log_files(table):
        try:
            actions = list(_actions(path))
            # A commit may remove a file and add it again, with another deletion vector.
            for kind in "sidecar", "remove", "add":
                for file in filter(None, (action.get(kind) for action in actions)):
                    files[unquote(file["path"])] = kind == "add" and not file.get("deletionVector")
        except OSError as error:
            raise unreadable(path, error) from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            problem = f"{path}: it is not a valid Delta log: {error!r}"
            raise PrepError(problem, "Fetch the table again, or export it as Parquet.") from None
    return {name for name, is_whole in files.items() if is_whole} if files else None


def _log_files(table: str) -> list[str]:
    """Return the last checkpoint's files and the commits from then on, in order."""
    found: list[str] = []
    with suppress(StorageError):  # A bucket may let files be read and not listed.
        found = shown_below(os.path.join(table, "_delta_log"))
    logs = {path: m for path in found if (m := _LOG_FILE.fullmatch(os.path.basename(path)))}
    start = max((match[1] for match in logs.values() if match[2] != ".json"), default="")
    return [path for path, match in logs.items() if match[1] >= start]


def _actions(path: str) -> Iterator[dict[str, Any]]:
    import json

    with closing(storage_of(path).open(path)) as file:
        data = b"".join(file.chunks(1 << 20))
    if path.endswith(".json"):
        yield from map(json.loads, filter(bytes.strip, data.splitlines()))
        return
    require_extra("arrow", "pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = ["add.path", "add.deletionVector", "sidecar.path"]
    yield from pq.ParquetFile(pa.BufferReader(data)).read(columns).to_pylist()
