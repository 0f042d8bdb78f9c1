"""`prep run`."""

from contextlib import ExitStack, closing
from typing import Any

import click

from prep_cli.cli import options
from preprocessors.errors import UsageError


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
    from prep_cli.sources.files import is_stream

    if as_json and "-" in (output, depfile):
        raise UsageError("--json needs stdout for itself", "Write the rest to a file.")
    shared |= {"needs_ids": to == "ids", "use_defaults": True}
    request = open_sources(sources, shared, find=False, outputs=[output, depfile])
    count, inputs = len(request.sources), out.own_files(request.sources)
    outputs = [output] if output and not is_stream(output) else []
    selection = {"skip_mismatched": skip_mismatched}
    request.check_skipping(selection)
    out.refuse_overwriting(output, inputs)
    out.refuse_overwriting(depfile, [*inputs, *outputs])
    for cached in request.sources:
        if request.aligned or count == 1:  # Of many shards, each fails on its own.
            cached.source.check_readable()
        if not output:
            cached.require_file()
    runs, report = {}, RunReport(request.console, count, as_json=as_json)

    with ExitStack() as stack:
        records = out.opened(output, request.sources, originals=to == "jsonl")
        write = stack.enter_context(records) if output else None
        write_rules = stack.enter_context(out.opened(depfile, request.sources)) if depfile else None
        for cached, failure in stack.enter_context(closing(request.run(force=force))):
            if failure:
                report.add_failure(cached.path, failure)
                continue
            if cached.summary and (side_file := cached.summary.side_file):
                runs[side_file] = cached.inputs | dict.fromkeys(request.config_files)
            if write and not (request.aligned or report.failures):
                # This regenerates if another prep has replaced the side file since.
                out.write_source(cached, to, write, named=count > 1)
            if cached.summary:
                report.add(cached.summary)
        report.finish()
        if write and request.aligned:
            out.write_selection(request, to, write, selection)
        if write_rules:
            write_rules(depfile_text(outputs, runs))
