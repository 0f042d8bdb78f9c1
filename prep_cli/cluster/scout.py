"""A preprocessor on the client, which shows what the workers will need."""

from prep_cli.cluster import lookout
from prep_cli.cluster.lookout import Sights
from prep_cli.pipeline.stage import Stage
from prep_cli.runner import hosted
from prep_cli.runner.engine import Ready
from prep_cli.runner.hosts import Workers


def _start(stage: Stage, device: str, packed: bytes | None, counting: bool) -> Ready:
    if stage.plugin:
        lookout.install()
    return hosted.start(stage, device, packed, counting)


class Scout(Workers):
    """For one caller at a time, so that it has one process."""

    _start = staticmethod(_start)

    def sights(self) -> Sights:
        with self._worker() as (worker, _):
            return worker.call(lookout.sights)
