"""Find the results that earlier builds have already paid for."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from prep_cli.build.columns import Column
from prep_cli.build.previous import Donor, Routes, fill_from_journal
from prep_cli.cache.fingerprint import Stamp
from prep_cli.cache.journal import Entry, Journal
from prep_cli.cache.side_file import SideFile
from prep_cli.sources.lines import SourceBlock
from prep_cli.stages.settings import Pipeline
from prep_cli.system.digests import content_digest

CARRIED = 3
"""How many extractors' spans are kept after they have left the pipeline."""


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
        self._donors = [
            Donor(side, own)
            for side, own in zip(sides, routes, strict=True)
            if own and side.manifest.blocks
        ]
        self.inherited = {new for each in (*routes, self._journal_routes) for _, new in each}
        """The columns for which there are old results."""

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
                and manifest.alignment is None
                and donor.routes == unchanged
                and len(manifest.stamps) == len(self.stamps)
                and len(manifest.active) == len(self._pipeline.stages)
                and manifest.header.recipe.placeholder == self._pipeline.recipe.placeholder
            ):
                return donor.side, donor.by_key[key]
        return None

    def columns(self, block: SourceBlock) -> list[Column[Any]]:
        """Return a column for each stamp, filled as far as old results reach."""
        columns = [Column.of_kind(stamp.kind, block.line_count) for stamp in self.stamps]
        if self._journal and self._journal_routes:
            fill_from_journal(self._journal, self._journal_routes, block, columns)
        for donor in self._donors:
            donor.fill(block, columns)
        return columns

    def save(self, number: int, entry: Entry) -> None:
        """Keep a column's new results for a build that has to resume."""
        if self._journal:
            self._journal.add(number, self.stamps[number], entry)

    def _route(self, olds: list[list[Stamp]]) -> list[Routes]:
        digest_of = cache(content_digest)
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
                is_obsolete = any(stage.is_upgrade_of(old.key) for stage in self._pipeline.stages)
                if not (heirs or is_obsolete) and old.key is not None and old.kind == "extractor":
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
