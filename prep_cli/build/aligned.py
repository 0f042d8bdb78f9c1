"""One source, or the aligned sources of a parallel corpus, opened as whole side files."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from tempfile import TemporaryDirectory

from prep_cli.build.cached_source import CachedSource, check_cache_options
from prep_cli.build.errors import unequal
from prep_cli.build.observer import Summary
from prep_cli.cache.manifest import Alignment
from prep_cli.cache.side_file import SideFile
from prep_cli.sources.source import check_readable, is_stream, open_source, size_of
from prep_cli.system.atomic import writing
from preprocessors.errors import PrepError


def run_aligned(sources: Sequence[CachedSource], *, force: bool) -> list[Summary]:
    """Bring aligned sources up to date, after making sure that they can be aligned."""
    check_line_counts(sources)
    with spanning(sources):
        first, status = sources[0].run(force=force)
        return [
            first,
            *(each.run(force=force, reference_file=status.side_file)[0] for each in sources[1:]),
        ]


def spanning(sources: Sequence[CachedSource]) -> AbstractContextManager[None]:
    """Show one progress bar for them all."""
    size = sum(size_of(each.source) or 0 for each in sources)
    return sources[0].observer.spanning(len(sources), size) if sources[1:] else nullcontext()


@contextmanager
def open_side_files(
    sources: Sequence[CachedSource],
    *,
    cached: bool = False,
    cache: bool = True,
    force: bool = False,
    older_versions: bool = False,
) -> Iterator[list[SideFile]]:
    """Give a fresh side file for each. Where none may be kept, it is a temporary one."""
    check_cache_options(cached=cached, cache=cache, force=force)
    with ExitStack() as stack:
        own = list(sources)
        if not cached and (not cache or any(is_stream(each.source) for each in sources)):
            own = _in_folder(sources, stack.enter_context(TemporaryDirectory(prefix="prep-")))
        if not cached:
            check_line_counts(own, [each.source for each in sources])
        statuses = [
            each.fresh(
                check_blocks=not cached, cached=cached, force=force, older_versions=older_versions
            )
            for each in own
        ]
        for source, each in zip(sources, own, strict=True):
            source.inputs = each.inputs
            if each is not source and each.summary:
                source.summary = replace(each.summary, source=source.source, side_file=None)
        sides = [status.side_file for status in statuses if status.side_file]
        for alignment in (side_file.manifest.alignment for side_file in sides[1:]):
            if alignment != Alignment.to(sides[0].manifest):
                raise PrepError(
                    f"{own[0].source}: changed while it was being aligned", "Try again."
                )
        yield sides


@contextmanager
def open_groups(
    groups: Sequence[Sequence[CachedSource]], **how: bool
) -> Iterator[list[list[SideFile]]]:
    """Give `open_side_files` for each of several sources or parallel corpora."""
    with ExitStack() as stack:
        yield [stack.enter_context(open_side_files(group, **how)) for group in groups]


def _in_folder(sources: Sequence[CachedSource], folder: str) -> list[CachedSource]:
    """Return the same sources with their side files in `folder`, and a copy there of each pipe."""
    moved: list[CachedSource] = []
    for number, each in enumerate(sources):
        source = each.source
        if is_stream(source):
            source = os.path.join(folder, f"pipe-{number + 1}")
            with (
                open(open_source(each.source), "rb") as pipe,
                writing(source),
                open(source, "wb") as copy,
            ):
                shutil.copyfileobj(pipe, copy)
        settings = replace(each.settings, side_file=os.path.join(folder, f"{number}.msgpack"))
        moved.append(
            CachedSource(
                source, settings, each.observer, moved[0] if moved else None, each.executor
            )
        )
    return moved


def check_line_counts(sources: Sequence[CachedSource], names: Sequence[str] = ()) -> None:
    """Refuse before hours of work on the first source, not after them."""
    if len(sources) > 1:
        names = names or [each.source for each in sources]
        counts = dict(zip(names, map(count_lines, sources), strict=True))
        if len(set(counts.values())) > 1:
            raise unequal(counts)


def count_lines(cached: CachedSource) -> int:
    check_readable(cached.source)
    if side_file := cached.status(verify=False).side_file:
        return side_file.manifest.lines
    return sum(block.line_count for block in cached.settings.reader(cached.source))
