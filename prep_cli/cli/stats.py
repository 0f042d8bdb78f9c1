"""`prep stats`."""

from functools import partial
from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from prep_cli.cli.reports import provenance_json
from prep_cli.cli.terminal import describe_drops, escape_controls, report, report_json
from preprocessors.errors import counted


@click.command(cls=Command)
@options.sources
@click.option(
    "--placeholders", is_flag=True, help="Print only the placeholders in use, one a line."
)
@click.option(
    "--top",
    type=click.IntRange(min=0),
    default=3,
    metavar="N",
    help="How many of each label's commonest values to give. Default: 3.",
)
@click.option("--total", is_flag=True, help="Give only the sum over all the sources.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each source.")
@options.no_cache
@options.aligned
@options.shared_options
def stats(
    sources: tuple[str, ...],
    placeholders: bool,
    top: int,
    total: bool,
    as_json: bool,
    no_cache: bool,
    **shared: Any,
) -> None:
    """Count lines, entities by label, their commonest values, lengths and filters' scores.

    \b
    Example:
      prep stats corpus.txt --top 10
    """
    from prep_cli.build.errors import with_spans
    from prep_cli.build.opening import Opened
    from prep_cli.cli.request import open_job
    from prep_cli.masking.placeholders import Template
    from prep_cli.output.statistics import CorpusStats, in_natural_order
    from prep_cli.stages.settings import Policy

    job, _ = open_job(sources, shared, Policy(cache=not no_cache, older_versions=True))
    opener, members = job.opener, job.sources
    opener.apply_filters()
    in_all, in_any = CorpusStats(), set[str]()

    def show(opened: "Opened | None", counts: CorpusStats, in_use: set[str]) -> None:
        name = opened.summary.source if opened else None
        if as_json:
            fields = counts.summary(top) | {"placeholders": in_natural_order(in_use)}
            report_json(
                {"source": name} | fields | provenance_json(opened.manifest if opened else None)
            )
        elif not placeholders:
            _print(name or f"All {counted(len(members), 'source')}", counts.summary(top))

    sums_up = total or (len(members) > 1 and not as_json)
    for source in members:
        counts, in_use = CorpusStats(), set[str]()
        for _first_line, block in opener.blocks(source, partial(with_spans, "stats")):
            if placeholders or not Template(block.template).keyed:  # A pseudonym is a value.
                in_use.update(placeholder for _, placeholder in block.placeholders if placeholder)
            if as_json or not placeholders:
                counts.add_block(block)
        counts.dropped.update(opener.opened[source].summary.dropped)
        in_any |= in_use
        if sums_up:
            in_all.update(counts)
        if not total:
            show(opener.opened[source], counts, in_use)
    if sums_up:
        show(None, in_all, in_any)
    if placeholders and not as_json:
        for placeholder in in_natural_order(in_any):
            report(placeholder)


def _print(source: str, summary: dict[str, Any]) -> None:
    entities = counted(summary["entities"], "entity", "entities")
    lines = f"{counted(summary['lines'], 'line')}, {entities}"
    report(f"{source}: {lines} in {summary['lines_with_entities']:,} of them")
    if summary["dropped"]:
        report(f"{describe_drops(summary['dropped'], summary['lines'])}")
    width = max(map(len, ["characters", *summary["labels"]]))
    if summary["labels"]:
        report(f"\n{'label':{width}} {'count':>11} {'distinct':>9}  commonest")
    for label, fields in summary["labels"].items():
        distinct = "many" if fields["distinct"] is None else f"{fields['distinct']:,}"
        values = ", ".join(f"{_short(value)} ({n:,})" for value, n in fields["commonest"])
        report(f"{label:{width}} {fields['count']:11,} {distinct:>9}  {values}".rstrip())
    names = summary["lengths"]["words"]
    report(f"\n{'length':{width}}" + "".join(f" {name:>8}" for name in names))
    for unit, figures in summary["lengths"].items():
        report(f"{unit:{width}}" + "".join(f" {round(n, 1):8,}" for n in figures.values()))
    rows = {
        f"{name} {check}": figures
        for name, checks in summary["scores"].items()
        for check, figures in checks.items()
    }
    if rows:
        width, names = max(map(len, rows)), next(iter(rows.values()))
        report(f"\n{'score':{width}}" + "".join(f" {name:>8}" for name in names))
        for title, figures in rows.items():
            report(f"{title:{width}}" + "".join(f" {n:8,.6g}" for n in figures.values()))


def _short(value: str) -> str:
    return escape_controls(value if len(value) <= 40 else f"{value[:37]}...")
