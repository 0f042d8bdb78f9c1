"""A loaded stage: calls its preprocessor, times it, and finds the line on which it fails."""

from collections.abc import Callable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.util import find_spec
from operator import index
from time import perf_counter
from typing import Any

import numpy as np

from prep_cli.stages.adapters import adapter_for
from prep_cli.stages.file_tracing import FileAccesses, FileAccessTracer
from prep_cli.stages.kinds import FilterInfo, kinds_of
from prep_cli.stages.line_error import LineError
from prep_cli.stages.plugins import describe_failure
from prep_cli.stages.results import Items, Output, Rows, StageResult
from prep_cli.stages.stage import declared_files
from prep_cli.stages.state_file import read_state
from prep_cli.stages.thresholds import thresholds_of
from preprocessors.block import Block
from preprocessors.contract import ComparingFilter, Encoder, Filter, Preprocessor, Stateful
from preprocessors.device import ArrayModule, NoGpuError, gpu_name, open_gpu
from preprocessors.errors import PrepError, UsageError

_SLICE_SECONDS = 0.5
"""A call returns after about this long, so that work is saved, shown and shared between cores."""

_BATCH_SECONDS = 1.0


@dataclass(frozen=True)
class StageInfo:
    """The facts about a stage that are known only once it has been loaded."""

    kind: str
    revision: str | None = ""
    gpu: str | None = None
    """The name of its GPU, if it uses one."""
    no_gpu: str | None = None
    """Why it is on the CPU, if CuPy is installed and it would have gained from a GPU."""
    joins_blocks: bool = False
    """Whether it is best given several blocks at once, as a GPU is."""
    ids: dict[str, int | None] = field(default_factory=dict)
    """An encoder's `pad_id`, `unknown_id`, `end_id` and `id_count`."""
    filter: FilterInfo | None = None


class LoadedStage:
    """A stage's preprocessor, in the process that runs it."""

    info: StageInfo
    """Set by `load`."""

    def __init__(
        self, preprocessor: Preprocessor, name: str, tracer: FileAccessTracer | None = None
    ) -> None:
        self._preprocessor = preprocessor
        self._adapter = adapter_for(preprocessor)
        self._name = name
        self._tracer = tracer
        self._batch_size = 8

    def load(self, device: str) -> None:
        """Check the preprocessor, give it its device and state, and call its own `load`."""
        instance, adapter = self._preprocessor, self._adapter
        kind, *other_kinds = kinds_of(instance)
        if other_kinds:
            raise UsageError(f"{self._name} is of two kinds at once", "Make a class for each.")
        adapter.check_methods(self._name)
        xp, no_gpu = _choose_device(device, type(instance).gpu)
        object.__setattr__(instance, "xp", xp)  # It may be a frozen dataclass.
        self._trace_declared_files()
        with loading(self._name), self._tracing():
            _load_with_state(instance, self._name)
        gpu = None if xp is np else gpu_name(xp)
        joins_blocks = bool(gpu) and kind.gives_spans and adapter.takes_blocks
        with loading(self._name):
            ids = _special_ids(instance) if isinstance(instance, Encoder) else {}
        revision = type(instance).revision(instance)
        self.info = StageInfo(
            kind.name, revision, gpu, no_gpu, joins_blocks, ids, _filter_info(instance)
        )

    def describe(self) -> tuple[StageInfo, FileAccesses]:
        """Return what loading has shown, and the files that it used."""
        return self.info, self._take_accesses()

    def process(self, block: Block) -> StageResult[Rows]:
        """Process at least one line of a block, and as many as one time slice allows."""
        if self._adapter.takes_blocks:
            return self._call_once(self._adapter.call_block, block)
        began = perf_counter()
        done: list[Any] = []
        with self._working(done):
            self._call_until(block.lines, done, began + _SLICE_SECONDS)
            rows = self._adapter.collect(block, done)
            scripts = self._preprocessor.count_unknown_scripts(block.lines[: len(done)])
        return StageResult(len(done), rows, perf_counter() - began, self._take_accesses(), scripts)

    def judge(self, items: Items) -> StageResult[bytes]:
        """Return a filter's verdicts on its scores, or an allowlist's on the text of spans."""
        return self._call_once(self._adapter.judge, items)

    def _call_once(self, method: Callable[[Any], Output], items: Items) -> StageResult[Output]:
        """Give all the items to one call."""
        began = perf_counter()
        with self._working():
            output = _locating_failure(
                lambda part: method(items.take(np.arange(part.start, part.stop))), range(len(items))
            )
        return StageResult(len(items), output, perf_counter() - began, self._take_accesses())

    @contextmanager
    def _working(self, done: Sized = ()) -> Iterator[None]:
        """Trace the preprocessor. A failure that names no line is on the first that is not done."""
        try:
            with self._tracing():
                yield
        except (Exception, SystemExit) as error:
            what, advice = describe_failure(error)
            line = error.index if isinstance(error, LineError) else len(done)
            cause = error.__cause__ or error
            raise LineError(f"{self._name} failed: {what}", advice, line) from cause

    def _call_until(self, lines: list[str], results: list[Any], deadline: float) -> None:
        """Add the result of each line to `results`, until they end or the time is up."""
        if not self._adapter.takes_batches:
            for line in lines:
                results.append(self._adapter.call_line(line))
                if perf_counter() > deadline:
                    break
            return

        def call(part: range) -> Any:
            return self._adapter.call_batch(lines[part.start : part.stop])

        while len(results) < len(lines):
            began, batch = perf_counter(), range(len(lines))[len(results) :][: self._batch_size]
            results += _locating_failure(call, batch)
            self._resize_batches(len(batch), perf_counter() - began)
            if perf_counter() > deadline:
                return

    def _resize_batches(self, lines: int, seconds: float) -> None:
        if lines == self._batch_size or seconds > _BATCH_SECONDS:
            fitting = int(lines * _BATCH_SECONDS / max(seconds, 1e-6))
            self._batch_size = max(1, min(fitting, 4 * lines))

    def _trace_declared_files(self) -> None:
        if self._tracer:
            with loading(self._name), self._tracing():
                for path in declared_files(self._preprocessor):
                    self._tracer.note_read(path)

    def _tracing(self) -> AbstractContextManager[None]:
        return self._tracer.this_thread() if self._tracer else nullcontext()

    def _take_accesses(self) -> FileAccesses:
        return self._tracer.take() if self._tracer else FileAccesses()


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


