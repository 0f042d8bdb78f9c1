"""The commands that look at side files: `status`, `show`, `stats`, `diff` and `clean`."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial
from itertools import chain, islice, takewhile
from typing import TYPE_CHECKING, Any

import click

from prep_cli.cli import options
from prep_cli.cli.options import Command, flag, number, option
from prep_cli.cli.terminal import (
    describe_drops,
    encodable,
    escape_controls,
    pick,
    printable,
    report,
    side_by_side,
    writing_stdout,
)
from preprocessors.errors import NotCachedError, UsageError, counted, suggest

if TYPE_CHECKING:
    from prep_cli.job.diff import Change, Differences
    from prep_cli.output.annotated import AnnotatedLine


@options.source_command
@flag("--verify", "Read every byte, even of large, untouched files.")
@flag("--check", "Exit 3 unless every side file is fresh.")
@flag("--json as_json", "Print a JSON object for each source.")
@options.aligned
def status(sources: tuple[str, ...], check: bool, as_json: bool, **shared: Any) -> None:
    """Say whether each side file is fresh, stale, missing or damaged, and why.

    \b
    Example:
      prep status corpus.txt --verify
    """
    from prep_cli.building.advice import Advice
    from prep_cli.building.opening import check_source
    from prep_cli.cli.console import open_job

    job, console = open_job(sources, reads=False, **shared)
    all_fresh = True
    for source in job.sources:
        found = check_source(source, job.policy)
        manifest = found.side_file and found.side_file.manifest
        all_fresh &= manifest is not None
        if as_json:
            recorded = None if found.state == "missing" else found.recorded
            config = recorded and recorded.header.config
            fields = {
                "source": source.path,
                "side_file": found.location.path,
                "status": found.state,
                "reasons": found.reasons,
                "preprocessors": config and config.preprocessors,
                "fields": config and config.table and config.table.fields,
                "lines": manifest and manifest.lines,
                "entities": manifest and manifest.totals.entities,
            }
            console.print_json(fields, source.path)
        elif manifest:
            lines = counted(manifest.lines, "row" if manifest.header.config.table else "line")
            entities = counted(manifest.totals.entities, "entity", "entities")
            names = ", ".join(fingerprint.name for fingerprint in manifest.active)
            report(f"{source.path}: fresh")
            report(f"  {found.location.path}: {lines}, {entities}, by {names}")
        else:
            report(f"{source.path}: {found.state}")
            for reason in found.reasons:
                report(f"  {found.location.path}: {reason}")
            report(f"  {Advice(source, found, job.policy).not_fresh().advice}")
    if check and not all_fresh:
        click.get_current_context().exit(NotCachedError.exit_status)


_COLOURS = ("cyan", "yellow", "green", "magenta", "red", "blue")
_PAGE_LINES = 2000


@options.source_command
@option(
    "--label labels",
    "LABEL",
    "Only these entities, and the lines that have one. Repeatable, or joined by commas.",
    multiple=True,
)
@option("--lines", "RANGES", "Only these lines, as in 5,20-30,900-")
@flag("--dropped", "Only the lines that filters drop, and why.")
@number("--limit", f"At most this many lines. Default: all, or {_PAGE_LINES:,} on a page.", least=0)
@options.written_file("--html", "Write a page, with counts and lengths too.")
@options.no_cache
@options.aligned
def show(
    sources: tuple[str, ...],
    labels: tuple[str, ...],
    lines: str | None,
    dropped: bool,
    limit: int | None,
    html: str | None,
    **shared: Any,
) -> None:
    """Show the original lines, with their entities coloured and labelled.

    \b
    Example:
      prep show corpus.txt --label PHONE --limit 20
    """
    from prep_cli.building.messages import with_spans
    from prep_cli.cli.console import open_job
    from prep_cli.output.annotated import LineSelector

    wanted = [label.strip() for joined in labels for label in joined.split(",")]
    selector = LineSelector(lines, wanted)
    job, console = open_job(
        sources, streaming=not html, older_versions=True, others=[html], **shared
    )
    if html and len(job.sources) > 1:
        raise UsageError("--html takes one source", "Call prep once for each.")
    if html and dropped:
        raise UsageError("--html excludes --dropped", "Keep one of them.")
    with job.writing(html, originals=True) as write:
        job.opener.apply_filters()
        explainer = job.opener.explainer() if dropped else None
        for group, source in enumerate(job.sources):
            reasons = explainer.of_group(0 if job.opener.aligned else group) if explainer else None
            with closing(job.opener.blocks(source, partial(with_spans, "show"))) as blocks:
                wanted_blocks = takewhile(lambda block: block[0] <= selector.last_line, blocks)
                by_block = (selector.of(*block, reasons) for block in wanted_blocks)
                if html:
                    chosen = chain.from_iterable(by_block)
                    write(_page(source.path, chosen, _PAGE_LINES if limit is None else limit))
                else:
                    _echo(f"{printable(source.path)}:" * (len(job.sources) > 1), by_block, limit)
    if lines or limit:  # A label may be in the lines that were not read.
        return
    for label in sorted(set(wanted) - selector.seen_labels):
        console.note(f"there is no {label}. {suggest(label, selector.seen_labels)}".strip())


def _echo(name: str, blocks: Iterator[Iterator["AnnotatedLine"]], limit: int | None) -> None:
    is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")

    @cache
    def styled(**style: Any) -> str:
        return click.style("%s", **style) if is_coloured else "%s"

    def plain(text: str) -> str:
        is_plain = text.isprintable()
        return text if is_plain else "\n".join(map(escape_controls, re.split("\r?\n", text)))

    def entity(text: str, label: str) -> str:
        colour = _COLOURS[sum(label.encode()) % len(_COLOURS)]
        return styled(fg=colour) % f"[{plain(text)} {label}]"

    dim = styled(dim=True)
    while limit != 0 and (block := next(blocks, None)):
        shown = []
        for line in islice(block, limit):
            place = f"{name}{line.number}"
            text = line.render(plain, entity) if line.entities else plain(line.original)
            if "\n" in text:  # The later lines of a table's row are indented.
                text = text.replace("\n", "\n  " + " " * len(place))
            if line.reason:
                text = styled(bold=True) % f"({printable(str(line.reason))})" + f"  {text}"
            shown.append(f"{dim % place}  {text}\n")
        limit = limit and limit - len(shown)
        with writing_stdout():
            click.echo(encodable("".join(shown)), nl=False, color=True)


def _page(title: str, chosen: Iterator["AnnotatedLine"], limit: int) -> bytes:
    from prep_cli.output.annotated import render_page
    from prep_cli.output.statistics import CorpusStats

    stats, kept = CorpusStats(), list["AnnotatedLine"]()
    for line in chosen:
        entities = [(label, line.original[start:end]) for start, end, label in line.entities]
        stats.add_line(line.text, entities, line.original)
        if len(kept) < limit:
            kept.append(line)
    return render_page(title, stats, kept, escape_controls).encode(errors="backslashreplace")


@options.source_command
@flag("--placeholders", "Print only the placeholders in use, one a line.")
@number(
    "--top",
    "How many of each label's commonest values to give. Default: 3, or with pii, field or "
    "pseudonyms, 0.",
    least=0,
)
@flag("--total", "Give only the sum over all the sources.")
@flag("--json as_json", "Print a JSON object for each source.")
@options.no_cache
@options.aligned
def stats(
    sources: tuple[str, ...],
    placeholders: bool,
    top: int | None,
    total: bool,
    as_json: bool,
    **shared: Any,
) -> None:
    """Count lines, entities by label, their commonest values, lengths and filters' scores.

    \b
    Example:
      prep stats corpus.txt --top 10
    """
    from prep_cli.building.messages import with_spans
    from prep_cli.building.opened import Opened
    from prep_cli.cli.console import open_job
    from prep_cli.masking.placeholders import Template
    from prep_cli.output.statistics import CorpusStats, in_natural_order

    job, console = open_job(sources, older_versions=True, **shared)
    opener, members = job.opener, job.sources
    opener.apply_filters()
    in_all, in_any = CorpusStats(), set[str]()

    def show(opened: Opened | None, counts: CorpusStats, in_use: set[str]) -> None:
        """Print one source's figures, or for None, the total."""
        name, manifest = (opened.summary.source, opened.manifest) if opened else (None, None)
        counted_in = [opened] if opened else opener.opened.values()
        is_hidden = any(one.manifest.header.config.de_identifies for one in counted_in)
        summary = counts.summary((0 if is_hidden else 3) if top is None else top)
        if as_json:
            config = manifest and manifest.header.config
            fields = {"source": name, **summary, "placeholders": in_natural_order(in_use)}
            fields |= pick(manifest, "source_digest pipeline_digest")
            fields |= pick(config, "preprocessors placeholder")
            console.print_json(fields | pick(config and config.table, "fields"), name)
        else:
            _print(name or f"All {counted(len(members), 'source')}", summary)

    sums_up = total or (len(members) > 1 and not as_json)
    has_figures = as_json or not placeholders
    for source in members:
        counts, in_use = CorpusStats(), set[str]()
        for _first_line, block in opener.blocks(source, partial(with_spans, "stats")):
            if placeholders or not Template(block.template).keyed:  # A pseudonym is a value.
                in_use.update(placeholder for _, placeholder in block.placeholders if placeholder)
            if has_figures:
                counts.add_block(block)
        counts.dropped.update(opener.opened[source].summary.dropped)
        in_any |= in_use
        if sums_up:
            in_all.update(counts)
        if has_figures and not total:
            show(opener.opened[source], counts, in_use)
    if not has_figures:
        for placeholder in in_natural_order(in_any):
            report(placeholder)
    elif sums_up:
        show(None, in_all, in_any)


