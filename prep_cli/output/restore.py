"""Restore a whole text or table, record by record, from the sources' side files."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from io import BytesIO
from itertools import chain, islice, starmap
from typing import Any

from prep_cli.build.aligned import filter_together
from prep_cli.build.cached_source import CachedSource
from prep_cli.build.errors import line_counts_differ, require_spans
from prep_cli.cache.records import Record
from prep_cli.dataset.dataset import Dataset, SelectedRows
from prep_cli.dataset.reading import Item, Reading, ReadingOptions, read_dataset
from prep_cli.dataset.selection import refuse_others
from prep_cli.masking.restore import Restored
from prep_cli.output.lines import to_pointers, to_records
from prep_cli.output.rows import Row, fill_rows, is_formula, split_cells
from prep_cli.sources.source import SourceBlock
from prep_cli.system.spool import spooled
from preprocessors.breaks import (
    FIELD_BREAK,
    count_breaks,
    cut,
    decode_lines,
    encode_line,
    rejoin,
    with_newlines,
)
from preprocessors.errors import PrepError

_CHUNK = 1024


Report = Callable[[list[Restored]], None]
"""Receives the restored records, for their problems."""


class Restorer:
    """The records that were handed out, beside what a model has made of them.

    That is read to its end first: whoever writes it may still be building the side file, and
    would wait for ever on a full pipe. Nothing is restored unless their numbers agree.
    """

    def __init__(
        self,
        groups: Sequence[Sequence[CachedSource]],
        reading: Reading,
        blocks: Iterable[SourceBlock],
        name: str,
        stack: ExitStack,
    ) -> None:
        self._given = 0
        self._blocks = stack.enter_context(spooled(map(self._counted, blocks)))
        side_files = [[cached.open_for_restoring() for cached in group] for group in groups]
        for side_file, *_ in side_files:
            require_spans(side_file.manifest, "restore")
        filter_together(groups, side_files)
        self._dataset = Dataset(side_files, reading.selection)
        self.is_whole = reading == Reading.of() and not side_files[0][0].drops
        """Whether every record was handed out, once and in order."""
        self._reading = reading
        self._sources = [group[0].path for group in groups]
        self._name = name

    def texts(self) -> Iterator[Restored]:
        """Restore texts, each of which stands for a record, or for its first side."""
        self._check_count(self._record_count())
        texts = (text for block in self._blocks for text in decode_lines(block.data))
        records = self._records(decode_lines)
        return (record.restore(text) for (record, *_), text in zip(records, texts, strict=True))

    def lines(self, report: Report) -> Iterator[bytes]:
        """Restore `--to text`, in which a row has as many lines as its fields have."""
        if any(side_file.manifest.header.config.table for side_file, *_ in self._dataset.groups):
            self._check_count(sum(map(sum, self._read(_line_counts))))
        else:
            self._check_count(self._record_count())
        lines = chain.from_iterable(BytesIO(block.data) for block in self._blocks)
        records = (record for record, *_ in self._records(_with_breaks))
        while chunk := list(islice(records, _CHUNK)):
            like = _encoded(record.original for record in chunk)
            texts = _with_breaks(
                rejoin(b"".join(islice(lines, len(chunk) + count_breaks(like))), like)
            )
            report(restored := list(map(Record.restore, chunk, texts)))
            yield with_newlines(_encoded(restored))

    def rows(self, report: Report) -> Iterator[list[Row]]:
        """Restore the fields of a table. Its other fields stay as they are given."""
        self._check_count(self._record_count())
        records, sides = self._records(_with_breaks), self._dataset.groups[0][0].manifest.side_count
        return (
            _restore_rows(block, [row[:sides] for row in islice(records, block.line_count)], report)
            for block in self._blocks
        )

    def _counted(self, block: SourceBlock) -> SourceBlock:
        self._given += block.line_count
        return block

    def _record_count(self) -> int:
        if self.is_whole:
            return sum(side_file.manifest.lines for side_file, *_ in self._dataset.groups)
        return sum(map(len, self._read(lambda selected: selected.rows.tolist())))

    def _check_count(self, expected: int) -> None:
        if self._given != expected:
            ours = self._sources[0] if len(self._sources) == 1 else "the sources"
            if not self.is_whole:
                ours = f"the selection from {ours}"
            raise line_counts_differ({ours: expected, self._name: self._given})

    def _records(self, decode: Callable[[bytes], list[str]]) -> Iterator[tuple[Record, ...]]:
        names = self._sources if len(self._sources) > 1 else [None]
        chunks = self._read(partial(to_pointers, names, decode=decode))
        return chain.from_iterable(map(to_records, chunks))

    def _read(self, render: Callable[[SelectedRows], list[Item]]) -> Iterator[list[Item]]:
        return read_dataset(self._dataset, self._reading, render)


def restore_texts(
    groups: Sequence[Sequence[CachedSource]],
    texts: Iterable[str],
    options: Mapping[str, Any],
    *,
    strict: bool,
) -> Iterator[Restored]:
    """Restore strings from Python. A wrong number of them is reported now."""
    refuse_others(options, ReadingOptions)
    if isinstance(texts, str):
        raise TypeError("restore takes a line for each record, not one string")
    numbered = enumerate(texts, 1)
    encode = partial(_as_line, is_table=bool(groups[0][0].config().table))
    chunks = iter(lambda: list(starmap(encode, islice(numbered, _CHUNK))), [])
    blocks = (SourceBlock(b"".join(lines), b"", 0, len(lines), 0) for lines in chunks)

    def checked(lines: Iterator[Restored], stack: ExitStack) -> Iterator[Restored]:
        with stack:
            yield from map(_complete, lines) if strict else lines

    with ExitStack() as stack:
        restorer = Restorer(groups, Reading.of(**options), blocks, "the text to restore", stack)
        return checked(restorer.texts(), stack.pop_all())


def _as_line(number: int, text: object, is_table: bool) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"restore takes strings, and line {number} is a {type(text).__name__}")
    if not is_table and "\n" in (text := text.removesuffix("\r\n").removesuffix("\n")):
        raise PrepError(f"line {number} to restore holds a newline", "Keep each on one line.")
    return encode_line(text) + b"\n"


def _complete(line: Restored) -> Restored:
    for problem, found in (("missing", line.missing), ("unknown", line.unknown)):
        if found:
            advice = "Without strict, each line tells its own problems."
            raise PrepError(f"line {line.line}: {found[0]} is {problem}", advice)
    return line


def _restore_rows(block: SourceBlock, rows: list[tuple[Record, ...]], report: Report) -> list[Row]:
    """Restore a block of a table, given a record for each row, or for each aligned field."""
    assert block.table
    records = list(chain.from_iterable(rows))
    texts = _with_breaks(cut(block.data, FIELD_BREAK) if len(rows[0]) > 1 else block.data)
    report(restored := list(map(Record.restore, records, texts)))
    original, text = _encoded(record.original for record in records), _encoded(restored)
    if block.table.layout.format in ("csv", "tsv"):
        text = _without_apostrophes(text, _encoded(record.text for record in records), original)
    return fill_rows(block.table, text, lambda: original)


def _encoded(texts: Iterable[str]) -> bytes:
    return "\n".join([*texts, ""]).encode(errors="surrogateescape")


def _with_breaks(data: bytes) -> list[str]:
    """Decode a block's lines so that each break stays a character of its own."""
    return data.decode(errors="surrogateescape").split("\n")[:-1]


def _line_counts(selected: SelectedRows) -> list[int]:
    rows = selected.items(selected.sides[0], lambda _, block: block.masked.split(b"\n")[:-1])
    return [1 + count_breaks(row) for row in rows]


def _without_apostrophes(restored: bytes, masked: bytes, original: bytes) -> bytes:
    """Return the cells as lines, less the apostrophes that kept placeholders from being run."""
    cells = zip(split_cells(restored), split_cells(masked), split_cells(original), strict=True)
    return b"".join(
        (cell.removeprefix(b"'") if is_formula(new) and not is_formula(old) else cell) + b"\n"
        for cell, new, old in cells
    )
