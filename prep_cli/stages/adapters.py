"""How each kind of preprocessor is called, and what it may return."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from operator import index
from typing import Any, Generic, NamedTuple, Self, TypeVar

import msgpack
import numpy as np
from numpy.typing import NDArray

from prep_cli.masking.placeholders import rewrite_protected
from prep_cli.stages.stage import LineError, kinds_of
from prep_cli.stages.tracing import FileAccesses
from prep_cli.system.paths import line_hashes
from prep_cli.system.zstd import compress, decompress
from preprocessors.block import Block, Integers, SpanColumns, gather
from preprocessors.contract import STAND_IN, Check, Filter, Preprocessor, Span
from preprocessors.errors import PrepError, UsageError
from preprocessors.helpers.escapes import Unescaped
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

    def call_lines(self, lines: Iterable[str]) -> Iterator[Any]:
        """Yield each line's result before the next line is begun."""
        convert, call = self.convert, getattr(self.preprocessor, self.kind.method)
        return (convert(call(line)) for line in lines)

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


class ExtractorAdapter(Adapter):
    """The adapter of extractors, whose results are spans."""

    def call_batch(self, lines: list[str]) -> list[Any]:
        if not self.preprocessor.reads_escapes:
            return super().call_batch(lines)
        unescaped = Unescaped(Block.of(lines))
        spans = SpanColumns.of(super().call_batch(unescaped.block.lines))
        return unescaped.as_written(spans).by_line(len(lines))

    def call_block(self, block: Block) -> SpanColumns:
        extract, xp = self.preprocessor.extract_block, self.preprocessor.xp
        if not self.preprocessor.reads_escapes:
            return _checked(block, extract(block, xp))
        unescaped = Unescaped(block)
        return _checked(block, unescaped.as_written(extract(unescaped.block, xp)))

    def convert(self, result: Iterable[Span] | None) -> Sequence[Span]:
        if type(result) is list and not result:  # Millions of lists would keep the collector busy.
            return ()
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
        return spans or ()

    def collect(self, block: Block, results: list[Sequence[Span]]) -> SpanColumns:
        return _checked(block, SpanColumns.of(results))


class AllowlistAdapter(Adapter):
    """The adapter of allowlists. A verdict is a byte for the text of each span."""

    def judge(self, items: Block) -> bytes:
        return bytes(self.preprocessor.allows_block(items))


class RewriterAdapter(Adapter):
    """The adapter of rewriters. A value is the marked line, with its newline."""

    def call_lines(self, lines: Iterable[str]) -> Iterator[str]:
        call = super().call_lines
        return (rewrite_protected([line], lambda texts: [*call(texts)])[0] for line in lines)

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

    def call_lines(self, lines: Iterable[str]) -> Iterator[bytes]:
        return super().call_lines(line.replace(STAND_IN, "") for line in lines)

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


class Checks(NamedTuple):
    """The outcome of a filter's checks, for each record or each of its aligned fields."""

    failed: NDArray[np.uint8]
    """0, or the number from 1 of the first check that it fails."""
    values: dict[str, NDArray[np.float64]]
    """What each check has measured, by its name."""

    @classmethod
    def of(cls, checks: Mapping[str, Check]) -> Self:
        fails = ~np.array([check.passes for check in checks.values()], bool)
        failed = np.where(fails.any(axis=0), fails.argmax(axis=0) + 1, 0).astype(np.uint8)
        return cls(failed, {name: check.values.astype("<f8") for name, check in checks.items()})

    def failure(self, row: int, row_count: int) -> tuple[str, float] | None:
        """Return the name and value of the check that one of a block's rows fails, if any."""
        fields = len(self.failed) // row_count
        for cell in range(row * fields, (row + 1) * fields):
            if self.failed[cell]:
                name = list(self.values)[self.failed[cell] - 1]
                return name, float(self.values[name][cell])
        return None

    def pack(self) -> bytes:
        values = {name: values.tobytes() for name, values in self.values.items()}
        return bytes(msgpack.packb({"failed": self.failed.tobytes(), "values": values}))

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        fields = msgpack.unpackb(data)
        values = {name: np.frombuffer(values, "<f8") for name, values in fields["values"].items()}
        return cls(np.frombuffer(fields["failed"], np.uint8), values)


