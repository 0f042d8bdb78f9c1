"""How each kind of preprocessor is called, and what it may return."""

import json
import math
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from numbers import Real
from operator import index
from typing import Any

import numpy as np

from prep_cli.masking.placeholders import rewrite_protected
from prep_cli.stages.checks import Checks
from prep_cli.stages.kinds import kinds_of
from prep_cli.stages.line_error import LineError
from prep_cli.stages.results import FilterScores, Rows, Values
from preprocessors.block import Block, SpanColumns
from preprocessors.contract import STAND_IN, Check, Filter, Preprocessor, Span
from preprocessors.errors import PrepError, UsageError
from preprocessors.labels import LABEL, LABEL_RULE
from preprocessors.marked import MarkedBlock

_COMPACT_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


class Adapter:
    """The caller of one kind of preprocessor, which also checks what it returns."""

    def __init__(self, preprocessor: Any) -> None:
        self.preprocessor = preprocessor
        self.kind = kinds_of(preprocessor)[0]
        self.takes_batches = self.kind.is_implemented_by(preprocessor, "_batch")
        self.takes_blocks = self.kind.is_implemented_by(preprocessor, "_block")

    def check_methods(self, name: str) -> None:
        """Raise unless the preprocessor has the methods that its kind needs."""
        kind = self.kind
        if not (
            self.takes_blocks or self.takes_batches or kind.is_implemented_by(self.preprocessor)
        ):
            advice = f"Write {kind.method}(self, text), which is called for each line."
            raise UsageError(f"{name} has no {kind.method} method", advice)

    def call_line(self, line: str) -> Any:
        return self.convert(self._line_method(line))

    def call_batch(self, lines: list[str]) -> list[Any]:
        call = getattr(self.preprocessor, f"{self.kind.method}_batch")
        results = list(call(list(lines), self.preprocessor.xp))
        if len(results) != len(lines):
            raise PrepError(
                f"it returned {len(results)} results for {len(lines)} lines",
                "Return one for every line, in order, even where there is nothing to say.",
            )
        return list(map(self.convert, results))

    def call_block(self, block: Block) -> Rows:
        raise NotImplementedError

    def convert(self, result: Any) -> Any:
        """Check one line's result as far as it can be on its own, and return it for `collect`."""
        raise NotImplementedError

    def collect(self, block: Block, results: list[Any]) -> Rows:
        """Return the results of a block's first lines as rows."""
        return Values.of(block, list(map(len, results)), b"".join(results))

    def judge(self, items: Any) -> bytes:
        """Return verdicts, which are never cached. Only filters and allowlists give any."""
        raise NotImplementedError

    @cached_property
    def _line_method(self) -> Callable[[str], Any]:
        method: Callable[[str], Any] = getattr(self.preprocessor, self.kind.method)
        return method


class ExtractorAdapter(Adapter):
    """The adapter of extractors, whose results are spans."""

    def call_block(self, block: Block) -> SpanColumns:
        return _checked(block, self.preprocessor.extract_block(block, self.preprocessor.xp))

    def convert(self, result: Iterable[Span] | None) -> list[Span]:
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

    def collect(self, block: Block, results: list[list[Span]]) -> SpanColumns:
        return _checked(block, SpanColumns.of(results))


class AllowlistAdapter(Adapter):
    """The adapter of allowlists. A verdict is a byte for the text of each span."""

    def judge(self, items: Block) -> bytes:
        return bytes(self.preprocessor.allows_block(items))


class RewriterAdapter(Adapter):
    """The adapter of rewriters. A value is the marked line, with its newline."""

    def call_line(self, line: str) -> str:
        rewrite = self.preprocessor.rewrite
        return rewrite_protected([line], lambda texts: [_as_line(rewrite(t)) for t in texts])[0]

    def call_batch(self, lines: list[str]) -> list[str]:
        return rewrite_protected(lines, super().call_batch)

    def call_block(self, block: Block) -> Values:
        assert isinstance(block, MarkedBlock)
        lines = self.preprocessor.rewrite_block(block.lines_around, self.preprocessor.xp)
        return self._values(block, block.refill(lines))

    def convert(self, result: object) -> str:
        return _as_line(result)

    def collect(self, block: Block, results: list[str]) -> Values:
        return self._values(block, "\n".join([*results, ""]).encode(errors="surrogateescape"))

    def _values(self, block: Block, data: bytes) -> Values:
        return Values.of(block, np.diff(Block(data).byte_starts), data)


