"""`prep show`."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from prep_cli.cli.terminal import encodable, escape_controls, printable, writing_stdout
from preprocessors.errors import UsageError, suggest

if TYPE_CHECKING:
    from prep_cli.output.annotated import AnnotatedLine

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
    from prep_cli.build.errors import with_spans
    from prep_cli.cli.request import open_job
    from prep_cli.job.outputs import Outputs
    from prep_cli.output.annotated import LineSelector
    from prep_cli.stages.settings import Policy

    wanted = [label.strip() for joined in labels for label in joined.split(",")]
    selector = LineSelector(lines, wanted)
    policy, outputs = Policy(cache=not no_cache, older_versions=True), Outputs(others=[html])
    job, console = open_job(sources, shared, policy, outputs, streaming=html is None)
    if html and len(job.sources) > 1:
        raise UsageError("--html takes one source", "Call prep once for each.")
    if html and dropped:
        raise UsageError("--html excludes --dropped", "Keep one of them.")
    with job.writing(html, originals=True) as write:
        job.opener.apply_filters()
        explainer = job.opener.explainer() if dropped else None
        for number, source in enumerate(job.sources):
            reasons = explainer.of_group(0 if job.opener.aligned else number) if explainer else None
            with closing(job.opener.blocks(source, partial(with_spans, "show"))) as blocks:
                wanted_blocks = takewhile(lambda block: block[0] <= selector.last_line, blocks)
                chosen = (line for block in wanted_blocks for line in selector.of(*block, reasons))
                if html:
                    write(_page(source.path, chosen, _PAGE_LINES if limit is None else limit))
                    continue
                name = f"{printable(source.path)}:" if len(job.sources) > 1 else ""
                for line in islice(chosen, limit):
                    _echo(name, line)
    if lines or limit:  # A label may be in the lines that were not read.
        return
    for label in sorted(set(wanted) - selector.seen_labels):
        console.note(f"there is no {label}. {suggest(label, selector.seen_labels)}".strip())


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
