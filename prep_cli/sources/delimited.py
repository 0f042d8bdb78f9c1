"""The reader of CSV and TSV. It keeps every other cell as it is spelt, quotes and all."""

from __future__ import annotations

import codecs
import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial, reduce
from io import BytesIO, StringIO, TextIOWrapper
from itertools import chain, islice, takewhile
from operator import not_
from typing import IO, Any, NamedTuple

from prep_cli.sources.lines import LineReader
from prep_cli.sources.rows import QUOTED, Cell, RowBlocks, TableReader, no_such_field
from prep_cli.sources.source import Layout, LocatedError, Source, SourceBlock
from preprocessors.breaks import LINE_BREAK
from preprocessors.errors import UsageError


class DelimitedReader(TableReader, LineReader):
    """A reader of CSV or TSV. Blank lines are not rows.

    Lines are decoded as Latin-1, so that an offset into one is also an offset into its UTF-8.
    """

    keeps_crlf = True
    top_lines = 30  # The header is sought among them.

    def __init__(self, source: Source, known: Container[bytes], stop: int) -> None:
        super().__init__(source, known, stop)
        self._ends: deque[tuple[int, float]] = deque()
        """The end and the weight of each block of lines that has been read. A block of rows ends
        with the row that reaches such an end, however far the parser has looked ahead."""
        self._unread: IO[str] = StringIO()
        """The rest of the last of those blocks."""
        self._block, self._read_size, self._unread_size = b"", 0, 0
        # Excel for Mac ends a CSV row with CR, though a quoted cell may hold LF.
        self._newline = "" if self._table.format == "csv" else "\n"
        csv.field_size_limit(max(csv.field_size_limit(), min(source.max_line_bytes, 2**31 - 1)))

    def _row_blocks(self) -> Iterator[SourceBlock]:
        blocks = self._line_blocks()
        if not (first := next(blocks, None)):
            return
        top = list(StringIO(first.data.decode(), newline=self._newline))
        header = find_header(self.source, top)
        head = "".join(top[: header.lines]).encode()
        if self.is_marked:  # Without a BOM, Excel would not read the output as UTF-8.
            head = codecs.BOM_UTF8 + head
        format, fields = self._table.format, self._table.fields
        self.layout = Layout(format, fields, head, header.names, header.delimiter)

        blocks = chain([first], blocks)
        lines = self._each_line(blocks)
        done, ends = sum(map(len, islice(lines, header.lines))), self._ends
        parser = (TsvParser if format == "tsv" else CsvParser)(self.source, header, top)
        parsed = parser.rows(lines)

        @cache
        def columns_of(rows: RowBlocks, width: int) -> tuple[list[int], list[str] | None]:
            """Return the columns read in a row of this width, and any paths. They count as seen."""
            self._names |= dict.fromkeys(map(str, range(1, width + 1)))
            seen = max(width, len(header.names))
            rows.unseen = {field for field in rows.unseen if header.columns[field] >= seen}
            if rows.table.fields:
                return [header.columns[field] for field in rows.table.fields], None
            columns = [column for column in range(width) if column not in header.skipped]
            return columns, [str(column + 1) for column in columns]

        while done < self._read_size or self._read_block(blocks):
            rest = self._block[len(self._block) - self._unread_size :]
            is_between_rows = done + len(rest) == self._read_size and not self._main
            if is_between_rows and parser.add_regular(rest, self._buffers, columns_of):
                done, self._unread, self._unread_size = self._read_size, StringIO(), 0
            while not (ends and ends[0][0] <= done and self._main):
                if not (found := next(parsed, None)):
                    return
                row, cells, is_quoted = found
                done += len(row)
                if row.strip() or (parser.width or header.width) == 1:
                    cells = cells or [""]
                    spelt = row.encode("latin-1") + QUOTED * (is_quoted and format == "tsv")
                    for rows in self._buffers:
                        columns, paths = columns_of(rows, len(cells))
                        rows.add(spelt, _cells(row, cells, columns, is_quoted), paths)
            count = sum(end <= done for end, _ in ends)
            yield self._take(sum(ends.popleft()[1] for _ in range(count)))

    def _each_line(self, blocks: Iterator[SourceBlock]) -> Iterator[str]:
        while (line := self._unread.readline()) or self._read_block(blocks):
            if line:
                self._unread_size -= len(line)
                yield line

    def _read_block(self, blocks: Iterator[SourceBlock]) -> bool:
        if block := next(blocks, None):
            self._block, self._read_size = block.data, self._read_size + len(block.data)
            self._unread = TextIOWrapper(BytesIO(block.data), "latin-1", newline=self._newline)
            self._unread_size = len(block.data)
            self._ends.append((self._read_size, block.weight))
        return bool(block)


