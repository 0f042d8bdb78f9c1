"""What a user is told when a source is built or served."""

import shlex

from prep_cli.build.configured import ConfiguredSource
from prep_cli.build.observer import Observer
from prep_cli.cache.freshness import CacheStatus, read_header
from prep_cli.cache.locations import locations
from prep_cli.sources.source import Source
from prep_cli.sources.table import table_format
from prep_cli.stages.settings import ResolvedPipeline, Settings
from preprocessors.errors import UsageError

LARGE_RUN_BYTES = 64 << 20


def explain_rebuild(
    observer: Observer, configured: ConfiguredSource, status: CacheStatus, force: bool
) -> None:
    source, settings = configured.path, configured.settings
    path, header = status.location.path, status.header
    for name in status.upgraded:
        message = f"{name} has a newer version"
        observer.note_once(f"{path}: rebuilding it, as {message}", message)
    if status.state == "damaged":
        observer.note(f"{path}: {status.reasons[0]}; repairing it")
    elif not (status.is_ours or force):
        observer.note(f"{path}: {status.reasons[0]}; leaving it alone")
    elif header and header.config.aligned_to and not settings.reference:
        observer.note(f"{source}: is no longer aligned to {header.config.aligned_to}")
    elif header and (table := header.config.table) and not settings.table:
        flags = shlex.join(table.flags())
        observer.note_once(f"{source}: is no longer read with {flags}", "fields lost")
    else:
        for reason in ["--force was given"] if force else status.reasons:
            observer.detail(f"{source}: {reason}")


def explain_serving(observer: Observer, source: Source, status: CacheStatus, *, warn: bool) -> None:
    """Say what is unusual about a side file that is served, and if so asked, about its source."""
    assert status.side_file
    path, manifest = status.location.path, status.side_file.manifest
    if not source.exists:
        observer.note_once(f"{source.path} is gone: serving {path} as it is")
    for name in status.upgraded:
        message = f"an older version of {name} made it, and it is served as it is"
        observer.note_once(f"{path}: {message}; `prep run` rebuilds such files", message)
    if warn and manifest.warning:
        observer.note_once("{}:{}: {}".format(source.path, *manifest.warning))
    if warn and not manifest.header.config.table:
        warn_if_table(observer, source.path)


def warn_if_table(observer: Observer, source: str) -> None:
    """Warn if a source that is read as lines has the name of a table. Parquet is refused."""
    advice = "Name the field with the text, as in --field text."
    if (format := table_format(source)) == "parquet":
        raise UsageError(f"{source}: Parquet cannot be read as lines", advice)
    if format:
        message = f"read as plain lines, so masking may break its {format.upper()}. {advice}"
        observer.note_once(f"{source}: {message}", "no field")


def warn_of_stored_text(observer: Observer, source: str) -> None:
    """Point out the side files that have the text of a source for which only spans are wanted."""
    for location in locations(source, Settings()):
        if (header := read_header(location)) and header.store == "text":
            observer.note(f"{location.path} still has the text: remove it")


def suggest_kernel(observer: Observer, pipeline: ResolvedPipeline, size: int) -> None:
    """Say how to get the kernel, if it is missing and would save time on this many bytes."""
    from preprocessors import kernel

    scans = any(stage.uses_kernel for stage in pipeline.stages)
    if size >= LARGE_RUN_BYTES and scans and kernel.is_missing():
        observer.note_once(
            f"this run would be quicker with the compiled kernel. {kernel.HOW_TO_GET}"
        )
