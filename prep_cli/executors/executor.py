"""The executor for this machine, which keeps stages loaded and shares the cores between them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from prep_cli.executors.pool import Arguments, ProcessPool, Result, WorkerGroup
from prep_cli.stages.stage import Stage
from prep_cli.system.process import usable_cores

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

    from prep_cli.stages.loaded import StageHandle


class Executor(ProcessPool):
    """The place where tasks and stages run. Any thread may call it, and waits for the result.

    It uses this process and the pool's workers. A cluster's executor extends it. A `shared` one
    serves several builds, at once or in turn, and keeps their stages loaded.
    """

    calls_per_core = 1
    """How many calls of `call_stage` it takes to keep one core busy."""
    is_cluster = False
    cluster_size: int | None = None
    """How many workers the cluster has, once it has been used."""
    gpu: str | None = None
    """The name of a GPU that other machines have used."""

    def __init__(
        self, cores: int, note: Callable[[str], None] = lambda _: None, *, shared: bool = False
    ) -> None:
        super().__init__(cores)
        self.note = note
        self.is_shared = shared
        self.runners: dict[object, Any] = {}
        """The `StageRunner`s that `open_runner` has made, under the `runners_mutex`."""
        self.runners_mutex = threading.Lock()
        self.cleanup = ExitStack()
        self.cleanup.callback(super().close)
        # A task waits for the GIL between its C calls, so two tasks share each core. If -j leaves
        # cores free, the second task would take one of those, and so there is only one.
        has_all_cores = self.is_cluster or cores >= usable_cores()
        self._free_cores = threading.Semaphore(2 * usable_cores() if has_all_cores else cores)

    @property
    def cores(self) -> int:
        """How many cores there are to keep busy."""
        return self._cores

    @cached_property
    def threads(self) -> ThreadPoolExecutor:
        """The threads on which the time slices of all stages wait for `call_stage`."""
        from concurrent.futures import ThreadPoolExecutor

        threads = ThreadPoolExecutor(self.cores * self.calls_per_core)
        self.cleanup.callback(threads.shutdown, wait=False, cancel_futures=True)
        return threads

    def close(self) -> None:
        """Unload every stage and end all processes. Work that is under way fails soon after."""
        self.closed = True
        self.cleanup.close()

    def call_here(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Run a task that seldom holds the GIL on the calling thread, once a core is free."""
        with self._free_cores:
            self.check_open()
            return function(*arguments)

    def can_inline(self, handle: StageHandle) -> bool:
        """Tell whether a task can load and run this stage by itself, wherever it is."""
        stage = handle.stage
        return stage.is_built_in if handle.fitting else stage.can_inline(handle.device)

    def call_stage(
        self, handle: StageHandle, method: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Do `handle.call` where the stage runs. The first call must be of `describe`.

        One caller at a time always gets the same process.
        """
        if not handle.in_workers:
            return handle.call(method, *arguments)
        group = WorkerGroup(handle.token, handle.stage.name, partial(handle.load, handle.pickled))
        return self.call_in(group, partial(handle.call, method, *arguments))

    def unload_stage(self, handle: StageHandle) -> None:
        """Free a stage, and end its processes on this machine."""
        handle.unload()
        self.close_group(handle.token)


class SerialStage:
    """A stage for one caller, outside any build: in this process, or for a plugin, in a worker."""

    def __init__(self, stage: Stage, device: str = "cpu", *, fitting: bool = False) -> None:
        from prep_cli.stages.loaded import StageHandle

        self._handle = StageHandle(stage, device, fitting, in_workers=stage.plugin is not None)
        self._executor = Executor(1)
        self._process_id = os.getpid()

    def call(self, method: Callable[..., Result], *arguments: Any) -> Result:
        """Call a method of its `LoadedStage`, or if it is `fitting`, of its `Fitter`."""
        return self._executor.call_stage(self._handle, method, *arguments)

    def close(self) -> None:
        if os.getpid() == self._process_id:  # A forked child must leave its parent's worker alone.
            self._executor.unload_stage(self._handle)


def require_gpu() -> None:
    """Raise if this process cannot open a GPU."""
    from preprocessors.device import open_gpu

    open_gpu()
