"""`prep diff`: run a pipeline on trial, into a hidden side file, and compare its records.

The next build reuses the trial's work, and removes its file.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from shlex import join
from typing import NamedTuple

from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.messages import require_spans
from prep_cli.building.opened import Opened
from prep_cli.building.opener import Opener
from prep_cli.cache.locations import latest_formats, open_existing
from prep_cli.cache.side_file import SideFile
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.stages.settings import PipelineConfig, Policy
from prep_cli.system.dependencies import content_digest
from preprocessors.breaks import decode_lines
from preprocessors.contract import Span
from preprocessors.errors import NotCachedError, UsageError


def run_trial(opener: Opener) -> list[tuple[str, SideFile, SideFile]]:
    """Return each source's path, its recorded side file, and one by the pipeline that is given."""
    recorded = replace(opener, opened={source: _recorded(source) for source in opener.sources})
    old = [*chain(*recorded.open_all())]
    trials: list[ConfiguredSource] = []
    for source, side_file in zip(opener.sources, old, strict=True):
        if source.reference and not opener.aligned:
            message = f"{source.path} is aligned to {source.reference.path}"
            raise UsageError(message, "Name all the sides and --aligned, or no source.")
        location = next(found for found in source.locations if found.path == side_file.path)
        settings = replace(
            source.settings,
            preprocessors=source.settings.preprocessors or PipelineConfig.preprocessors,
            side_file=location.trial,
            format="msgpack",
            store=source.store(),
        )
        reference = trials[0] if opener.aligned and trials else None
        earlier = source.all_locations
        trials.append(
            ConfiguredSource(source.path, settings, reference, earlier, is_temporary=True)
        )
    groups = [trials] if opener.aligned else [[trial] for trial in trials]
    new = chain(*Opener(groups, Policy(is_run=True), opener.runtime).open_all())
    return list(zip((trial.path for trial in trials), old, new, strict=True))


def _recorded(source: ConfiguredSource) -> Opened:
    """Open a source's side file, if it has these very records. Its stages may have changed."""
    source.require_file()
    source.file.check_readable()
    advice = "Run the pipeline that you want to compare with: prep run SOURCE -p ..."
    found = open_existing(latest_formats(source.locations))
    if not found or found[0].manifest.header.part_of:
        raise NotCachedError(f"{source.path} has no recorded pipeline", advice)
    manifest = found[0].manifest
    if content_digest(source.path) != manifest.source_digest:
        raise NotCachedError(f"{source.path} has changed since it was last run", advice)
    table = manifest.header.config.table
    if (table and table.as_given) != source.settings.table:
        flags = join(table.flags()) if table else "no --field"
        raise UsageError(f"{source.path} was run with {flags}", "Give the same here.")
    require_spans(manifest, "diff")
    return Opened.of(source.path, SideFile(found[0].path, source.path), {})


class Version(NamedTuple):
    """A record as one pipeline gives it."""

    text: str
    dropped_by: str | None
    entities: frozenset[Span]


class Change(NamedTuple):
    """A record that the two pipelines give differently."""

    line: int
    old: Version
    new: Version


Gains = dict[str, dict[str, int]]
"""For each label or filter, how many entities or records are "gained" and "lost"."""


class Differences:
    """Running counts of changes. Entities count in the records that both pipelines keep."""

    def __init__(self) -> None:
        self.changed = 0
        self.labels: Gains = defaultdict(lambda: {"gained": 0, "lost": 0})
        self.filters: Gains = defaultdict(lambda: {"gained": 0, "lost": 0})

    def add(self, change: Change) -> None:
        _, old, new = change
        self.changed += 1
        if old.dropped_by:
            self.filters[old.dropped_by]["gained"] += 1
        elif new.dropped_by:
            self.filters[new.dropped_by]["lost"] += 1
        else:
            for entity in new.entities ^ old.entities:
                self.labels[entity.label]["gained" if entity in new.entities else "lost"] += 1

    def summary(self) -> dict[str, Gains]:
        labels, filters = (dict(sorted(table.items())) for table in (self.labels, self.filters))
        return {"labels": labels, "filters": filters}


def changes(old: SideFile, new: SideFile) -> Iterator[Change]:
    """Yield the records that one keeps and the other drops, or gives other text or entities."""
    require_spans(new.manifest, "diff")
    if old.first_lines != new.first_lines:
        raise NotCachedError(f"{old.path}: was read in another way", "Give the same --encoding.")
    for index, first_line in enumerate(old.first_lines[:-1]):
        before, after = old.block(index), new.block(index)
        if _contents(before) != _contents(after):
            pairs = zip(_versions(old, before), _versions(new, after), strict=True)
            for line, (then, now) in enumerate(pairs, first_line):
                if then != now and not (then.dropped_by and now.dropped_by):
                    yield Change(line, then, now)


def _contents(block: MaskedBlock) -> object:
    kept = list(block.kept(range(block.line_count)))
    return block.text, block.table, block.placeholders, kept


def _versions(side_file: SideFile, block: MaskedBlock) -> Iterator[Version]:
    filters = [None, *(side_file.drops.counts if side_file.drops else ())]
    dropped_by = map(filters.__getitem__, block.dropped or bytes(block.line_count))
    return map(Version, decode_lines(block.text), dropped_by, map(frozenset, block.spans_by_line()))
