"""`--shared-storage`: a worker writes an output, and the client only checks it."""

from collections.abc import Callable
from functools import partial

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.shared_storage import identity, notice_change, open_same
from prep_cli.build.source_set import SourceSet
from prep_cli.build.source_task import SAME_FILES, call_on_sources
from prep_cli.cache.side_file import Drops
from prep_cli.system import urls
from prep_cli.system.digests import StatCache, file_digest, signature
from preprocessors.errors import PrepError

_Records = tuple[tuple[str, str], Drops | None]
"""A side file's `identity`, and its drops if other sources have a say in them."""


def write_on_worker(write: Callable[[SourceSet], None], sources: SourceSet, path: str) -> None:
    """Call a function that writes the file at `path`, from sources that have just been run."""
    records: list[_Records] = []
    for cached in sources.sources:
        assert cached.manifest
        drops = cached.filtered.drops if cached.filtered else None
        records.append((identity(cached.manifest), drops and drops._replace(copies=None)))
    task = partial(_write, write, path, sources.aligned, records)
    theirs = call_on_sources(task, sources.sources, [path])
    notice_change(path)
    if _content_id(path) != theirs:
        raise PrepError(
            f"{path}: a worker has written it, but not where it is seen here", SAME_FILES
        )


def _write(
    write: Callable[[SourceSet], None],
    path: str,
    aligned: bool,
    records: list[_Records],
    sources: list[CachedSource],
) -> object:
    for cached, (expected, drops) in zip(sources, records, strict=True):
        side_file = open_same(cached, expected)
        if drops:
            cached.filtered, side_file.drops = side_file, drops
    write(SourceSet(sources, aligned))
    if urls.is_url(path):
        return _content_id(path)
    StatCache(path, "digest").remember(signature(path), digest := file_digest(path))
    return digest


def _content_id(path: str) -> object:
    return urls.look_up(path) if urls.is_url(path) else file_digest(path)
