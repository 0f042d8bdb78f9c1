"""`prep stream`."""

from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from preprocessors.errors import counted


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
    from prep_cli.cli.request import open_job
    from prep_cli.cli.run_report import report_dropped, report_folder
    from prep_cli.job.outputs import Outputs
    from prep_cli.stages.settings import Policy

    policy = Policy(cached=cached, cache=not no_cache, force=force)
    outputs = Outputs(output, shared.pop("output_dir"), to, dropped=dropped)
    streaming = output in (None, "-") and not outputs.folder
    reading = options.take_reading(shared, streaming) | options.take(shared, "in_memory")
    job, console = open_job(sources, shared, policy, outputs, reading, streaming=streaming)
    if "seed" in reading and "shuffle" not in reading:
        console.note("--seed does nothing without --shuffle")
    report_folder(job, job.write())
    read = list(filter(None, map(job.opener.opened.get, job.sources)))
    for opened in read:
        summary = opened.summary
        if summary.rebuilt and (job.opener.aligned or console.lists(len(job.sources))):
            console.summarise(summary)
        elif summary.mismatched and (job.opener.aligned or opened.manifest.side_count > 1):
            console.note(f"{summary.source}: {counted(summary.mismatched, 'mismatched line')}")
    if len(job.opener.groups) > 1 or not (read and read[0].summary.rebuilt):
        report_dropped(job)
