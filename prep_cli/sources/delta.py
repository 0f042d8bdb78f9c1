"""Delta tables, whose folders keep the rows that their logs have deleted."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from prep_cli.sources.files import unreadable
from prep_cli.system.paths import absolute, relative, shown_below
from prep_cli.system.storage import storage_of
from prep_cli.system.urls import StorageError
from preprocessors.errors import PrepError, require_extra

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

    data = storage_of(path).read(path)
    if path.endswith(".json"):
        yield from map(json.loads, filter(bytes.strip, data.splitlines()))
        return
    require_extra("arrow", "pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = ["add.path", "add.deletionVector", "sidecar.path"]
    yield from pq.ParquetFile(pa.BufferReader(data)).read(columns).to_pylist()