def _cells(row: str, texts: list[str], columns: list[int], is_quoted: bool) -> list[Cell | None]:
    """Return the fields' cells. A quoted one lies inside its quotes."""
    spans, start = [], 0
    for text in texts[: max(columns, default=0) + 1]:
        quotes = is_quoted and row.startswith('"', start)
        end = start + quotes + len(text) + (text.count('"') if quotes else 0)
        spans.append((start + quotes, end))
        start = end + quotes + 1
    return [
        Cell(*spans[column], texts[column].encode("latin-1")) if column < len(texts) else None
        for column in columns
    ]


_DELIMITERS = ",;\t|"
_TOP_ROWS = 20
_VALUE = re.compile(r"^\W*\d|\w@\w|://")
"""What a cell of data may have, and a column's name hardly ever."""


class TableHeader(NamedTuple):
    """What the first rows of a file show."""

    delimiter: str
    lines: int
    """How many lines stand above the first row: any title, and the header."""
    names: tuple[str, ...]
    """Empty if the file has no header."""
    width: int
    """Without a header, it is a guess: the first row may be cut off, or be quoted TSV."""
    columns: dict[str, int]
    """The index of the column of each field that is named, for any purpose."""
    masked: Collection[int] | None
    """The columns that are processed, or None for all but the `skipped`."""
    skipped: Collection[int]


class _TopRow(NamedTuple):
    """A row that is not blank."""

    delimiter: str
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_values(self) -> bool:
        return any(map(_VALUE.search, self.cells))

    def could_head(self, row: _TopRow) -> bool:
        """Tell whether its cells reach as far as a later row's, as a title's seldom do."""
        return len(self.cells) >= len(row.cells) and bool(self.cells[-1])


def find_header(source: Source, lines: Sequence[str]) -> TableHeader:
    """Return the header among a file's first lines. Fields that are all numbers mean none."""
    table = source.table
    assert table
    others = dict.fromkeys([*table.skip, *table.also, *chain(*source.views)])
    delimiters = table.delimiter or ("\t" if table.format == "tsv" else _DELIMITERS)
    quoting = csv.QUOTE_NONE if table.format == "tsv" else csv.QUOTE_MINIMAL
    readings = {d: list(_rows(lines, d, quoting=quoting)) for d in delimiters}
    if fields := table.fields or [name for name in others if not name.isdecimal()]:
        is_numbered = all(map(str.isdecimal, fields))
        top = None if is_numbered else _named_header(source, fields, lines, readings)
        delimiter = top.delimiter if top else _delimiter_without_header(source, readings)
    else:
        delimiter, top = _guess_header(readings, table.has_header)
    last_line, names = (top.last_line, tuple(top.cells)) if top else (0, ())
    rows, columns = readings[delimiter], {}
    for field in (*table.fields, *others):
        if found := columns_named(field, names):
            columns[field] = found[0]
        elif field.isdecimal():
            columns[field] = int(field) - 1
        else:
            raise no_such_field(source, field, names, "its header lacks")
    width = len(names) or (len(rows[0].cells) if rows else 0)
    masked = [columns[field] for field in table.fields] or None
    skipped = {columns[field] for field in table.skip}
    return TableHeader(delimiter, last_line, names, width, columns, masked, skipped)


def _guess_header(
    readings: dict[str, list[_TopRow]], has_header: bool | None
) -> tuple[str, _TopRow | None]:
    """Return the delimiter that gives the most even rows, and the first of them unless it is data.

    A wrong guess leaks nothing, as a header that no field is named in is masked too.
    """

    def usual_width(delimiter: str) -> tuple[int, int]:
        """Return how many rows have the commonest width above 1, and that width."""
        widths = Counter(len(row.cells) for row in readings[delimiter] if len(row.cells) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 1))

    delimiter = max(readings, key=usual_width)
    rows, (count, width) = readings[delimiter], usual_width(delimiter)
    width = width if 2 * count >= len(rows) else 1
    full = (row for row in rows if len(row.cells) >= width and row.filled >= min(2, width))
    top = next(full, None)
    if has_header is None:  # A header is masked along with the first row, so it needs one.
        has_header = bool(top and not top.has_values and top is not rows[-1])
    return delimiter, top if has_header else None