class EncoderAdapter(Adapter):
    """The adapter of encoders. A value is the ids, as little-endian 32-bit integers."""

    def call_line(self, line: str) -> bytes:
        return self.convert(self.preprocessor.encode(line.replace(STAND_IN, "")))

    def call_batch(self, lines: list[str]) -> list[bytes]:
        return super().call_batch([line.replace(STAND_IN, "") for line in lines])

    def call_block(self, block: Block) -> Values:
        ids, lengths = self.preprocessor.encode_block(block, self.preprocessor.xp)
        if len(lengths) != len(block) or lengths.sum() != len(ids):
            raise PrepError("its lengths do not fit its lines and ids", "Fix the plugin.")
        return Values.of(block, 4 * lengths, self.convert(ids))

    def convert(self, result: Any) -> bytes:
        ids = np.asarray(list(result) if isinstance(result, Iterator) else result)
        fits = ids.size == 0 or (ids.dtype.kind in "iu" and 0 <= ids.min() <= ids.max() < 1 << 31)
        if ids.ndim != 1 or not fits:
            advice = "Return a sequence of whole numbers from 0 to 2**31 - 1."
            raise PrepError(f"it returned {result!r:.80}, which cannot be stored as ids", advice)
        return ids.astype("<i4", copy=False).tobytes()


class FilterAdapter(Adapter):
    """The adapter of filters. A value is a record's scores, and the verdicts are `Checks`."""

    def check_methods(self, name: str) -> None:
        cls = type(self.preprocessor)
        has_score = self.takes_batches or self.kind.is_implemented_by(self.preprocessor)
        is_complete = cls.accept is not Filter.accept if has_score else cls.keep is not Filter.keep
        if not (self.takes_blocks or is_complete):
            advice = "Write keep(self, text), or else score(self, text) and accept(self, score)."
            raise UsageError(f"{name} has no {'accept' if has_score else 'keep'} method", advice)

    def call_block(self, block: Block) -> Values:
        scores = self.preprocessor.score_block(block, self.preprocessor.xp)
        data = np.asarray(scores, self.preprocessor.score_type).tobytes()
        return Values.of(block, np.full(len(block), len(data) // len(block)), data)

    def convert(self, result: object) -> bytes:
        if not isinstance(result, Real | np.bool_) or not math.isfinite(result):
            advice = "Return True or False from keep, or a finite number from score."
            raise PrepError(f"it returned {result!r:.80}", advice)
        return struct.pack("<d", result)

    def judge(self, items: FilterScores) -> bytes:
        scores = np.frombuffer(items.data, self.preprocessor.score_type)
        if self.takes_blocks:
            return Checks.of(self.preprocessor.check_block(scores.reshape(len(items), -1))).pack()
        passes = np.array(list(map(self._accepts, scores.tolist())))
        return Checks.of({"score": Check(scores, passes)}).pack()

    def _accepts(self, score: float) -> bool:
        if (verdict := self.preprocessor.accept(score)) is None:
            raise PrepError("its accept returned None", "Return True or False.")
        return bool(verdict)


class PlainAdapter(Adapter):
    """The adapter of a plain `preprocess`. A value is two lines: text, and entities as JSON."""

    def convert(self, result: object) -> bytes:
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise PrepError(f"it returned {result!r:.80}", "Return a pair: (text, entities).")
        text = _as_line(result[0])
        try:
            return f"{text}\n{_COMPACT_JSON.encode(result[1])}\n".encode()
        except (TypeError, ValueError, RecursionError) as error:
            advice = "Use what JSON has: lists, dicts, strings, finite numbers, booleans and None."
            message = f"it returned entities that cannot be stored: {error}"
            raise PrepError(message, advice) from None


_ADAPTERS = {
    "filter": FilterAdapter,
    "extractor": ExtractorAdapter,
    "allowlist": AllowlistAdapter,
    "plain": PlainAdapter,
    "rewriter": RewriterAdapter,
    "encoder": EncoderAdapter,
}


def adapter_for(preprocessor: Preprocessor) -> Adapter:
    return _ADAPTERS[kinds_of(preprocessor)[0].name](preprocessor)


def _checked(block: Block, spans: SpanColumns) -> SpanColumns:
    if ((spans.line < 0) | (spans.line >= len(block))).any():
        raise LineError("it gave a span outside its block", "Fix the plugin.")
    length = np.diff(block.starts)[spans.line] - 1
    wrong = (spans.start < 0) | (spans.start >= spans.end) | (spans.end > length)
    if wrong.any():
        row = wrong.argmax()
        raise LineError(
            f"it gave the span {spans.start[row]} to {spans.end[row]}, "
            f"in a line of {length[row]} characters",
            "A span needs 0 <= start < end <= len(text).",
            int(spans.line[row]),
        )
    for number, label in enumerate(spans.labels):
        if not LABEL.fullmatch(label):
            line = int(next(iter(spans.line[spans.label == number]), 0))
            raise LineError(f"it gave the label {label!r}", LABEL_RULE, line)
    # Members of a plugin's own Enum could not be unpickled by the parent.
    return replace(spans, labels=tuple(map(str.__str__, spans.labels)))


def _as_line(text: object) -> str:
    if not isinstance(text, str):
        raise PrepError(f"it returned {text!r:.80} as the text", "Return a string.")
    if "\n" in text:
        advice = "Line N must stay line N: put a space or an escape there."
        raise PrepError(f"it returned a newline, in {text!r:.80}", advice)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        what = f"it returned text that cannot be stored: {text[error.start]!r} is not a character"
        raise PrepError(what, "Return valid Unicode.") from None
    return text
