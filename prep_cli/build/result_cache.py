"""Find the results that earlier builds have already paid for."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from prep_cli.build.columns import Column
from prep_cli.build.previous import ColumnMap, PreviousSideFile, fill_from_journal
from prep_cli.cache.fingerprint import Fingerprint
from prep_cli.cache.journal import Entry, Journal
from prep_cli.cache.side_file import SideFile
from prep_cli.sources.lines import SourceBlock
from prep_cli.stages.settings import Pipeline
from prep_cli.system.digests import content_digest

CARRIED = 3
"""How many extractors' spans are kept after they have left the pipeline."""


class ResultCache:
    """Matches old columns to a new build's, and old lines to its lines."""

    def __init__(
        self, pipeline: Pipeline, side_files: Sequence[SideFile], journal: Journal | None
    ) -> None:
        self._pipeline = pipeline
        self._journal = journal
        self.fingerprints = [
            Fingerprint(stage.name, stage.key, stage.revision()) for stage in pipeline.stages
        ]
        """The new side file's: one for each stage, then the carried ones."""
        olds = [
            *(side_file.manifest.fingerprints for side_file in side_files),
            journal.fingerprints if journal else [],
        ]
        *column_map, self._journal_column_map = self._route(olds)
        self._previous_files = [
            PreviousSideFile(side_file, own)
            for side_file, own in zip(side_files, column_map, strict=True)
            if own and side_file.manifest.blocks
        ]
        self.inherited = {
            new for each in (*column_map, self._journal_column_map) for _, new in each
        }
        """The columns for which there are old results."""

    def follow(self, blocks: Iterable[SourceBlock]) -> Iterator[SourceBlock]:
        """Pass the blocks on, having noted for each how far the old files had got."""
        for block in blocks:
            for previous in self._previous_files:
                previous.follow(block)
            yield block

    def stored(self, key: bytes, format: str) -> tuple[SideFile, int] | None:
        """Find an old block that is, byte for byte, the one that would be written."""
        unchanged = [(number, number) for number in range(len(self.fingerprints))]
        for previous in self._previous_files:
            manifest = previous.side_file.manifest
            if (
                key in previous.by_key
                and previous.side_file.format == format
                and manifest.alignment is None
                and previous.column_map == unchanged
                and len(manifest.fingerprints) == len(self.fingerprints)
                and len(manifest.active) == len(self._pipeline.stages)
                and manifest.header.config.placeholder == self._pipeline.config.placeholder
            ):
                return previous.side_file, previous.by_key[key]
        return None

    def columns(self, block: SourceBlock) -> list[Column[Any]]:
        """Return a column for each stamp, filled as far as old results reach."""
        columns = [
            Column.of_kind(fingerprint.kind, block.line_count) for fingerprint in self.fingerprints
        ]
        if self._journal and self._journal_column_map:
            fill_from_journal(self._journal, self._journal_column_map, block, columns)
        for previous in self._previous_files:
            previous.fill(block, columns)
        return columns

    def save(self, number: int, entry: Entry) -> None:
        """Keep a column's new results for a build that has to resume."""
        if self._journal:
            self._journal.add(number, self.fingerprints[number], entry)

    def _route(self, olds: list[list[Fingerprint]]) -> list[ColumnMap]:
        digest_of = cache(content_digest)
        departed: list[Fingerprint] = []
        homes: list[tuple[int, int, Fingerprint]] = []
        for previous, fingerprints in enumerate(olds):
            for number, old in enumerate(fingerprints):
                live = zip(self._pipeline.stages, self.fingerprints, strict=True)
                targets = [
                    new
                    for stage, new in live
                    if not old.differences(stage, digest_of)
                    and new.revision in (None, old.revision)
                ]
                targets = targets or [new for new in departed if new.agrees_with(old)][:1]
                is_obsolete = any(stage.is_upgrade_of(old.key) for stage in self._pipeline.stages)
                if not (targets or is_obsolete) and old.key is not None and old.kind == "extractor":
                    departed.append(Fingerprint(old.name, old.key, old.revision))
                    targets = departed[-1:]
                for target in targets:
                    target.absorb(old)
                    homes.append((previous, number, target))
        self.fingerprints += sorted(departed, key=lambda fingerprint: -fingerprint.seconds)[
            :CARRIED
        ]
        position = {id(fingerprint): number for number, fingerprint in enumerate(self.fingerprints)}
        column_map: list[ColumnMap] = [[] for _ in olds]
        for previous, number, target in homes:
            if id(target) in position:
                column_map[previous].append((number, position[id(target)]))
        return column_map
