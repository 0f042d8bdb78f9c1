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
    skip_mismatched: bool,
    **shared: Any,
) -> None:
    """Print the records, from a fresh side file or while regenerating it.

    With no SOURCE, takes the one nearby that has a side file. `-` is stdin.

    \b
    Example:
      prep stream corpus.txt --to jsonl | head -3
    """
    from prep_cli.commands import output as out
    from prep_cli.commands.sources import open_sources
    from prep_cli.source.files import check_readable

    request = open_sources(sources, shared, needed=cached, streaming=output in (None, "-"))
    opened = request.sources
    how: dict[str, Any] = {"cached": cached, "cache": not no_cache, "force": force}
    out.check_skipping(request, skip_mismatched)
    out.refuse_overwriting(output, out.own_files(opened))
    for each in () if cached else opened:
        check_readable(each.source)

    with out.opened(output, opened) as write:
        if request.aligned:
            from prep_cli.parallel import side_files

            with side_files(opened, **how) as sides:
                out.write_aligned(sides, opened, write, to, skip_mismatched)
        for each in opened:
            if not request.aligned:
                out.write_records(
                    partial(each.stream, **how), write, to, each, named=len(opened) > 1
                )
            if each.summary:
                request.console.summarise(each.summary)
