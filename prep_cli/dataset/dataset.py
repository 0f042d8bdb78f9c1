"""Side files as one list of blocks of lines, any of which can be read at any time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from prep_cli.cache.manifest import Manifest
from prep_cli.cache.side_file import SideFile
from prep_cli.dataset.selection import LeftOut, Ragged, Selection
from prep_cli.masking.mask import split_sides
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.sources import lines as chunker
from preprocessors.block import Integers, Mask
from preprocessors.errors import UsageError

Item = TypeVar("Item")

_LINE_BYTES = 100
_MOST_BLOCK_LINES = 200_000
"""More lines count as several blocks: shuffling takes memory for each line, however short."""


class BlockSlice(NamedTuple):
    """Some rows of a block."""

    first_line: int
    block: MaskedBlock
    rows: slice


@dataclass(frozen=True)
class SelectedRows:
    """The chosen lines of one of a source's blocks, on each side of a parallel corpus."""

    group: int
    """Which source it is from, where several follow each other."""
    first_line: int
    sources: list[list[BlockSlice]]
    """The block, and the same lines of each source that is aligned to it."""
    rows: Integers
    """The chosen lines, counted from `first_line`."""
    mismatched: Mask

    @classmethod
    def choose(
        cls,
        group: int,
        sources: list[list[BlockSlice]],
        total: int | None,
        selection: Selection,
        left_out: LeftOut,
    ) -> "SelectedRows":
        ((first_line, block, _),) = sources[0]
        keep = selection.split.keeps(first_line, block, total or 0)
        if total is not None:
            keep[max(0, total - first_line + 1) :] = False
        if block.dropped:
            keep &= np.frombuffer(block.dropped, np.uint8) == 0
        mismatched, empty, too_long = np.zeros((3, len(keep)), bool)
        for parts in _sides(sources) if selection.skip_empty or selection.max_length else sources:
            empty |= np.concatenate([selection.empty(part.block)[part.rows] for part in parts])
            too_long |= np.concatenate([selection.too_long(p.block)[p.rows] for p in parts])
            for part in parts:
                _flag(mismatched, part.block.mismatched, part.first_line - first_line)
        left_out.add(group, first_line, empty[keep], too_long[keep])
        keep &= ~(empty | too_long)
        rows = np.flatnonzero(keep & ~mismatched if selection.skip_mismatched else keep)
        return cls(group, first_line, sources, rows, mismatched[rows])

    @cached_property
    def sides(self) -> list[list[BlockSlice]]:
        """The `sources`, or a table's aligned fields."""
        return _sides(self.sources)

    def items(
        self, side: list[BlockSlice], split: Callable[[int, MaskedBlock], Sequence[Item]]
    ) -> list[Item]:
        """Return something for each chosen line of a side, given a way to split a whole block."""
        items: list[Item] = []
        for first_line, block, rows in side:
            items += split(first_line, block)[rows]
        return items if len(items) == len(self.rows) else [items[row] for row in self.rows.tolist()]


class Encoded(NamedTuple):
    """The numbers of some lines, and their ids on each side of a parallel corpus."""

    groups: Integers
    """Which source each line is from."""
    lines: Integers
    sides: list[Ragged]

    @classmethod
    def join(cls, parts: Sequence["Encoded"]) -> "Encoded":
        sides = zip(*(part.sides for part in parts), strict=True)
        groups, lines = (np.concatenate([part[n] for part in parts]) for n in (0, 1))
        return cls(groups, lines, [Ragged.join([*side]) for side in sides])

    def take(self, rows: Integers | slice) -> "Encoded":
        sides = [side.take(rows) for side in self.sides]
        return Encoded(self.groups[rows], self.lines[rows], sides)

    @property
    def lengths(self) -> Integers:
        """Each line's length on its longest side."""
        lengths: Integers = np.max([side.lengths for side in self.sides], axis=0)
        return lengths


