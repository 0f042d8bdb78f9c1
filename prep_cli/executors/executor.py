"""The interface between a build and the processes that do its work."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prep_cli.executors.worker import Arguments, Result
    from prep_cli.stages.handle import StageHandle


class Executor(ABC):
    """A place where tasks and stages run. Any thread may call it, and waits for the result."""

    calls_per_core = 1
    """How many calls of `call_stage` it takes to keep one core busy."""
    is_cluster = False
    shares_storage = False
    """Whether other machines read and write the sources' files by themselves."""
    gpu: str | None = None
    """The name of a GPU that other machines have used."""

    @property
    @abstractmethod
    def cores(self) -> int:
        """How many cores there are to keep busy."""

    @property
    def cluster_size(self) -> int | None:
        """How many workers the cluster has, once it has been used."""
        return None

    @abstractmethod
    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Run a task, which is a function of prep's own, on any free core."""

    @abstractmethod
    def can_inline(self, handle: StageHandle) -> bool:
        """Tell whether a task can load and run this stage by itself, wherever it is."""

    @abstractmethod
    def call_stage(
        self, handle: StageHandle, method: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Do `handle.call` where the stage runs. The first call must be of `describe`."""

    @abstractmethod
    def unload_stage(self, handle: StageHandle) -> None:
        """Free a stage, and end its processes."""

    @abstractmethod
    def expect(self, size: int, module: str) -> None:
        """Get ready for tasks from a module, on this many more bytes."""

    @abstractmethod
    def require_gpu(self) -> None:
        """Raise if `--device gpu` cannot be met, though no stage has asked for the GPU."""

    @abstractmethod
    def close(self) -> None:
        """End all processes. Calls that are under way fail soon after."""
