"""Run a pipeline on trial: into a hidden side file, which the next build reuses and removes."""

from dataclasses import replace
from shlex import join

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.errors import require_spans
from prep_cli.build.source_set import SourceSet
from prep_cli.cache.freshness import latest_formats, open_existing
from prep_cli.cache.side_file import SideFile
from prep_cli.system.digests import content_digest
from preprocessors.errors import NotCachedError, UsageError


def open_recorded(cached: CachedSource) -> SideFile:
    """Return a source's side file, if it has these very records. Its stages may have changed."""
    cached.require_file()
    cached.source.check_readable()
    advice = "Run the pipeline that you want to compare with: prep run SOURCE -p ..."
    found = open_existing(latest_formats(cached.locations))
    if not found or found[0].manifest.header.part_of:
        raise NotCachedError(f"{cached.path} has no recorded pipeline", advice)
    manifest = found[0].manifest
    if content_digest(cached.path) != manifest.source_digest:
        raise NotCachedError(f"{cached.path} has changed since it was last run", advice)
    if (table := manifest.header.config.table) != cached.settings.table:
        flags = join(table.flags()) if table else "no --field"
        raise UsageError(f"{cached.path} was run with {flags}", "Give the same here.")
    require_spans(manifest, "diff")
    found[0].attach_source(cached.path)
    return found[0]


def run_trial(sources: SourceSet, recorded: list[SideFile]) -> SourceSet:
    """Return the sources with their filters applied, serving the pipeline that is given."""
    trials: list[CachedSource] = []
    for cached, side_file in zip(sources.sources, recorded, strict=True):
        if cached.reference and not sources.aligned:
            message = f"{cached.path} is aligned to {cached.reference.path}"
            raise UsageError(message, "Name all the sides and --aligned, or no source.")
        location = next(found for found in cached.locations if found.path == side_file.path)
        settings = replace(
            cached.settings,
            side_file=location.trial,
            format="msgpack",
            store=cached.store(),
            use_defaults=True,
        )
        reference = trials[0] if sources.aligned and trials else None
        trial = CachedSource(cached.path, settings, cached.observer, reference, cached.scheduler)
        trial.reusable += cached.reusable
        trials.append(trial)
    tried = SourceSet(trials, sources.aligned)
    for _, failure in tried.run(force=False):
        if failure:
            raise failure
    tried.apply_filters(always=True)
    return tried
