"""`prep restore`."""

import math
import os
import shlex
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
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
    "--id",
    metavar="NAME",
    help="Pair rows by this field, or as in custom_id=id. Default: by all unmasked ones in both.",
)
@click.option(
    "--force", is_flag=True, help="Go on although MASKED seems not to come from this side file."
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
    id: str | None,
    force: bool,
    aligned_with: tuple[str, ...],
    **shared: Any,
) -> None:
    """Put SOURCE's entities back into MASKED (default: stdin).

    A text needs a line for each record: repeat the options with which `prep stream` chose and
    ordered them. A table's rows are paired by their unmasked fields, in any order.

    \b
    Example:
      prep stream test.en | my-model | prep restore test.en
      prep stream test.en | my-model | prep restore test.en --locale de
      prep stream tickets.csv --field body | my-model | prep restore tickets.csv --into reply
    """
    from prep_cli.cli import output as out
    from prep_cli.cli.request import open_sources
    from prep_cli.cli.restore_report import RestoreReport
    from prep_cli.output.files import own_files, refuse_overwriting
    from prep_cli.output.tables import write_table
    from prep_cli.restoring.masked_records import MaskedRecords
    from prep_cli.restoring.restorer import Restorer
    from prep_cli.sources.table import table_format
    from prep_cli.stages.config_file import ConfigFile
    from prep_cli.system.spool import spooled

    config = ConfigFile.load(shared["config"])
    locales = config.locales(locale, source_locale)
    reading = options.take_reading(shared, endless=False)
    shared["aligned"] = bool(aligned_with)
    request = open_sources([source, *aligned_with], shared, outputs=[output, report])
    request.check_skipping(reading)
    inputs = [*own_files(request.sources), masked]
    refuse_overwriting(output, inputs)
    refuse_overwriting(report, [*inputs, *filter(None, [output])])
    given = _masked_source(masked, request.sources[0], "rows" if into or id else to, into)
    side = _choose_side(request.sources)
    reader, table = given.reader(), request.sources[0].settings.table

    with out.opened(output, request.sources, originals=True) as write:
        with ExitStack() as stack:
            write_report = (
                stack.enter_context(out.opened(report, request.sources)) if report else None
            )
            # Whoever writes it may still be building the side file, so it is read to its end first.
            blocks = stack.enter_context(spooled(_blocks(reader)))
            records = MaskedRecords(request.groups, [source], reading, _written(masked))
            if table and table.fields != (records.table and records.table.fields):
                flags = shlex.join(records.table.flags()) if records.table else "no --field"
                raise UsageError(f"{source} was masked with {flags}", "Give the same here.")
            # Only then does a line have the same number in both.
            is_same = records.is_whole and not records.table and len(request.groups) == 1
            problems = RestoreReport(
                given.name if is_same else source,
                write_report,
                all_due=not into,
                localized=bool(locales["locale"]),
            )
            restorer = Restorer(
                records, blocks, given.name, stack, problems.add, locales, force, side
            )
            if not given.table:
                for text in restorer.lines():
                    write(text)
            else:
                format = table_format(output or "")
                to_cells = (format or given.table.format) in ("csv", "tsv")
                rows = restorer.rows(into, id or config.keys.get("id"), to_cells=to_cells)
                if reader.layout:
                    write_table(records.restore_title(reader.layout), rows, format, write)
        problems.finish(request.console.note, strict=strict, report=report)


def _written(path: str) -> float:
    """Return when a file was last written. A pipe or a URL is being written now."""
    with suppress(OSError):
        if stat.S_ISREG((found := os.stat(0 if path == "-" else path)).st_mode):
            return found.st_mtime
    return math.inf


def _masked_source(
    path: str, cached: "CachedSource", to: str | None, into: tuple[str, ...]
) -> "Source":
    """Return how to read MASKED: as lines, or as a table with the source's fields."""
    from prep_cli.sources.files import is_stream
    from prep_cli.sources.source import Source
    from prep_cli.sources.table import table_format

    settings, table = cached.settings, cached.settings.table or cached.recorded().table
    lines = Source(path, "utf-8", settings.errors or "strict", settings.max_line_bytes * _GROWTH)
    if to == "rows" and not table:
        raise UsageError(
            "--to rows, --into and --id are for tables", "Name the --field with the text."
        )
    format = table_format(path)
    if not table or to == "text" or not (to or format or is_stream(path)):
        return lines
    if format not in (None, table_format(cached.path)):
        table = table._replace(
            fields=_as_in_header(cached, table.fields), format=format or "", delimiter=None
        )
    return replace(lines, table=table._replace(fields=into or table.fields, aligned=False))


def _as_in_header(cached: "CachedSource", fields: tuple[str, ...]) -> tuple[str, ...]:
    """Return the fields as the source's header spelt them, and so a converted table does."""
    from prep_cli.restoring.masked_records import without_rebuilding
    from prep_cli.sources.header import columns_named

    with without_rebuilding():
        side_file = cached.open_for_restoring()
        rest = side_file.block(0).rest if side_file.manifest.blocks else None
    names = rest.layout.columns if rest and rest.layout.format != "parquet" else ()
    return tuple(next((names[n] for n in columns_named(f, names)), f) for f in fields)


def _choose_side(sources: "list[CachedSource]") -> int | None:
    """If `--field` names one of the aligned fields, return which, and have them all read."""
    given, recorded = sources[0].settings.table, sources[0].recorded().table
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
