"""`prep diff`."""

import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from prep_cli.cli.terminal import (
    encodable,
    escape_controls,
    printable,
    report,
    report_json,
    writing_stdout,
)
from preprocessors.errors import counted

if TYPE_CHECKING:
    from prep_cli.output.differences import Change, Differences

_SHOWN = 50


@click.command(cls=Command)
@options.sources
@options.number("--limit", f"Show this many changed records. Default: {_SHOWN}.", least=0)
@click.option("--json", "as_json", is_flag=True, help="Print only each source's counts, as JSON.")
@options.aligned
@options.shared_options
def diff(sources: tuple[str, ...], limit: int | None, as_json: bool, **shared: Any) -> None:
    """Show what a pipeline would change against the recorded one, which stays in place.

    The work is kept for the next `prep run`.

    \b
    Example:
      prep run corpus.txt
      prep diff corpus.txt -p 'rules labels=URL,EMAIL' -p 'length min=5'
    """
    from prep_cli.cli.reports import diff_json
    from prep_cli.cli.request import open_job
    from prep_cli.job.trial import run_trial
    from prep_cli.output.differences import Differences, changes

    job, console = open_job(sources, shared)
    if job.sources[0].settings.preprocessors is None:
        console.note("no -p is given, so the new pipeline is the default: rules")
    total, shown = Differences(), _SHOWN if limit is None else limit
    for path, old, new in run_trial(job.opener):
        own, name = Differences(), f"{printable(path)}:" if len(job.sources) > 1 else ""
        for change in changes(old, new):
            if total.changed < shown and not as_json:
                _show(f"{name}{change.line}", change)
            own.add(change)
            total.add(change)
        own.lines = old.manifest.lines
        total.lines += own.lines
        if as_json:
            report_json(diff_json(path, own))
    if not as_json:
        _sum_up(total, shown)


def _show(place: str, change: "Change") -> None:
    """Print a change: in two columns on a terminal, and otherwise with tabs between them."""
    import shutil

    from prep_cli.cli.side_by_side import side_by_side

    is_terminal = sys.stdout.isatty()
    width = max(20, (shutil.get_terminal_size().columns - 3) // 2)
    rows = [click.style(place, dim=True)] if is_terminal else []
    for texts in _differing_lines(change):
        old, new = map(escape_controls, texts)
        rows += side_by_side(old, new, width) if is_terminal else [f"{place}\t{old}\t{new}"]
    with writing_stdout():
        click.echo(encodable("\n".join(rows)), color=is_terminal and not os.environ.get("NO_COLOR"))


def _differing_lines(change: "Change") -> Iterator[tuple[str, str]]:
    """Yield what stands side by side: of a record with many lines, those that differ."""
    old, new = (
        [f"(dropped by {version.dropped_by})", ""]  # Room for both sides of a pair.
        if version.dropped_by
        else version.text.split("\n")
        for version in (change.old, change.new)
    )
    pairs = list(zip(old, new, strict=False))
    yield from [(before, after) for before, after in pairs if before != after] or pairs[:1]


def _sum_up(total: "Differences", shown: int) -> None:
    more = f"; see --limit for more than {shown:,}" if total.changed > shown > 0 else ""
    gap = "\n" if total.changed and shown else ""
    report(f"{gap}{total.changed:,} of {counted(total.lines, 'record')} would change{more}")
    for title, tally in ("entities", total.labels), ("records", total.filters):
        if rows := tally.summary():
            width = max(map(len, [title, *rows]))
            report(f"\n{title:{width}} {'gained':>11} {'lost':>11}")
            for name, counts in rows.items():
                report(f"{name:{width}} {counts['gained']:11,} {counts['lost']:11,}")
