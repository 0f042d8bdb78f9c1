"""Trace the paths that a plugin looks up without opening them: `stat`, listings and imports.

A mirror has only some of the client's files. A plugin that finds no list of names there, and goes
on without, would give other records and no error. This changes `os`: for a plugin's process only.
"""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from prep_cli.stages.file_tracing import is_data
from prep_cli.stages.libraries import is_library
from prep_cli.system.paths import counts_in_folder


@dataclass
class PathLookups:
    """The paths and folder listings that a plugin has looked up, with the first answers."""

    exists: dict[str, bool] = field(default_factory=dict)
    listings: dict[str, frozenset[str]] = field(default_factory=dict)

    def found(self) -> set[str]:
        listed = (
            os.path.join(folder, name) for folder in self.listings for name in self.listings[folder]
        )
        return {*filter(self.exists.get, self.exists), *self.listings, *listed}

    def missed(self) -> set[str]:
        return {path for path, exists in self.exists.items() if not exists}


_lookups = PathLookups()


def install() -> None:
    for name in "stat", "lstat":  # They raise no audit event.
        function = getattr(os, name)
        setattr(os, name, watched := _watched(function))
        for supported in os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks:
            if function in supported:
                supported.add(watched)
    sys.addaudithook(_on_event)
    sys.meta_path.append(_LastFinder())


def lookups() -> PathLookups:
    return PathLookups(dict(_lookups.exists), dict(_lookups.listings))


def listing(folder: str) -> frozenset[str]:
    try:
        return frozenset(filter(counts_in_folder, os.listdir(folder)))
    except OSError:
        return frozenset()


def _watched(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(path: Any, **options: Any) -> Any:
        if isinstance(path, int) or options.get("dir_fd") is not None:
            return function(path, **options)
        try:
            result = function(path, **options)
        except FileNotFoundError:
            _note(path, exists=False)
            raise
        _note(path, exists=True)
        return result

    return call


def _matters(path: str) -> bool:
    return is_data(os.path.join(path, "")) and not is_library(path)


def _note(path: Any, *, exists: bool) -> None:
    if path and _matters(path := os.path.abspath(os.fsdecode(path))):
        _lookups.exists.setdefault(path, exists)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("os.listdir", "os.scandir") or isinstance(arguments[0], int):
        return
    folder = os.path.abspath(os.fsdecode(arguments[0] or os.curdir))
    by_import = "importlib" in sys._getframe(1).f_code.co_filename
    if _matters(folder) and not (by_import or folder in _lookups.listings):
        _lookups.listings[folder] = frozenset()  # Or listing it would come back here.
        _lookups.listings[folder] = listing(folder)


class _LastFinder:
    """An import finder that comes last, and records where a missing module was looked for."""

    def find_spec(self, name: str, path: Iterable[str] | None, target: object = None) -> None:
        for folder in sys.path if path is None else path:
            for ending in "", ".py":
                _note(os.path.join(folder, name.rpartition(".")[2] + ending), exists=False)
