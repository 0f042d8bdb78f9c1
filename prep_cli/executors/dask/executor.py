"""The executor for `--scheduler`, which sends tasks and stages to a Dask cluster."""

import pickle
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from prep_cli.executors.dask.bundle import StageBundle
from prep_cli.executors.dask.connection import Connection, workers_died
from prep_cli.executors.dask.remote_stage import RemoteStage
from prep_cli.executors.dask.worker_state import WorkerNotReadyError
from prep_cli.executors.executor import Executor
from prep_cli.executors.local import LocalExecutor
from prep_cli.executors.process_pool import CALLS_IN_FLIGHT
from prep_cli.executors.worker import Arguments, Result, WorkerDiedError
from prep_cli.sources.files import open_source
from prep_cli.stages.handle import StageHandle
from prep_cli.stages.settings import Settings
from preprocessors.errors import PrepError

_UPLOAD_BYTES = 8 << 20
_MAX_DEATHS = 3
"""A call that has killed this many processes is not tried again."""

_MAX_FAILED_SETUPS = 5
"""How often one call may meet a worker that vanishes while it is being set up."""


class DaskExecutor(Executor):
    """An executor on a Dask cluster, to which it connects only when there is work.

    It uses `jobs` cores, or as many as there are then.
    """

    calls_per_core = CALLS_IN_FLIGHT
    is_cluster = True

    def __init__(self, settings: Settings, note: Callable[[str], None]) -> None:
        self.shares_storage = settings.shared_storage
        self._settings = settings
        self._note = note
        self._local = LocalExecutor(1)
        """Each stage is loaded on this machine first."""
        self._stages: dict[str, RemoteStage] = {}
        self._setting_up: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._connecting = threading.Lock()
        self._connection: Connection | None = None
        self._failure: PrepError | None = None
        self._threads: list[int] = []
        """Each worker's number of threads."""

    @property
    def cores(self) -> int:
        self._connect()
        return self._settings.jobs or max(2, sum(self._threads))

    @property
    def cluster_size(self) -> int | None:
        return len(self._threads) or None

    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        result: Result = self._call(None, function, *arguments)
        return result

    def can_inline(self, handle: StageHandle) -> bool:
        stage = handle.stage
        needs_no_files = handle.fitting or (not stage.declared_files() and stage.revision() == "")
        return self._local.can_inline(handle) and needs_no_files

    def call_stage(
        self, handle: StageHandle, method: Callable[..., Result], *arguments: Any
    ) -> Result:
        if handle.token not in self._stages:
            if self.can_inline(handle):
                return self._local.call_stage(handle, method, *arguments)
            if max(self._threads, default=0) > 1:
                advice = "start them with --nworkers N --nthreads 1 to use all"
                self._note(f"{handle.stage.name} uses one core of each worker: {advice}")
            self._stages[handle.token] = RemoteStage(handle, self._local, self._call)
        result: Result = self._stages[handle.token].call(method, *arguments)
        return result

    def unload_stage(self, handle: StageHandle) -> None:
        """Unload it on this machine. The workers do so when the connection is closed."""
        self._local.unload_stage(handle)

    def expect(self, size: int, module: str) -> None:
        """Do nothing, as the workers are there already."""

    def require_gpu(self) -> None:
        """Do nothing, as each worker was asked when it was set up."""

    def close(self) -> None:
        self._failure = PrepError("the work has been stopped")
        if self._connection:
            self._connection.close()
        self._local.close()

    def _connect(self) -> Connection:
        """Connect and check the workers, only once, also if that fails."""
        with self._connecting:
            if not (self._threads or self._failure):
                try:
                    self._connection = Connection(self._settings, self._note)
                    self._threads = self._connection.start()
                except PrepError as error:
                    self._failure = error
            if self._failure:
                raise self._failure
            assert self._connection
            return self._connection

    def _call(self, bundle: StageBundle | None, function: Any, *arguments: Any) -> Any:
        """Call a function on any worker, in the process that has loaded `bundle`, if given."""
        call = pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
        connection, deaths, failed_setups = self._connect(), 0, 0
        while failed_setups < _MAX_FAILED_SETUPS:
            lost = len(connection.lost)
            try:
                return pickle.loads(connection.submit("run", bundle and bundle.token, call))
            except WorkerDiedError:  # It may only be that its machine is being shut down.
                if (deaths := deaths + 1) == _MAX_DEATHS:
                    raise
            except WorkerNotReadyError as not_ready:
                # Dask may have moved the call from a worker that it killed to that one's successor.
                connection.threads()
                if (deaths := deaths + (len(connection.lost) > lost)) == _MAX_DEATHS:
                    raise workers_died() from None
                try:
                    self._set_up(not_ready.args[0], bundle)
                except WorkerNotReadyError:
                    failed_setups += 1
        advice = "See their logs. If they run out of memory, give them more."
        raise PrepError("the cluster's workers keep going away as prep starts on them", advice)

    def _set_up(self, worker: str, bundle: StageBundle | None) -> None:
        """Prepare a worker that a task has found unready, such as one that has just joined."""
        call = partial(self._connect().call_worker, worker)
        with self._setting_up[worker]:
            self._connect().init_workers(worker)
            if bundle is None or (missing := call("missing_files", bundle)) is None:
                return
            for path in missing:
                with open(open_source(path), "rb") as file:
                    call("store", bundle.token, path, file.read(_UPLOAD_BYTES))
                    while data := file.read(_UPLOAD_BYTES):
                        call("store", bundle.token, path, data)
            self.gpu = call("load", bundle) or self.gpu
