"""`prep stream`."""

from functools import partial
from typing import Any

import click

from prep_cli.commands import options


@click.command()
@options.sources
@click.option("--cached", is_flag=True, help="Never regenerate: exit 3 if nothing is fresh.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write a side file.")
@click.option("--force", is_flag=True, help="Always regenerate, from nothing.")
@options.output_options
@options.shared_options
def stream(
    sources: tuple[str, ...],
    cached: bool,
    no_cache: bool,
    force: bool,
    output: str | None,
    to: str,
    **shared: Any,
) -> None:
    """Print the records, from a fresh side file or while regenerating it.

    With no SOURCE, takes the one nearby that has a side file. `-` is stdin.

    \b
    Example:
      prep stream corpus.txt --to jsonl | head -3
    """
    from prep_cli.commands.output import opened, own_files, refuse_overwriting, write_records
    from prep_cli.commands.sources import given_or_found, open_sources
    from prep_cli.source.files import check_readable

    names = given_or_found(sources, shared["side_file"], needed=cached)
    opened_sources, console = open_sources(names, shared, streaming=output in (None, "-"))
    refuse_overwriting(output, own_files(opened_sources))
    for each in () if cached else opened_sources:
        check_readable(each.source)

    with opened(output, opened_sources) as write:
        for each in opened_sources:
            blocks = partial(each.stream, cached=cached, cache=not no_cache, force=force)
            write_records(blocks, write, to, each, named=len(opened_sources) > 1)
            if each.summary:
                console.summarise(each.summary)
