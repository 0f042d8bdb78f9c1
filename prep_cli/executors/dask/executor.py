"""The executor for `--scheduler`: the same calls and lanes, on a cluster's workers."""

import pickle
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prep_cli.executors.dask.bundle import StageBundle
from prep_cli.executors.dask.connection import Connection, workers_died
from prep_cli.executors.dask.remote_stage import RemoteStage
from prep_cli.executors.dask.worker_state import WorkerNotReadyError
from prep_cli.executors.executor import Executor
from prep_cli.executors.hosts import Host, InProcess
from prep_cli.executors.process_pool import CALLS_IN_FLIGHT
from prep_cli.executors.worker import Arguments, Result, WorkerDiedError
from prep_cli.sources.source import open_source
from prep_cli.stages.stage import Stage
from preprocessors.errors import PrepError

_PIECE_BYTES = 8 << 20
_DEATHS = 3
"""A call that has killed this many processes is not tried again."""

_SETBACKS = 5
"""How often one call may meet a worker that vanishes while it is being equipped."""


class DaskExecutor(Executor):
    """It connects at once, and keeps as many cores busy as the cluster has then, or `jobs`."""

    def __init__(self, address: str, jobs: int | None, note: Callable[[str], None]) -> None:
        super().__init__(1, note, shared=True)
        self._connection = Connection(address, note)
        self._cleanup.callback(self._connection.close)
        self._setting_up: dict[str, threading.Lock] = defaultdict(threading.Lock)
        try:
            if not self._connection.threads():
                with suppress(WorkerNotReadyError):  # A task wakes a cluster that grows on demand.
                    self._connection.submit("work")
            self._connection.greet()
            self._threads = self._connection.threads()
        except BaseException:
            self.close()
            raise
        self._cores = jobs or max(2, sum(self._threads))
        self.workers = len(self._threads)

    def expect(self, size: int, module: str) -> None:
        """The workers are there already."""

    def require_gpu(self) -> None:
        """Only a preprocessor that would use one asks for it, on its worker."""

    def call(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        result: Result = self.call_with(None, function, *args, **kwargs)
        return result

    def call_with(
        self, bundle: StageBundle | None, function: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """Call a function on any worker, in the process that has loaded the kit if there is one."""
        call = pickle.dumps((function, args, kwargs), pickle.HIGHEST_PROTOCOL)
        connection, deaths, setbacks = self._connection, 0, 0
        while setbacks < _SETBACKS:
            lost = len(connection.lost)
            try:
                return pickle.loads(connection.submit("work", bundle and bundle.token, call))
            except WorkerDiedError:  # It may only be that its machine is being shut down.
                if (deaths := deaths + 1) == _DEATHS:
                    raise
            except WorkerNotReadyError as not_ready:
                # Dask may have moved the call from a worker that it killed to that one's successor.
                connection.threads()
                if (deaths := deaths + (len(connection.lost) > lost)) == _DEATHS:
                    raise workers_died() from None
                try:
                    self._set_up(not_ready.args[0], bundle)
                except WorkerNotReadyError:
                    setbacks += 1
        advice = "See their logs. If they run out of memory, give them more."
        raise PrepError("the cluster's workers keep going away as prep starts on them", advice)

    def host(self, stage: Stage, device: str, jobs: int, *, counting: bool = False) -> Host:
        if stage.is_quick(device) and not stage.declared_files() and stage.revision() == "":
            return InProcess(stage, "cpu")  # Only checked here, and run along with the masking.
        if max(self._threads, default=0) > 1:
            self._note(
                f"{stage.name} uses one core of each worker: "
                "start them with --nworkers N --nthreads 1 to use all"
            )
        return RemoteStage(self, stage, device, counting)

    def _width(self, cores: int) -> int:
        return cores * CALLS_IN_FLIGHT

    def _set_up(self, worker: str, bundle: StageBundle | None) -> None:
        """Workers are equipped as they turn up, so those that join or restart are too."""
        visit = self._connection.visit
        with self._setting_up[worker]:
            self._connection.greet(worker)
            if bundle is None or (lacking := visit(worker, "lacking", bundle)) is None:
                return
            for path in lacking:
                with open(open_source(path), "rb") as file:
                    visit(worker, "store", bundle.token, path, file.read(_PIECE_BYTES))
                    while data := file.read(_PIECE_BYTES):
                        visit(worker, "store", bundle.token, path, data)
            self.gpu = visit(worker, "load", bundle) or self.gpu
