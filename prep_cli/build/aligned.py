"""One source, or the aligned sources of a parallel corpus, opened as whole side files."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from tempfile import TemporaryDirectory

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.errors import check_cache_options, line_counts_differ, needs_text
from prep_cli.build.observer import Summary
from prep_cli.cache.freshness import recorded_sides
from prep_cli.cache.manifest import Alignment
from prep_cli.cache.side_file import SideFile
from prep_cli.sources.files import open_source
from prep_cli.stages.settings import Settings
from prep_cli.system.atomic import writing
from prep_cli.system.paths import same_file
from preprocessors.errors import NotCachedError, PrepError, UsageError


def run_aligned(sources: Sequence[CachedSource], *, force: bool) -> list[Summary]:
    """Bring aligned sources up to date, after making sure that they can be aligned."""
    check_line_counts(sources)
    with spanning(sources):
        first, reference = sources[0].run(force=force)
        return [first, *(later.run(force=force, reference=reference)[0] for later in sources[1:])]


def spanning(sources: Sequence[CachedSource]) -> AbstractContextManager[None]:
    """Show one progress bar for them all."""
    size = sum(cached.source.size or 0 for cached in sources)
    return sources[0].observer.spanning(len(sources), size) if len(sources) > 1 else nullcontext()


@contextmanager
def open_side_files(
    sources: Sequence[CachedSource],
    *,
    cached: bool = False,
    cache: bool = True,
    force: bool = False,
    older_versions: bool = False,
) -> Iterator[list[SideFile]]:
    """Provide a fresh side file for each source: a temporary one, where none may be kept."""
    check_cache_options(cached=cached, cache=cache, force=force)
    with ExitStack() as stack:
        used = sources
        if not cached and (not cache or any(given.source.is_stream for given in sources)):
            used = _in_folder(sources, stack.enter_context(TemporaryDirectory(prefix="prep-")))
        if not cached:
            check_line_counts(used, [given.path for given in sources])
        how = {"cached": cached, "force": force, "older_versions": older_versions}
        side_files = [source.open(check_blocks=not cached, **how) for source in used]
        for given, source in zip(sources, used, strict=True):
            given.inputs, given.manifest = source.inputs, source.manifest
            if source is not given and source.summary:
                given.summary = replace(source.summary, source=given.path, side_file=None)
        first, *later = (side_file.manifest for side_file in side_files)
        if any(manifest.alignment != Alignment.to(first) for manifest in later):
            raise PrepError(f"{used[0].path}: changed while it was being aligned", "Try again.")
        yield side_files


@contextmanager
def open_groups(
    groups: Sequence[Sequence[CachedSource]], **how: bool
) -> Iterator[list[list[SideFile]]]:
    """Do as `open_side_files` for each of several sources or parallel corpora, and filter them."""
    with ExitStack() as stack:
        if groups[0][0].filtered:
            yield [[cached.filtered for cached in group if cached.filtered] for group in groups]
        else:
            opened = [stack.enter_context(open_side_files(group, **how)) for group in groups]
            filter_together(groups, opened)
            yield opened


def filter_together(
    groups: Sequence[Sequence[CachedSource]],
    opened: Sequence[Sequence[SideFile]],
    open_side: Callable[[CachedSource], SideFile] = partial(CachedSource.open, cached=True),  # noqa: B008
) -> list[list[tuple[str, SideFile]]]:
    """Mark the dropped records in the sources' side files. Return all the sides that took part."""
    named = [
        [(cached.path, side_file) for cached, side_file in zip(*pair, strict=True)]
        for pair in zip(groups, opened, strict=True)
    ]
    if any(side_file.manifest.filters for side_files in opened for side_file in side_files):
        from prep_cli.filtering.drops import mark_drops

        if len(groups[0]) == 1:
            named = _with_other_sides(groups, named, open_side)
        known = {}
        if (scheduler := groups[0][0].scheduler) and groups[0][0].is_on_shared_storage:
            from prep_cli.build.shared_storage import fetch_filter_results

            known = fetch_filter_results(scheduler, [*chain(*groups)], [*chain(*opened)])
        mark_drops([[side_file for _, side_file in sides] for sides in named], known)
    return named


def _with_other_sides(
    groups: Sequence[Sequence[CachedSource]],
    named: list[list[tuple[str, SideFile]]],
    open_side: Callable[[CachedSource], SideFile],
) -> list[list[tuple[str, SideFile]]]:
    """Add the other sides of a source that was filtered as a side, so that their lines match."""
    for (cached,), ((_, ours),) in zip(groups, named, strict=True):
        if not (paths := recorded_sides(ours.path, ours.manifest.header)):
            continue
        if len(groups) > 1:
            message = f"{cached.path} was filtered as a side of a parallel corpus"
            raise UsageError(message, "Add --aligned, or read each side on its own.")
        settings = Settings(cache_dir=cached.settings.cache_dir)
        sides = [
            (cached.path, ours)
            if same_file(path, cached.path)
            else (path, open_side(CachedSource(path, settings, cached.observer)))
            for path in paths
        ]
        first, *later = (side_file.manifest for _, side_file in sides)
        is_among = any(side_file is ours for _, side_file in sides)
        if not is_among or any(manifest.alignment != Alignment.to(first) for manifest in later):
            advice = f"Run them together again: prep run {shlex.join(paths)} --aligned -p ..."
            raise NotCachedError(f"{cached.path}: its other sides have been run without it", advice)
        return [sides]
    return named


def _in_folder(sources: Sequence[CachedSource], folder: str) -> list[CachedSource]:
    """Return the same sources with their side files in `folder`, and a copy there of each pipe."""
    moved: list[CachedSource] = []
    for number, cached in enumerate(sources):
        path, store = cached.path, cached.store()
        if cached.source.is_stream:
            if store == "spans":
                raise needs_text(f"{cached.source.name} must be copied to be read more than once")
            path = os.path.join(folder, f"pipe-{number + 1}")
            with (
                open(open_source(cached.path), "rb") as pipe,
                writing(path),
                open(path, "wb") as copy,
            ):
                shutil.copyfileobj(pipe, copy)
        side_file = os.path.join(folder, f"{number}.msgpack")
        settings = replace(cached.settings, side_file=side_file, store=store)
        reference = moved[0] if moved else None
        moved.append(CachedSource(path, settings, cached.observer, reference, cached.scheduler))
    return moved


def check_line_counts(sources: Sequence[CachedSource], names: Sequence[str] = ()) -> None:
    """Raise if the sources' lengths differ: before hours of work on the first, not after them."""
    if len(sources) > 1:
        names = names or [cached.path for cached in sources]
        counts = dict(zip(names, map(count_lines, sources), strict=True))
        if len(set(counts.values())) > 1:
            raise line_counts_differ(counts)


def count_lines(cached: CachedSource) -> int:
    cached.source.check_readable()
    if side_file := cached.status(verify=False).side_file:
        return side_file.manifest.lines
    return sum(block.line_count for block in cached.source.reader())
