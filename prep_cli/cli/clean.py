"""`prep clean`."""

from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from preprocessors.errors import counted


@click.command(cls=Command)
@options.sources
@options.side_file_options
@options.verbosity_options
def clean(sources: tuple[str, ...], **shared: Any) -> None:
    """Remove each source's side files and unfinished work, and nothing that prep did not write.

    \b
    Example:
      prep clean corpus.txt
    """
    from prep_cli.cache.clean import Cleaner
    from prep_cli.cli.request import open_job
    from prep_cli.stages.settings import Policy

    job, console = open_job(sources, shared, Policy(reads=False), find="also gone")
    cleaner, listed, total = Cleaner(console.note), console.lists(len(job.sources)), 0
    for source in job.sources:
        removed = list(cleaner.clean(source.path, source.locations))
        total += len(removed)
        if listed:
            nothing = f"{source.path}: nothing to remove"
            console.note(f"removed {', '.join(removed)}" if removed else nothing)
    if not listed:
        console.note(f"removed {counted(total, 'file')} of {len(job.sources):,} sources")
