"""Many lines in one buffer, and their spans as columns. Provisional API for fast extractors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from preprocessors.breaks import BREAKS, decode_lines
from preprocessors.kernel import count_lines
from preprocessors.span import Span

Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Scores = NDArray[Any]
"""A filter's row of numbers for each record."""


class Block:
    """A buffer of whole lines of valid UTF-8, each ending in a newline."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    @classmethod
    def of(cls, lines: Iterable[str]) -> Block:
        return cls("".join(f"{line}\n" for line in lines).encode())

    @classmethod
    def join(cls, blocks: Sequence[Block]) -> Block:
        """Return the blocks as one, which takes its offsets from theirs instead of finding them."""
        whole = cls(b"".join(block.data for block in blocks))
        whole.byte_starts = _chain([block.byte_starts for block in blocks])
        whole.starts = _chain([block.starts for block in blocks])
        return whole

    def __len__(self) -> int:
        return self._line_count

    @cached_property
    def text(self) -> str:
        return self.data.decode()

    @cached_property
    def lines(self) -> list[str]:
        return decode_lines(self.data, "surrogateescape")

    @cached_property
    def byte_starts(self) -> Integers:
        """The byte offset of each line, and then the block's size."""
        newlines = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n"))
        return np.concatenate(([0], newlines + 1))

    @cached_property
    def starts(self) -> Integers:
        """The code-point offset of each line, and then the number of code points."""
        return self.offsets(self.byte_starts)

    def offsets(self, byte_offsets: Integers) -> Integers:
        """Turn byte offsets into the block into code-point offsets."""
        return byte_offsets - np.searchsorted(self._continuations, byte_offsets)

    def byte_offsets(self, offsets: Integers) -> Integers:
        """Turn code-point offsets into the block into byte offsets."""
        started = self._continuations - np.arange(len(self._continuations))
        return offsets + np.searchsorted(started, offsets, side="right")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data,)

    def take(self, lines: Integers) -> Self:
        """Return the block of these lines, given in ascending order without repeats."""
        if len(lines) == len(self):
            return self
        make, (_, *rest) = self.__reduce__()  # A subclass's other arguments are kept.
        taken: Self = make(gather(self.data, self.byte_starts, lines), *rest)
        return taken

    def spans_at(
        self, start: Integers, end: Integers, label: Integers, labels: Sequence[str]
    ) -> SpanColumns:
        """Return the spans at these code-point offsets into the whole block."""
        line = np.searchsorted(self.starts, start, side="right") - 1
        base = self.starts[line]
        return SpanColumns(line, start - base, end - base, label, tuple(labels))

    @cached_property
    def _line_count(self) -> int:
        return count_lines(self.data)

    @cached_property
    def _continuations(self) -> Integers:
        """The offsets of the bytes that continue a code point."""
        return np.flatnonzero(np.frombuffer(self.data, np.int8) < -64)


def eights(array: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Return, for each offset, the eight bytes from there as one little-endian number."""
    padded = np.concatenate((array, np.zeros(8, np.uint8)))
    return np.ndarray(len(array), "<u8", padded, strides=1)


def gather(data: bytes, starts: Integers, rows: Integers) -> bytes:
    """Join these rows of `data`, where row `i` is `starts[i]` to `starts[i + 1]`."""
    if not len(rows):
        return b""
    gaps = np.flatnonzero(np.diff(rows) != 1)
    firsts, ends = starts[rows[np.append([0], gaps + 1)]], starts[rows[np.append(gaps, [-1])] + 1]
    return b"".join(data[a:b] for a, b in zip(firsts.tolist(), ends.tolist(), strict=True))


def enclosing(data: bytes, finer: bytes, coarser: bytes) -> Integers:
    """Cut rows at two sets of `breaks`, and return which coarser part each finer one lies in."""
    array = np.frombuffer(data, np.uint8)
    ends = array[(array == ord("\n")) | (array >= min(BREAKS))]
    ends = ends[np.isin(ends, list(b"\n" + finer))]
    is_coarse = np.isin(ends, list(b"\n" + coarser))
    indices: Integers = np.cumsum(is_coarse) - is_coarse
    return indices


def _chain(offsets: list[Integers]) -> Integers:
    return np.cumsum(np.concatenate([[0], *map(np.diff, offsets)]))


@dataclass(frozen=True, slots=True)
class SpanColumns:
    """Spans, a row each: a line's index, code-point offsets in it, and an index into `labels`."""

    line: Integers
    start: Integers
    end: Integers
    label: Integers
    labels: tuple[str, ...]

    @classmethod
    def of(cls, spans_by_line: Iterable[Iterable[Span]]) -> SpanColumns:
        labels: dict[str, int] = {}
        rows = [
            (line, span.start, span.end, labels.setdefault(span.label, len(labels)))
            for line, spans in enumerate(spans_by_line)
            if spans
            for span in spans
        ]
        line, start, end, label = np.array(rows, np.int64).reshape(-1, 4).T
        return cls(line, start, end, label, tuple(labels))

    @classmethod
    def unpack(cls, packed: bytes, labels: Sequence[str]) -> SpanColumns:
        """Return spans that the kernel has packed, as four 32-bit integers each."""
        rows = np.frombuffer(packed, np.uint32).reshape(-1, 4)
        line, start, end, label = rows.T.astype(np.int64, "C")
        return cls(line, start, end, label, tuple(labels))

    @classmethod
    def join(cls, parts: Sequence[SpanColumns]) -> SpanColumns:
        """Return the rows of all parts, one part after the other."""
        if len(parts) <= 1:
            return parts[0] if parts else cls.of([])
        labels = tuple(dict.fromkeys(label for part in parts for label in part.labels))
        renamed = [np.array([labels.index(name) for name in p.labels], int)[p.label] for p in parts]
        return cls(
            np.concatenate([part.line for part in parts]),
            np.concatenate([part.start for part in parts]),
            np.concatenate([part.end for part in parts]),
            np.concatenate(renamed),
            labels,
        )

    def __len__(self) -> int:
        return len(self.line)

    def __getitem__(self, rows: Integers | Mask | slice) -> SpanColumns:
        return SpanColumns(
            self.line[rows], self.start[rows], self.end[rows], self.label[rows], self.labels
        )

    def pack(self) -> bytes:
        return np.array([self.line, self.start, self.end, self.label], np.uint32).T.tobytes()

    def on_lines(self, line: Integers) -> SpanColumns:
        """Return the same rows with other line indices."""
        return replace(self, line=line)

    def by_line(self, line_count: int) -> list[list[Span]]:
        spans: list[list[Span]] = [[] for _ in range(line_count)]
        rows = np.column_stack((self.line, self.start, self.end, self.label)).tolist()
        for line, start, end, label in rows:
            spans[line].append(Span(start, end, self.labels[label]))
        return spans
