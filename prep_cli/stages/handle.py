"""Stage handles, and each process's cache of the stages that it has loaded."""

import copy
import os
import pickle
import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from prep_cli.stages.file_tracing import FileAccessTracer
from prep_cli.stages.fitter import Fitter
from prep_cli.stages.loaded import LoadedStage, loading
from prep_cli.stages.plugins import import_plugin, make_preprocessor, package_path
from prep_cli.stages.registry import Description, describe
from prep_cli.stages.stage import Stage, stage_of
from preprocessors.contract import Preprocessor

Result = TypeVar("Result")

_loaded: dict[str, LoadedStage] = {}
"""By the token of their handle."""


@dataclass(frozen=True)
class StageHandle:
    """A small reference to a stage. Any process that gets one can load the stage, once."""

    stage: Stage
    device: str = "cpu"
    fitting: bool = False
    """Whether it is loaded as a `Fitter`."""
    in_workers: bool = False
    """Whether it runs in worker processes of its own, and not in the calling process."""
    pickled: bytes | None = None
    """An object from Python that has moved to workers. Each is sent these bytes only once."""
    token: str = field(default_factory=lambda: os.urandom(8).hex())

    def __reduce__(self) -> tuple[Any, ...]:
        stage = replace(self.stage, instance=None)
        return StageHandle, (stage, self.device, self.fitting, self.in_workers, None, self.token)

    def call(self, method: Callable[..., Result], *arguments: Any) -> Result:
        """Call a method of `LoadedStage` on the stage in this process, loading it if need be."""
        self.load()
        return method(_loaded[self.token], *arguments)

    def load(self, pickled: bytes | None = None) -> None:
        """Load the stage in this process, unless that has been done."""
        if self.token not in _loaded:
            with loading(self.stage.name):
                preprocessor, tracer = _instantiate(self.stage, pickled)
            loaded = (Fitter if self.fitting else LoadedStage)(
                preprocessor, self.stage.name, tracer
            )
            loaded.load(self.device)
            _loaded[self.token] = loaded

    def unload(self) -> None:
        """Forget the loaded stage in this process."""
        _loaded.pop(self.token, None)


def describe_plugin(stage: Stage) -> Description:
    """Import a plugin, and return its docstring and options. For workers only."""
    assert stage.plugin
    with loading(stage.name):
        found = import_plugin(stage.plugin, stage.name)
        return describe(found if isinstance(found, type) else type(found))


def pack_object(value: object, files: Collection[str]) -> bytes:
    """Pickle an object so that a worker gets exactly the code that is in memory.

    Modules from `files` go by value: a worker that imported them might find them edited.
    """
    import cloudpickle

    with ExitStack() as stack:
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            is_listed = isinstance(file, str) and os.path.abspath(file) in files
            if is_listed and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(value))


def _instantiate(
    stage: Stage, pickled: bytes | None
) -> tuple[Preprocessor, FileAccessTracer | None]:
    """Return a stage's preprocessor, and for a user's code, a tracer of the files that it reads."""
    if stage.plugin and stage.spec:
        from prep_cli.stages import environment

        os.chdir(stage.cwd)
        environment.watch(package_path(stage.plugin))
        tracer = FileAccessTracer.everywhere = FileAccessTracer(package_path(stage.plugin))
        return make_preprocessor(stage.plugin, stage.name, stage.spec.options), tracer
    if pickled:
        os.chdir(stage.cwd)
        instance = pickle.loads(pickled)
        tracer = FileAccessTracer.everywhere = FileAccessTracer()
        return instance, tracer
    if stage.spec and stage.instance is None:  # A built-in whose handle came from another process.
        stage = stage_of(stage.spec, stage.cwd)
    assert stage.instance is not None
    if stage.spec:
        return stage.instance, None
    # Loading changes an object, and with that its identity. So a copy is loaded.
    return copy.deepcopy(stage.instance) if stage.key else stage.instance, FileAccessTracer()