def hash_lines(data: bytes) -> Integers:
    return np.frombuffer(line_hashes(data), "<u8")


@dataclass(frozen=True, slots=True)
class Values:
    """A string of bytes for each line: the rows of any stage that does not give `SpanColumns`."""

    line: Integers
    given: Integers
    """The hash of what the preprocessor was given, which an earlier phase may yet change."""
    sizes: Integers
    data: bytes

    @classmethod
    def of(cls, block: Block, sizes: Integers | Sequence[int], data: bytes) -> Self:
        """Return the values of a block's first lines."""
        line = np.arange(len(sizes))
        return cls(line, hash_lines(block.take(line).data), np.asarray(sizes, np.int64), data)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) <= 1:
            return parts[0] if parts else cls.of(Block(b""), [], b"")
        return cls(
            np.concatenate([part.line for part in parts]),
            np.concatenate([part.given for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            b"".join(part.data for part in parts),
        )

    def __getitem__(self, rows: Integers) -> Self:
        data = gather(self.data, np.append([0], np.cumsum(self.sizes)), rows)
        return type(self)(self.line[rows], self.given[rows], self.sizes[rows], data)

    def on_lines(self, line: Integers) -> Self:
        return replace(self, line=line)


Rows = SpanColumns | Values
"""What a stage gives for lines, and a column caches."""

Output = TypeVar("Output")


@dataclass(frozen=True)
class FilterScores:
    """A filter's scores for some records, end to end, with `width` bytes for each."""

    data: bytes
    width: int

    def __len__(self) -> int:
        return len(self.data) // self.width

    def take(self, records: Integers) -> Self:
        return replace(self, data=np.frombuffer(self.data, f"V{self.width}")[records].tobytes())


Items = Block | FilterScores
"""What one call of a stage is given."""


@dataclass(frozen=True)
class StageResult(Generic[Output]):
    """The result of one call of a stage, for the first `line_count` items that it was given."""

    line_count: int
    output: Output
    seconds: float
    accesses: FileAccesses = field(default_factory=FileAccesses)
    dumped: dict[str, Any] | None = None
    """Rows as `dump_rows` gives them, if they have come from another process."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Send rows compressed, as the receiver needs them so for its journal anyway."""
        facts = self.seconds, self.accesses
        if isinstance(self.output, Rows):
            return _load_result, (self.line_count, dump_rows(self.output), *facts)
        return StageResult, (self.line_count, self.output, *facts)


def _load_result(line_count: int, dumped: dict[str, Any], *facts: Any) -> StageResult[Rows]:
    return replace(StageResult(line_count, load_rows(dumped), *facts), dumped=dumped)


def in_line_order(rows: Any) -> Any:
    is_sorted = (rows.line[1:] >= rows.line[:-1]).all()
    return rows if is_sorted else rows[np.argsort(rows.line, kind="stable")]


def dump_rows(rows: Rows) -> dict[str, Any]:
    """Return rows as a side file stores them. `Values` must have a row for every line."""
    if isinstance(rows, Values):
        sizes = compress(rows.sizes.astype("<u4").tobytes())
        return {"given": rows.given.tobytes(), "sizes": sizes, "data": compress(rows.data)}
    spans = in_line_order(rows)
    steps = np.diff(spans.line, prepend=0)
    table = np.array([steps, spans.start, spans.end - spans.start, spans.label], "<u4")
    # All the low bytes together, then the others, which are mostly zero.
    planes = table.reshape(-1).view(np.uint8).reshape(-1, 4).T.tobytes()
    return {"labels": spans.labels, "table": compress(planes)}


def load_rows(dumped: dict[str, Any]) -> Rows:
    if "table" not in dumped:
        sizes = np.frombuffer(decompress(dumped["sizes"]), "<u4").astype(np.int64)
        given = np.frombuffer(dumped["given"], "<u8")
        return Values(np.arange(len(sizes)), given, sizes, decompress(dumped["data"]))
    planes = np.frombuffer(decompress(dumped["table"]), np.uint8).reshape(4, -1)
    table = np.frombuffer(planes.T.tobytes(), "<u4").reshape(4, -1).astype(np.int64)
    steps, start, length, label = table
    return SpanColumns(np.cumsum(steps), start, start + length, label, tuple(dumped["labels"]))
