"""`prep run`."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import click

from prep_cli.cli import options
from preprocessors.errors import PrepError, UsageError

if TYPE_CHECKING:
    from prep_cli.build.cached_source import CachedSource
    from prep_cli.cli.request import Request


@click.command()
@options.sources
@click.option("--force", is_flag=True, help="Start from nothing.")
@options.output_options
@options.written_file("--depfile", help="Write Make rules that name the code and data files used.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON summary of each source.")
@options.scheduler
@options.shared_options
def run(
    sources: tuple[str, ...],
    force: bool,
    output: str | None,
    to: str,
    skip_mismatched: bool,
    depfile: str | None,
    as_json: bool,
    **shared: Any,
) -> None:
    """Bring each source's side file up to date.

    A SOURCE may be a folder or a quoted pattern. One that fails does not stop the others.

    \b
    Example:
      prep run corpus.txt -p 'rules labels=URL,EMAIL' -o masked.txt
      prep run 'shards/*.txt' --json
    """
    from prep_cli.cli import output as out
    from prep_cli.cli.request import open_sources
    from prep_cli.cli.run_report import RunReport
    from prep_cli.output.depfile import depfile_text
    from prep_cli.sources.source import check_readable, is_stream

    if as_json and "-" in (output, depfile):
        raise UsageError("--json needs stdout for itself", "Write the rest to a file.")
    shared |= {"needs_ids": to == "ids", "use_defaults": True}
    request = open_sources(sources, shared, find=False, outputs=[output, depfile])
    cached = request.sources
    outputs = [output] if output and not is_stream(output) else []
    reading = {"skip_mismatched": skip_mismatched}
    request.check_skipping(reading)
    out.refuse_overwriting(output, out.own_files(cached))
    out.refuse_overwriting(depfile, [*out.own_files(cached), *outputs])
    for each in cached if request.aligned or not cached[1:] else ():
        check_readable(each.source)
    runs, tally = {}, RunReport(request.console, len(cached), as_json=as_json)

    with ExitStack() as stack:
        records = out.opened(output, cached, originals=to == "jsonl")
        write = stack.enter_context(records) if output else None
        write_rules = stack.enter_context(out.opened(depfile, cached)) if depfile else None
        for each, failure in stack.enter_context(closing(_outcomes(request, force, bool(write)))):
            if failure:
                tally.add_failure(each.source, failure)
                continue
            if each.summary and (side_file := each.summary.side_file):
                runs[side_file] = each.inputs | dict.fromkeys(request.config_files)
            if write and not (request.aligned or tally.failures):
                # This regenerates if another prep has replaced the side file since.
                out.write_records(each.stream, write, to, each, named=len(cached) > 1)
            if each.summary:
                tally.add(each.summary)
        tally.finish()
        if write and request.aligned:
            out.write_chosen(request, reading, {}, write, to)
        if write_rules:
            write_rules(depfile_text(outputs, runs))


def _outcomes(
    request: "Request", force: bool, reads_pipes: bool
) -> "Generator[tuple[CachedSource, PrepError | None]]":
    """Yield each source once it is up to date or has failed. A pipe is not read."""
    from prep_cli.sources.source import is_stream

    sources = request.sources
    for each in () if reads_pipes else sources:
        each.require_file()
    if request.aligned:
        from prep_cli.build.aligned import run_aligned

        run_aligned(sources, force=force)
    elif sources[1:] and (executor := sources[0].executor):
        from prep_cli.build.multi_source import run_sources

        yield from run_sources(sources, executor, force=force)
        return
    elif not is_stream(sources[0].source):
        sources[0].run(force=force)
    yield from ((each, None) for each in sources)
