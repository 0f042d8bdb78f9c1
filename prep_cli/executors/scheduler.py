"""The scheduler: keeps an executor's stages loaded, and shares its cores between them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from prep_cli.executors.local import LocalExecutor
from prep_cli.stages.stage import Stage
from prep_cli.system.process import usable_cores

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

    from prep_cli.executors.local import Arguments, Result
    from prep_cli.executors.stage_runner import StageRunner


class Scheduler(ExitStack):
    """The owner of an executor and of the stages that run on it. Any thread may use it.

    A `shared` one serves several builds, at once or in turn, and keeps their stages loaded.
    """

    def __init__(
        self, executor: LocalExecutor, note: Callable[[str], None], *, shared: bool = False
    ) -> None:
        super().__init__()
        self.executor = executor
        self.closed = False
        self._note = note
        self._shared = shared
        self._runners: dict[object, StageRunner] = {}
        self._mutex = threading.Lock()
        # A task waits for the GIL between its C calls, so two tasks share each core. If -j leaves
        # cores free, the second task would take one of those, and so there is only one.
        has_all_cores = executor.is_cluster or executor.cores >= usable_cores()
        self._free_cores = threading.Semaphore(
            2 * usable_cores() if has_all_cores else executor.cores
        )
        self.callback(executor.close)

    def __exit__(self, *error: Any) -> None:
        """Unload every stage and close the executor. Work that is under way fails soon after."""
        self.closed = True
        super().__exit__(*error)

    def check_open(self) -> None:
        if self.closed:
            raise RuntimeError("the work has been stopped")

    def call_here(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Run a task that seldom holds the GIL on the calling thread, once a core is free."""
        with self._free_cores:
            self.check_open()
            return function(*arguments)

    @contextmanager
    def runner(
        self, stage: Stage, device: str, cores: int, *, fitting: bool = False
    ) -> Iterator[StageRunner]:
        """Provide a stage's runner: the last build's, unless one of its files has changed since."""
        from prep_cli.executors.stage_runner import StageRunner
        from prep_cli.stages.loaded import StageHandle

        is_shared = self._shared and stage.spec and not fitting
        key = (stage.spec.text, stage.cwd, device, cores) if is_shared and stage.spec else object()
        with self._mutex:
            self.check_open()
            if not ((runner := self._runners.get(key)) and runner.is_current()):
                handle = StageHandle(stage, device, fitting)
                runner = StageRunner(handle, cores, self.executor, self._threads, self._note)
                self._runners[key] = runner
                self.callback(runner.close)
        try:
            yield runner
        finally:
            if not is_shared:  # What a plugin writes as it ends is part of its fingerprint.
                runner.close()

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        """The threads on which the time slices of all stages wait for the executor."""
        from concurrent.futures import ThreadPoolExecutor

        threads = ThreadPoolExecutor(self.executor.cores * self.executor.calls_per_core)
        self.callback(threads.shutdown, wait=False, cancel_futures=True)
        return threads
