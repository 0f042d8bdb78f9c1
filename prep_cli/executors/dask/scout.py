"""A preprocessor on the client, which shows what the workers will need."""

from prep_cli.executors import hosted
from prep_cli.executors.dask import path_tracing
from prep_cli.executors.dask.path_tracing import PathLookups
from prep_cli.executors.hosts import Workers
from prep_cli.stages.loaded import StageInfo
from prep_cli.stages.stage import Stage


def _start(stage: Stage, device: str, packed: bytes | None, counting: bool) -> StageInfo:
    if stage.plugin:
        path_tracing.install()
    return hosted.start(stage, device, packed, counting)


class Scout(Workers):
    """For one caller at a time, so that it has one process."""

    _start = staticmethod(_start)

    def lookups(self) -> PathLookups:
        with self._worker() as (worker, _):
            return worker.call(path_tracing.lookups)
