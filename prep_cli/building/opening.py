"""The one way to open a source: a `Policy` goes in, and an `Opened` comes out.

The choice between reading a side file and building it is made here.
"""

import os
import sys
import time
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from prep_cli.building.advice import Advice
from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.messages import Observer
from prep_cli.building.notes import explain_rebuild, explain_serving
from prep_cli.building.opened import Opened
from prep_cli.building.runtime import Runtime
from prep_cli.cache.freshness import CacheStatus, FreshnessChecker
from prep_cli.cache.history import Receipt
from prep_cli.cache.locations import Location, beside
from prep_cli.cache.side_file import Render, Rendered, SideFile, UnusableError
from prep_cli.cache.writer import sweep
from prep_cli.sources.source import pipe_error
from prep_cli.stages.settings import Policy
from prep_cli.system.paths import signature
from preprocessors.errors import PrepError


def check_source(
    source: ConfiguredSource, policy: Policy, reference: SideFile | None = None
) -> CacheStatus:
    """Tell whether a source has a side file that the policy accepts, and if not, why."""
    source.require_file()
    if policy.is_run:
        source.file.check_readable()
    if source.reference and not (reference or policy.as_is):
        reference = check_source(source.reference, policy.for_reference()).side_file
    checker = FreshnessChecker(source.file, source.settings, policy, reference)
    if (status := checker.best(source.locations)).state == "missing":
        source.file.check_readable()
    return status if status.recorded else _with_precedent(source, status)


def _with_precedent(source: ConfiguredSource, status: CacheStatus) -> CacheStatus:
    """Add the pipeline that a build would take the place of, though its side file is elsewhere."""
    found = [own for own in source.precedents if not own.header.config.is_default]
    return replace(status, recorded=found[0]) if found else status


def open_if_fresh(
    source: ConfiguredSource, policy: Policy, observer: Observer, reference: SideFile | None = None
) -> Opened | CacheStatus:
    """Open a source if that takes no build, and else return what the check has found."""
    began = time.perf_counter()
    if source.reference and not (reference or policy.as_is):
        first = open_if_fresh(source.reference, policy.for_reference(), observer)
        if not isinstance(first, Opened):
            return first
        reference = first.records()
    status = check_source(source, policy, reference)
    side_file, path = status.side_file, status.location.path
    if policy.as_is and not side_file and status.state != "missing":
        return replace(Opened.of(source.path, SideFile(path, source.path), {}), is_stale=True)
    if side_file and policy.force:
        side_file.close()
    if not side_file or policy.force:
        return status
    if side_file.manifest.header.store == "spans":
        side_file.require_source()
    explain_serving(observer, source.file, status, warn=not policy.as_is)
    if policy.needs_ids and not side_file.manifest.encoder:
        raise Advice(source, status, policy).needs_ids()
    if policy.is_run:
        sweep(status.location)
        location = _hide(source, status.location)
        side_file.path = location.path
        source.maintain(location, status.inputs)
    opened = Opened.of(source.path, side_file, status.inputs)
    opened = opened.with_summary(seconds=time.perf_counter() - began)
    return replace(opened, is_stale=bool(status.upgraded))


def open_source(
    source: ConfiguredSource, policy: Policy, runtime: Runtime, reference: SideFile | None = None
) -> Opened:
    """Return a source with a fresh side file, which is built if the policy allows it."""
    reference = reference or _open_reference(source, policy, runtime)
    status = open_if_fresh(source, policy, runtime.observer, reference)
    if isinstance(status, Opened):
        return status
    before = signature(status.location.path)
    _require_rebuildable(source, policy, status)
    if stage := source.settings.pipeline.stage_with_pipe:
        raise pipe_error(f"{stage.name}: {stage.pipe}")
    from prep_cli.building.build import Build, open_writer

    with open_writer(source, status, runtime.observer, policy, wait=True) as writer:
        assert writer
        # Another prep may have built it while this one waited for the lock.
        if signature(writer.location.path) != before:
            status = open_if_fresh(source, policy, runtime.observer, reference)
            if isinstance(status, Opened):
                return status
        explain_rebuild(runtime.observer, source, status, policy.force)
        built = Build(source, policy, runtime, status, writer, reference).run()
        return replace(built, side_file=SideFile(writer.location.path, source.path))