def _print(source: str, summary: dict[str, Any]) -> None:
    entities = counted(summary["entities"], "entity", "entities")
    lines = f"{counted(summary['lines'], 'line')}, {entities}"
    report(f"{source}: {lines} in {summary['lines_with_entities']:,} of them")
    if summary["dropped"]:
        report(describe_drops(summary["dropped"], summary["lines"]))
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


_SHOWN = 50


@options.source_command
@number("--limit", f"Show this many changed records. Default: {_SHOWN}.", least=0)
@flag("--json as_json", "Print only each source's counts, as JSON.")
@options.aligned
def diff(sources: tuple[str, ...], limit: int | None, as_json: bool, **shared: Any) -> None:
    """Show what a pipeline would change against the recorded one, which stays in place.

    The work is kept for the next `prep run`.

    \b
    Example:
      prep run corpus.txt
      prep diff corpus.txt -p 'rules labels=URL,EMAIL' -p 'length min=5'
    """
    from prep_cli.cli.console import open_job
    from prep_cli.job.diff import Differences, changes, run_trial

    job, console = open_job(sources, **shared)
    if job.sources[0].settings.preprocessors is None:
        console.note("no -p is given, so the new pipeline is the default: rules")
    total, lines, shown = Differences(), 0, _SHOWN if limit is None else limit
    for path, old, new in run_trial(job.opener):
        own, name = Differences(), f"{printable(path)}:" if len(job.sources) > 1 else ""
        for change in changes(old, new):
            if total.changed < shown and not as_json:
                _show(f"{name}{change.line}", change)
            own.add(change)
            total.add(change)
        lines += old.manifest.lines
        if as_json:
            fields = {"source": path, "lines": old.manifest.lines, "changed": own.changed}
            console.print_json(fields | own.summary(), path)
    if not as_json:
        _sum_up(total, lines, shown)


