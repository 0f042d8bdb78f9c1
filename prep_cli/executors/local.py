"""The executor for this machine. It imports numpy only once it is given a stage."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from prep_cli.executors.executor import Executor
from prep_cli.executors.process_pool import ProcessPool, WorkerGroup

if TYPE_CHECKING:
    from prep_cli.executors.worker import Arguments, Result
    from prep_cli.stages.file_tracing import FileAccesses
    from prep_cli.stages.handle import StageHandle
    from prep_cli.stages.loaded import StageInfo
    from prep_cli.stages.results import StageResult
    from preprocessors.block import Block


class LocalExecutor(Executor):
    """An executor that uses this process and a pool of workers, which start as they are needed."""

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self.pool = ProcessPool(cores)

    @property
    def cores(self) -> int:
        return self._cores

    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        return self.pool.call(function, *arguments)

    def can_inline(self, handle: StageHandle) -> bool:
        return (
            handle.stage.is_built_in if handle.fitting else handle.stage.can_inline(handle.device)
        )

    def load_stage(self, handle: StageHandle) -> tuple[StageInfo, FileAccesses]:
        from prep_cli.stages.loaded import LoadedStage

        return self.call_stage(handle, LoadedStage.describe)

    def run_stage(self, handle: StageHandle, block: Block) -> StageResult:
        from prep_cli.stages.loaded import LoadedStage

        return self.call_stage(handle, LoadedStage.process, block)

    def call_stage(
        self, handle: StageHandle, method: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Call a method of the loaded stage. One caller at a time always gets the same process."""
        from prep_cli.stages.handle import call_stage, load_stage

        if not handle.in_workers:
            return call_stage(handle, method, *arguments)
        group = WorkerGroup(
            handle.token, handle.stage.name, partial(load_stage, handle, handle.pickled)
        )
        return self.pool.call_in(group, partial(call_stage, handle, method, *arguments))

    def unload_stage(self, handle: StageHandle) -> None:
        handle.unload()  # No import here: Python may be shutting down.
        self.pool.close_group(handle.token)

    def expect(self, size: int, module: str) -> None:
        self.pool.expect(size, module)

    def require_gpu(self) -> None:
        from preprocessors.device import open_gpu

        open_gpu()

    def close(self) -> None:
        self.pool.close()
