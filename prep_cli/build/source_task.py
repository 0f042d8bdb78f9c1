"""Tasks that work on whole sources in another process, which opens the files by itself.

On one machine, that suits a small source. Under `--shared-storage`, it is how a cluster works.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.observer import Observer
from prep_cli.executors.local import LocalExecutor
from prep_cli.executors.scheduler import Scheduler
from prep_cli.masking.pseudonyms import KEY_VARIABLE
from prep_cli.stages.settings import Settings
from prep_cli.system import urls
from prep_cli.system.digests import Hints, load_hints, store_hints
from prep_cli.system.paths import absolute
from prep_cli.system.permissions import current_umask
from preprocessors.errors import PrepError

SAME_FILES = "Under --shared-storage, every machine must see the same files at the same paths."

Result = TypeVar("Result")

_stage_notes: list[str] = []
"""The notes of this process's scheduler, which outlives a task."""


def call_on_sources(
    function: Callable[[list[CachedSource]], Result],
    sources: Sequence[CachedSource],
    outputs: Sequence[str] = (),
) -> Result:
    """Call a function with copies of the sources, on any free core, and pass on its notes."""
    first = sources[0]
    assert first.scheduler
    client = _ClientState.of(sources, outputs) if first.is_on_shared_storage else None
    result: Result
    result, log, hints = first.scheduler.executor.call(
        _call, function, list(map(_Copy.of, sources)), client
    )
    store_hints(hints)
    for message in log.details:
        first.observer.detail(message)
    for message, topic in log.notes:
        first.observer.note_once(message, topic)
    return result


class _Copy(NamedTuple):
    """What it takes to make a `CachedSource` in another process."""

    path: str
    settings: Settings
    reference: Any
    """Another `_Copy`, or None."""

    @classmethod
    def of(cls, cached: CachedSource) -> "_Copy":
        reference = cached.reference and cls.of(cached.reference)
        return cls(cached.path, replace(cached.settings, jobs=1), reference)

    def open(self, log: Observer) -> CachedSource:
        reference = self.reference and self.reference.open(log)
        return CachedSource(self.path, self.settings, log, reference, _one_core_scheduler())


class _ClientState(NamedTuple):
    """What a task takes from the client to another machine."""

    cwd: str
    umask: int
    key: str
    paths: list[str]
    """The files that both sides check."""
    hints: Hints
    """What is known of those, so that neither side reads a file that the other has checked."""

    @classmethod
    def of(cls, sources: Sequence[CachedSource], outputs: Sequence[str]) -> "_ClientState":
        members = [*sources, *filter(None, (cached.reference for cached in sources))]
        paths = [*outputs, *(cached.path for cached in members)]
        paths += [found.path for c in members for found in c.locations if not found.is_fallback]
        key = os.environ.get(KEY_VARIABLE, "")
        return cls(os.getcwd(), current_umask(), key, paths, load_hints(paths))

    def enter(self, copies: list[_Copy], log: Observer) -> list[CachedSource]:
        """Make this process like the client's, and return the sources if it sees their files."""
        try:
            with suppress(OSError):
                os.chdir(self.cwd)
            has_relative_paths = any(path != absolute(path) for path in self.paths)
            if has_relative_paths and not os.path.isdir(self.cwd):
                raise PrepError(f"{self.cwd}: no such folder")
            os.umask(self.umask)
            os.environ[KEY_VARIABLE] = self.key
            store_hints(self.hints)
            urls.forget()
            sources = [copy.open(log) for copy in copies]
            for cached in sources:
                cached.source.check_readable()
                cached.settings.pipeline()
            return sources
        except urls.StorageError as error:
            raise urls.StorageError(f"{error.message} (on a worker)", error.advice) from None
        except PrepError as error:
            raise PrepError(f"{error.message} (on a worker)", SAME_FILES) from None


class _Log(Observer):
    """An observer that keeps a task's messages for the calling process to show."""

    def __init__(self) -> None:
        self.notes: list[tuple[str, str | None]] = []
        self.details: list[str] = []

    def note(self, message: str) -> None:
        self.note_once(message)

    def note_once(self, message: str, topic: str | None = None) -> None:
        self.notes.append((message, topic))

    def detail(self, message: str) -> None:
        self.details.append(message)


def _call(
    function: Callable[[list[CachedSource]], Result],
    copies: list[_Copy],
    client: _ClientState | None,
) -> tuple[Result, _Log, Hints]:
    log = _Log()
    result = function(client.enter(copies, log) if client else [copy.open(log) for copy in copies])
    while _stage_notes:
        log.note(_stage_notes.pop(0))
    return result, log, load_hints(client.paths if client else ())


@cache
def _one_core_scheduler() -> Scheduler:
    """Return this process's own scheduler, which keeps stages loaded from source to source."""
    return Scheduler(LocalExecutor(1), _stage_notes.append, shared=True)
