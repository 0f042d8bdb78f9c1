"""`prep stream`."""

from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from prep_cli.cli.terminal import counted


@click.command(cls=Command)
@options.sources
@click.option("--cached", is_flag=True, help="Never regenerate: exit 3 if nothing is fresh.")
@options.no_cache
@click.option("--force", is_flag=True, help="Always regenerate, from nothing.")
@options.output_options
@options.selection_options
@options.order_options
@click.option("--in-memory", is_flag=True, help="Serve the epochs after the first from memory.")
@options.shared_options
def stream(
    sources: tuple[str, ...],
    cached: bool,
    no_cache: bool,
    force: bool,
    output: str | None,
    to: str | None,
    dropped: str | None,
    **shared: Any,
) -> None:
    """Print the records, from a fresh side file or while regenerating it.

    With no SOURCE, takes the one nearby that has a side file. `-` is stdin.

    \b
    Example:
      prep stream corpus.txt --to jsonl | head -3
      prep stream tickets.csv --field subject --field body -o shared.csv
    """
    from prep_cli.cli import output as out
    from prep_cli.cli.request import open_sources
    from prep_cli.output.files import check_writable, own_files, refuse_overwriting
    from prep_cli.output.folder import OutputFolder
    from prep_cli.output.records import RecordOutput

    streaming = output in (None, "-") and not shared["output_dir"]
    reading = options.take_reading(shared, streaming) | options.take(shared, "in_memory")
    shared["needs_ids"] = to == "ids"
    request = open_sources(
        sources, shared, needed=cached, streaming=streaming, outputs=[output, dropped]
    )
    how, console = {"cached": cached, "cache": not no_cache, "force": force}, request.console
    request.check_skipping(reading)
    if "seed" in reading and "shuffle" not in reading:
        console.note("--seed does nothing without --shuffle")
    refuse_overwriting(output, own_files(request.sources))
    refuse_overwriting(dropped, [*own_files(request.sources), *filter(None, [output])])
    if not cached:
        for member in request.sources:
            member.source.check_readable()

    records = folder = None
    if request.output_dir:
        folder = OutputFolder(request.output_dir, request, request.given_names, to, reading, how)
    else:
        records = RecordOutput(request, output, to, reading, how, names=request.given_names)
    check_writable(output)
    if dropped:
        out.write_dropped(dropped, request, **how)
    request.apply_filters(**how)
    if folder:
        written = [done for name in folder.outputs for done in folder.save(name, force=force)]
        out.report_folder(folder, written, request)
    elif records:
        out.write_records(records, request, force=force)
    for member in request.sources:
        if member.summary and (request.aligned or console.lists(len(request.sources))):
            console.summarise(member.summary)
        elif member.manifest and (request.aligned or member.manifest.side_count > 1):
            count = member.manifest.totals.mismatched
            if count:
                console.note(f"{member.path}: {counted(count, 'mismatched line')}")
    if len(request.groups) > 1 or not request.sources[0].summary:
        out.report_dropped(request)
