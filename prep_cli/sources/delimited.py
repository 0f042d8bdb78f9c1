"""The reader of CSV and TSV. It keeps every other cell as it is spelt, quotes and all."""

import codecs
import csv
from collections.abc import Iterator
from io import StringIO
from itertools import chain

from prep_cli.sources.files import LocatedError
from prep_cli.sources.header import Header, find_header
from prep_cli.sources.lines import LineReader
from prep_cli.sources.rows import Cell, RowBlocks
from prep_cli.sources.source import Source, SourceBlock
from prep_cli.sources.table import Layout

_QUOTING_ADVICE = 'A cell with a delimiter, a line break or a " needs quotes, and "" for each ".'


class DelimitedReader(LineReader):
    """A reader of CSV, or of TSV, which has no quoting. Blank lines are not rows.

    Lines are decoded as Latin-1, so that an offset into one is also an offset into its UTF-8.
    """

    keeps_crlf = True

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        assert source.table
        self._table = source.table
        self._rows = RowBlocks(source)
        self._weights: list[float] = []
        """The weights of the blocks of lines that have been read whole. A block of rows ends at
        the first row after one, and takes them over."""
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
        for line, row, cells in self._parse(lines, header):
            if row.strip() or header.width == 1:
                self._note_columns(len(cells) or 1, header)
                self._check_width(line, cells or [""], header)
                self._rows.add(row.encode("latin-1"), self._cells(row, cells or [""], header))
            if self._rows and self._weights:
                yield self._rows.take(self.layout, sum(self._weights))
                self._weights.clear()

    def _each_line(self, blocks: Iterator[SourceBlock]) -> Iterator[str]:
        for block in blocks:
            *lines, last = StringIO(block.data.decode("latin-1"), newline=self._newline)
            yield from lines
            self._weights.append(block.weight)
            yield last

    def _parse(self, lines: Iterator[str], header: Header) -> Iterator[tuple[int, str, list[str]]]:
        """Yield each row's first line number, its text and its cells."""
        number = header.lines + 1
        if self._table.format == "tsv":
            for line, row in enumerate(lines, number):
                yield line, row, row.rstrip("\r\n").split(header.delimiter)
            return
        taken: list[str] = []

        def take() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line

        try:
            for cells in csv.reader(take(), delimiter=header.delimiter, strict=True):
                yield number, "".join(taken), cells
                number += len(taken)
                taken.clear()
        except csv.Error as error:
            problem = f"the row is not valid CSV: {str(error).partition(' - ')[0]}"
            raise LocatedError(self.source.name, number, problem, _QUOTING_ADVICE) from None

    def _note_columns(self, width: int, header: Header) -> None:
        """Count the fields as seen whose columns a row of this width has."""
        if width > self._widest:
            self._widest = width
            self._rows.names = dict.fromkeys(map(str, range(1, width + 1)))
            columns = zip(self._table.fields, header.columns, strict=True)
            self._rows.unseen = {f for f, c in columns if c >= max(width, len(header.names))}

    def _check_width(self, line: int, cells: list[str], header: Header) -> None:
        """Notice a row that a stray delimiter or line break has moved out of its columns."""
        if header.names and any(cells[header.width :]):
            problem = f"the row has {len(cells)} cells, and the header has {header.width}"
            advice = f"{_QUOTING_ADVICE} The delimiter is {header.delimiter!r}: see --delimiter."
            if self._table.format == "tsv":
                advice = "A cell cannot hold a tab. If cells are quoted, pass --from csv."
            raise LocatedError(self.source.name, line, problem, advice)
        if len(cells) < header.width or any(cells[header.width :]):
            self._count_odd("uneven", line, [True])

    def _cells(self, row: str, texts: list[str], header: Header) -> list[Cell | None]:
        """Return the fields' cells. A quoted one lies inside its quotes."""
        spans, start = [], 0
        for text in texts[: max(header.columns) + 1]:
            quotes = self._table.format == "csv" and row.startswith('"', start)
            end = start + quotes + len(text) + (text.count('"') if quotes else 0)
            spans.append((start + quotes, end))
            start = end + quotes + 1
        return [
            Cell(*spans[column], texts[column].encode("latin-1")) if column < len(texts) else None
            for column in header.columns
        ]
