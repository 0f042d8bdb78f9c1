"""Run a pipeline on trial: into a hidden side file, which the next build reuses and removes."""

from dataclasses import replace
from itertools import chain
from shlex import join

from prep_cli.build.configured import ConfiguredSource
from prep_cli.build.errors import require_spans
from prep_cli.build.opener import Opener
from prep_cli.build.opening import Opened
from prep_cli.cache.freshness import latest_formats, open_existing
from prep_cli.cache.side_file import SideFile
from prep_cli.stages.settings import PipelineConfig, Policy
from prep_cli.system.digests import content_digest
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
        trials.append(ConfiguredSource(source.path, settings, reference, source.all_locations))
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
    if (table := manifest.header.config.table) != source.settings.table:
        flags = join(table.flags()) if table else "no --field"
        raise UsageError(f"{source.path} was run with {flags}", "Give the same here.")
    require_spans(manifest, "diff")
    return Opened.of(source.path, SideFile(found[0].path, source.path), {})
