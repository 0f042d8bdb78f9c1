"""A preprocessor on a cluster: it runs in a mirror, and reports paths as the client knows them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from prep_cli.executors import hosted
from prep_cli.executors.dask import path_tracing
from prep_cli.executors.dask.bundle import StageBundle, is_installed, mirrored
from prep_cli.executors.dask.path_tracing import PathLookups
from prep_cli.stages.file_tracing import FileAccesses, FileAccessTracer
from prep_cli.stages.loaded import StageResult
from prep_cli.stages.stage import Stage, stage_of
from prep_cli.system.digests import file_digest
from prep_cli.system.paths import is_inside
from preprocessors.block import Block
from preprocessors.errors import PrepError

DECLARE = "A file that it first needs after line one reaches the workers only if files() names it."

_theirs: dict[str, str] = {}
"""For a folder of this worker, the client's."""

_read: dict[tuple[str, str | None], None] = {}
_written: set[str] = set()
_stand_ins: set[str] = set()


def start(bundle: StageBundle, root: str) -> str | None:
    """Load it, and return the name of its GPU."""
    name = bundle.stage.name
    for path, digest in bundle.files.items():
        if digest and file_digest(mirrored(root, path)) != digest:
            advice = "Run prep again once nothing writes to it."
            raise PrepError(f"{path}: changed while it was being sent to the workers", advice)
    _theirs[root] = os.path.splitdrive(bundle.stage.cwd)[0]
    _stand_ins.update(mirrored(root, path) for path in bundle.stand_ins)
    sys.path[:0] = [mirrored(root, folder) for folder in bundle.search_path]
    if bundle.stage.plugin:
        path_tracing.install()
    with _in_their_words():
        ready = hosted.start(_relocated(bundle, root), bundle.device, None, bundle.counting)
    if ready.revision != bundle.revision:
        raise PrepError(
            f"{name} is {ready.revision} on a worker, and {bundle.revision} here",
            "Give every machine the same, or name a revision, as in model=NAME@COMMIT.",
        )
    _remember(ready.accesses)
    return ready.gpu


class Report(NamedTuple):
    """It has all that was ever read or looked for, since any other may be lost on its way."""

    piece: StageResult
    mirror: PathLookups
    elsewhere: PathLookups


def process(block: Block) -> Report:
    with _in_their_words():
        piece = hosted.process(block)
    _remember(piece.accesses)
    read = [
        (_their(path), digest) for path, digest in _read if os.path.abspath(path) not in _written
    ]
    seen, mirror, elsewhere = path_tracing.lookups(), PathLookups(), PathLookups()
    for path in seen.missed() - _written:
        (elsewhere if _their(path) == path else mirror).exists[_their(path)] = False
    for path, names in seen.listings.items():
        (elsewhere if _their(path) == path else mirror).listings[_their(path)] = names
    return Report(replace(piece, accesses=FileAccesses(read)), mirror, elsewhere)


def _relocated(bundle: StageBundle, root: str) -> Stage:
    def move(word: str) -> str:
        return mirrored(root, bundle.moved[word]) if word in bundle.moved else word

    stage, cwd = bundle.stage, mirrored(root, bundle.stage.cwd)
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
    own = stage_of(spec, cwd)
    if own.release != stage.release:
        advice = "Install the same on every machine."
        raise PrepError(f"{stage.name} is from {own.release}, not {stage.release}", advice)
    if own.plugin and plugin:
        _theirs[own.plugin.folder] = plugin.folder
    return own


def _remember(accesses: FileAccesses) -> None:
    _read.update(dict.fromkeys(accesses.read))
    _written.update(accesses.written)


def _their(path: str) -> str:
    for ours, theirs in _theirs.items():
        if is_inside(path, ours):
            return theirs + path[len(ours) :]
    return path


@contextmanager
def _in_their_words() -> Iterator[None]:
    try:
        yield
    except PrepError as error:
        for ours, theirs in _theirs.items():
            error.message = error.message.replace(ours, theirs)
            error.advice = error.advice.replace(ours, theirs)
        error.message = f"{error.message} (on a worker)"
        if isinstance(error.__cause__, ImportError):
            error.advice += " The workers need the libraries that it imports."
        if isinstance(error.__cause__, ImportError | FileNotFoundError) or _has_read_a_stand_in():
            error.advice += f" {DECLARE}"
        raise


def _has_read_a_stand_in() -> bool:
    if FileAccessTracer.everywhere:
        _remember(FileAccessTracer.everywhere.take())
    return any(os.path.abspath(path) in _stand_ins for path, _ in _read)
