"""Where a job's work runs, and how a task takes whole sources to another process.

On one machine, such a task suits a small source. Under `--shared-storage`, it suits any.
"""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from prep_cli.building.configured import ConfiguredSource, Group
from prep_cli.building.messages import Observer
from prep_cli.masking.placeholders import KEY_VARIABLE
from prep_cli.stages.settings import Policy, Settings
from prep_cli.system import storage
from prep_cli.system.paths import Hints, absolute, current_umask, load_hints, store_hints
from prep_cli.system.process import allow_open_files, usable_cores
from preprocessors.errors import PrepError, UsageError, require_extra

if TYPE_CHECKING:
    from prep_cli.executors.executor import Executor

SAME_FILES = "Under --shared-storage, every machine must see the same files at the same paths."

Result = TypeVar("Result")

_stage_notes: list[str] = []
"""The notes from `_task_executor`, which outlives any one task and its observer."""


class Runtime:
    """The observer and the executor of one job. A cache hit starts no executor.

    `cluster` has the settings that name one. If `is_shared`, stages stay loaded between builds.
    """

    def __init__(
        self,
        observer: Observer,
        cores: int,
        cluster: Settings | None = None,
        is_shared: bool = False,
        executor: "Executor | None" = None,
    ) -> None:
        self.observer = observer
        self.cores = cores
        self._cluster = cluster
        self.shares_storage = bool(cluster and cluster.shared_storage)
        self._is_shared = is_shared
        self._executor = executor
        self._mutex = threading.Lock()

    @classmethod
    def of(cls, sources: Group, policy: Policy, observer: Observer) -> "Runtime":
        """Return the one that the sources' settings ask for."""
        first = sources[0].settings
        cluster = first if policy.on_cluster and first.scheduler is not None else None
        if policy.on_cluster and first.shared_storage and not cluster:
            raise UsageError("--shared-storage needs --scheduler", "Give the cluster's address.")
        if cluster:
            require_extra("dask", "distributed")
            given = (item for source in sources for item in source.settings.preprocessors or ())
            if not all(isinstance(item, str) for item in given):
                advice = "Name its class by a spec, as in 'file.py:Object'."
                raise UsageError("a cluster cannot run a preprocessor that is an object", advice)
        if len(sources) > 1:
            allow_open_files(len(sources))
        jobs = {source.settings.jobs for source in sources}
        return cls(observer, max(n or usable_cores() for n in jobs), cluster, len(sources) > 1)

    @property
    def executor(self) -> "Executor":
        with self._mutex:
            self._executor = self._executor or self._start()
        return self._executor

    def _start(self) -> "Executor":
        if self._cluster:
            from prep_cli.executors.dask.executor import DaskExecutor

            return DaskExecutor(self._cluster, self.observer.note)
        from prep_cli.executors.executor import Executor

        return Executor(self.cores, self.observer.note, shared=self._is_shared)

    def close(self) -> None:
        if self._executor:
            self._executor.close()

    @property
    def workers(self) -> int | None:
        """How many the cluster has, if it has been used."""
        return self._executor.cluster_size if self._executor else None

    def cores_for(self, settings: Settings) -> int:
        """Return how many of the executor's cores the stages of one source may use."""
        return min(settings.jobs, self.cores) if settings.jobs else self.executor.cores

    def is_for_workers(self, sources: Group) -> bool:
        """Tell whether a cluster's workers are to read and write these sources' files."""
        return self.shares_storage and not any(source.file.is_stream for source in sources)

    def call(
        self, task: Callable[["Runtime"], Result], sources: Group, outputs: Sequence[str] = ()
    ) -> Result:
        """Run a task that opens these files by itself, on any free core. Pass on its notes."""
        client = _ClientState.of(sources, outputs) if self.shares_storage else None
        result, log, hints = self.executor.call(_call, task, client)
        store_hints(hints)
        for method, *arguments in log.calls:
            getattr(self.observer, method)(*arguments)
        return result


@cache
def _task_executor() -> "Executor":
    """Return the executor inside tasks: one core, with the stages that earlier tasks loaded."""
    from prep_cli.executors.executor import Executor

    return Executor(1, _stage_notes.append, shared=True)


class _Log(Observer):
    """An observer that keeps a task's messages for the calling process to show."""

    def __init__(self) -> None:
        self.calls: list[tuple[str, *tuple[str | None, ...]]] = []
        """The name of each method that was called, and its arguments."""

    def note(self, message: str) -> None:
        self.note_once(message)

    def note_once(self, message: str, topic: str | None = None) -> None:
        self.calls.append(("note_once", message, topic))

    def warn(self, message: str, source: str | None = None, topic: str | None = None) -> None:
        self.calls.append(("warn", message, source, topic))

    def detail(self, message: str) -> None:
        self.calls.append(("detail", message))


class _ClientState(NamedTuple):
    """What a task takes from the client to another machine."""

    cwd: str
    umask: int
    key: str
    sources: Sequence[ConfiguredSource]
    paths: list[str]
    """The files that both sides check."""
    hints: Hints
    """What is known of those, so that neither side reads a file that the other has checked."""

    @classmethod
    def of(cls, sources: Group, outputs: Sequence[str]) -> "_ClientState":
        members = [*sources, *filter(None, (source.reference for source in sources))]
        paths = [*outputs, *(source.path for source in members)]
        paths += [found.path for s in members for found in s.locations if not found.is_fallback]
        key = os.environ.get(KEY_VARIABLE, "")
        return cls(os.getcwd(), current_umask(), key, sources, paths, load_hints(paths))

    def enter(self) -> None:
        """Make this process like the client's, and raise unless it sees the sources' files."""
        try:
            with suppress(OSError):
                os.chdir(self.cwd)
            has_relative_paths = any(path != absolute(path) for path in self.paths)
            if has_relative_paths and not os.path.isdir(self.cwd):
                raise PrepError(f"{self.cwd}: no such folder")
            os.umask(self.umask)
            os.environ[KEY_VARIABLE] = self.key
            store_hints(self.hints)
            storage.forget()
            for source in self.sources:
                source.file.check_readable()
                _ = source.settings.pipeline
        except storage.StorageError as error:
            raise storage.StorageError(f"{error.message} (on a worker)", error.advice) from None
        except PrepError as error:
            raise PrepError(f"{error.message} (on a worker)", SAME_FILES) from None


def _call(
    task: Callable[[Runtime], Result], client: _ClientState | None
) -> tuple[Result, _Log, Hints]:
    if client:
        client.enter()
    result = task(Runtime(log := _Log(), 1, executor=_task_executor()))
    while _stage_notes:
        log.note(_stage_notes.pop(0))
    return result, log, load_hints(client.paths if client else ())
