"""`prep stream`."""

import re
from typing import Any

import click

from prep_cli.cli import options
from preprocessors.errors import UsageError

_ORDER = "shuffle", "seed", "epochs", "limit", "shard", "window", "in_memory"


@click.command()
@options.sources
@click.option("--cached", is_flag=True, help="Never regenerate: exit 3 if nothing is fresh.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write a side file.")
@click.option("--force", is_flag=True, help="Always regenerate, from nothing.")
@options.output_options
@options.selection_options
@click.option("--shuffle", is_flag=True, help="Give the lines in a new order each epoch.")
@options.number("--seed", "The same seed gives the same order. Default: 0.", least=0)
@options.number("--window", "Shuffle about this many MB of text at a time. Default: 32.")
@click.option("--epochs", metavar="N", help="Go through the lines N times; inf never ends.")
@options.number("--limit", "Stop after this many records.", least=0)
@click.option("--shard", metavar="I/N", help="Take every N-th record, from number I (0 to N-1).")
@click.option("--in-memory", is_flag=True, help="Serve the epochs after the first from memory.")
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
    from prep_cli.cli import output as out
    from prep_cli.cli.request import open_sources

    reading = _parse(options.take(shared, *options.SELECTION, *_ORDER), output)
    shared["needs_ids"] = to == "ids"
    streaming = output in (None, "-")
    request = open_sources(sources, shared, needed=cached, streaming=streaming, outputs=[output])
    count = len(request.sources)
    how = {"cached": cached, "cache": not no_cache, "force": force}
    request.check_skipping(reading)
    if "seed" in reading and "shuffle" not in reading:
        request.console.note("--seed does nothing without --shuffle")
    out.refuse_overwriting(output, out.own_files(request.sources))
    if not cached:
        for member in request.sources:
            member.source.check_readable()

    with out.opened(output, request.sources, originals=to == "jsonl") as write:
        if is_selection := bool(reading or request.aligned):
            out.write_selection(request, to, write, reading, **how)
        for member in request.sources:
            if not is_selection:
                out.write_source(member, to, write, named=count > 1, **how)
            if member.summary and (request.aligned or request.console.lists(count)):
                request.console.summarise(member.summary)


def _parse(reading: dict[str, Any], output: str | None) -> dict[str, Any]:
    if (epochs := reading.get("epochs")) is not None:
        if not re.fullmatch("[0-9]*[1-9][0-9]*|inf", epochs):
            raise UsageError(f"--epochs {epochs} is not valid", "Give 1 or more, or inf.")
        reading["epochs"] = None if epochs == "inf" else int(epochs)
        if epochs == "inf" and "limit" not in reading and output not in (None, "-"):
            raise UsageError(f"endless epochs would never finish {output}", "Add --limit.")
    if (shard := reading.get("shard")) is not None:
        if not re.fullmatch("[0-9]+/[0-9]+", shard):
            raise UsageError(f"--shard {shard} is not valid", "Write it as in 0/4.")
        reading["shard"] = tuple(map(int, shard.split("/")))
    return reading
