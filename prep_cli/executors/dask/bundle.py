"""What a worker needs to run one preprocessor: its stage, and the files to mirror.

A mirror has only some of the client's files. A plugin that finds no list of names there, and goes
on without, would give other records and no error. This changes `os`: for a plugin's process only.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from prep_cli.stages.loaded import StageHandle
from prep_cli.stages.plugins import package_path
from prep_cli.stages.registry import is_library
from prep_cli.stages.stage import Stage, dependency_paths
from prep_cli.stages.tracing import is_data, watch_stat
from prep_cli.system.paths import counts_in_folder, file_digest, files_in, is_inside, relative


@dataclass(frozen=True)
class StageBundle:
    """A stage's handle, with the files that a worker must mirror to run it."""

    handle: StageHandle
    revision: str | None
    files: dict[str, str | None]
    """The digest of each file to mirror, or None for a folder, by absolute path on the client."""
    stub_files: frozenset[str]
    """Files that it has seen and not opened. The mirror has stubs with those names."""
    search_path: list[str]
    """The client's PYTHONPATH."""
    moved: dict[str, str]
    """The words of its options that are to point into the mirror, each with its absolute path."""

    @property
    def token(self) -> str:
        return self.handle.token

    @classmethod
    def pack(
        cls, handle: StageHandle, revision: str | None, read: Iterable[str], lookups: PathLookups
    ) -> StageBundle:
        """Make the bundle of a stage that has `read` these paths, spelt as it spelled them."""
        stage = handle.stage
        read = {path for path in read if os.path.exists(os.path.join(stage.cwd, path))}
        moved = _named_by_options(stage, read)
        search_path = _python_path() if stage.plugin else []
        named = [*moved.values(), *search_path]
        seen = set(filter(os.path.exists, lookups.found()))
        asked_for = (path for path in seen & lookups.exists.keys() if _is_own_file(stage, path))
        wanted = [path for path in (*read, *asked_for) if _is_mirrored(stage, path, named)]
        paths = {absolute(stage, path) for path in wanted}
        if stage.plugin and not (stage.plugin.file or is_installed(stage)):
            paths.update(filter(os.path.isdir, [package_path(stage.plugin)]))
        paths.update(*map(files_in, paths.copy()))
        # `a/../b` cannot be opened without `a`.
        passed = {absolute(stage, str(step)) for path in wanted for step in PurePath(path).parents}
        folders = dict.fromkeys([stage.cwd, *passed, *filter(os.path.isdir, seen)])
        files = folders | {path: file_digest(path) for path in sorted(paths)}
        return cls(handle, revision, files, frozenset(seen - files.keys()), search_path, moved)


def mirrored(root: str, path: str) -> str:
    """Return where a worker keeps the client's file of this absolute path."""
    return root + os.path.splitdrive(path)[1]


def absolute(stage: Stage, path: str) -> str:
    return os.path.normpath(os.path.join(stage.cwd, path))


def is_installed(stage: Stage) -> bool:
    """Tell whether the workers must have the plugin themselves, as they must its libraries."""
    plugin = stage.plugin
    return plugin is not None and not plugin.file and is_library(package_path(plugin))


def option_words(stage: Stage) -> dict[str, str]:
    """Return each word of its options, with the path that it would be."""
    assert stage.spec
    words = (word for value in stage.spec.options.values() for word in (value, *value.split(",")))
    return {word: os.path.normpath(os.path.expanduser(word)) for word in words}


def _is_own_file(stage: Stage, path: str) -> bool:
    homes = stage.cwd, stage.plugin.folder if stage.plugin else stage.cwd
    return os.path.isfile(path) and any(is_inside(path, home) for home in homes)


def _python_path() -> list[str]:
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return [path for path in map(os.path.abspath, entries) if not is_library(path)]


def _named_by_options(stage: Stage, read: Collection[str]) -> dict[str, str]:
    """Return the option words that name a path which was read. Others only look like paths."""
    absolute_reads = [os.path.normpath(path) for path in read if os.path.isabs(path)]

    def was_used(path: str) -> bool:
        holds_plugin = stage.plugin and is_inside(stage.plugin.folder, path)
        return not holds_plugin and any(is_inside(file, path) for file in absolute_reads)

    return {word: path for word, path in option_words(stage).items() if was_used(path)}


def _is_mirrored(stage: Stage, path: str, named: Collection[str]) -> bool:
    """Tell whether a stage would look for a file in the mirror: not for ~/.cache or /etc, say."""
    if not (stage.plugin and os.path.isabs(path)) or any(is_inside(path, n) for n in named):
        return True
    if is_library(path) and (is_installed(stage) or not is_inside(path, stage.plugin.folder)):
        return False
    dependency = dependency_paths(stage, path)[0]
    in_home = relative(path, os.path.expanduser("~")).split(os.sep)[0]
    is_private = (
        in_home[0] == "." and in_home != os.pardir and in_home in dependency.path.split(os.sep)
    )
    return dependency.base != "absolute" and not is_private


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
    for name in "stat", "lstat":
        watch_stat(name, _note)
    sys.addaudithook(_on_event)
    sys.meta_path.append(_LastFinder())


def lookups() -> PathLookups:
    return PathLookups(dict(_lookups.exists), dict(_lookups.listings))


def listing(folder: str) -> frozenset[str]:
    try:
        return frozenset(filter(counts_in_folder, os.listdir(folder)))
    except OSError:
        return frozenset()


def _matters(path: str) -> bool:
    return is_data(os.path.join(path, "")) and not is_library(path)


def _note(path: Any, exists: bool) -> None:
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
