"""A column: one stage's results in one block, as far as they are known."""

from typing import Any

import numpy as np

from prep_cli.cache.fingerprint import Fingerprint
from prep_cli.sources.source import SourceBlock
from prep_cli.stages.kinds import KINDS
from prep_cli.stages.results import Rows, Values, dump_rows, hash_lines, in_line_order, load_rows
from prep_cli.system.zstd import compress, decompress
from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.breaks import count_breaks


class Column:
    """One stage's results for the lines of one block: spans, or a value for each line.

    Its lines are those that the stage gets. In a table, they are the rows cut at `breaks`.
    """

    def __init__(self, stage: Fingerprint, source: SourceBlock) -> None:
        self.breaks = stage.breaks
        line_count = source.line_count + count_breaks(source.data, self.breaks)
        self.processed = np.zeros(line_count, bool)
        """Whether each line has been given to the stage in this build."""
        self._type: Any = SpanColumns if stage.kind and KINDS[stage.kind].gives_spans else Values
        self._known = np.full(line_count, stage.kind == "allowlist")  # It has nothing to cache.
        self._parts: list[Any] = []

    def __len__(self) -> int:
        return len(self._known)

    def missing(self) -> Integers:
        """Return the lines that the stage has yet to see."""
        return np.flatnonzero(~self._known)

    def is_complete(self) -> bool:
        return bool(self._known.all())

    def add(self, lines: Integers, rows: Rows) -> None:
        """Take the results of missing lines, whose `line` is an index into `lines`."""
        self._known[lines] = True
        self._parts.append(rows.on_lines(lines[rows.line]))

    def copy_from(self, dumped: dict[str, Any], line_count: int, old_line: Integers | None) -> None:
        """Fill gaps from an old column, where our lines are the same, or at `old_line` (or -1)."""
        known = np.ones(line_count, bool)
        if dumped["known"] is not None:
            bits = np.frombuffer(decompress(dumped["known"]), np.uint8)
            known = np.unpackbits(bits, count=line_count).astype(bool)
        lines = self.missing()
        there = lines if old_line is None else old_line[lines]
        usable = (there >= 0) & known[there]
        lines, there, old = lines[usable], there[usable], load_rows(dumped)
        first = np.searchsorted(old.line, there)
        counts = np.searchsorted(old.line, there, side="right") - first
        rows = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        self.add(lines, old[rows].on_lines(np.repeat(np.arange(len(lines)), counts)))

    def forget_changed(self, block: Block) -> None:
        """Drop the values of lines that now reach the stage as other text."""
        if self._known.any():
            values = self.rows()
            same = values.given == hash_lines(block.data)[values.line]
            self._known[values.line[~same]] = False
            self._parts = [values[np.flatnonzero(same)]]

    def rows(self) -> Any:
        """Return the results by line, and within a line in the preprocessor's order."""
        self._parts = [in_line_order(self._type.join(self._parts))]
        return self._parts[0]

    def dump(self) -> dict[str, Any]:
        known = None if self.is_complete() else compress(np.packbits(self._known).tobytes())
        return dump_rows(self.rows()) | {"known": known}