def _show(place: str, change: "Change") -> None:
    """Print a change: in two columns on a terminal, and otherwise with tabs between them."""
    import shutil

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


def _sum_up(total: "Differences", lines: int, shown: int) -> None:
    more = f"; see --limit for more than {shown:,}" if total.changed > shown > 0 else ""
    gap = "\n" if total.changed and shown else ""
    report(f"{gap}{total.changed:,} of {counted(lines, 'record')} would change{more}")
    for title, key in ("entities", "labels"), ("records", "filters"):
        if rows := total.summary()[key]:
            width = max(map(len, [title, *rows]))
            report(f"\n{title:{width}} {'gained':>11} {'lost':>11}")
            for name, counts in rows.items():
                report(f"{name:{width}} {counts['gained']:11,} {counts['lost']:11,}")


@click.command(cls=Command)
@options.sources
@options.side_file_options
@options.basic_options
def clean(sources: tuple[str, ...], **shared: Any) -> None:
    """Remove each source's side files and unfinished work, and nothing that prep did not write.

    \b
    Example:
      prep clean corpus.txt
    """
    from prep_cli.cache.writer import Cleaner
    from prep_cli.cli.console import open_job

    job, console = open_job(sources, find="also gone", reads=False, **shared)
    cleaner, listed, total = Cleaner(console.note), console.lists(len(job.sources)), 0
    for source in job.sources:
        removed = list(cleaner.clean(source.path, source.locations))
        total += len(removed)
        if listed:
            nothing = f"{source.path}: nothing to remove"
            console.note(f"removed {', '.join(removed)}" if removed else nothing)
    if not listed:
        console.note(f"removed {counted(total, 'file')} of {len(job.sources):,} sources")
