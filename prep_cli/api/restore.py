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
from prep_cli.sources.source import Source, SourceBlock, Table
from prep_cli.system.atomic import spooled
from preprocessors.breaks import encode_line
from preprocessors.errors import PrepError, UsageError

_CHUNK = 1024
_NAME = "the text to restore"


def restore_items(job: Job, items: Iterable[Any], how: RestoreOptions) -> Iterator[Any]:
    """Restore strings or rows. Whatever is wrong with them as a whole is raised now."""
    if isinstance(items, str):
        raise TypeError("restore takes a line for each record, not one string")
    first = list(islice(items := iter(items), 1))
    table = job.sources[0].settings.over(job.sources[0].recorded()).table
    into, strict = how.into, how.strict
    is_rows = bool(table) and any(isinstance(item, Mapping) for item in first)
    if into and first and not is_rows:
        raise UsageError("into is for the rows of a table", "Pass each row as a dict.")
    problems: list[Restored] = []

    def checked(lines: Iterator[Any], stack: ExitStack) -> Iterator[Any]:
        with stack:
            yield from map(_complete, lines) if strict and not is_rows else lines
            list(map(_complete, problems if strict and not is_rows else ()))

    with ExitStack() as stack:
        if table and is_rows:
            blocks = _row_blocks(
                chain(first, items), Table(tuple(into) or table.fields, "jsonl", skip=table.skip)
            )
        else:
            blocks = _line_blocks(chain(first, items), is_table=bool(table))
        given = stack.enter_context(spooled(blocks))
        records = MaskedRecords(job.opener, job.names, job.reading)
        restorer = Restorer(records, given, _NAME, stack, problems.extend, how)
        if not is_rows:
            return checked(restorer.texts(), stack.pop_all())
        rows = chain.from_iterable(restorer.rows(how.id, to_cells=False))
        for line in problems if strict else ():
            _complete(line, all_due=not into)
        return checked(map(json.loads, rows), stack.pop_all())


def _line_blocks(texts: Iterable[object], is_table: bool) -> Iterator[SourceBlock]:
    def encode(number: int, text: object) -> bytes:
        if not isinstance(text, str):
            raise TypeError(f"restore takes strings, and line {number} is a {type(text).__name__}")
        if not is_table and "\n" in (text := text.removesuffix("\r\n").removesuffix("\n")):
            raise PrepError(f"line {number} to restore holds a newline", "Keep each on one line.")
        return encode_line(text) + b"\n"

    numbered = enumerate(texts, 1)
    while lines := list(starmap(encode, islice(numbered, _CHUNK))):
        yield SourceBlock(b"".join(lines), b"", 0, len(lines), 0)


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
