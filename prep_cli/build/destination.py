"""Choose where a build saves its side file, and take the lock there."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from prep_cli.build.configured import ConfiguredSource
from prep_cli.build.errors import not_replaceable
from prep_cli.build.observer import Observer
from prep_cli.cache.freshness import CacheStatus
from prep_cli.cache.locations import Location, beside, in_user_cache
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.cache.writer import SideFileWriter
from prep_cli.stages.settings import Settings
from prep_cli.system.atomic import prepare_upload, writing
from prep_cli.system.paths import exists
from prep_cli.system.permissions import is_guarded
from prep_cli.system.urls import is_url
from preprocessors.errors import PrepError

_NOT_WRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG)


class NoDestinationError(PrepError):
    """There is no place to save a side file."""


@contextmanager
def open_writer(
    configured: ConfiguredSource,
    status: CacheStatus,
    observer: Observer,
    *,
    force: bool,
    wait: bool,
) -> Iterator[SideFileWriter | None]:
    """Provide a writer that holds the lock, or None if another prep has it and we do not `wait`."""
    source, settings, format = configured.path, configured.settings, status.location.format
    if status.state == "foreign":  # Another program's pickle does not choose the format.
        format = settings.format or "msgpack"
    is_named = settings.side_file or settings.cache_dir
    choices = (
        [status.location]
        if is_named
        else [beside(source, format), *in_user_cache(source, [format])]
    )
    waiting = f"{source}: waiting for another prep that is writing its side file"
    with ExitStack() as stack:
        for location in choices:
            writer = stack.enter_context(SideFileWriter(location))
            with writing(location.path):
                try:
                    _check_replaceable(source, settings, location, force)
                    is_locked = (
                        writer.acquire(lambda: observer.note(waiting))
                        if wait
                        else writer.try_acquire()
                    )
                    break
                except OSError as error:
                    if is_named or error.errno not in _NOT_WRITABLE:
                        raise
        else:
            raise NoDestinationError(
                f"{choices[0].path} cannot be written, nor can {choices[-1].folder}",
                "Name a --cache-dir or --side-file, or set XDG_CACHE_HOME to a folder of your own.",
            )
        if location.is_fallback:
            observer.note(f"{choices[0].path} cannot be written; using {location.path}")
        if not is_locked:
            observer.detail(f"{source}: not saving, as another prep is doing so")
        yield writer if is_locked else None
        if writer.is_committed and not settings.part_of:
            with suppress(OSError):
                os.unlink(location.trial)


def _check_replaceable(source: str, settings: Settings, location: Location, force: bool) -> None:
    """Raise now what would otherwise be raised by the rename, after all the work."""
    path = location.path
    if is_url(path):
        prepare_upload(path)
    else:
        _check_local(location, settings)
    if exists(path) and not force:
        try:
            SideFile(path).close()
        except UnusableError as error:
            if not (status := CacheStatus.unusable(location, error)).is_ours:
                raise not_replaceable(source, status, settings) from None


def _check_local(location: Location, settings: Settings) -> None:
    path = location.path
    if location.is_fallback:
        os.makedirs(location.folder, mode=0o700, exist_ok=True)
    elif settings.cache_dir:
        os.makedirs(settings.cache_dir, exist_ok=True)
    if os.path.islink(path) and not settings.side_file:
        advice = "Remove it, or name its target with --side-file."
        raise NoDestinationError(
            f"{path}: is a symbolic link, and prep does not write through one", advice
        )
    try:
        os.stat(path)  # Not `exists`, which would pass over a name that is too long.
    except FileNotFoundError:
        return
    if is_guarded(path) or not os.access(path, os.R_OK):
        raise PermissionError(errno.EPERM, "it belongs to someone else")
    if not os.path.isfile(path):
        raise PrepError(f"{path}: is not a regular file", "Name another --side-file.")
