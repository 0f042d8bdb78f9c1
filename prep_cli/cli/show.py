"""`prep show`."""

import os
import re
import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from prep_cli.cli.terminal import encodable, escape_controls, printable, writing_stdout
from preprocessors.errors import UsageError, suggest

if TYPE_CHECKING:
    from prep_cli.build.cached_source import CachedSource
    from prep_cli.filtering.reasons import Reason
    from prep_cli.output.annotated import AnnotatedLine, LineSelector

_COLOURS = ("cyan", "yellow", "green", "magenta", "red", "blue")
_PAGE_LINES = 2000


@click.command(cls=Command)
@options.sources
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="LABEL",
    help="Only these entities, and the lines that have one. Repeatable, or joined by commas.",
)
@click.option("--lines", metavar="RANGES", help="Only these lines, as in 5,20-30,900-")
@click.option("--dropped", is_flag=True, help="Only the lines that filters drop, and why.")
@options.number(
    "--limit", f"At most this many lines. Default: all, or {_PAGE_LINES:,} on a page.", least=0
)
@options.written_file("--html", help="Write a page, with counts and lengths too.")
@options.no_cache
@options.aligned
@options.shared_options
def show(
    sources: tuple[str, ...],
    labels: tuple[str, ...],
    lines: str | None,
    dropped: bool,
    limit: int | None,
    html: str | None,
    no_cache: bool,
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
    from prep_cli.output.files import own_files, refuse_overwriting

    wanted = [label.strip() for joined in labels for label in joined.split(",")]
    selector = LineSelector(lines, wanted)
    request = open_sources(sources, shared, streaming=html is None, outputs=[html])
    if html and len(request.sources) > 1:
        raise UsageError("--html takes one source", "Call prep once for each.")
    if html and dropped:
        raise UsageError("--html excludes --dropped", "Keep one of them.")
    refuse_overwriting(html, own_files(request.sources))
    with out.opened(html, request.sources, originals=True) as write:
        request.apply_filters(always=dropped, cache=not no_cache, older_versions=True)
        explainer = request.explainer() if dropped else None
        for number, cached in enumerate(request.sources):
            reasons = explainer.of_group(0 if request.aligned else number) if explainer else None
            with closing(_chosen(cached, selector, reasons, not no_cache)) as chosen:
                if html:
                    write(_page(cached.path, chosen, _PAGE_LINES if limit is None else limit))
                    continue
                name = f"{printable(cached.path)}:" if len(request.sources) > 1 else ""
                for line in islice(chosen, limit):
                    _echo(name, line)
    if lines or limit:  # A label may be in the lines that were not read.
        return
    for label in sorted(set(wanted) - selector.seen_labels):
        request.console.note(f"there is no {label}. {suggest(label, selector.seen_labels)}".strip())


def _chosen(
    cached: "CachedSource",
    selector: "LineSelector",
    reasons: "Iterator[Reason] | None",
    cache: bool,
) -> "Generator[AnnotatedLine]":
    from prep_cli.build.errors import with_spans

    render = partial(with_spans, "show")
    with closing(cached.stream(render, cache=cache, older_versions=True)) as blocks:
        for first_line, block in blocks:
            if first_line > selector.last_line:
                return
            yield from selector.of(first_line, block, reasons)


def _echo(name: str, line: "AnnotatedLine") -> None:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    text = click.style(f"{name}{line.record.line}", dim=True) + "  "
    indent = " " * len(f"{name}{line.record.line}  ")  # For the later lines of a table's row.
    if line.reason:
        text += click.style(f"({printable(str(line.reason))})", bold=True) + "  "
    for piece, label in line.pieces:
        colour = _COLOURS[sum(map(ord, label or "")) % len(_COLOURS)]
        escaped = f"\n{indent}".join(map(escape_controls, re.split("\r?\n", piece)))
        text += click.style(f"[{escaped} {label}]", fg=colour) if label else escaped
    with writing_stdout():
        click.echo(encodable(text), color=coloured)


def _page(title: str, chosen: Iterator["AnnotatedLine"], limit: int) -> bytes:
    from prep_cli.output.html import render_page
    from prep_cli.output.statistics import CorpusStats

    stats, kept = CorpusStats(), list["AnnotatedLine"]()
    for line in chosen:
        entities = [(label, piece) for piece, label in line.pieces if label]
        stats.add_line(line.record.text, entities, line.record.original)
        if len(kept) < limit:
            kept.append(line)
    return render_page(title, stats, kept, escape_controls).encode(errors="backslashreplace")
