"""`prep run`."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import click

from prep_cli.commands import options
from prep_cli.commands.terminal import report
from preprocessors.errors import UsageError


@click.command()
@options.sources
@click.option("--force", is_flag=True, help="Start from nothing.")
@options.output_options
@click.option(
    "--depfile",
    type=options.FILE,
    metavar="FILE",
    help="Write Make rules that name the code and data files used.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON summary of each source.")
@options.shared_options
def run(
    sources: tuple[str, ...],
    force: bool,
    output: str | None,
    to: str,
    depfile: str | None,
    as_json: bool,
    **shared: Any,
) -> None:
    """Bring each source's side file up to date.

    \b
    Example:
      prep run corpus.txt -p 'rules labels=URL,EMAIL' -o masked.txt
    """
    import json

    from prep_cli.commands.depfile import depfile_text
    from prep_cli.commands.output import opened, own_files, refuse_overwriting, write_records
    from prep_cli.commands.sources import open_sources
    from prep_cli.source.files import check_readable, is_stream

    if not sources:
        raise UsageError("no source is named", "Run: prep run corpus.txt")
    if as_json and "-" in (output, depfile):
        raise UsageError("--json needs stdout for itself", "Write the rest to a file.")
    cached, console = open_sources(sources, shared)
    outputs = [output] if output and not is_stream(output) else []
    refuse_overwriting(output, own_files(cached))
    refuse_overwriting(depfile, [*own_files(cached), *outputs])
    for each in cached:
        check_readable(each.source)

    with ExitStack() as stack:
        write = stack.enter_context(opened(output, cached)) if output else None
        write_rules = stack.enter_context(opened(depfile, cached)) if depfile else None
        runs = {}
        for each in cached:
            if write and is_stream(each.source):
                write_records(each.stream, write, to, each, named=len(cached) > 1)
                assert each.summary
                summary = each.summary
            else:
                summary, verdict = each.run(force=force)
                assert verdict.side
                runs[verdict.place.path] = verdict.inputs
                if write:
                    blocks = partial(verdict.side.blocks, jobs=each.settings.cores)
                    write_records(blocks, write, to, each, named=len(cached) > 1)
            console.summarise(summary)
            if as_json:
                report(json.dumps(vars(summary)))
        if write_rules:
            write_rules(depfile_text(outputs, runs))