def _named_header(
    source: Source, fields: Sequence[str], lines: Sequence[str], readings: dict[str, list[_TopRow]]
) -> _TopRow:
    assert source.table
    format, delimiters = source.table.format, "".join(readings)

    def has_fields(row: _TopRow) -> bool:
        return all(columns_named(field, row.cells) for field in fields)

    tops = [row for rows in readings.values() for row in _possible_headers(rows)]
    if format == "tsv":
        quoted = list(_possible_headers(_rows(lines, delimiters, strict=True)))
        tops = quoted if any(map(has_fields, quoted)) else tops
    if found := sorted(filter(has_fields, tops), key=lambda row: (row.last_line, -row.filled)):
        _, line, names = header = reduce(partial(_choose_header, source), found)
        matches = [columns_named(field, names) for field in fields]
        if len({column for match in matches for column in match}) != len(fields):
            message = f"{source.name}:{line}: each field must name one column of its own"
            raise UsageError(message, f"Rename a column. They are: {', '.join(names)}.")
        return header
    names = max(tops, key=lambda row: row.filled).cells if tops else []
    absent = next(field for field in fields if not columns_named(field, names))
    hint = "If the file has no header, give a column's number, from 1. Delete any long title."
    if format == "tsv":
        hint += " If it has another delimiter, pass --from csv."
    raise no_such_field(source, absent, names, "its header lacks", hint)


def _rows(lines: Sequence[str], delimiter: str, **dialect: Any) -> Iterator[_TopRow]:
    reader = csv.reader(lines, delimiter=delimiter, **dialect)
    with suppress(csv.Error):  # It is reported, with its line, when the rows are read.
        for cells in islice(filter(any, reader), _TOP_ROWS):
            yield _TopRow(delimiter, reader.line_num, cells)


def _possible_headers(rows: Iterable[_TopRow]) -> Iterator[_TopRow]:
    """Yield the first row, and each that is fuller than all above it, which may be a title.

    A row of values is none if the row above could be its header, though some names are empty.
    """
    above = None
    for row in rows:
        if above and (row.filled <= above.filled or (above.could_head(row) and row.has_values)):
            continue
        above = row
        yield row


def _choose_header(source: Source, first: _TopRow, later: _TopRow) -> _TopRow:
    """Of two rows that name the fields, return the header. The other is a title, or data."""
    if first.last_line == later.last_line or first.could_head(later):
        return first
    if first.filled == 1 and not later.has_values:
        return later
    if first.filled > 1 and first.delimiter != later.delimiter:
        return first
    message = f"{source.name}: its header may be line {first.last_line} or line {later.last_line}"
    raise UsageError(message, "Delete any title above the header, and give every column a name.")


def columns_named(field: str, names: Sequence[str]) -> list[int]:
    """Return the columns with exactly this name, or else with it in any case and spacing."""
    folded = field.strip().casefold()
    exact = [index for index, name in enumerate(names) if name == field]
    return exact or [index for index, name in enumerate(names) if name.strip().casefold() == folded]


def _delimiter_without_header(source: Source, readings: dict[str, list[_TopRow]]) -> str:
    widths = {delimiter: [len(row.cells) for row in rows] for delimiter, rows in readings.items()}
    dividing = [delimiter for delimiter, found in widths.items() if found and found[0] > 1]
    dividing = dividing or [d for d, found in widths.items() if max(found, default=0) > 1]
    # The last row may have been cut off.
    even = [delimiter for delimiter in dividing if len(set(widths[delimiter][:-1])) <= 1]
    choices = even or dividing or [next(iter(readings))]
    if len(choices) > 1:
        message = f"{source.name}: its delimiter may be {' or '.join(map(repr, choices))}"
        raise UsageError(message, "Name it with --delimiter.")
    return choices[0]


ParsedRow = tuple[str, list[str], bool]
"""A row's text, its cells, and whether quotes may enclose them."""

_ADVICE = 'A cell with a delimiter, a line break or a " needs quotes, and "" for each ".'
_QUOTE, _LF = b'"\n'
_LONE_CR = re.compile(rb"\r(?!\n)")


class _RowTooLongError(LocatedError):
    """The error for lines that are over the size limit together."""


