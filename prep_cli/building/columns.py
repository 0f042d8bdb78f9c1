"""A column: one stage's results in one block, from an earlier side file, a journal or a call."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import count, repeat
from typing import Any

import numpy as np

from prep_cli.cache.container import SAMPLES, Fields, load_block
from prep_cli.cache.manifest import Fingerprint
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.cache.writer import Journal
from prep_cli.sources.source import SourceBlock
from prep_cli.stages.adapters import Rows, Values, dump_rows, hash_lines, in_line_order, load_rows
from prep_cli.stages.stage import KINDS
from prep_cli.system.zstd import compress, decompress
from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.breaks import count_breaks, cut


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


ColumnMap = list[tuple[int, int]]
"""Pairs of an old column's number and the new column that it may fill."""

_CANDIDATES = 16


def fill_from_journal(
    journal: Journal, column_map: ColumnMap, block: SourceBlock, columns: list[Column]
) -> None:
    hashes = cache(lambda breaks: hash_lines(cut(block.data, breaks)).tolist())
    for number, entry in journal.entries(block.key, block.first_line, block.line_count):
        targets = [columns[new] for old, new in column_map if old == number]
        if all(column.is_complete() for column in targets):
            continue
        old_line, size = None, len(targets[0])
        if entry.hashes:
            done = np.frombuffer(entry.hashes, "<u8").tolist()
            old_line, size = _match(hashes(targets[0].breaks), done), len(done)
        for column in targets:
            column.copy_from(entry.column, size, old_line)


class PreviousSideFile:
    """An earlier build's side file, as a source of results. A damaged block is not reused."""

    def __init__(self, side_file: SideFile, column_map: ColumnMap) -> None:
        self.side_file = side_file
        self.column_map = column_map
        self._entries = side_file.manifest.blocks
        self.by_key = {entry.key: index for index, entry in enumerate(self._entries)}
        self._next = 0
        self._next_at_line: dict[int, int] = {}

    def follow(self, block: SourceBlock) -> None:
        """Note which old block would have come next. Call it for every block, in order."""
        if block.key in self.by_key:
            self._next = self.by_key[block.key] + 1
        else:
            self._next_at_line[block.first_line] = self._next

    def fill(self, block: SourceBlock, columns: list[Column]) -> None:
        if (same := self.by_key.get(block.key)) is not None:
            with suppress(UnusableError), self.side_file.fields(same) as fields:
                for old, new in self.column_map:
                    columns[new].copy_from(fields["columns"][old], len(columns[new]), None)
            return
        for index in self._candidates(block):
            if all(columns[new].is_complete() for _, new in self.column_map):
                return
            with suppress(UnusableError), self.side_file.fields(index) as fields:
                match = cache(partial(self._match_lines, block, index, fields))
                for old, new in self.column_map:
                    columns[new].copy_from(fields["columns"][old], *match(columns[new].breaks))

    def _match_lines(
        self, block: SourceBlock, index: int, fields: Fields, breaks: bytes
    ) -> tuple[int, Integers]:
        """Return how many lines an old block has, and where among them each of a new one's is."""
        lines = cut(block.data, breaks)
        if self.side_file.has_values:
            theirs = cut(load_block(fields).original(), breaks).split(b"\n")[:-1]
            return len(theirs), _match(lines.split(b"\n")[:-1], theirs)
        hashes = dict(fields["hashes"])
        at = breaks if breaks in hashes else b""  # A block without breaks has only these.
        theirs = np.frombuffer(self.side_file.unveil(index, at, hashes[at]), "<u8").tolist()
        return len(theirs), _match(hash_lines(lines).tolist(), theirs)

    def _candidates(self, block: SourceBlock) -> Iterator[int]:
        """Yield the few old blocks that an edited block's lines most likely came from."""
        samples, owners = self._samples
        hashes = np.unique(hash_lines(cut(block.data)).astype("<u4"))
        places = np.searchsorted(samples, hashes).clip(max=len(samples) - 1)
        votes = Counter(owners[places[samples[places] == hashes]].tolist())
        voted = [index for index, _ in votes.most_common(_CANDIDATES)]
        # A lone vote may be for a line that occurs everywhere.
        sure = [index for index in voted if votes[index] > 1] or voted[:1]
        neighbours = [index + step for index in sure for step in (-1, 1)]
        following = self._next_at_line.pop(block.first_line)
        in_place = bisect_right(self.side_file.first_lines, block.first_line) - 1
        for index in dict.fromkeys([*voted, *neighbours, following, in_place]):
            if 0 <= index < len(self._entries):
                yield index

    @cached_property
    def _samples(self) -> tuple[Integers, Integers]:
        """All blocks' samples, sorted, and the index of the block that each came from."""
        unveil = self.side_file.unveil
        packed = [unveil(n, SAMPLES, entry.samples) for n, entry in enumerate(self._entries)]
        samples = np.frombuffer(b"".join(packed), "<u4")
        owners = np.repeat(np.arange(len(packed), dtype=np.int32), [len(s) // 4 for s in packed])
        order = np.argsort(samples)
        return samples[order], owners[order]


def _match(new: list[Any], old: list[Any]) -> Integers:
    """Return where each of `new` is in `old`, or -1."""
    there = dict(zip(old, count()))
    places = np.fromiter(map(there.get, new, repeat(-1)), np.int64, len(new))
    if len(there) < len(old):  # Equal lines may have other placeholders, so they pair off in order.
        earlier = defaultdict(list)
        for place in reversed(range(len(old))):
            earlier[old[place]].append(place)
        for index, line in enumerate(new):
            if earlier.get(line):
                places[index] = earlier[line].pop()
    return places
