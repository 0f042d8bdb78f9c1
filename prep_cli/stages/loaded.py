"""One loaded preprocessor: calls it in turns, times it, and finds the line on which it fails."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from operator import index
from time import perf_counter
from typing import Any

import numpy as np

from prep_cli.stages.adapters import CountingAdapter, LineError, adapter_for
from prep_cli.stages.file_tracing import FileAccesses, FileAccessTracer
from prep_cli.stages.plugins import describe_failure
from prep_cli.stages.stage import declared_files
from prep_cli.stages.state_file import read_state
from preprocessors.block import Block
from preprocessors.contract import (
    Encoder,
    Extractor,
    Kind,
    Preprocessor,
    Rewriter,
    Stateful,
    kind_of,
)
from preprocessors.device import ArrayModule, NoGpuError, gpu_name, open_gpu
from preprocessors.errors import PrepError, UsageError

_TURN_SECONDS = 0.5
"""A call returns after about this long, so that work is saved, shown and shared between cores."""

_BATCH_SECONDS = 1.0


@dataclass(frozen=True)
class StageInfo:
    """What loading has shown."""

    kind: Kind
    gpu: str | None
    no_gpu: str | None
    """Why it is on the CPU, if CuPy is installed and it would have gained from a GPU."""
    whole_blocks: bool
    revision: str | None
    accesses: FileAccesses
    ids: dict[str, int | None]
    """An encoder's `pad_id`, `unknown_id` and `id_count`."""

    @property
    def joins_blocks(self) -> bool:
        """Tell whether it is best given several blocks at once."""
        return self.kind == "extractor" and self.whole_blocks and self.gpu is not None


@dataclass(frozen=True)
class StageResult:
    """The results of the first `line_count` lines of a block."""

    line_count: int
    rows: Any
    """`SpanColumns` from an extractor, pickled counts when counting, and else `Values`."""
    seconds: float
    accesses: FileAccesses


