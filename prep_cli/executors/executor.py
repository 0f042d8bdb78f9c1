"""Where the work is done: on this machine's cores, unless a subclass sends it elsewhere."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Self

from prep_cli.executors.process_pool import ProcessPool
from prep_cli.executors.worker import Arguments, Result
from prep_cli.stages.stage import Stage

if TYPE_CHECKING:
    from prep_cli.executors.hosts import Host
    from prep_cli.executors.scheduler import StageScheduler


class Executor:
    """Starts nothing until it is given work. Any thread may use it.

    A `shared` one serves several builds, at once or in turn, and keeps their preprocessors loaded.
    """

    gpu: str | None = None
    """The name of a GPU that other machines have used."""

    workers: int | None = None
    """How many a cluster has."""

    def __init__(self, cores: int, note: Callable[[str], None], *, shared: bool = False) -> None:
        self.closed = False
        self._cores = cores
        self._note = note
        self._shared = shared
        self._crew = ProcessPool(cores)
        self._lanes: dict[object, StageScheduler] = {}
        self._turns: threading.Semaphore | None = None
        self._mutex = threading.RLock()
        self._cleanup = ExitStack()
        self._cleanup.callback(self._crew.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Work that is under way fails soon after."""
        self.closed = True
        self._cleanup.close()

    def cores(self, jobs: int | None) -> int:
        """Return how many cores to keep busy, for a source that asks for `jobs`."""
        return jobs or self._cores

    def expect(self, size: int, module: str) -> None:
        """Get ready for calls into a module, on this many more bytes."""
        self._crew.expect(size, module)

    def call(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Run a function of prep's own on any free core."""
        return self._crew.call(function, *args, **kwargs)

    def host(self, stage: Stage, device: str, jobs: int, *, counting: bool = False) -> "Host":
        """Return a place for a preprocessor to run, or to count for `prep fit`. Close it."""
        from prep_cli.executors.hosts import Workers, host_for

        if counting:
            return Workers(stage, "cpu", counting=True)
        return host_for(stage, device, jobs, self._note)

    @contextmanager
    def lane(self, stage: Stage, device: str, jobs: int) -> Iterator["StageScheduler"]:
        """Lend a preprocessor's lane: the last build's, unless a file of it has changed since."""
        from prep_cli.executors.scheduler import StageScheduler

        key = (stage.spec.text, stage.cwd, device, jobs) if stage.spec else object()
        with self._mutex:
            if self.closed:
                raise RuntimeError("the work has been stopped")
            if not ((lane := self._lanes.get(key)) and lane.is_current()):
                self._turns = self._turns or threading.Semaphore(self._width(self.cores(None)))
                host, width = self.host(stage, device, jobs), self._width(jobs)
                lane = self._lanes[key] = StageScheduler(
                    stage, host, width, self._turns, self._note
                )
                self._cleanup.callback(lane.close)
        try:
            yield lane
        finally:
            if not self._shared:  # What a plugin writes as it ends is part of its stamp.
                lane.close()

    def require_gpu(self) -> None:
        from preprocessors.device import open_gpu

        open_gpu()

    def _width(self, cores: int) -> int:
        """Return how many turns of a lane keep that many cores busy."""
        return cores
