"""Output files: each appears only when it is whole, and never in place of an input."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import filterfalse
from typing import IO, Any, cast

from prep_cli.build.cached_source import CachedSource
from prep_cli.cache.locations import locations
from prep_cli.sources.compression import compressing
from prep_cli.sources.files import is_stream
from prep_cli.stages.settings import Settings
from prep_cli.system.atomic import AtomicFile, without_index, writing
from prep_cli.system.paths import same_file
from preprocessors.errors import UsageError

Write = Callable[[bytes], object]


def refuse_overwriting(output: str | None, inputs: Iterable[str]) -> None:
    if output is None or is_stream(output):
        return
    for path in inputs:
        if same_file(output, path):
            raise UsageError(f"{output}: writing it would destroy {path}", "Name another file.")


def check_writable(path: str | None) -> None:
    """Raise now what would otherwise be raised after all the work."""
    if path and not is_stream(path):
        with AtomicFile(path), compressing(path, len):
            pass


def own_files(sources: Sequence[CachedSource]) -> list[str]:
    """Return the sources, their keys, and every path at which one of them may have a side file."""
    paths, usual = [source.path for source in sources], Settings()
    paths += filter(None, {source.settings.key_file for source in sources})
    for source in sources:
        paths += [found.path for found in (*source.locations, *locations(source.path, usual))]
    return paths


@contextmanager
def open_file(path: str, sources: Sequence[CachedSource], *, originals: bool) -> Iterator[Write]:
    """Do as `open_files`, for one output."""
    with open_files([path], sources, originals=originals) as (write,):
        yield write


@contextmanager
def open_files(
    paths: Sequence[str], sources: Sequence[CachedSource], *, originals: bool
) -> Iterator[list[Write]]:
    """Open an output and then any indexes of it. Each is compressed if its suffix says so.

    A file is no more readable than the one that it replaces. If it holds `originals`, as any does
    under `--placeholder none`, it is also no more readable than any of the sources.
    """
    files, private = dict[str, AtomicFile](), private_files(sources, originals)
    with ExitStack() as uncommitted:
        for path in filterfalse(is_stream, paths):  # A device or a pipe must not be renamed over.
            file = AtomicFile(path, as_private_as=[path, *private])
            files[path] = uncommitted.enter_context(file)
        with ExitStack() as stack:
            yield [stack.enter_context(_writer(path, files.get(path))) for path in paths]
        for path, file in files.items():
            refuse_overwriting(path, (name for source in sources for name in source.inputs))
            file.flush()
        for index in paths[1:]:
            uncommitted.enter_context(without_index(index, paths[0]))
        for file in files.values():
            file.commit()


@contextmanager
def _writer(path: str, file: AtomicFile | None) -> Iterator[Write]:
    if file:
        with compressing(path, file.write) as write:
            yield write
    else:
        with writing(path), open(path, "ab") as device, compressing(path, device.write) as write:
            yield write


def private_files(sources: Sequence[CachedSource], originals: bool) -> list[str]:
    """Return the files whose permissions limit those of an output."""
    private = [source for source in sources if originals or source.is_unmasked()]
    return [path for source in private for path in source.originals()]


def as_file(write: Write) -> IO[bytes]:
    """Return a file, which cannot seek, for libraries that want one."""
    return cast(IO[bytes], _Sink(write))


class _Sink(io.RawIOBase):
    """A file that passes its bytes to a function."""

    def __init__(self, write: Write) -> None:
        self._write = write
        self._size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._write(chunk := bytes(data))
        self._size += len(chunk)
        return len(chunk)

    def tell(self) -> int:
        return self._size
