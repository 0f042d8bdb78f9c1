"""The notes and warnings about a side file that is served or rebuilt."""

import re
import shlex
from collections.abc import Iterator, Sequence

from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.messages import Observer
from prep_cli.cache.freshness import CacheStatus
from prep_cli.cache.locations import Recorded, locations, read_header, read_manifest
from prep_cli.cache.manifest import Fingerprint
from prep_cli.sources.rows import covers
from prep_cli.sources.source import Source, table_format
from prep_cli.stages.registry import BUILT_INS
from prep_cli.stages.settings import ResolvedPipeline, Settings
from prep_cli.stages.stage import older_keys

LARGE_RUN_BYTES = 64 << 20

_NARROWING = re.compile(r" (?:labels=[\w,-]+|truecase=false)")
"""Options without which a built-in extractor masks more."""


def explain_rebuild(
    observer: Observer, configured: ConfiguredSource, status: CacheStatus, force: bool
) -> None:
    source, settings = configured.path, configured.settings
    path = status.location.path
    for name in status.upgraded:
        message = f"{name} has a newer version"
        observer.note_once(f"{path}: rebuilding it, as {message}", message)
    if status.state == "damaged":
        observer.note(f"{path}: {status.reasons[0]}; repairing it")
    elif not (status.is_ours or force):
        observer.note(f"{path}: {status.reasons[0]}; leaving it alone")
    else:
        for reason in ["--force was given"] if force else status.reasons:
            observer.detail(f"{source}: {reason}")
    if status.recorded and not (configured.is_temporary or settings.part_of):
        for loss in _losses(status.recorded, settings.pipeline):
            observer.warn(f"{source}: {loss}", source, loss)


def _losses(recorded: Recorded, now: ResolvedPipeline) -> Iterator[str]:
    """Say what the recorded pipeline did to the text that this one does not."""
    then = recorded.header.config
    is_same = then.preprocessors == now.config.preprocessors and None not in then.preprocessors
    manifest = None if is_same else read_manifest(recorded.location)
    if then.aligned_to and not now.reference:
        yield f"is no longer aligned to {then.aligned_to}"
    if then.key_id and not now.key:
        yield f"no longer has the pseudonyms {then.placeholder}"
    if then.table and not now.config.table:
        yield f"is no longer read with {shlex.join(then.table.flags())}"
    elif then.table and now.config.table:
        old, new = then.table, now.config.table
        lost = [f for f in old.fields if new.fields and not any(covers(n, f) for n in new.fields)]
        lost += [field for field in new.skip if field not in old.skip]
        yield from (f"the field {field} is no longer masked" for field in lost)
        if new.fields and not old.fields:
            yield f"is no longer masked outside {', '.join(new.fields)}"
    ours = {name for stage in now.stages for name in (stage.key, *older_keys(stage.key))}
    for spec, stage in zip(then.preprocessors, manifest.active if manifest else (), strict=False):
        wider = _NARROWING.sub("", spec) if spec and stage.name in BUILT_INS else spec
        is_kept = stage.key in ours or bool(spec and {spec, wider} & {*now.config.preprocessors})
        is_kept = is_kept or (not spec and stage.name in (other.name for other in now.stages))
        if stage.kind in ("extractor", "plain") and not is_kept:
            yield f"is no longer masked by {shlex.quote(spec or stage.name)}"
        elif stage.filter and stage.name not in (other.name for other in now.stages):
            yield f"is no longer filtered by {shlex.quote(spec or stage.name)}"


def explain_serving(observer: Observer, source: Source, status: CacheStatus, *, warn: bool) -> None:
    """Say what is unusual about a side file that is served, and if so asked, about its source."""
    assert status.side_file
    path, manifest = status.location.path, status.side_file.manifest
    if not source.exists:
        observer.warn(f"{source.path} is gone: serving {path} as it is", source.path)
    for name in status.upgraded:
        message = f"an older version of {name} made it, and it is served as it is"
        observer.warn(f"{path}: {message}; `prep run` rebuilds such files", source.path, message)
    warn_of_stages(observer, source.path, manifest.active if warn else ())
    if warn and manifest.warning:
        observer.warn("{}:{}: {}".format(source.path, *manifest.warning), source.path)
    config = manifest.header.config
    if warn and not (config.table or config.as_lines) and (format := table_format(source.path)):
        message = f"was read as plain lines, which may have broken its {format.upper()}"
        observer.warn(
            f"{source.path}: {message}; `prep run` reads it as a table", source.path, message
        )


def warn_of_stages(observer: Observer, source: str, stages: Sequence[Fingerprint]) -> None:
    for stage in (stage for stage in stages if stage.warning):
        observer.warn(f"{stage.name}: {stage.warning}", source)


def warn_of_stored_text(observer: Observer, source: str, is_elsewhere: bool) -> None:
    """Point out the side files that have the text of a source whose values are not to be kept."""
    last, usual = Recorded.recall(source), locations(source, Settings()) if is_elsewhere else []
    for location in [*usual, *([last.location] if last and not usual else [])]:
        if (header := read_header(location)) and header.store == "text":
            observer.warn(f"{location.path} still has the text: remove it", source)


def suggest_kernel(observer: Observer, pipeline: ResolvedPipeline, size: int) -> None:
    """Say how to get the kernel, if it is missing and would save time on this many bytes."""
    from preprocessors import kernel

    scans = any(stage.uses_kernel for stage in pipeline.stages)
    if size >= LARGE_RUN_BYTES and scans and kernel.is_missing():
        observer.note_once(
            f"this run would be quicker with the compiled kernel. {kernel.HOW_TO_GET}"
        )
