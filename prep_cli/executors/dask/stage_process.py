"""The process that runs one stage on a Dask worker, in a mirror of the client's files."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from prep_cli.executors.dask import path_tracing
from prep_cli.executors.dask.bundle import StageBundle, is_installed, mirrored
from prep_cli.executors.dask.path_tracing import PathLookups
from prep_cli.stages.file_tracing import FileAccesses, FileAccessTracer
from prep_cli.stages.handle import StageHandle
from prep_cli.stages.loaded import LoadedStage
from prep_cli.stages.results import Items, StageResult
from prep_cli.stages.stage import Stage, stage_of
from prep_cli.system.digests import file_digest
from prep_cli.system.paths import is_inside
from preprocessors.errors import PrepError

DECLARE = "A file that it first needs after line one reaches the workers only if files() names it."

_client_folders: dict[str, str] = {}
"""The client's folder for each mirrored folder of this worker."""

_read: dict[tuple[str, str | None], None] = {}
_written: set[str] = set()
_stub_files: set[str] = set()
_handle: StageHandle


def start(bundle: StageBundle, root: str) -> str | None:
    """Load the stage from the mirror at `root`, and return the name of its GPU."""
    global _handle
    stage = bundle.handle.stage
    for path, digest in bundle.files.items():
        if digest and file_digest(mirrored(root, path)) != digest:
            advice = "Run prep again once nothing writes to it."
            raise PrepError(f"{path}: changed while it was being sent to the workers", advice)
    _client_folders[root] = os.path.splitdrive(stage.cwd)[0]
    _stub_files.update(mirrored(root, path) for path in bundle.stub_files)
    sys.path[:0] = [mirrored(root, folder) for folder in bundle.search_path]
    if stage.plugin:
        path_tracing.install()
    with _with_client_paths():
        _handle = replace(bundle.handle, stage=_relocated(bundle, root))
        info, accesses = _handle.call(LoadedStage.describe)
    if info.revision != bundle.revision:
        raise PrepError(
            f"{stage.name} is {info.revision} on a worker, and {bundle.revision} here",
            "Give every machine the same, or name a revision, as in model=NAME@COMMIT.",
        )
    _remember(accesses)
    return info.gpu


class Report(NamedTuple):
    """A result, with all that was ever read or looked for: an earlier report may be lost."""

    result: StageResult[Any]
    mirror: PathLookups
    elsewhere: PathLookups


def call(method: Callable[..., StageResult[Any]], items: Items) -> Report:
    with _with_client_paths():
        result = _handle.call(method, items)
    _remember(result.accesses)
    read = [
        (_client_path(path), digest)
        for path, digest in _read
        if os.path.abspath(path) not in _written
    ]
    seen, mirror, elsewhere = path_tracing.lookups(), PathLookups(), PathLookups()
    for path in seen.missed() - _written:
        (elsewhere if _client_path(path) == path else mirror).exists[_client_path(path)] = False
    for path, names in seen.listings.items():
        (elsewhere if _client_path(path) == path else mirror).listings[_client_path(path)] = names
    return Report(replace(result, accesses=FileAccesses(read)), mirror, elsewhere)


def _relocated(bundle: StageBundle, root: str) -> Stage:
    def move(word: str) -> str:
        return mirrored(root, bundle.moved[word]) if word in bundle.moved else word

    stage, cwd = bundle.handle.stage, mirrored(root, bundle.handle.stage.cwd)
    assert stage.spec
    options = {
        option: ",".join(map(move, [value] if value in bundle.moved else value.split(",")))
        for option, value in stage.spec.options.items()
    }
    spec = replace(stage.spec, options=options)
    os.chdir(cwd)
    if (plugin := stage.plugin) and not is_installed(stage):
        file = plugin.file and mirrored(root, plugin.file)
        plugin = replace(plugin, folder=mirrored(root, plugin.folder), file=file)
        return replace(stage, spec=spec, cwd=cwd, plugin=plugin)
    installed = stage_of(spec, cwd)
    if installed.release != stage.release:
        advice = "Install the same on every machine."
        raise PrepError(f"{stage.name} is from {installed.release}, not {stage.release}", advice)
    if installed.plugin and plugin:
        _client_folders[installed.plugin.folder] = plugin.folder
    return installed


def _remember(accesses: FileAccesses) -> None:
    _read.update(dict.fromkeys(accesses.read))
    _written.update(accesses.written)


def _client_path(path: str) -> str:
    for ours, theirs in _client_folders.items():
        if is_inside(path, ours):
            return theirs + path[len(ours) :]
    return path


@contextmanager
def _with_client_paths() -> Iterator[None]:
    try:
        yield
    except PrepError as error:
        for ours, theirs in _client_folders.items():
            error.message = error.message.replace(ours, theirs)
            error.advice = error.advice.replace(ours, theirs)
        error.message = f"{error.message} (on a worker)"
        if isinstance(error.__cause__, ImportError):
            error.advice += " The workers need the libraries that it imports."
        if isinstance(error.__cause__, ImportError | FileNotFoundError) or _has_read_a_stub():
            error.advice += f" {DECLARE}"
        raise


def _has_read_a_stub() -> bool:
    if FileAccessTracer.everywhere:
        _remember(FileAccessTracer.everywhere.take())
    return any(os.path.abspath(path) in _stub_files for path, _ in _read)
