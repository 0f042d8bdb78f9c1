"""`prep show`."""

import os
import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from prep_cli.cli import options
from prep_cli.cli.terminal import encodable, escape_controls, printable, writing_stdout
from preprocessors.errors import UsageError, suggest

if TYPE_CHECKING:
    from prep_cli.build.cached_source import CachedSource
    from prep_cli.output.annotated import AnnotatedLine, LineSelector

_COLOURS = ("cyan", "yellow", "green", "magenta", "red", "blue")
_PAGE_LINES = 2000


@click.command()
@options.sources
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="LABEL",
    help="Only these entities, and the lines that have one. Repeatable, or joined by commas.",
)
@click.option("--lines", metavar="RANGES", help="Only these lines, as in 5,20-30,900-")
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"At most this many lines. Default: all, or {_PAGE_LINES:,} on a page.",
)
@options.written_file("--html", help="Write a page, with counts and lengths too.")
@options.shared_options
def show(
    sources: tuple[str, ...],
    labels: tuple[str, ...],
    lines: str | None,
    limit: int | None,
    html: str | None,
    **shared: Any,
) -> None:
    """Show the original lines, with their entities coloured and labelled.

    \b
    Example:
      prep show corpus.txt --label PHONE --limit 20
    """
    from prep_cli.cli import output as out
    from prep_cli.cli.request import open_sources
    from prep_cli.output.annotated import LineSelector

    wanted = [label.strip() for each in labels for label in each.split(",")]
    selector = LineSelector(lines, wanted)
    request = open_sources(sources, shared, streaming=html is None, outputs=[html])
    if html and len(request.sources) > 1:
        raise UsageError("--html takes one source", "Call prep once for each.")
    out.refuse_overwriting(html, out.own_files(request.sources))
    with out.opened(html, request.sources, originals=True) as write:
        for cached in request.sources:
            with closing(_chosen(cached, selector)) as chosen:
                if html:
                    write(_page(cached.path, chosen, _PAGE_LINES if limit is None else limit))
                    continue
                name = f"{printable(cached.path)}:" if len(request.sources) > 1 else ""
                for shown in islice(chosen, limit):
                    _echo(name, shown)
    for label in () if lines or limit else sorted(set(wanted) - selector.seen_labels):
        request.console.note(f"there is no {label}. {suggest(label, selector.seen_labels)}".strip())


def _chosen(cached: "CachedSource", selector: "LineSelector") -> "Generator[AnnotatedLine]":
    from prep_cli.build.errors import with_spans

    with closing(cached.stream(partial(with_spans, "show"), older_versions=True)) as blocks:
        for first_line, block in blocks:
            if first_line > selector.last_line:
                return
            yield from selector.of(first_line, block)


def _echo(name: str, shown: "AnnotatedLine") -> None:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    text = click.style(f"{name}{shown.record.line}", dim=True) + "  "
    for piece, label in shown.pieces:
        colour = _COLOURS[sum(map(ord, label or "")) % len(_COLOURS)]
        text += (
            click.style(f"[{escape_controls(piece)} {label}]", fg=colour)
            if label
            else escape_controls(piece)
        )
    with writing_stdout():
        click.echo(encodable(text), color=coloured)


def _page(title: str, chosen: Iterator["AnnotatedLine"], limit: int) -> bytes:
    from prep_cli.output.html import render_page
    from prep_cli.output.statistics import CorpusStats

    tally, kept = CorpusStats(), list["AnnotatedLine"]()
    for shown in chosen:
        entities = [(label, piece) for piece, label in shown.pieces if label]
        tally.add_line(shown.record.text, entities, shown.record.original)
        if len(kept) < limit:
            kept.append(shown)
    return render_page(title, tally, kept, escape_controls).encode(errors="backslashreplace")
