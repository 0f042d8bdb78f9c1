"""One extractor's spans in one block, as far as they are known."""

from typing import Any

import numpy as np

from prep_cli.cache.payload import compress, decompress
from preprocessors.block import Integers, SpanColumns


class Column:
    def __init__(self, line_count: int) -> None:
        self._known = np.zeros(line_count, bool)
        self._parts: list[SpanColumns] = []

    def missing(self) -> Integers:
        """Return the lines that the extractor has yet to see."""
        return np.flatnonzero(~self._known)

    def is_complete(self) -> bool:
        return bool(self._known.all())

    def add(self, lines: Integers, spans: SpanColumns) -> None:
        """Take the spans of missing lines, whose `line` is an index into `lines`."""
        self._known[lines] = True
        self._parts.append(spans.on_lines(lines[spans.line]))

    def adopt(self, old: "Column", old_line: Integers | None = None) -> None:
        """Fill gaps from `old`, where each of our lines is `old_line`: the same, or -1 for none."""
        lines = self.missing()
        there = lines if old_line is None else old_line[lines]
        usable = (there >= 0) & old._known[there]
        lines, there, spans = lines[usable], there[usable], old.spans()
        first = np.searchsorted(spans.line, there)
        counts = np.searchsorted(spans.line, there, side="right") - first
        rows = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        self.add(lines, spans[rows].on_lines(np.repeat(np.arange(len(lines)), counts)))

    def spans(self) -> SpanColumns:
        """Return the spans by line, and within a line in the extractor's order."""
        spans = SpanColumns.join(self._parts)
        if (spans.line[1:] < spans.line[:-1]).any():
            spans = spans[np.argsort(spans.line, kind="stable")]
        self._parts = [spans]
        return spans

    def dump(self) -> dict[str, Any]:
        spans = self.spans()
        steps = np.diff(spans.line, prepend=0)
        table = np.array([steps, spans.start, spans.end - spans.start, spans.label], "<u4")
        # All the low bytes together, then the others, which are mostly zero.
        planes = table.reshape(-1).view(np.uint8).reshape(-1, 4).T.tobytes()
        known = None if self.is_complete() else compress(np.packbits(self._known).tobytes())
        return {"labels": spans.labels, "table": compress(planes), "known": known}

    @classmethod
    def load(cls, data: dict[str, Any], line_count: int) -> "Column":
        planes = np.frombuffer(decompress(data["table"]), np.uint8).reshape(4, -1)
        table = np.frombuffer(planes.T.tobytes(), "<u4").reshape(4, -1).astype(np.int64)
        steps, start, length, label = table
        column = cls(line_count)
        column._parts = [
            SpanColumns(np.cumsum(steps), start, start + length, label, tuple(data["labels"]))
        ]
        if data["known"] is None:
            column._known[:] = True
        else:
            bits = np.frombuffer(decompress(data["known"]), np.uint8)
            column._known = np.unpackbits(bits, count=line_count).astype(bool)
        return column
