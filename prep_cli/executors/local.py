"""The executor for this machine."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from prep_cli.executors.executor import Executor
from prep_cli.executors.process_pool import ProcessPool, WorkerGroup

if TYPE_CHECKING:
    from prep_cli.executors.worker import Result
    from prep_cli.stages.handle import StageHandle


class LocalExecutor(ProcessPool, Executor):
    """An executor that uses this process and a pool of workers, which start as they are needed."""

    @property
    def cores(self) -> int:
        return self._cores

    def can_inline(self, handle: StageHandle) -> bool:
        stage = handle.stage
        return stage.is_built_in if handle.fitting else stage.can_inline(handle.device)

    def call_stage(
        self, handle: StageHandle, method: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Call a method of the loaded stage. One caller at a time always gets the same process."""
        if not handle.in_workers:
            return handle.call(method, *arguments)
        group = WorkerGroup(handle.token, handle.stage.name, partial(handle.load, handle.pickled))
        return self.call_in(group, partial(handle.call, method, *arguments))

    def unload_stage(self, handle: StageHandle) -> None:
        handle.unload()
        self.close_group(handle.token)

    def require_gpu(self) -> None:
        from preprocessors.device import open_gpu

        open_gpu()
