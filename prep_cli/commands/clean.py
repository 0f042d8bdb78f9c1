"""`prep clean`."""

from typing import Any

import click

from prep_cli.commands import options


@click.command()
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
    from prep_cli.commands.sources import open_sources

    request = open_sources(sources, shared)
    console, cleaner = request.console, Cleaner(request.console.note)
    for each in request.sources:
        removed = list(cleaner.clean(each.source, each.places))
        console.note(
            f"removed {', '.join(removed)}" if removed else f"{each.source}: nothing to remove"
        )