def stream_source(
    source: ConfiguredSource,
    policy: Policy,
    runtime: Runtime,
    render: Render[Rendered],
    known: Opened | None,
    receipt: Receipt | None,
) -> Generator[Rendered, None, Opened]:
    """Do as `open_source`, unless the result is `known`, and yield each block when it is ready.

    A stream waits for no other prep's lock, and builds without saving where it cannot save. It then
    keeps the `receipt`, so that its text is not restored from an older side file.
    """
    observer, found = runtime.observer, known
    if not (known or policy.cached):
        source.file.check_readable()
    reference = None if known else _open_reference(source, policy, runtime)
    status, next_line = None, 1
    if not known and (policy.cached or (policy.cache and not source.file.is_stream)):
        checked = open_if_fresh(source, replace(policy, check_blocks=False), observer, reference)
        found, status = (checked, None) if isinstance(checked, Opened) else (None, checked)
    if found:
        side_file = found.records()
        try:
            shown = observer if policy.shows_progress else Observer()
            with closing(_read(source.path, side_file, render, shown, runtime.cores)) as blocks:
                for index, block in enumerate(blocks, 1):
                    yield block
                    next_line = side_file.first_lines[index]
            return found
        except UnusableError as error:  # The build goes on from the damaged block.
            if found.drops:
                raise
            side_file.close()
            status = CacheStatus.unusable(Location(side_file.path, side_file.format), error)
            reference = reference or _open_reference(source, policy, runtime)

    from prep_cli.building.build import Build, NoDestinationError, open_writer

    is_kept, status = status is not None, status or _uncached(source)
    _require_rebuildable(source, policy, status)
    writer, built, has_started = None, None, False
    try:
        with ExitStack() as stack:
            if is_kept and not source.settings.pipeline.stage_with_pipe:
                try:
                    writing = open_writer(source, status, observer, policy, wait=False)
                    writer = stack.enter_context(writing)
                except NoDestinationError as error:
                    observer.warn(f"{error.message}; not saving", source.path)
                explain_rebuild(observer, source, status, policy.force)
            policy = replace(policy, force=policy.force or not is_kept)
            build = Build(source, policy, runtime, status, writer, reference)
            for first_line, masked in stack.enter_context(closing(build.blocks())):
                if has_started := has_started or first_line == next_line:
                    yield render(first_line, masked)  # The same bytes are cut into the same blocks.
            built = build.opened
    finally:
        is_lost = has_started and not (source.file.is_stream or (built and built.is_saved))
        if receipt and is_lost and not sys.is_finalizing():
            source.receipts.add(receipt, None)
    assert built
    is_same = found and built.manifest.source_digest == found.manifest.source_digest
    if next_line > 1 and not (has_started and is_same):
        raise PrepError(f"{source.path}: changed while it was being served", "Run prep again.")
    return built


def _open_reference(source: ConfiguredSource, policy: Policy, runtime: Runtime) -> SideFile | None:
    if not source.reference or policy.as_is:
        return None
    return open_source(source.reference, policy.for_reference(), runtime).records()


def _uncached(source: ConfiguredSource) -> CacheStatus:
    """Return the status for a build that reads no side file, and yet must not swap its pipeline."""
    status = CacheStatus(source.locations[-1]._replace(format="msgpack"), "missing")
    if source.settings.names_pipeline or not (status := _with_precedent(source, status)).recorded:
        return status
    return replace(status, state="fresh")


def _hide(source: ConfiguredSource, location: Location) -> Location:
    """Move a shard's side file from beside it, where other tools would take it for a shard."""
    is_beside = location == beside(source.path, location.format)
    if source.settings.found_in and is_beside and not source.is_remote:
        with suppress(OSError):
            hidden = beside(source.path, location.format, hidden=True)
            if not (source.settings.side_file or os.path.islink(location.path)):
                os.makedirs(os.path.dirname(hidden.path), exist_ok=True)
                os.replace(location.path, hidden.path)
                return hidden
    return location


def _require_rebuildable(source: ConfiguredSource, policy: Policy, status: CacheStatus) -> None:
    """Raise unless the policy lets a side file be built.

    A recorded pipeline is served, never run: a side file must not choose what code runs.
    """
    settings = source.settings
    if not policy.cached:
        source.file.check_readable()
    advice = Advice(source, status, policy)
    is_named = policy.is_run and settings.names_pipeline
    if policy.cached or not (is_named or advice.config == settings.config):
        raise advice.not_fresh()


def _read(
    source: str, side_file: SideFile, render: Render[Rendered], observer: Observer, cores: int
) -> Generator[Rendered]:
    """Yield a side file's blocks, and report the progress in bytes of its source."""
    manifest = side_file.manifest
    line_bytes = manifest.source_size / max(1, manifest.lines)
    observer.begin(source, manifest.source_size)
    with closing(side_file.blocks(render, cores)) as blocks:
        try:
            for block, entry in zip(blocks, manifest.blocks, strict=True):
                yield block
                observer.advance(line_bytes * entry.lines)
        finally:
            observer.end()