class LoadedStage:
    """One that is `counting` serves `prep fit`, and does not load the preprocessor."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        name: str,
        tracer: FileAccessTracer | None,
        *,
        counting: bool = False,
    ) -> None:
        self._adapter = CountingAdapter(preprocessor) if counting else adapter_for(preprocessor)
        self._name = name
        self._tracer = tracer
        self._whole_blocks = self._adapter.overrides("_block")
        self._batched = self._adapter.overrides("_batch")
        self._batch_size = 8

    def start(self, device: str) -> StageInfo:
        instance, verb = self._adapter.preprocessor, self._adapter.verb
        if isinstance(self._adapter, CountingAdapter):
            self._tracer_declared()
            return StageInfo(kind_of(instance), None, None, True, "", self._accesses(), {})
        if not (self._whole_blocks or self._batched or self._adapter.overrides("")):
            advice = f"Write {verb}(self, text), which is called for each line."
            raise UsageError(f"{self._name} has no {verb} method", advice)
        if sum(isinstance(instance, kind) for kind in (Extractor, Rewriter, Encoder)) > 1:
            raise UsageError(f"{self._name} is of two kinds at once", "Make a class for each.")
        xp, no_gpu = choose_device(device, type(instance).gpu)
        object.__setattr__(instance, "xp", xp)  # It may be a frozen dataclass.
        self._tracer_declared()
        with loading(self._name), self._watched():
            load(instance, self._name)
        gpu, revision = None if xp is np else gpu_name(xp), type(instance).revision(instance)
        names = ("pad_id", "unknown_id", "id_count") if isinstance(instance, Encoder) else ()
        with loading(self._name):
            ids = {
                name: None if (n := getattr(instance, name)) is None else index(n) for name in names
            }
        kind = kind_of(instance)
        return StageInfo(kind, gpu, no_gpu, self._whole_blocks, revision, self._accesses(), ids)

    def process(self, block: Block) -> StageResult:
        """Do at least one line of a block, and as many as one turn allows."""
        began = perf_counter()
        results: list[Any] = []
        try:
            with self._watched():
                if self._whole_blocks:
                    line_count, rows = len(block), self._call_whole(block)
                else:
                    self._call_until(block.lines, results, began + _TURN_SECONDS)
                    line_count, rows = len(results), self._adapter.collect(block, results)
        except (Exception, SystemExit) as error:
            failure = error if isinstance(error, LineError) else _at(len(results), error)
            message = f"{self._name} failed: {failure.message}"
            raise LineError(message, failure.advice, failure.index) from error.__cause__ or error
        return StageResult(line_count, rows, perf_counter() - began, self._accesses())

    def _call_whole(self, block: Block) -> Any:
        def call(part: range) -> Any:
            return self._adapter.whole(block.take(np.arange(part.start, part.stop)))

        return _narrowed(call, range(len(block)))

    def _call_until(self, lines: list[str], results: list[Any], deadline: float) -> None:
        if not self._batched:
            for line in lines:
                results.append(self._adapter.one(line))
                if perf_counter() > deadline:
                    return
        while len(results) < len(lines):
            began, batch = perf_counter(), range(len(lines))[len(results) :][: self._batch_size]
            results += _narrowed(
                lambda part: self._adapter.many(lines[part.start : part.stop]), batch
            )
            self._resize(len(batch), perf_counter() - began)
            if perf_counter() > deadline:
                return

    def _resize(self, lines: int, seconds: float) -> None:
        if lines == self._batch_size or seconds > _BATCH_SECONDS:
            fitting = int(lines * _BATCH_SECONDS / max(seconds, 1e-6))
            self._batch_size = max(1, min(fitting, 4 * lines))

    def _tracer_declared(self) -> None:
        if self._tracer:
            with loading(self._name), self._watched():
                for path in declared_files(self._adapter.preprocessor):
                    self._tracer.note_read(path)

    def _watched(self) -> AbstractContextManager[None]:
        return self._tracer.this_thread() if self._tracer else nullcontext()

    def _accesses(self) -> FileAccesses:
        return self._tracer.take() if self._tracer else FileAccesses()


def load(instance: Preprocessor, name: str) -> None:
    if isinstance(instance, Stateful):
        object.__setattr__(instance, "fitted", read_state(instance, name))
    try:
        type(instance).load(instance)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        if not (
            isinstance(instance, Stateful)
            and type(instance).__module__.startswith("preprocessors.")
        ):
            raise
        raise PrepError(
            f"{instance.state}: the state is damaged: {error!r}", "Fit it again."
        ) from error


def choose_device(device: str, appetite: str) -> tuple[ArrayModule, str | None]:
    """Return the array module, and the reason if a GPU that was wanted does not work."""
    if device == "gpu" and appetite != "never":
        return open_gpu(), None
    if device == "auto" and appetite == "preferred":
        try:
            return open_gpu(), None
        except NoGpuError as error:
            return np, error.message if find_spec("cupy") else None
    return np, None


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Report whatever a preprocessor raises while it is imported, made or loaded."""
    try:
        yield
    except PrepError:
        raise
    except (Exception, SystemExit) as error:
        what, advice = describe_failure(error)
        raise PrepError(f"{name} failed to load: {what}", advice) from error


def _narrowed(call: Callable[[range], Any], lines: range) -> Any:
    """Make the call, and if it raises, find on which line."""
    try:
        return call(lines)
    except LineError:
        raise
    except (Exception, SystemExit) as error:
        raise _at(_bisect(call, lines), error) from error


def _at(line: int, error: BaseException) -> LineError:
    return LineError(*describe_failure(error), line)


def _bisect(call: Callable[[range], object], lines: range) -> int:
    """Return a line on which `call` raises, or the first if no part fails on its own."""
    middle = len(lines) // 2
    for half in (lines[:middle], lines[middle:]) if middle else ():
        try:
            call(half)
        except (Exception, SystemExit):
            return _bisect(call, half)
    return lines.start
