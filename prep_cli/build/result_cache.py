"""Find the results of earlier builds that a new one can reuse. Only using them needs numpy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from prep_cli.cache.fingerprint import Fingerprint
from prep_cli.cache.journal import Entry, Journal
from prep_cli.cache.side_file import SideFile
from prep_cli.sources.source import SourceBlock
from prep_cli.stages.settings import ResolvedPipeline
from prep_cli.stages.stage import older_keys
from prep_cli.system.digests import content_digest
from preprocessors.breaks import cut

if TYPE_CHECKING:
    from prep_cli.build.columns import Column
    from prep_cli.build.previous import ColumnMap, PreviousSideFile
    from prep_cli.stages.results import Rows, StageResult
    from preprocessors.block import Integers

CARRIED = 3
"""How many extractors' spans are kept after they have left the pipeline."""


class ResultCache:
    """The results of earlier builds, matched to a new build's stages and lines."""

    def __init__(
        self, pipeline: ResolvedPipeline, side_files: Sequence[SideFile], journal: Journal | None
    ) -> None:
        self._pipeline = pipeline
        self._journal = journal
        self.fingerprints = [Fingerprint(s.name, s.key, s.revision()) for s in pipeline.stages]
        """Those of the new side file: one for each stage, then those of `CARRIED` extractors."""
        earlier = [side_file.manifest.fingerprints for side_file in side_files]
        maps = self._map_columns([*earlier, journal.fingerprints if journal else []])
        self._journal_map = maps[-1]
        self._previous_files: list[PreviousSideFile] = []
        for side_file, column_map in zip(side_files, maps[:-1], strict=True):
            if column_map and side_file.manifest.blocks:
                from prep_cli.build import previous

                self._previous_files.append(previous.PreviousSideFile(side_file, column_map))
        self.inherited = {new for column_map in maps for _, new in column_map}
        """The columns for which there are old results."""

    def follow(self, blocks: Iterable[SourceBlock]) -> Iterator[SourceBlock]:
        """Pass the blocks on, having noted for each how far the old files had got."""
        for block in blocks:
            for previous in self._previous_files:
                previous.follow(block)
            yield block

    def stored(self, key: bytes, format: str, store: str) -> tuple[SideFile, int] | None:
        """Find an old block that is, byte for byte, the one that would be written."""
        unchanged = [(number, number) for number in range(len(self.fingerprints))]
        keys = [fingerprint.key for fingerprint in self.fingerprints]
        for previous in self._previous_files:
            manifest = previous.side_file.manifest
            if (
                key in previous.by_key
                and previous.side_file.format == format
                and manifest.header.store == store
                and not (manifest.alignment or manifest.has_older_reader)
                and previous.column_map == unchanged
                and [old.key for old in manifest.fingerprints] == keys
                and len(manifest.active) == len(self._pipeline.stages)
                and manifest.header.config.placeholder == self._pipeline.config.placeholder
                and manifest.header.config.key_id == self._pipeline.config.key_id
            ):
                return previous.side_file, previous.by_key[key]
        return None

    def columns(self, block: SourceBlock) -> list[Column]:
        """Return a column for each fingerprint, filled as far as old results reach."""
        from prep_cli.build.columns import Column
        from prep_cli.build.previous import fill_from_journal

        columns = [Column(stage, block) for stage in self.fingerprints]
        if self._journal and self._journal_map:
            fill_from_journal(self._journal, self._journal_map, block, columns)
        for previous in self._previous_files:
            previous.fill(block, columns)
        return columns

    def save_column(self, number: int, source: SourceBlock, seconds: float, dumped: Any) -> None:
        """Journal a stage's results for a whole block, for a build that has to resume."""
        if self._journal:
            entry = Entry(source.key, source.first_line, seconds, dumped)
            self._journal.add(number, self.fingerprints[number], entry)

    def save_lines(
        self, number: int, source: SourceBlock, lines: Integers, result: StageResult[Rows]
    ) -> None:
        """Journal a stage's results for some lines of a block."""
        from prep_cli.stages.results import dump_rows, hash_lines
        from preprocessors.block import Block

        if self._journal:
            dumped = (result.dumped or dump_rows(result.output)) | {"known": None}
            block = Block(cut(source.data, self.fingerprints[number].breaks))
            # A block that took one time slice is quick to redo, and not worth hashing by line.
            hashes = (
                b"" if len(lines) == len(block) else hash_lines(block.take(lines).data).tobytes()
            )
            entry = Entry(
                source.key, source.first_line + int(lines[0]), result.seconds, dumped, hashes
            )
            self._journal.add(number, self.fingerprints[number], entry)

    def _map_columns(self, earlier: list[list[Fingerprint]]) -> list[ColumnMap]:
        """Return, for each earlier build, which of its columns may fill which of ours."""
        digest_of, stages = cache(content_digest), self._pipeline.stages
        obsolete = {None, *(key for stage in stages for key in older_keys(stage.key))}
        departed: list[Fingerprint] = []
        matches: list[tuple[int, int, Fingerprint]] = []
        for build, fingerprints in enumerate(earlier):
            for number, old in enumerate(fingerprints):
                targets = [
                    new
                    for stage, new in zip(stages, self.fingerprints, strict=True)
                    if old.is_reusable_by(stage, digest_of) and new.revision in (None, old.revision)
                ]
                targets = targets or [new for new in departed if new.agrees_with(old)][:1]
                if not targets and old.key not in obsolete and old.kind == "extractor":
                    targets = [Fingerprint(old.name, old.key, old.revision)]
                    departed += targets
                for target in targets:
                    target.absorb(old)
                    matches.append((build, number, target))
        self.fingerprints += sorted(departed, key=lambda carried: -carried.seconds)[:CARRIED]
        position = {id(fingerprint): number for number, fingerprint in enumerate(self.fingerprints)}
        maps: list[ColumnMap] = [[] for _ in earlier]
        for build, number, target in matches:
            if id(target) in position:
                maps[build].append((number, position[id(target)]))
        return maps
