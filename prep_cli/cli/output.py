"""Where a command's output goes: to stdout, to a file, or to a folder."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.observer import sum_dropped
from prep_cli.cli.request import Request
from prep_cli.cli.terminal import counted, describe_drops, printable, writing_stdout
from prep_cli.output.files import Write, open_file
from prep_cli.output.folder import OutputFolder
from prep_cli.output.records import RecordOutput
from prep_cli.system.limits import keep_freed_memory
from preprocessors.errors import UsageError


@contextmanager
def opened(
    output: str | None, sources: Sequence[CachedSource], *, originals: bool = False
) -> Iterator[Write]:
    """Do as `open_file`, with stdout for None or `-`."""
    if output is None or output == "-":
        _refuse_redirection_into(sources)
        yield _write_stdout
    else:
        with open_file(output, sources, originals=originals) as write:
            yield write


def write_records(output: RecordOutput, request: Request, *, force: bool) -> None:
    """Write the records of a command that has one output."""
    keep_freed_memory()
    if output.to == "jsonl":  # While this process renders, a worker must not wait long for it.
        sys.setswitchinterval(0.0003)
    with request.giving_out(output.reading):
        if output.path is None or output.path == "-":
            with opened(None, request.sources) as write:
                output.write(write)
        elif not output.save(force=force):
            request.console.detail(f"{output.path} is up to date")
            touch_for_make(output.path)


def touch_for_make(path: str) -> None:
    """Under Make, date an output now. Its rule may have prerequisites that prep does not know."""
    if "MAKELEVEL" in os.environ:
        with suppress(OSError):
            os.utime(path)


def write_dropped(path: str, request: Request, **how: bool) -> None:
    """Write `--dropped`."""
    from prep_cli.output.dropped import write_reasons

    with opened(path, request.sources) as write:
        request.apply_filters(always=True, **how)
        write_reasons(request.explainer(), write)


def report_dropped(request: Request) -> None:
    """Say what the filters have dropped from the sources, if they have all been read."""
    firsts = [group[0] for group in request.groups]
    dropped = sum_dropped(cached.dropped() for cached in firsts)
    if dropped and all(cached.manifest or cached.summary for cached in firsts):
        counted_by = (cached.summary or cached.manifest for cached in firsts)
        total = sum(source.lines for source in counted_by if source)
        request.console.note(f"{counted(total, 'record')}: {describe_drops(dropped, total)}")


def report_folder(folder: OutputFolder, written: Sequence[bool], request: Request) -> None:
    summary = f"{folder.folder}: {counted(sum(written), 'file')} written"
    paths = [path for source in folder.outputs for path in folder.paths(source)]
    if False in written:
        summary += f", {written.count(False):,} up to date"
    elif written and len(written) == len(paths):
        summary += f", such as {os.path.basename(paths[0])}"
    request.console.note(summary)
    if strays := folder.strays():
        more = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
        request.console.note(f"{strays[0]}{more}: not from these sources, and left as it is")


def _write_stdout(data: bytes) -> None:
    if sys.stdout.isatty():
        if data == b"PAR1":  # It is written by itself.
            raise UsageError("Parquet is not for a terminal", "Use -o, or --to text.")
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
