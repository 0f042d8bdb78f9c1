"""A small source, brought up to date from start to end in whichever process is free.

Its lock, its files and its first few blocks are most of the work, and would all wait for one GIL.
"""

from dataclasses import dataclass, field, replace
from functools import cache

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.observer import Observer, Summary
from prep_cli.cache.manifest import Inputs
from prep_cli.executors.executor import Executor
from prep_cli.executors.worker import WorkerDiedError
from prep_cli.stages.settings import Settings
from preprocessors.errors import PrepError

_MOST_BYTES = 8 << 20
"""It shows no progress until it is done."""


def can_go_whole(cached: CachedSource, size: int) -> bool:
    if cached.reference or size > _MOST_BYTES:
        return False
    return all(
        stage.is_quick(cached.settings.device) for stage in cached.settings.pipeline().stages
    )


def run_whole(cached: CachedSource, executor: Executor, *, force: bool) -> Summary:
    """Do as `cached.run` does."""
    try:
        done = executor.call(_run, cached.source, replace(cached.settings, jobs=1), force)
    except WorkerDiedError as error:
        from prep_cli.cache.clean import sweep

        for location in cached.locations:
            sweep(location)
        raise PrepError(f"{cached.source}: {error.message}", error.advice) from None
    for method, message in done.said:
        getattr(cached.observer, method)(message)
    assert done.summary
    cached.summary, cached.inputs = done.summary, done.inputs
    return done.summary


@dataclass
class _Done(Observer):
    summary: Summary | None = None
    inputs: Inputs = field(default_factory=dict)
    said: list[tuple[str, str]] = field(default_factory=list)

    def note(self, message: str) -> None:
        self.said.append(("note", message))

    def detail(self, message: str) -> None:
        self.said.append(("detail", message))


def _run(source: str, settings: Settings, force: bool) -> _Done:
    done = _Done()
    cached = CachedSource(source, settings, done, executor=_own_executor())
    done.summary, done.inputs = cached.run(force=force)[0], cached.inputs
    return done


@cache
def _own_executor() -> Executor:
    """It keeps the built-ins loaded from one source to the next."""
    return Executor(1, Observer().note, shared=True)
