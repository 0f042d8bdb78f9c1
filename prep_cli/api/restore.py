"""`Corpus.restore`: strings, or a table's rows as dicts."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain, islice, starmap
from tempfile import TemporaryDirectory
from typing import Any

from prep_cli.job.job import Job
from prep_cli.masking.restore import Restored
from prep_cli.restoring.masked_records import MaskedRecords
from prep_cli.restoring.restorer import RestoreOptions, Restorer
from prep_cli.sources.lines import text_blocks
from prep_cli.sources.source import Source, SourceBlock, Table
from prep_cli.system.atomic import spooled
from preprocessors.errors import PrepError, UsageError


def restore_items(job: Job, items: Iterable[Any], how: RestoreOptions) -> Iterator[Any]:
    """Restore strings or rows. Whatever is wrong with them as a whole is raised now."""
    if isinstance(items, str):
        raise TypeError("restore takes a line for each record, not one string")
    first = list(islice(items := iter(items), 1))
    items, source = chain(first, items), job.sources[0]
    table = source.settings.over(source.recorded()).table
    is_rows = bool(table) and any(isinstance(item, Mapping) for item in first)
    if how.into and first and not is_rows:
        raise UsageError("into is for the rows of a table", "Pass each row as a dict.")
    if table and is_rows:
        blocks = _row_blocks(items, Table(how.into or table.fields, "jsonl", skip=table.skip))
    else:
        blocks = text_blocks(items if table else starmap(_one_line, enumerate(items, 1)))
    problems: list[Restored] = []

    def checked(lines: Iterator[Any], stack: ExitStack, strict: bool) -> Iterator[Any]:
        with stack:
            yield from map(_complete, lines) if strict else lines
            for line in problems if strict else ():
                _complete(line)

    with ExitStack() as stack:
        given = stack.enter_context(spooled(blocks))
        records = MaskedRecords(job.opener, job.names)
        restorer = Restorer(records, given, "the text to restore", stack, problems.extend, how)
        if not is_rows:
            return checked(restorer.texts(), stack.pop_all(), how.strict)
        rows = chain.from_iterable(restorer.rows(how.id, to_cells=False))
        for line in problems if how.strict else ():
            _complete(line, all_due=not how.into)
        return checked(map(json.loads, rows), stack.pop_all(), strict=False)


def _one_line(number: int, text: object) -> object:
    """Return a line without its ending."""
    if isinstance(text, str) and "\n" in (text := text.removesuffix("\r\n").removesuffix("\n")):
        raise PrepError(f"line {number} to restore holds a newline", "Keep each on one line.")
    return text


def _row_blocks(rows: Iterable[Any], table: Table) -> Iterator[SourceBlock]:
    with TemporaryDirectory(prefix="prep-") as folder:
        with open(path := os.path.join(folder, "rows"), "w", encoding="utf-8") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)
        yield from Source(path, table=table).reader()


def _complete(line: Restored, all_due: bool = True) -> Restored:
    for problem, found in ("missing", line.missing if all_due else ()), ("unknown", line.unknown):
        if found:
            advice = "Without strict, each line tells its own problems."
            raise PrepError(f"line {line.line}: {found[0]} is {problem}", advice)
    return line
