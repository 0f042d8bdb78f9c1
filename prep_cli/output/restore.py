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
from prep_cli.output.restore_rows import (
    decode_keeping_breaks,
    encode_lines,
    first_moved,
    other_fields,
    restore_fields,
    restore_other_fields,
)
from prep_cli.output.rows import Row
from prep_cli.sources.source import SourceBlock
from prep_cli.system.spool import spooled
from preprocessors.breaks import (
    count_breaks,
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
        locales: Mapping[str, str | None],
        side: int | None = None,
    ) -> None:
        """`side` is the only one of a table's aligned fields that the blocks stand for.

        `locales` has the keywords of `Record.restore`.
        """
        self._locales = locales
        self.moved_row: int | None = None
        """The first given row that seems to have changed places with another."""
        self._side = side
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
        pairs = zip(records, texts, strict=True)
        return (record.restore(text, **self._locales) for (record, *_), text in pairs)

    def lines(self, report: Report) -> Iterator[bytes]:
        """Restore `--to text`, in which a row has as many lines as its fields have."""
        if any(side_file.manifest.header.config.table for side_file, *_ in self._dataset.groups):
            self._check_count(sum(map(sum, self._read(partial(_line_counts, self._side or 0)))))
        else:
            self._check_count(self._record_count())
        lines = chain.from_iterable(BytesIO(block.data) for block in self._blocks)
        records = (sides[self._side or 0] for sides in self._records(decode_keeping_breaks))
        while chunk := list(islice(records, _CHUNK)):
            originals = encode_lines(record.original for record in chunk)
            given = b"".join(islice(lines, len(chunk) + count_breaks(originals)))
            texts = decode_keeping_breaks(rejoin(given, like=originals))
            yield with_newlines(encode_lines(self._restore_all(report, chunk, texts)))

    def rows(self, report: Report, *, to_cells: bool, other: bool) -> Iterator[list[Row]]:
        """Restore a table's masked fields, or `other` ones. The rest stays as it is given."""
        self._check_count(self._record_count())
        records = self._records(decode_keeping_breaks)
        expected = chain.from_iterable(self._read(_other_fields))
        side, fields = self._side or 0, self._dataset.groups[0][0].manifest.side_count
        wanted = slice(fields) if self._side is None else slice(side, side + 1)
        put_back = partial(self._restore_all, report)

        def restore(block: SourceBlock) -> list[Row]:
            given = other_fields(block.table, block.line_count)
            moved = first_moved(given, list(islice(expected, block.line_count)))
            if moved is not None and self.moved_row is None:
                self.moved_row = block.first_line + moved
            rows = list(islice(records, block.line_count))
            if other:
                return restore_other_fields(block, [row[side] for row in rows], put_back)
            return restore_fields(block, [row[wanted] for row in rows], put_back, to_cells=to_cells)

        return map(restore, self._blocks)

    def _restore_all(
        self, report: Report, records: Sequence[Record], texts: list[str]
    ) -> list[Restored]:
        pairs = zip(records, texts, strict=True)
        report(restored := [record.restore(text, **self._locales) for record, text in pairs])
        return restored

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
            error = line_counts_differ({ours: expected, self._name: self._given})
            if self.is_whole and self._given < expected:
                error.advice += (
                    " If it is a part, repeat the options that chose it, such as --split."
                )
            if self._dataset.groups[0][0].manifest.similarities:
                error.advice += " With dedup, name all the sources, and join their outputs."
            raise error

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
    locales: Mapping[str, str | None],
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
        reading = Reading.of(**options)
        restorer = Restorer(groups, reading, blocks, "the text to restore", stack, locales)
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


def _line_counts(side: int, selected: SelectedRows) -> list[int]:
    rows = selected.items(selected.sides[side], lambda _, block: block.masked.split(b"\n")[:-1])
    return [1 + count_breaks(row) for row in rows]


def _other_fields(selected: SelectedRows) -> list[bytes | None]:
    return selected.items(selected.sources[0], lambda _, b: other_fields(b.rest, b.line_count))