def _load_with_state(instance: Preprocessor, name: str) -> None:
    if not isinstance(instance, Stateful):
        type(instance).load(instance)
        return
    object.__setattr__(instance, "fitted", read_state(instance, name))
    try:
        type(instance).load(instance)
    except type(instance).state_errors as error:
        message = f"{instance.state}: the state is damaged: {error!r}"
        raise PrepError(message, "Fit it again.") from error


def _special_ids(encoder: Encoder) -> dict[str, int | None]:
    ids = {name: getattr(encoder, name) for name in ("pad_id", "unknown_id", "end_id", "id_count")}
    return {name: None if number is None else index(number) for name, number in ids.items()}


def _filter_info(instance: Preprocessor) -> FilterInfo | None:
    if isinstance(instance, ComparingFilter):
        return FilterInfo(thresholds_of(instance), instance.sees, instance.similarity)
    return FilterInfo(thresholds_of(instance)) if isinstance(instance, Filter) else None


def _choose_device(device: str, preference: str) -> tuple[ArrayModule, str | None]:
    """Return the array module, and the reason if a GPU that was wanted does not work."""
    if device == "gpu" and preference != "never":
        return open_gpu(), None
    if device == "auto" and preference == "preferred":
        try:
            return open_gpu(), None
        except NoGpuError as error:
            return np, error.message if find_spec("cupy") else None
    return np, None


def _locating_failure(call: Callable[[range], Output], lines: range) -> Output:
    """Make the call, and if it raises, find on which line."""
    try:
        return call(lines)
    except LineError:
        raise
    except (Exception, SystemExit) as error:
        raise LineError(*describe_failure(error), _bisect(call, lines)) from error


def _bisect(call: Callable[[range], object], lines: range) -> int:
    """Return a line on which `call` raises, or the first if no part fails on its own."""
    if middle := len(lines) // 2:
        for half in lines[:middle], lines[middle:]:
            try:
                call(half)
            except (Exception, SystemExit):
                return _bisect(call, half)
    return lines.start
