"""`prep restore`."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from preprocessors.errors import PrepError, UsageError

if TYPE_CHECKING:
    from prep_cli.build.cached_source import CachedSource
    from prep_cli.sources.source import Reader, Source, SourceBlock

_GROWTH = 16
"""Placeholders can make a line this much longer than the longest that a source may have."""


@click.command(cls=Command)
@click.argument("source", type=options.FILE)
@click.argument("masked", type=options.FILE, default="-")
@click.option("--strict", is_flag=True, help="Exit 1 if a placeholder is missing or unknown.")
@options.written_file("--report", help="List the problems, as JSON, by line.")
@click.option(
    "--locale", metavar="NAME", help="Write amounts, dates and times as this locale does, as in de."
)
@click.option("--source-locale", metavar="NAME", help="Read them as this one does. Default: en.")
@options.output
@click.option(
    "--to",
    type=click.Choice(["text", "rows"]),
    help="For a table: what MASKED is, and so the output. Default: by its suffix; a pipe is rows.",
)
@click.option(
    "--into",
    multiple=True,
    metavar="NAME",
    help="Restore this other field of MASKED, such as a model's answer to each row. Repeatable.",
)
@click.option(
    "--aligned-with",
    type=options.FILE,
    multiple=True,
    metavar="FILE",
    help="A translation that was streamed beside SOURCE, if it took part in the selection.",
)
@options.skip_mismatched
@options.selection_options
@options.order_options
@options.shared_options
def restore(
    source: str,
    masked: str,
    strict: bool,
    report: str | None,
    locale: str | None,
    source_locale: str | None,
    output: str | None,
    to: str | None,
    into: tuple[str, ...],
    aligned_with: tuple[str, ...],
    **shared: Any,
) -> None:
    """Put SOURCE's entities back into MASKED (default: stdin), with one line for each record.

    Repeat the options with which `prep stream` chose and ordered the lines.

    \b
    Example:
      prep stream test.en | my-model | prep restore test.en
      prep stream test.en | my-model | prep restore test.en --locale de
      prep stream tickets.csv --field body | my-model | prep restore tickets.csv --field body
    """
    from prep_cli.cli import output as out
    from prep_cli.cli.request import open_sources
    from prep_cli.cli.restore_report import RestoreReport
    from prep_cli.dataset.reading import Reading
    from prep_cli.output.files import own_files, refuse_overwriting
    from prep_cli.output.restore import Restorer
    from prep_cli.output.tables import write_table
    from prep_cli.sources.table import table_format
    from prep_cli.stages.config_file import ConfigFile

    locales = ConfigFile.load(shared["config"]).locales(locale, source_locale)
    reading = options.take_reading(shared, endless=False)
    shared["aligned"] = bool(aligned_with)
    request = open_sources([source, *aligned_with], shared, outputs=[output, report])
    request.check_skipping(reading)
    inputs = [*own_files(request.sources), masked]
    refuse_overwriting(output, inputs)
    refuse_overwriting(report, [*inputs, *filter(None, [output])])
    given = _masked_source(masked, request.sources[0], to, into)
    side = _choose_side(request.sources)
    reader = given.reader()

    with out.opened(output, request.sources, originals=True) as write:
        with ExitStack() as stack:
            write_report = (
                stack.enter_context(out.opened(report, request.sources)) if report else None
            )
            blocks = _blocks(reader)
            restorer = Restorer(
                request.groups, Reading.of(**reading), blocks, given.name, stack, locales, side
            )
            # Only then does a line have the same number in both.
            is_table = request.sources[0].config().table
            is_same = restorer.is_whole and not is_table and len(request.groups) == 1
            problems = RestoreReport(
                given.name if is_same else source,
                write_report,
                all_due=not into,
                localized=bool(locales["locale"]),
            )
            if given.table:
                format = table_format(output or "")
                to_cells = (format or given.table.format) in ("csv", "tsv")
                rows = restorer.rows(problems.add, to_cells=to_cells, other=bool(into))
                if reader.layout:
                    write_table(reader.layout, rows, format, write)
            else:
                for text in restorer.lines(problems.add):
                    write(text)
        if restorer.moved_row:
            message = (
                f"{given.name}: row {restorer.moved_row:,} has the other fields of another row"
            )
            advice = "If the rows were sorted, they get the wrong values: put them back in order."
            if strict:
                raise PrepError(message, advice)
            request.console.complain(PrepError(message, advice))
        problems.finish(request.console.note, strict=strict, report=report)


def _masked_source(
    path: str, cached: "CachedSource", to: str | None, into: tuple[str, ...]
) -> "Source":
    """Return how to read MASKED: as lines, or as a table with the source's fields."""
    from prep_cli.sources.files import is_stream
    from prep_cli.sources.source import Source
    from prep_cli.sources.table import table_format

    settings, table = cached.settings, cached.config().table
    lines = Source(path, "utf-8", settings.errors or "strict", settings.max_line_bytes * _GROWTH)
    if (to == "rows" or into) and not table:
        raise UsageError("--to rows and --into are for tables", "Name the --field with the text.")
    format = table_format(path)
    if not table or to == "text" or not (to or into or format or is_stream(path)):
        return lines
    if format not in (None, table_format(cached.path)):
        table = table._replace(fields=_as_in_header(cached), format=format or "", delimiter=None)
    return replace(lines, table=table._replace(fields=into or table.fields, aligned=False))


def _as_in_header(cached: "CachedSource") -> tuple[str, ...]:
    """Return the fields as the source's header spells them, and so a converted table does."""
    from prep_cli.sources.header import columns_named

    table = cached.config().table
    assert table
    layout = replace(cached.source, table=table).layout() if cached.source.exists else None
    names = layout.columns if layout and table.format != "parquet" else ()
    return tuple(next((names[n] for n in columns_named(f, names)), f) for f in table.fields)


def _choose_side(sources: "list[CachedSource]") -> int | None:
    """If `--field` names one of the aligned fields, return which, and have them all read."""
    from prep_cli.cache.recorded import recorded_config

    given, recorded = sources[0].settings.table, recorded_config(sources[0].locations).table
    if not (given and recorded and recorded.aligned):
        return None
    if len(given.fields) > 1 or given.fields[0] not in recorded.fields:
        return None
    sources[:] = (cached.changed(fields=recorded.fields, aligned_fields=True) for cached in sources)
    return recorded.fields.index(given.fields[0])


def _blocks(reader: "Reader") -> "Iterator[SourceBlock]":
    from prep_cli.sources.files import EncodingError

    try:
        yield from reader
    except EncodingError as error:  # Its advice names --encoding, which here is about the source.
        raise PrepError(error.message, "Convert it to UTF-8, or pass --errors replace.") from None
    except PrepError as error:
        if reader.source.table:
            error.advice += " If it is the text of the fields, and no table, pass --to text."
        raise
