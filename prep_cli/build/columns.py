"""One preprocessor's results in one block, as far as they are known."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from prep_cli.cache.payload import compress, decompress
from prep_cli.stages.values import Values, hash_lines
from preprocessors.block import Block, Integers, SpanColumns

Rows = TypeVar("Rows", SpanColumns, Values)


class Column(ABC, Generic[Rows]):
    _rows: ClassVar[Any]

    def __init__(self, line_count: int) -> None:
        self._known = np.zeros(line_count, bool)
        self._parts: list[Rows] = []

    @staticmethod
    def of_kind(kind: str | None, line_count: int) -> "Column[Any]":
        return SpanResults(line_count) if kind == "extractor" else ValueResults(line_count)

    def missing(self) -> Integers:
        """Return the lines that the preprocessor has yet to see."""
        return np.flatnonzero(~self._known)

    def is_complete(self) -> bool:
        return bool(self._known.all())

    def add(self, lines: Integers, rows: Rows) -> None:
        """Take the results of missing lines, whose `line` is an index into `lines`."""
        self._known[lines] = True
        self._parts.append(rows.on_lines(lines[rows.line]))

    def adopt(self, dumped: dict[str, Any], line_count: int, old_line: Integers | None) -> None:
        """Fill gaps from an old column, where our lines are the same, or at `old_line` (or -1)."""
        known = np.ones(line_count, bool)
        if dumped["known"] is not None:
            bits = np.frombuffer(decompress(dumped["known"]), np.uint8)
            known = np.unpackbits(bits, count=line_count).astype(bool)
        lines = self.missing()
        there = lines if old_line is None else old_line[lines]
        usable = (there >= 0) & known[there]
        lines, there, old = lines[usable], there[usable], self._load(dumped)
        first = np.searchsorted(old.line, there)
        counts = np.searchsorted(old.line, there, side="right") - first
        rows = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        self.add(lines, old[rows].on_lines(np.repeat(np.arange(len(lines)), counts)))

    def rows(self) -> Rows:
        """Return the results by line, and within a line in the preprocessor's order."""
        rows: Rows = self._rows.join(self._parts)
        if (rows.line[1:] < rows.line[:-1]).any():
            rows = rows[np.argsort(rows.line, kind="stable")]
        self._parts = [rows]
        return rows

    def dump(self) -> dict[str, Any]:
        known = None if self.is_complete() else compress(np.packbits(self._known).tobytes())
        return self._dump(self.rows()) | {"known": known}

    @abstractmethod
    def _dump(self, rows: Rows) -> dict[str, Any]: ...

    @abstractmethod
    def _load(self, dumped: dict[str, Any]) -> Rows: ...


class SpanResults(Column[SpanColumns]):
    _rows = SpanColumns

    def _dump(self, rows: SpanColumns) -> dict[str, Any]:
        steps = np.diff(rows.line, prepend=0)
        table = np.array([steps, rows.start, rows.end - rows.start, rows.label], "<u4")
        # All the low bytes together, then the others, which are mostly zero.
        planes = table.reshape(-1).view(np.uint8).reshape(-1, 4).T.tobytes()
        return {"labels": rows.labels, "table": compress(planes)}

    def _load(self, dumped: dict[str, Any]) -> SpanColumns:
        planes = np.frombuffer(decompress(dumped["table"]), np.uint8).reshape(4, -1)
        table = np.frombuffer(planes.T.tobytes(), "<u4").reshape(4, -1).astype(np.int64)
        steps, start, length, label = table
        return SpanColumns(np.cumsum(steps), start, start + length, label, tuple(dumped["labels"]))


class ValueResults(Column[Values]):
    """A stored one is always complete: it is not carried along once its preprocessor has left."""

    _rows = Values

    def forget_changed(self, block: Block) -> None:
        """Drop the values of lines that now reach the preprocessor as other text."""
        if self._known.any():
            values = self.rows()
            same = values.given == hash_lines(block.data)[values.line]
            self._known[values.line[~same]] = False
            self._parts = [values[np.flatnonzero(same)]]

    def _dump(self, rows: Values) -> dict[str, Any]:
        sizes = compress(rows.sizes.astype("<u4").tobytes())
        return {"given": rows.given.tobytes(), "sizes": sizes, "data": compress(rows.data)}

    def _load(self, dumped: dict[str, Any]) -> Values:
        sizes = np.frombuffer(decompress(dumped["sizes"]), "<u4").astype(np.int64)
        given = np.frombuffer(dumped["given"], "<u8")
        return Values(np.arange(len(sizes)), given, sizes, decompress(dumped["data"]))
