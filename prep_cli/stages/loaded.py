"""A loaded stage, which calls its preprocessor, and the handle that loads it in any process."""

import copy
import json
import os
import pickle
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import islice
from operator import index
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from prep_cli.sources.source import (
    Source,
    Table,
    reading_format,
    require_table_format,
    table_format,
    unreadable,
)
from prep_cli.stages.adapters import Items, Output, Rows, StageResult, adapter_for
from prep_cli.stages.plugins import describe_failure, import_plugin, make_preprocessor, package_path
from prep_cli.stages.registry import Description, describe, thresholds_of
from prep_cli.stages.stage import FilterInfo, LineError, Stage, declared_files, kinds_of, stage_of
from prep_cli.stages.tracing import FileAccesses, FileAccessTracer, trace_worker
from prep_cli.system.paths import shortest
from preprocessors.block import Block
from preprocessors.contract import (
    ComparingFilter,
    Encoder,
    Filter,
    Preprocessor,
    RowFilter,
    Stateful,
)
from preprocessors.device import ArrayModule, NoGpuError, gpu_name, open_gpu
from preprocessors.errors import PrepError, UsageError
from preprocessors.helpers.escapes import Unescaped
from preprocessors.marked import MarkedBlock

FORMAT = "corpus-prep state"
VERSION = 1


def state_path(instance: Stateful) -> str:
    path = getattr(instance, "state", None)
    if not (isinstance(path, str | os.PathLike) and os.path.basename(path)):
        advice = "Take an option `state`, and keep that path as self.state."
        raise PrepError(f"{type(instance).__name__} is Stateful, but names no state file", advice)
    return os.fspath(path)


def dump_state(instance: Stateful, state: Any) -> bytes:
    fields = {"format": FORMAT, "version": VERSION, "preprocessor": type(instance).__name__}
    try:
        text = json.dumps(fields | {"state": state}, ensure_ascii=False, allow_nan=False, indent=1)
        return f"{text}\n".encode()
    except (TypeError, ValueError) as error:
        advice = "Use what JSON has: lists, dicts, strings, finite numbers, booleans and None."
        raise PrepError(f"its state cannot be stored: {error}", advice) from None


def read_state(instance: Stateful, name: str) -> Any:
    """Return the state, from a file that this kind of preprocessor wrote."""
    path = shortest(state_path(instance))
    try:
        with open(path, "rb") as file:
            fields = json.load(file)
    except FileNotFoundError:
        advice = "Run `prep fit SOURCE` with the same preprocessors first."
        raise PrepError(f"{path}: no such file, so {name} has not been fitted", advice) from None
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, RecursionError) as error:
        advice = "Move it away, and run `prep fit`."
        message = f"{path}: state file is truncated or not valid JSON: {error}"
        raise PrepError(message, advice) from None
    match fields:
        case {"format": format, "version": int(version)} if format == FORMAT and version > VERSION:
            raise PrepError(f"{path}: a newer prep wrote it, in version {version}", "Upgrade prep.")
        case {"format": str(format), "preprocessor": owner, "state": state} if format == FORMAT:
            if owner == type(instance).__name__:
                return state
            raise PrepError(f"{path} is the state of {owner}, not of {name}", "Name another file.")
    raise PrepError(f"{path}: prep did not write it", "Name another state file, or move it away.")


_SLICE_SECONDS = 0.5
"""A call returns after about this long, so that work is saved, shown and shared between cores."""

