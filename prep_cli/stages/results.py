"""A stage's results for some lines, as rows in memory and as side files store them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from prep_cli.cache.container import compress, decompress
from prep_cli.stages.file_tracing import FileAccesses
from prep_cli.system.digests import line_hashes
from preprocessors.block import Block, Integers, SpanColumns, gather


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
    unknown_scripts: Mapping[str, int] = field(default_factory=dict)
    """How many of the lines are in each script that the stage's model barely knows."""
    dumped: dict[str, Any] | None = None
    """Rows as `dump_rows` gives them, if they have come from another process."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Send rows compressed, as the receiver needs them so for its journal anyway."""
        facts = self.seconds, self.accesses, self.unknown_scripts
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
