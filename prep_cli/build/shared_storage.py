"""`--shared-storage`: a worker builds a side file, and the client only checks it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.observer import Summary
from prep_cli.build.source_task import SAME_FILES, call_on_sources
from prep_cli.cache.manifest import Manifest
from prep_cli.cache.side_file import SideFile
from prep_cli.executors.process_pool import CALLS_IN_FLIGHT
from prep_cli.executors.scheduler import Scheduler
from prep_cli.system import urls
from prep_cli.system.threads import ordered_map
from preprocessors.errors import PrepError

if TYPE_CHECKING:
    from prep_cli.filtering.drops import FilterResults


def run_on_worker(cached: CachedSource, *, force: bool) -> Summary:
    """Do as `cached.run` does. The side file must then be fresh by this machine's own files."""
    if cached.reference:
        run_on_worker(cached.reference, force=False)
    if not force and cached.run_if_fresh().side_file and cached.summary:
        return cached.summary
    summary = call_on_sources(partial(_run, force), [cached])
    assert summary.side_file
    assert cached.scheduler
    notice_change(summary.side_file)
    if not (status := cached.run_if_fresh()).side_file:
        problem = "; ".join(status.reasons)
        if status.state == "missing":
            problem = f"there is no {summary.side_file}"
        raise PrepError(f"{cached.path}: a worker sees other files. Here, {problem}", SAME_FILES)
    cached.summary = replace(summary, workers=cached.scheduler.executor.cluster_size)
    return cached.summary


def fetch_filter_results(
    scheduler: Scheduler, sources: Sequence[CachedSource], side_files: Sequence[SideFile]
) -> dict[SideFile, FilterResults]:
    """Have workers read the side files' hashes, unless there has been no need to connect."""
    if not scheduler.executor.cluster_size:
        return {}

    def fetch(pair: tuple[CachedSource, SideFile]) -> tuple[SideFile, FilterResults]:
        cached, file = pair
        return file, call_on_sources(partial(_filter_results, identity(file.manifest)), [cached])

    pairs = zip(sources, side_files, strict=True)
    return dict(ordered_map(fetch, pairs, scheduler.executor.cores * CALLS_IN_FLIGHT))


def notice_change(path: str) -> None:
    """Make this machine see a file that another has just written."""
    if urls.is_url(path):
        urls.look_up(path, anew=True)
        return
    with suppress(OSError):  # NFS remembers that a name is missing, until its folder is opened.
        os.close(os.open(os.path.dirname(path) or os.curdir, os.O_RDONLY))


def identity(manifest: Manifest) -> tuple[str, str]:
    return manifest.source_digest, manifest.pipeline_digest


def open_same(cached: CachedSource, expected: tuple[str, str]) -> SideFile:
    """On a worker, return the side file of which the client has this `identity`."""
    side_file = cached.run_if_fresh().side_file
    if not side_file or identity(side_file.manifest) != expected:
        raise PrepError(
            f"{cached.path}: a worker sees other files, or they have changed", SAME_FILES
        )
    return side_file


def _filter_results(expected: tuple[str, str], sources: list[CachedSource]) -> FilterResults:
    from prep_cli.filtering.drops import FilterResults

    return FilterResults.of(open_same(sources[0], expected)).in_memory()


def _run(force: bool, sources: list[CachedSource]) -> Summary:
    summary, side_file = sources[0].run(force=force)
    side_file.mark_verified()
    return summary