class CsvParser:
    """A parser of rows in which a cell that starts with a quote is always quoted."""

    def __init__(self, source: Source, header: TableHeader, top: Sequence[str]) -> None:
        self.width = len(header.names)
        """How many cells the header or the first row has. It is 0 until that has been read."""
        self._unnamed = sum(1 for _ in takewhile(not_, map(str.strip, reversed(header.names))))
        """How many columns at the end have no name, as after a delimiter that ends the header."""
        self._source = source
        self._header = header
        self._top = top
        self._line = header.lines + 1
        """Where the next row starts."""
        self._taken: list[str] = []
        """The lines of that row that `csv` has read so far."""
        self._size = 0

    def rows(self, lines: Iterator[str]) -> Iterator[ParsedRow]:
        try:
            for cells in self._read_quoted(lines):
                if len(cells) != self.width or self._unnamed:
                    self._check_width(cells)
                self._line += len(self._taken)
                yield "".join(self._taken), cells, True
                self._taken, self._size = [], 0
        except csv.Error as error:
            problem = f"the row is not valid CSV: {str(error).partition(' - ')[0]}"
            raise self._error(problem, _ADVICE) from None

    def add_regular(
        self,
        data: bytes,
        buffers: Sequence[RowBlocks],
        columns_of: Callable[[RowBlocks, int], tuple[list[int], list[str] | None]],
    ) -> bool:
        """Add whole rows at once, if each has the usual width and nothing odd."""
        if self.width < 2 or self._unnamed or len(data) > self._source.max_line_bytes:
            return False
        chosen = [(rows, *columns_of(rows, self.width)) for rows in buffers]
        are_there = (c and len({*c} & {*range(self.width)}) == len(c) for _, c, _ in chosen)
        if not (all(are_there) and self._is_plain(data)):
            return False
        for rows, columns, paths in chosen:  # Only the first can fail, as all match the same rows.
            order = sorted(range(len(columns)), key=columns.__getitem__)
            if not rows.add_regular(data, self._row_pattern(columns), order, paths, self._decode):
                return False
        self._line += data.count(b"\n")
        return True

    _KEPT = '(?:"(?:[^"]++|"")*+"|[^{0}"\r\n]*+)'
    _READ = '"?+)((?<=")(?:[^"]++|"")*+(?=")|(?<!")[^{0}"\r\n]*+(?!"))("?+'
    """Patterns for a cell, with {0} for the delimiter. The whole row is in a group of kept text.

    `_READ` closes that group, puts the cell's text into one of its own, and opens the next.
    """

    def _row_pattern(self, columns: Container[int]) -> re.Pattern[bytes]:
        delimiter = re.escape(self._header.delimiter)
        cells = (self._READ if column in columns else self._KEPT for column in range(self.width))
        row = delimiter.join(cell.format(delimiter) for cell in cells)
        return re.compile(f"^(?![\0-\t\v- ]*+\n)({row}\r?\n)".encode(), re.MULTILINE)

    def _is_plain(self, data: bytes) -> bool:
        """Tell whether the pattern reads these lines as `rows` would."""
        return not _LONE_CR.search(data)

    def _decode(self, cells: list[bytes]) -> tuple[list[bytes], dict[int, bytes]]:
        special = [number for number, cell in enumerate(cells) if _QUOTE in cell or _LF in cell]
        for number in special:
            cells[number] = cells[number].replace(b'""', b'"').replace(b"\n", LINE_BREAK)
        return cells, {}

    def _read_quoted(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(self._taking(lines), delimiter=self._header.delimiter, strict=True)

    def _taking(self, lines: Iterable[str]) -> Iterator[str]:
        limit = self._source.max_line_bytes
        for line in lines:
            self._taken.append(line)
            self._size += len(line)
            if self._size > limit + 1:  # As for a line, the last LF does not count.
                problem = f"the row is over {limit:,} bytes long"
                advice = "Close its quote if that is open, or raise --max-line-bytes."
                raise _RowTooLongError(self._source.name, self._line, problem, advice)
            yield line

    def _check_width(self, cells: list[str]) -> None:
        """Refuse a row if a stray delimiter or line break may have moved text out of a field."""
        if not any(map(str.strip, cells)):
            return
        self.width = self.width or len(cells)
        if self._header.masked is None and not self._header.skipped:
            return
        delimiter = self._header.delimiter
        all_but = (n for n in range(max(self.width, len(cells))) if n not in self._header.skipped)
        columns = self._header.masked or list(all_but)
        if self._unnamed and any(cells[self.width - self._unnamed :]):
            advice = f"{_ADVICE} If it is a column, give it a name in the header."
            raise self._error("the row has a cell after the last named column", advice)
        if len(cells) > self.width:
            later = range(min([self.width, *columns]), len(cells))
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
        masked, skipped = self._header.masked, self._header.skipped
        return not skipped if masked is None else all(column in masked for column in range(width))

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

    _KEPT, _READ = "[^{0}\r\n]*+", ")([^{0}\r\n]*+)("

    def _is_plain(self, data: bytes) -> bool:
        """Quotes are text if the file is known to be raw, and the last cannot enclose a cell."""
        if (last := data.rfind(b'"')) < 0:
            return True
        opens = last == 0 or data[last - 1] in b'"\n' + self._header.delimiter.encode()
        return self._was_quoted is False and not opens

    def _decode(self, cells: list[bytes]) -> tuple[list[bytes], dict[int, bytes]]:
        return cells, {}

    def _rows_with_quotes(self, line: str, lines: Iterator[str]) -> Iterator[ParsedRow]:
        """Yield the row that starts with this line, or each line read in seeking its end."""
        while line.startswith('"') or f'{self._header.delimiter}"' in line:
            if cells := self._quoted_cells(chain([line], lines)):
                if len(cells) != self.width or self._unnamed:
                    self._check_width(cells)
                self._line += len(self._taken)
                yield "".join(self._taken), cells, True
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
        return line, cells, False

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
                raise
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