_BATCH_SECONDS = 1.0
_MAX_RUN, _QUICK_SECONDS = 16, 0.001
"""Reading the clock after every line would take as long as a trivial plugin does."""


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
    screens: bool = False
    """Whether it is to see each new block whole, before any of its lines is processed."""
    warning: str | None = None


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
        xp, no_gpu = _choose_device(device, "never" if instance.needs_cpu else type(instance).gpu)
        object.__setattr__(instance, "xp", xp)  # It may be a frozen dataclass.
        if isinstance(instance, ComparingFilter):
            instance.read_items = _read_items
        self._trace_declared_files()
        with loading(self._name), self._tracing():
            _load_with_state(instance, self._name)
            ids = _special_ids(instance) if isinstance(instance, Encoder) else {}
        self.info = StageInfo(
            kind.name,
            revision=type(instance).revision(instance),
            gpu=None if xp is np else gpu_name(xp),
            no_gpu=no_gpu,
            joins_blocks=xp is not np and kind.gives_spans and adapter.takes_blocks,
            ids=ids,
            filter=_filter_info(instance) if isinstance(instance, Filter) else None,
            screens=type(instance).screen is not Preprocessor.screen,
            warning=instance.warning if isinstance(instance, ComparingFilter) else None,
        )

    def describe(self) -> tuple[StageInfo, FileAccesses]:
        """Return what loading has shown, and the files that it used."""
        return self.info, self._take_accesses()

    def process(self, block: Block) -> StageResult[Rows]:
        """Process at least one line of a block, and as many as one time slice allows."""
        adapter = self._adapter
        if adapter.takes_blocks:
            return self._call_once(adapter.call_block, block)
        began, lines = perf_counter(), block.lines
        done: list[Any] = []
        with self._working(done):
            for results in self._batches(lines) if adapter.takes_batches else self._runs(lines):
                done += results
                if perf_counter() - began > _SLICE_SECONDS:
                    break
            rows = adapter.collect(block, done)
        return StageResult(len(done), rows, perf_counter() - began, self._take_accesses())

    def screen(self, block: Block) -> StageResult[str | None]:
        """Return the preprocessor's warning about a whole block, which it may also refuse."""
        with self._working():
            warning = self._preprocessor.screen(Unescaped(block).block.lines)
        return StageResult(len(block), warning, 0.0)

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
            stopped = error.__cause__  # A generator turns a StopIteration into a RuntimeError.
            what, advice = describe_failure(stopped if type(stopped) is StopIteration else error)
            line = error.index if isinstance(error, LineError) else len(done)
            cause = error.__cause__ or error
            raise LineError(f"{self._name} failed: {what}", advice, line) from cause

    def _runs(self, lines: list[str]) -> Iterator[Iterable[Any]]:
        """Yield the results lazily, in runs that are longer while the lines prove quick."""
        results, left, size = self._adapter.call_lines(lines), len(lines), 1
        while left > 0:
            began = perf_counter()
            yield islice(results, size)
            left -= size
            size = min(2 * size, _MAX_RUN) if perf_counter() - began < _QUICK_SECONDS else 1

    def _batches(self, lines: list[str]) -> Iterator[list[Any]]:
        """Yield the results of one batch after another, each sized to take `_BATCH_SECONDS`."""
        call, left = self._adapter.call_batch, range(len(lines))
        while batch := left[: self._batch_size]:
            began, left = perf_counter(), left[len(batch) :]
            results = _locating_failure(lambda part: call(lines[part.start : part.stop]), batch)
            seconds = max(perf_counter() - began, 1e-6)
            if len(batch) == self._batch_size or seconds > _BATCH_SECONDS:
                fitting = int(len(batch) * _BATCH_SECONDS / seconds)
                self._batch_size = max(1, min(fitting, 4 * len(batch)))
            yield results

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


def _filter_info(instance: Filter) -> FilterInfo:
    info = FilterInfo(thresholds_of(instance))
    if isinstance(instance, ComparingFilter):
        against = instance.against and shortest(instance.against)
        info = FilterInfo(info.thresholds, instance.sees, instance.similarity, against)
    has_fields = isinstance(instance, RowFilter) and instance.fields
    return info._replace(sees="fields") if has_fields else info


def _read_items(path: str, field: str | None) -> tuple[Block, bool]:
    format = reading_format(require_table_format(path) if field else table_format(path))
    table = Table((field,) if field else (), format) if format else None
    blocks = Source(path, table=table).reader()
    return Block(b"".join(block.without_prompts(block.data) for block in blocks)), table is not None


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


class Fitter(LoadedStage):
    """A loaded stage that learns its state: `count` blocks, `merge` the counts, `finish`."""

    _preprocessor: Any
    _counts: Any = None

    def load(self, device: str) -> None:
        """Get ready to count. The preprocessor's own `load` would need the state."""
        self._trace_declared_files()
        self.info = StageInfo(self._adapter.kind.name)

    def state_file(self) -> str | None:
        """Return the absolute path of the state file, if the preprocessor is stateful."""
        if not isinstance(self._preprocessor, Stateful):
            return None
        return os.path.abspath(state_path(self._preprocessor))

    def check_state(self, needed: bool) -> None:
        """Raise now if the state file is someone else's, or is needed and missing."""
        if needed or os.path.exists(state_path(self._preprocessor)):
            read_state(self._preprocessor, self._name)

    def count(self, block: MarkedBlock) -> StageResult[bytes]:
        """Return a block's counts, pickled, as their classes may be a plugin's own."""
        return self._call_once(lambda part: _pickled(self._preprocessor.count_block(part)), block)

    def merge(self, counts: bytes) -> None:
        """Add what `count` has returned, in any process, to the counts so far."""
        more = pickle.loads(counts)
        with self._working():
            first = self._counts is None
            self._counts = more if first else self._preprocessor.merge(self._counts, more)

    def merged(self) -> bytes:
        """Return the counts so far, for another `Fitter` to merge."""
        return _pickled(self._counts)

    def finish(self, keep: bool) -> tuple[bytes, str]:
        """Return the state file's content, and a short description of it."""
        instance = self._preprocessor
        kept = read_state(instance, self._name) if keep else None
        with self._working():
            state = instance.finish(self._counts, kept)
            return dump_state(instance, state), str(instance.describe(state))


def _pickled(counts: object) -> bytes:
    return pickle.dumps(counts, pickle.HIGHEST_PROTOCOL)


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
            make = Fitter if self.fitting else LoadedStage
            loaded = make(preprocessor, self.stage.name, tracer)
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
        os.chdir(stage.cwd)
        trace_worker()
        tracer = FileAccessTracer.everywhere = FileAccessTracer(package_path(stage.plugin))
        with tracer.this_thread():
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
