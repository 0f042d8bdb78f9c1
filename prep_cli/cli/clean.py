"""`prep clean`."""

from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from prep_cli.cli.terminal import counted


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
    from prep_cli.cli.request import open_sources

    request = open_sources(sources, shared, cleaning=True, reading=False)
    console, cleaner = request.console, Cleaner(request.console.note)
    listed, total = console.lists(len(request.sources)), 0
    for cached in request.sources:
        removed = list(cleaner.clean(cached.path, cached.locations))
        total += len(removed)
        if listed:
            nothing = f"{cached.path}: nothing to remove"
            console.note(f"removed {', '.join(removed)}" if removed else nothing)
    if not listed:
        console.note(f"removed {counted(total, 'file')} of {len(request.sources):,} sources")
