"""The reader of CSV and TSV. It keeps every other cell as it is spelt, quotes and all."""

import codecs
import csv
from collections import deque
from collections.abc import Container, Iterator
from io import StringIO
from itertools import chain

from prep_cli.sources.header import TableHeader, find_header
from prep_cli.sources.lines import LineReader
from prep_cli.sources.quoting import CsvParser, TsvParser
from prep_cli.sources.rows import QUOTED, Cell, RowBlocks
from prep_cli.sources.source import Source, SourceBlock
from prep_cli.sources.table import Layout


class DelimitedReader(LineReader):
    """A reader of CSV or TSV. Blank lines are not rows.

    Lines are decoded as Latin-1, so that an offset into one is also an offset into its UTF-8.
    """

    keeps_crlf = True

    def __init__(self, source: Source, known: Container[bytes], stop: int) -> None:
        super().__init__(source, known, stop)
        assert source.table
        self._table = source.table
        self._rows = RowBlocks(source)
        self._ends: deque[tuple[int, float]] = deque()
        """The last line and the weight of each block of lines. A block of rows ends with the row
        that has such a line, however far the parser has looked ahead."""
        self._widest = 0
        # Excel for Mac ends a CSV row with CR, though a quoted cell may hold LF.
        self._newline = "" if source.table.format == "csv" else "\n"
        csv.field_size_limit(max(csv.field_size_limit(), min(source.max_line_bytes, 2**31 - 1)))

    def __iter__(self) -> Iterator[SourceBlock]:
        yield from self._rows.checked(self._row_blocks())
        self.missing = self._rows.missing

    def _row_blocks(self) -> Iterator[SourceBlock]:
        blocks = super().__iter__()
        if not (first := next(blocks, None)):
            return
        top = list(StringIO(first.data.decode(), newline=self._newline))
        header = find_header(self.source, top)
        head = "".join(top[: header.lines]).encode()
        if self.is_marked:  # Without a BOM, Excel would not read the output as UTF-8.
            head = codecs.BOM_UTF8 + head
        format, fields = self._table.format, self._table.fields
        self.layout = Layout(format, fields, head, header.names, header.delimiter)

        lines = self._each_line(chain([first], blocks))
        for _ in range(header.lines):
            next(lines)
        is_tsv, ends = format == "tsv", self._ends
        parser = (TsvParser if is_tsv else CsvParser)(self.source, header, top)
        for last_line, row, cells, is_quoted in parser.rows(lines):
            if row.strip() or (parser.width or header.width) == 1:
                self._note_columns(len(cells) or 1, header)
                spelt = row.encode("latin-1") + (QUOTED if is_quoted and is_tsv else b"")
                self._rows.add(spelt, _cells(row, cells or [""], header.columns, is_quoted))
            if ends and ends[0][0] <= last_line and self._rows:
                count = sum(line <= last_line for line, _ in ends)
                yield self._rows.take(self.layout, sum(ends.popleft()[1] for _ in range(count)))

    def _each_line(self, blocks: Iterator[SourceBlock]) -> Iterator[str]:
        count = 0
        for block in blocks:
            lines = list(StringIO(block.data.decode("latin-1"), newline=self._newline))
            count += len(lines)
            self._ends.append((count, block.weight))
            yield from lines

    def _note_columns(self, width: int, header: TableHeader) -> None:
        """Count the fields as seen whose columns a row of this width has."""
        if width > self._widest:
            self._widest = width
            self._rows.names = dict.fromkeys(map(str, range(1, width + 1)))
            columns = zip(self._table.fields, header.columns, strict=True)
            self._rows.unseen = {f for f, c in columns if c >= max(width, len(header.names))}


def _cells(row: str, texts: list[str], columns: list[int], is_quoted: bool) -> list[Cell | None]:
    """Return the fields' cells. A quoted one lies inside its quotes."""
    spans, start = [], 0
    for text in texts[: max(columns) + 1]:
        quotes = is_quoted and row.startswith('"', start)
        end = start + quotes + len(text) + (text.count('"') if quotes else 0)
        spans.append((start + quotes, end))
        start = end + quotes + 1
    return [
        Cell(*spans[column], texts[column].encode("latin-1")) if column < len(texts) else None
        for column in columns
    ]
