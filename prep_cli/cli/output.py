"""Where records go: to stdout, or to a file that appears only when it is whole."""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from prep_cli.build.cached_source import CachedSource
from prep_cli.cache.locations import locations
from prep_cli.cache.side_file import Render, text_of
from prep_cli.cli.request import Request
from prep_cli.cli.terminal import counted, printable, writing_stdout
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.sources.compression import compressing
from prep_cli.sources.source import is_stream, size_of
from prep_cli.system.atomic import AtomicFile, writing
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
    paths = [each.source for each in sources]
    for each in sources:
        paths += [location.path for location in (*each.locations, *locations(each.source, None))]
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
        private = [each for each in sources if originals or each.is_unmasked()]
        models = [output, *(path for each in private for path in each.originals())]
        with AtomicFile(output, as_private_as=models) as file:
            with compressing(output, file.write) as write:
                yield write
            refuse_overwriting(output, (path for each in sources for path in each.inputs))
            file.commit()


def write_records(
    blocks: Callable[[Render[bytes]], Generator[bytes]],
    write: Write,
    to: str,
    cached: CachedSource,
    *,
    named: bool,
) -> None:
    """If they are to be `named`, JSON records say which source they are from."""
    from prep_cli.system.limits import keep_freed_memory

    keep_freed_memory()
    with ExitStack() as stack:
        render: Render[bytes] = _to_ids if to == "ids" else text_of
        if to == "jsonl":
            from prep_cli.output.jsonl import to_jsonl

            # While this process renders, a worker must not wait long to hand in its block.
            sys.setswitchinterval(0.0003)
            is_read = any(os.path.exists(location.path) for location in cached.locations)
            executor = stack.enter_context(cached.working())
            executor.expect((size_of(cached.source) or 0) if is_read else 0, to_jsonl.__module__)
            render = partial(
                executor.call, partial(to_jsonl, source=cached.source if named else None)
            )
        for data in stack.enter_context(closing(blocks(render))):
            write(data)


def write_chosen(
    request: Request, reading: dict[str, Any], how: dict[str, bool], write: Write, to: str
) -> None:
    """Write aligned sources side by side, or some of the lines, or all in another order."""
    from prep_cli.dataset.reading import Reading, feed
    from prep_cli.output.lines import to_lines

    render = partial(to_lines, request.names, to)
    with closing(feed(request.groups, Reading.of(**reading), render, **how)) as chunks:
        for lines in chunks:
            write(b"\n".join([*lines, b""]))
    for each in request.sources[1:] if request.aligned else ():
        if each.mismatched and not each.summary:
            request.console.note(f"{each.source}: {counted(each.mismatched, 'mismatched line')}")


def _to_ids(_: int, masked: MaskedBlock) -> bytes:
    from prep_cli.dataset.ragged import spell_ids

    return spell_ids(masked.outputs["encoder"], b" ")


def _write_stdout(data: bytes) -> None:
    if sys.stdout.isatty():
        data = printable(data.decode()).encode()
    view = memoryview(data)
    with writing_stdout():
        while view:  # With PYTHONUNBUFFERED, a write may be partial.
            view = view[sys.stdout.buffer.write(view) or 0 :]
        sys.stdout.buffer.flush()


def _refuse_redirection_into(sources: Sequence[CachedSource]) -> None:
    """`prep stream x >> x` would feed on its own output."""
    try:
        stdout = os.fstat(sys.stdout.fileno())
    except OSError:
        return
    for source in (each.source for each in sources):
        if os.path.isfile(source) and os.path.samestat(stdout, os.stat(source)):
            raise UsageError(f"{source}: stdout is the source itself", "Redirect to another file.")
