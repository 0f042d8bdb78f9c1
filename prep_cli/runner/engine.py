"""One loaded extractor: calls it, times it, and checks what it returns."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib.util import find_spec
from operator import index
from time import perf_counter

import numpy as np

from prep_cli.pipeline.plugins import describe_failure
from prep_cli.pipeline.stage import declared_files
from prep_cli.pipeline.watch import Accesses, Watch
from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.contract import Extractor, Span
from preprocessors.device import ArrayModule, NoGpuError, gpu_name, open_gpu
from preprocessors.errors import PrepError, UsageError
from preprocessors.labels import LABEL, LABEL_RULE

_TURN_SECONDS = 0.5
"""A call returns after about this long, so that work is saved, shown and shared between cores."""

_BATCH_SECONDS = 1.0


class LineError(PrepError):
    """An extractor failed on the line at `index` of the block that it was given."""

    def __init__(self, message: str, advice: str, index: int = 0) -> None:
        super().__init__(message, advice)
        self.index = index

    @staticmethod
    @contextmanager
    def among(lines: Integers) -> Iterator[None]:
        """Where an extractor is given only these lines of a block, count within the block."""
        try:
            yield
        except LineError as error:
            error.index = int(lines[error.index])
            raise


@dataclass(frozen=True)
class Ready:
    """What loading has shown."""

    gpu: str | None
    no_gpu: str | None
    """Why it is on the CPU, if CuPy is installed and it would have gained from a GPU."""
    whole_blocks: bool
    revision: str | None
    accesses: Accesses


@dataclass(frozen=True)
class Piece:
    """The spans of the first `line_count` lines of a block."""

    line_count: int
    spans: SpanColumns
    seconds: float
    accesses: Accesses


class Engine:
    def __init__(self, extractor: Extractor, name: str, watch: Watch | None) -> None:
        self._extractor = extractor
        self._name = name
        self._watch = watch
        self._whole_blocks = type(extractor).extract_block is not Extractor.extract_block
        self._batched = type(extractor).extract_batch is not Extractor.extract_batch
        self._batch_size = 8

    def start(self, device: str) -> Ready:
        extractor, kind = self._extractor, type(self._extractor)
        if not (self._whole_blocks or self._batched or kind.extract is not Extractor.extract):
            advice = "Write extract(self, text), which gives the spans of one line."
            raise UsageError(f"{self._name} has no extract method", advice)
        xp, no_gpu = choose_device(device, kind.gpu)
        object.__setattr__(extractor, "xp", xp)  # It may be a frozen dataclass.
        with loading(self._name), self._watched():
            if self._watch:
                for path in declared_files(extractor):
                    self._watch.note_read(path)
            kind.load(extractor)
        gpu = None if xp is np else gpu_name(xp)
        return Ready(gpu, no_gpu, self._whole_blocks, kind.revision(extractor), self._accesses())

    def extract(self, block: Block) -> Piece:
        """Do at least one line of a block, and as many as one turn allows."""
        began = perf_counter()
        with self._watched():
            if self._whole_blocks:
                line_count, spans = len(block), self._call_whole(block)
            else:
                found = self._call_until(block.lines, began + _TURN_SECONDS)
                line_count, spans = len(found), SpanColumns.of(found)
        self._check(block, spans)
        # Members of a plugin's own Enum could not be unpickled by the parent.
        spans = replace(spans, labels=tuple(map(str.__str__, spans.labels)))
        return Piece(line_count, spans, perf_counter() - began, self._accesses())

    def _call_whole(self, block: Block) -> SpanColumns:
        def call(lines: Block) -> SpanColumns:
            return self._extractor.extract_block(lines, self._extractor.xp)

        try:
            return call(block)
        except (Exception, SystemExit) as error:
            culprit = _bisect(lambda lines: call(Block.of(lines)), block.lines)
            raise self._failure(error, culprit) from error

    def _call_until(self, lines: list[str], deadline: float) -> list[list[Span]]:
        found: list[list[Span]] = []
        batch: list[str] = []
        try:
            if not self._batched:
                for line in lines:
                    found.append(_as_spans(self._extractor.extract(line)))
                    if perf_counter() > deadline:
                        break
            while self._batched and len(found) < len(lines):
                began, batch = perf_counter(), lines[len(found) : len(found) + self._batch_size]
                found += self._call_batch(batch)
                self._resize(len(batch), perf_counter() - began)
                if perf_counter() > deadline:
                    break
        except (Exception, SystemExit) as error:
            raise self._failure(error, len(found) + _bisect(self._call_batch, batch)) from error
        return found

    def _call_batch(self, lines: list[str]) -> list[list[Span]]:
        results = self._extractor.extract_batch(list(lines), self._extractor.xp)
        found = [_as_spans(spans) for spans in results]
        if len(found) != len(lines):
            raise PrepError(
                f"it returned {len(found)} results for {len(lines)} lines",
                "Return the spans of every line, in order, and [] for a line with none.",
            )
        return found

    def _resize(self, lines: int, seconds: float) -> None:
        if lines == self._batch_size or seconds > _BATCH_SECONDS:
            fitting = int(lines * _BATCH_SECONDS / max(seconds, 1e-6))
            self._batch_size = max(1, min(fitting, 4 * lines))

    def _check(self, block: Block, spans: SpanColumns) -> None:
        if ((spans.line < 0) | (spans.line >= len(block))).any():
            raise LineError(f"{self._name} gave a span outside its block", "Mend the plugin.")
        length = np.diff(block.starts)[spans.line] - 1
        for row in np.flatnonzero(
            (spans.start < 0) | (spans.start >= spans.end) | (spans.end > length)
        ):
            raise LineError(
                f"{self._name} gave the span {spans.start[row]} to {spans.end[row]}, "
                f"in a line of {length[row]} characters",
                "A span needs 0 <= start < end <= len(text).",
                int(spans.line[row]),
            )
        for number, label in enumerate(spans.labels):
            if not LABEL.fullmatch(label):
                raise LineError(
                    f"{self._name} gave the label {label!r}",
                    LABEL_RULE,
                    int(next(iter(spans.line[spans.label == number]), 0)),
                )

    def _failure(self, error: BaseException, line_index: int) -> LineError:
        what, advice = describe_failure(error)
        if isinstance(error, PrepError):
            what, advice = error.message, error.advice
        return LineError(f"{self._name} failed: {what}", advice, line_index)

    def _watched(self) -> AbstractContextManager[None]:
        return self._watch.this_thread() if self._watch else nullcontext()

    def _accesses(self) -> Accesses:
        return self._watch.take() if self._watch else Accesses()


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


def _as_spans(result: Iterable[Span] | None) -> list[Span]:
    advice = "Yield or return prep_cli.Span(start, end, label), with two integers and a string."
    if result is None:
        raise PrepError("it returned None", advice)
    spans = list(result)
    for span in spans:
        try:
            fits = max(abs(index(span.start)), abs(index(span.end))) < 1 << 62
            if fits and isinstance(span.label, str):
                continue
        except (AttributeError, TypeError):
            pass
        raise PrepError(f"it gave {span!r}, which is not a valid span", advice)
    return spans


def _bisect(call: Callable[[list[str]], object], lines: list[str]) -> int:
    """Return the index of a line on which `call` raises, or 0 if no part fails on its own."""
    if len(lines) > 1:
        middle = len(lines) // 2
        for start, half in ((0, lines[:middle]), (middle, lines[middle:])):
            try:
                call(half)
            except (Exception, SystemExit):
                return start + _bisect(call, half)
    return 0
