"""Restore a file or a pipe, and report the placeholders that did not come back as they went out."""

import json
import math
import os
import shlex
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace

from prep_cli.building.messages import Observer
from prep_cli.building.opener import Opener
from prep_cli.job.job import Job
from prep_cli.masking.restore import PROBLEMS, Restored
from prep_cli.output.files import Write
from prep_cli.output.tables import write_table
from prep_cli.restoring.masked_records import MaskedRecords
from prep_cli.restoring.restorer import RestoreOptions, Restorer
from prep_cli.sources.delimited import columns_named
from prep_cli.sources.source import (
    EncodingError,
    Reader,
    Source,
    SourceBlock,
    copied,
    is_stream,
    reading_format,
    table_format,
)
from prep_cli.system.atomic import spooled
from preprocessors.errors import PrepError, UsageError

_GROWTH = 16
"""Placeholders can make a line this much longer than the longest that a source may have."""


def restore_file(
    job: Job, masked: str, to: str | None, report: str | None, how: RestoreOptions
) -> None:
    """Write the job's output: the text or table at `masked`, with its entities put back."""
    first, output, source = job.sources[0], job.outputs.path, job.names[0]
    with job.writing(output, originals=True) as write:
        with ExitStack() as stack:
            write_report = stack.enter_context(job.writing(report)) if report else None
            # Whoever writes a pipe may still be building the side file, so it is read to its end.
            path = stack.enter_context(copied(masked)) if is_stream(masked) else masked
            opener, side = _choose_side(job.opener)
            records = MaskedRecords(opener, job.names, _written(masked))
            to = "rows" if how.into or how.id else to
            given = _masked_source(masked, job.opener, records, to, how.into)
            reader = replace(given, path=path, alias=masked).reader()
            settings = opener.sources[0].settings
            blocks = stack.enter_context(spooled(_blocks(reader)))
            if settings.fields and settings.fields != (records.table and records.table.fields):
                flags = shlex.join(records.table.flags()) if records.table else "no --field"
                advice = "Give the same here, or --no-config if prep.toml names other fields."
                raise UsageError(f"{first.path} was masked with {flags}", advice)
            # Only then does a line have the same number in both.
            is_same = records.is_whole and not records.table and len(opener.groups) == 1
            problems = RestoreReport(given.name if is_same else source, write_report, how)
            restorer = Restorer(records, blocks, given.name, stack, problems.add, how, side)
            if not given.table:
                for text in restorer.lines():
                    write(text)
            else:
                format = table_format(output or "")
                to_cells = (format or given.table.format) in ("csv", "tsv")
                rows = restorer.rows(how.id or job.config.keys.get("id"), to_cells=to_cells)
                if reader.layout:
                    write_table(records.restore_title(reader.layout), rows, format, write)
        problems.finish(job.observer, strict=how.strict, report=report)


class RestoreReport:
    """The counts of each problem, and the writer of `--report`."""

    def __init__(self, name: str, write: Write | None, how: RestoreOptions) -> None:
        # An answer need not use its row's placeholders, or use them only once.
        self._problems = ["unknown"] if how.into else [*PROBLEMS]
        if how.locales["locale"]:
            self._problems.append("unconverted")
        self._name = name
        self._write = write
        self._counts: Counter[str] = Counter()
        self._first_bad: str | None = None

    def add(self, lines: list[Restored]) -> None:
        for line in (line for line in lines if line.has_problems):
            problems = {name: getattr(line, name) for name in self._problems}
            if not any(problems.values()):
                continue
            self._counts.update({name: len(found) for name, found in problems.items()})
            if not self._first_bad and (bad := [*problems.get("missing", ()), *line.unknown]):
                what = "missing" if problems.get("missing") else "unknown"
                self._first_bad = f"{line.source or self._name}:{line.line}: {bad[0]} is {what}"
            if self._write:
                place = ({"source": line.source} if line.source else {}) | {"line": line.line}
                self._write(f"{json.dumps(place | problems)}\n".encode())

    def finish(self, observer: Observer, *, strict: bool, report: str | None) -> None:
        """Sum up, or if `strict`, raise for a placeholder that is missing or unknown."""
        first_bad = self._first_bad
        totals = ", ".join(f"{self._counts[name]:,} {name}" for name in self._problems)
        if strict and first_bad:
            advice = f"{report} lists them." if report else "--report FILE lists them by line."
            raise PrepError(f"{first_bad}; in all, {totals}", advice)
        if first_bad:
            observer.warn(f"{first_bad}; in all, {totals}")
        elif self._counts:
            observer.note(f"{self._name}: placeholders: {totals}")


def _written(path: str) -> float:
    """Return when a file was last written. A pipe or a URL is being written now."""
    with suppress(OSError):
        if stat.S_ISREG((found := os.stat(0 if path == "-" else path)).st_mode):
            return found.st_mtime
    return math.inf


def _masked_source(
    path: str, opener: Opener, records: MaskedRecords, to: str | None, into: tuple[str, ...]
) -> Source:
    """Return how to read MASKED: as lines, or as a table with the source's fields."""
    source, table = opener.sources[0], records.table
    settings, format = source.settings, reading_format(table_format(path))
    lines = Source(path, "utf-8", settings.errors or "strict", settings.max_line_bytes * _GROWTH)
    if to == "rows" and not table:
        advice = "Name the --field with the text."
        raise UsageError("--to rows, --into and --id are for tables", advice)
    is_document = table and table.format == "documents"
    if not table or to == "text" or not (to or format or is_stream(path) or is_document):
        return lines
    layout, fields = records.layout(), tuple(settings.fields or table.fields)
    names = layout.columns if layout and layout.delimiter else ()
    if format not in (None, reading_format(table_format(source.path))):
        # A converted table has the fields as the source's header spelt them.
        fields = tuple(next((names[n] for n in columns_named(f, names)), f) for f in fields)
        table = table._replace(format=format or "", delimiter=None)
    has_header = bool(names) or not (layout and layout.delimiter)
    table = table._replace(fields=into or fields, aligned=False, also=(), has_header=has_header)
    return replace(lines, table=table)


def _choose_side(opener: Opener) -> tuple[Opener, int | None]:
    """If `--field` names one of the aligned fields, return which, and have them all read."""
    given, recorded = opener.sources[0].settings.table, opener.sources[0].recorded().table
    if not (given and recorded and recorded.aligned):
        return opener, None
    if len(given.fields) != 1 or given.fields[0] not in recorded.fields:
        return opener, None
    groups = ([s.changed(fields=recorded.fields, aligned_fields=True)] for s in opener.sources)
    return opener.part(*groups), recorded.fields.index(given.fields[0])


def _blocks(reader: Reader) -> Iterator[SourceBlock]:
    try:
        yield from reader
    except EncodingError as error:  # Its advice names --encoding, which here is about the source.
        advice = 'Save it as UTF-8 ("CSV UTF-8" in Excel), or convert it with iconv.'
        raise PrepError(error.message, advice) from None
    except PrepError as error:
        if reader.source.table:
            error.advice += " If it is the text of the fields, and no table, pass --to text."
        raise
