"""Where records go: to stdout, or to a file that appears only when it is whole."""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from prep_cli.build.cached_source import CachedSource
from prep_cli.cache.locations import locations
from prep_cli.cli.request import Request
from prep_cli.cli.terminal import counted, printable, writing_stdout
from prep_cli.output.text import render_selection, render_source
from prep_cli.sources.compression import compressing
from prep_cli.sources.files import is_stream
from prep_cli.system.atomic import AtomicFile, writing
from prep_cli.system.limits import keep_freed_memory
from prep_cli.system.paths import same_file
from preprocessors.errors import UsageError

Write = Callable[[bytes], object]


def refuse_overwriting(output: str | None, inputs: Iterable[str]) -> None:
    if output is None or is_stream(output):
        return
    for path in inputs:
        if same_file(output, path):
            raise UsageError(f"{output}: writing it would destroy {path}", "Name another file.")


def own_files(sources: Sequence[CachedSource]) -> list[str]:
    """Return the sources, and every path at which one of them may have a side file."""
    paths = [source.path for source in sources]
    for source in sources:
        paths += [location.path for location in (*source.locations, *locations(source.path, None))]
    return paths


@contextmanager
def opened(
    output: str | None, sources: Sequence[CachedSource], *, originals: bool = False
) -> Iterator[Write]:
    """Open an output, which is compressed if its suffix says so.

    A file is no more readable than the one that it replaces. If it holds `originals`, as any does
    under `--placeholder none`, it is also no more readable than any of the sources.
    """
    if output is None or output == "-":
        _refuse_redirection_into(sources)
        yield _write_stdout
    elif is_stream(output):  # A device or a pipe must not be renamed over.
        with (
            writing(output),
            open(output, "ab") as device,
            compressing(output, device.write) as write,
        ):
            yield write
    else:
        private = [source for source in sources if originals or source.is_unmasked()]
        models = [output, *(path for source in private for path in source.originals())]
        with AtomicFile(output, as_private_as=models) as file:
            with compressing(output, file.write) as write:
                yield write
            refuse_overwriting(output, (path for source in sources for path in source.inputs))
            file.commit()


def _write_all(chunks: Generator[bytes], write: Write) -> None:
    keep_freed_memory()
    with closing(chunks):
        for data in chunks:
            write(data)


def write_source(source: CachedSource, to: str, write: Write, *, named: bool, **how: bool) -> None:
    if to == "jsonl":  # While this process renders, a worker must not wait long to hand in a block.
        sys.setswitchinterval(0.0003)
    _write_all(render_source(source, to, named=named, **how), write)


def write_selection(
    request: Request, to: str, write: Write, options: dict[str, Any], **how: bool
) -> None:
    _write_all(render_selection(request, to, options, **how), write)
    for source in request.sources:
        if request.aligned and source.mismatched and not source.summary:
            request.console.note(f"{source.path}: {counted(source.mismatched, 'mismatched line')}")


def _write_stdout(data: bytes) -> None:
    if sys.stdout.isatty():
        data = printable(data.decode()).encode()
    view = memoryview(data)
    with writing_stdout():
        while view:  # With PYTHONUNBUFFERED, a write may be partial.
            view = view[sys.stdout.buffer.write(view) or 0 :]
        sys.stdout.buffer.flush()


def _refuse_redirection_into(sources: Sequence[CachedSource]) -> None:
    """Refuse `prep stream x >> x`, which would read its own output."""
    try:
        stdout = os.fstat(sys.stdout.fileno())
    except OSError:
        return
    for source in (source.path for source in sources):
        if os.path.isfile(source) and os.path.samestat(stdout, os.stat(source)):
            raise UsageError(f"{source}: stdout is the source itself", "Redirect to another file.")
