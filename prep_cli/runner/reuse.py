"""Find the spans that earlier builds have already paid for."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import count, repeat

import numpy as np
from xxhash import xxh3_64_digest

from prep_cli.cache.journal import Journal
from prep_cli.cache.manifest import BlockEntry
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.cache.stamps import Stamp
from prep_cli.pipeline.settings import Pipeline
from prep_cli.runner.column import Column
from prep_cli.source.reader import SourceBlock
from prep_cli.system.digests import file_digest
from preprocessors.block import Integers

CARRIED = 3
"""How many extractors' spans are kept after they have left the pipeline."""

_SAMPLES = 8

Routes = list[tuple[int, int]]
"""Pairs of an old column's number and the new column that it may fill."""


def sample_lines(data: bytes) -> bytes:
    """Hash a block's first line, its last, and a few in between."""
    inside = (step * (len(data) - 1) // (_SAMPLES - 1) for step in range(_SAMPLES))
    lines = (data[data.rfind(b"\n", 0, at) + 1 : data.find(b"\n", at)] for at in inside)
    return b"".join(map(xxh3_64_digest, lines))


class Reuse:
    """Matches old columns to a new build's, and old lines to its lines."""

    def __init__(
        self, pipeline: Pipeline, sides: Sequence[SideFile], journal: Journal | None
    ) -> None:
        self._pipeline = pipeline
        self._journal = journal
        self.stamps = [Stamp(stage.name, stage.key, stage.revision()) for stage in pipeline.stages]
        """The new side file's: one for each stage, then the carried ones."""
        olds = [*(side.manifest.stamps for side in sides), journal.stamps if journal else []]
        *routes, self._journal_routes = self._route(olds)
        self._donors = [_Donor(*pair) for pair in zip(sides, routes, strict=True) if pair[1]]
        self.inherited = {new for each in (*routes, self._journal_routes) for _, new in each}
        """The columns for which there are old spans."""

    def follow(self, blocks: Iterable[SourceBlock]) -> Iterator[SourceBlock]:
        """Pass the blocks on, having noted for each how far the old files had got."""
        for block in blocks:
            for donor in self._donors:
                donor.follow(block)
            yield block

    def stored(self, key: bytes, format: str) -> tuple[SideFile, int] | None:
        """Find an old block that is, byte for byte, the one that would be written."""
        unchanged = [(number, number) for number in range(len(self.stamps))]
        for donor in self._donors:
            manifest = donor.side.manifest
            if (
                key in donor.by_key
                and donor.side.format == format
                and donor.routes == unchanged
                and len(manifest.stamps) == len(self.stamps)
                and len(manifest.active) == len(self._pipeline.stages)
                and manifest.header.recipe.placeholder == self._pipeline.recipe.placeholder
            ):
                return donor.side, donor.by_key[key]
        return None

    def columns(self, block: SourceBlock) -> list[Column]:
        """Return a column for each stamp, filled as far as old spans reach."""
        columns = [Column(block.line_count) for _ in self.stamps]
        for number, dumped in self._journal.pieces(block.key) if self._journal else ():
            for new in (new for old, new in self._journal_routes if old == number):
                columns[new].adopt(Column.load(dumped, block.line_count))
        for donor in self._donors:
            donor.fill(block, columns)
        return columns

    def _route(self, olds: list[list[Stamp]]) -> list[Routes]:
        digest_of = cache(file_digest)
        departed: list[Stamp] = []
        homes: list[tuple[int, int, Stamp]] = []
        for donor, stamps in enumerate(olds):
            for number, old in enumerate(stamps):
                live = zip(self._pipeline.stages, self.stamps, strict=True)
                heirs = [
                    new
                    for stage, new in live
                    if not old.differences(stage, digest_of)
                    and new.revision in (None, old.revision)
                ]
                heirs = heirs or [new for new in departed if new.agrees_with(old)][:1]
                if not heirs and old.key is not None:
                    departed.append(Stamp(old.name, old.key, old.revision))
                    heirs = departed[-1:]
                for heir in heirs:
                    heir.absorb(old)
                    homes.append((donor, number, heir))
        self.stamps += sorted(departed, key=lambda stamp: -stamp.seconds)[:CARRIED]
        position = {id(stamp): number for number, stamp in enumerate(self.stamps)}
        routes: list[Routes] = [[] for _ in olds]
        for donor, number, heir in homes:
            if id(heir) in position:
                routes[donor].append((number, position[id(heir)]))
        return routes


class _Donor:
    """An old side file. A damaged block of it is simply not reused."""

    def __init__(self, side: SideFile, routes: Routes) -> None:
        self.side = side
        self.routes = routes
        self._entries: list[BlockEntry] = side.manifest.blocks
        self.by_key = {entry.key: index for index, entry in enumerate(self._entries)}
        self._next = 0
        self._next_at_line: dict[int, int] = {}

    def follow(self, block: SourceBlock) -> None:
        if block.key in self.by_key:
            self._next = self.by_key[block.key] + 1
        else:
            self._next_at_line[block.first_line] = self._next

    def fill(self, block: SourceBlock, columns: list[Column]) -> None:
        if (same := self.by_key.get(block.key)) is not None:
            with suppress(UnusableError):
                self._lend(self.side.block(same)[1], block.line_count, None, columns)
            return
        lines = block.data.split(b"\n")[:-1]
        for index in self._relatives(block, lines):
            if all(columns[new].is_complete() for _, new in self.routes):
                return
            with suppress(UnusableError):
                masked, dumped = self.side.block(index)
                there = dict(zip(masked.original().split(b"\n")[:-1], count()))
                old_line = np.fromiter(map(there.get, lines, repeat(-1)), np.int64, len(lines))
                self._lend(dumped, self._entries[index].lines, old_line, columns)

    def _lend(
        self,
        dumped: list[dict[str, object]],
        size: int,
        old_line: Integers | None,
        to: list[Column],
    ) -> None:
        for old, new in self.routes:
            to[new].adopt(Column.load(dumped[old], size), old_line)

    def _relatives(self, block: SourceBlock, lines: list[bytes]) -> Iterator[int]:
        """Yield the few old blocks that an edited block's lines most likely came from."""
        hashes = self._by_sample.keys() & map(xxh3_64_digest, lines)
        votes = Counter(self._by_sample[line_hash] for line_hash in hashes)
        voted = [index for index, _ in votes.most_common(6)]
        neighbours = [index + step for index in voted for step in (-1, 1)]
        in_turn = self._next_at_line.pop(block.first_line)
        in_place = bisect_right(self.side.first_lines, block.first_line) - 1
        for index in dict.fromkeys([*voted, *neighbours, in_turn, in_place]):
            if 0 <= index < len(self._entries):
                yield index

    @cached_property
    def _by_sample(self) -> dict[bytes, int]:
        return {
            entry.samples[start : start + 8]: index
            for index, entry in enumerate(self._entries)
            for start in range(0, len(entry.samples), 8)
        }
