"""Join the lines of CSV and TSV into rows of cells, and refuse a row that is out of its columns."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, takewhile
from operator import not_

from prep_cli.sources.files import LocatedError
from prep_cli.sources.header import TableHeader
from prep_cli.sources.source import Source

ParsedRow = tuple[int, str, list[str], bool]
"""A row's last line number, its text, its cells, and whether quotes may enclose them."""

_ADVICE = 'A cell with a delimiter, a line break or a " needs quotes, and "" for each ".'


class _RowTooLongError(Exception):
    """The error for lines that are over the size limit together."""


class CsvParser:
    """A parser of rows in which a cell that starts with a quote is always quoted."""

    def __init__(self, source: Source, header: TableHeader, top: Sequence[str]) -> None:
        self.width = len(header.names)
        """That of the header or the first row. It is 0 until that has been read."""
        self._unnamed = sum(1 for _ in takewhile(not_, map(str.strip, reversed(header.names))))
        """How many columns at the end have no name, as after a delimiter that ends the header."""
        self._source = source
        self._header = header
        self._top = top
        self._line = header.lines + 1
        """Where the next row starts."""
        self._taken: list[str] = []
        """The lines that `csv` has read of it."""
        self._size = 0

    def rows(self, lines: Iterator[str]) -> Iterator[ParsedRow]:
        try:
            for cells in self._read_quoted(lines):
                if len(cells) != self.width or self._unnamed:
                    self._check_width(cells)
                self._line += len(self._taken)
                yield self._line - 1, "".join(self._taken), cells, True
                self._taken, self._size = [], 0
        except csv.Error as error:
            problem = f"the row is not valid CSV: {str(error).partition(' - ')[0]}"
            raise self._error(problem, _ADVICE) from None
        except _RowTooLongError:
            raise self._too_long() from None

    def _read_quoted(self, lines: Iterable[str]) -> Iterator[list[str]]:
        def take() -> Iterator[str]:
            limit = self._source.max_line_bytes + 1  # As for a line, the last LF does not count.
            for line in lines:
                self._taken.append(line)
                self._size += len(line)
                if self._size > limit:
                    raise _RowTooLongError
                yield line

        return csv.reader(take(), delimiter=self._header.delimiter, strict=True)

    def _check_width(self, cells: list[str]) -> None:
        """Refuse a row if a stray delimiter or line break may have moved text out of a field."""
        if not any(map(str.strip, cells)):
            return
        self.width = self.width or len(cells)
        columns, delimiter = self._header.columns, self._header.delimiter
        if self._unnamed and any(cells[self.width - self._unnamed :]):
            advice = f"{_ADVICE} If it is a column, give it a name in the header."
            raise self._error("the row has a cell after the last named column", advice)
        if len(cells) > self.width:
            later = range(min(self.width, *columns), len(cells))
            may_leak = any(cells[column] for column in later if column not in columns)
        else:
            may_leak = len(cells) < self.width and not self._are_all_fields(self.width)
        if may_leak:
            model = "the header" if self._header.names else "the first row"
            count = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
            problem = f"the row has {count}, and {model} has {self.width}"
            advice = f"{_ADVICE} Give every row as many cells, even if they are empty."
            raise self._error(problem, f"{advice} The delimiter is {delimiter!r}: see --delimiter.")

    def _are_all_fields(self, width: int) -> bool:
        return all(column in self._header.columns for column in range(width))

    def _too_long(self) -> LocatedError:
        problem = f"the row is over {self._source.max_line_bytes:,} bytes long"
        return self._error(problem, "Close its quote if that is open, or raise --max-line-bytes.")

    def _error(self, problem: str, advice: str) -> LocatedError:
        return LocatedError(self._source.name, self._line, problem, advice)


class TsvParser(CsvParser):
    """A parser of TSV, which may be *quoted* like CSV, or *raw*, with quotes as ordinary text.

    The first quote may come anywhere in a file, so each row that has one is tried both ways.
    """

    def __init__(self, source: Source, header: TableHeader, top: Sequence[str]) -> None:
        super().__init__(source, header, top)
        head = "".join(top[: header.lines])
        has_quoted_name = any(f'"{name}"' in head for name in header.names if name)
        self._was_quoted: bool | None = has_quoted_name or None
        """Whether the latest row that could be only quoted or only raw was quoted."""

    def rows(self, lines: Iterator[str]) -> Iterator[ParsedRow]:
        for line in lines:
            if '"' in line:
                yield from self._rows_with_quotes(line, lines)
            else:
                yield self._raw(line)

    def _rows_with_quotes(self, line: str, lines: Iterator[str]) -> Iterator[ParsedRow]:
        """Yield the row that starts with this line, or each line read in seeking its end."""
        while line.startswith('"') or f'{self._header.delimiter}"' in line:
            if cells := self._quoted_cells(chain([line], lines)):
                if len(cells) != self.width or self._unnamed:
                    self._check_width(cells)
                self._line += len(self._taken)
                yield self._line - 1, "".join(self._taken), cells, True
                return
            # Only the last line may open another quote, which keeps time linear.
            *before, line = self._taken
            if not before:
                break
            yield from map(self._raw, before)
        else:
            if '"' in line:
                self._was_quoted = False
        yield self._raw(line)

    def _raw(self, line: str) -> ParsedRow:
        cells = line.rstrip("\r\n").split(self._header.delimiter)
        if len(cells) != self.width or self._unnamed:
            self._check_width(cells)
        self._line += 1
        return self._line - 1, line, cells, False

    def _quoted_cells(self, lines: Iterator[str]) -> list[str] | None:
        """Return the cells of the next row, unless the lines that it takes are raw."""
        self._taken, self._size = [], 0
        try:
            cells = next(self._read_quoted(lines))
        except csv.Error:
            self._was_quoted = False
            return None
        except _RowTooLongError:
            if self._was_quoted or not self._fit_as_raw(self._taken):
                raise self._too_long() from None
            return None
        if not (self._was_quoted or self._is_quoted(cells)):
            return None
        self._was_quoted = True
        return cells

    def _is_quoted(self, cells: list[str]) -> bool:
        """Choose a reading of lines that are valid CSV, with these cells."""
        first, last, delimiter = self._taken[0], self._taken[-1], self._header.delimiter
        if not self._fit_as_raw([first, last]):
            return True
        raw_width = first.count(delimiter) + 1
        # Before the first row, a line with no quote shows the width, as both readings agree on it.
        is_width_known = self.width or any(line.strip() and '"' not in line for line in self._top)
        if self._was_quoted is False or (is_width_known and len(cells) != raw_width):
            return False
        row, text = "".join(self._taken), "".join(cells)
        if any('"' in cell and '"{}"'.format(cell.replace('"', '""')) in row for cell in cells):
            return True
        if delimiter not in text:  # `csv` quotes only what needs it, so "Hello" is a quotation.
            return cells == [""] or "\n" in text or "\r" in text
        if self._are_all_fields(raw_width):
            return False
        problem = "a quote here may enclose a cell with tabs, or be ordinary text"
        advice = "If cells are quoted, pass --from csv. If not, put a space before that quote."
        raise self._error(problem, advice)

    def _fit_as_raw(self, lines: Sequence[str]) -> bool:
        """Tell whether these lines, split at every delimiter, are as wide as the other rows."""
        lines = lines if self.width else [*self._top, *lines]
        widths = {line.count(self._header.delimiter) + 1 for line in lines if line.strip()}
        return widths == {self.width} if self.width else len(widths) == 1