class Dataset:
    """Random access to the selected lines of some side files, a block at a time.

    `groups` has the side files of each source: one, or one for each side of a parallel corpus.
    If they have filters, their `drops` must have been marked.
    """

    def __init__(self, groups: Sequence[Sequence[SideFile]], selection: Selection) -> None:
        assert all(file.drops or not file.manifest.filters for file, *_ in groups)
        self.groups = groups
        self.selection = selection
        self.left_out = LeftOut()
        self.line_counts = [first.manifest.lines for first, *_ in groups]
        """How many of each source's lines `selected` reads. Restoring leaves out appended ones."""
        self.blocks = [
            (group, index)
            for group, side_files in enumerate(groups)
            for index in range(len(side_files[0].manifest.blocks))
        ]

    def selected(self, number: int) -> SelectedRows:
        group = self.blocks[number][0]
        sides = [
            [BlockSlice(file.first_lines[i], file.block(i), rows) for i, rows in slices]
            for file, slices in self._slices(number)
        ]
        total = self.line_counts[group]
        return SelectedRows.choose(group, sides, total, self.selection, self.left_out)

    def encoded(self, number: int, lengths_only: bool = False) -> Encoded:
        """Return the ids of a block's chosen lines, and read no text if the choice needs none."""
        (first, index), selection = self._first(number), self.selection
        lines = np.arange(first.first_lines[index], first.first_lines[index + 1])
        sides, mismatched, dropped = [], np.zeros(len(lines), bool), first.dropped(index)
        for side_file, slices in self._slices(number):
            parts, count = [], side_file.manifest.side_count
            for index, rows in slices:
                output, differing = side_file.ids(index, lengths_only)
                parts.append(Ragged.of(output).take(rows if count == 1 else slice(None)))
                _flag(mismatched, differing, side_file.first_lines[index] - lines[0])
            ids = Ragged.join(parts) if len(parts) > 1 else parts[0]
            sides += [ids.take(slice(side, None, count)) for side in range(count)]
        whole = Encoded(np.full(len(lines), self.blocks[number][0], np.int32), lines, sides)
        if selection.needs_text:
            return whole.take(self.selected(number).rows)
        fits = whole.lengths <= (selection.max_length or np.inf)
        keep = np.frombuffer(dropped or bytes(len(lines)), np.uint8) == 0
        self.left_out.add(self.blocks[number][0], int(lines[0]), ~keep[keep], ~fits[keep])
        keep &= fits
        return whole.take(np.flatnonzero(keep & ~mismatched if selection.skip_mismatched else keep))

    def encoded_sides(self) -> list[Manifest]:
        """Return a manifest for each side's encoder. Raise unless all sources have the same."""
        by_group = list(map(side_manifests, self.groups))
        if len({tuple(m.encoder and m.encoder.identity for m in sides) for sides in by_group}) > 1:
            raise UsageError("the sources have different encoders", "Give them all the same.")
        return by_group[0]

    def whole_blocks(self) -> float:
        """Return how many full blocks it amounts to. A small shard's few are far from full."""
        manifests = [side_files[0].manifest for side_files in self.groups]
        by_lines = sum(manifest.lines for manifest in manifests) / _MOST_BLOCK_LINES
        if len(self.groups) == 1:
            return max(len(self.blocks), by_lines)
        total = 0.0
        for manifest in manifests:
            count = len(manifest.blocks)
            full = max(0, count - len(chunker.FIRST_BLOCK_BYTES) - 1)
            # Its size may be that of compressed bytes, and its lines may be long.
            size = max(manifest.source_size, manifest.lines * _LINE_BYTES)
            total += min(count, max(full, size / chunker.BLOCK_BYTES))
        return max(total, by_lines)

    def line_count(self, number: int) -> int:
        first, index = self._first(number)
        return first.manifest.blocks[index].lines

    def _first(self, number: int) -> tuple[SideFile, int]:
        group, index = self.blocks[number]
        return self.groups[group][0], index

    def _slices(self, number: int) -> Iterator[tuple[SideFile, list[tuple[int, slice]]]]:
        """Yield, for each side, its blocks and rows that hold the lines of block `number`."""
        first, index = self._first(number)
        start, stop = first.first_lines[index : index + 2]
        for file in self.groups[self.blocks[number][0]]:
            starts = ((i, file.first_lines[i]) for i in file.covering(start, stop - start))
            yield file, [(i, slice(max(0, start - line), stop - line)) for i, line in starts]


def side_manifests(group: Sequence[SideFile]) -> list[Manifest]:
    """Return the manifest of each side: an aligned source's, or its table's."""
    return [file.manifest for file in group for _ in range(file.manifest.side_count)]


def _sides(sources: list[list[BlockSlice]]) -> list[list[BlockSlice]]:
    if len(sources) > 1:
        return sources
    (((first_line, block, rows),),) = sources
    return [[BlockSlice(first_line, side, rows)] for side in split_sides(block)]


def _flag(flags: Mask, rows: Sequence[int], shift: int) -> None:
    shifted = np.array(rows, np.int64) + shift
    flags[shifted[(shifted >= 0) & (shifted < len(flags))]] = True
