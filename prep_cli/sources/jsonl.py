"""The reader of JSON. It decodes only the chosen fields, and keeps all else as it is."""

import re
from collections.abc import Container, Iterator
from functools import lru_cache
from itertools import chain, compress

import msgspec

from prep_cli.sources.lines import LineReader
from prep_cli.sources.rows import (
    ROLE_KEYS,
    SYSTEM_ROLES,
    Cell,
    RowBlocks,
    TableReader,
    is_read_number,
    without_indices,
)
from prep_cli.sources.source import ROW_END, Layout, LocatedError, SourceBlock, table_format
from preprocessors.breaks import LINE_BREAK
from preprocessors.errors import PrepError

_Members = dict[str, tuple[int, msgspec.Raw]]
"""An object's values as they are spelt, each after its offset in the row."""

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_string = msgspec.json.Decoder(str).decode

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_BEFORE_VALUE = re.compile(rb"\s*[{,]\s*%b\s*:\s*" % _STRING)
_NOT_A_NUMBER = re.compile(rb"%b|(NaN|-?Infinity)" % _STRING)
_HALF_CHARACTER = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]\w\w)|\\.", re.IGNORECASE)
_SPACE = re.compile(rb"\s*")
_BEFORE_ITEM = re.compile(rb"\s*[\[,]\s*")
_UNUSUAL_ESCAPE, _LINE_SEPARATOR = re.compile(rb"\\[u/]"), re.compile(rb"\xe2\x80[\xa8\xa9]")
_SYSTEM_ROLES = [f'"{role}"'.encode() for role in SYSTEM_ROLES]
_QUOTE, _LIST, _OBJECT, _BACKSLASH = b'"[{\\'

_STRING_BODY = rb'(?:[^"\\\0-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
_NUMBER = rb"-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][-+]?\d++)?"
_SCALARS = b'"%b"' % _STRING_BODY, _NUMBER, b"true|false", b"null"
_TOKEN = re.compile(rb"%b\s*:|(%b)" % (_STRING, b")|(".join(_SCALARS)))
"""A key, or a value in the group of its type."""
_MAX_REGULAR_PARTS = 200
"""Compiling a longer pattern takes more time than it saves."""

_DATA_AS_KEY = re.compile(r"[\n<]|\w@\w|://|\d{7}|\d+[-.]\d+[-.]\d+[-.]?\d")
"""A key that is a value, as in a map from addresses to counts, or that masking has made of one."""

_MAX_PATH = 1000
MAX_ARRAY_BYTES = 256 << 20
_NEWLINE = b"\x01"
"""JSON has no such byte. It keeps an indented object on one line, while blocks are cut."""

_MAX_DEPTH = 200
"""Converting a row recurses at each level, in Python, pickle and Arrow."""
_STRINGS = re.compile(_STRING)
_TO_BRACKETS = bytes.maketrans(b"{}", b"[]"), bytes(set(range(256)) - set(b"[]{}"))


class JsonlReader(TableReader, LineReader):
    """A reader of one JSON object on each line, of an array of objects, or of one object."""

    keeps_crlf = True

    def _row_blocks(self) -> Iterator[SourceBlock]:
        self.layout = Layout("jsonl", self._table.fields)
        searches = [_CellSearch(rows, self.source.errors) for rows in self._buffers]
        for block in self._line_blocks():
            has_spellings, is_array = _is_unusual(block.data), self.layout.format == "json"
            for search in searches:
                search.has_spellings = has_spellings
            if left := [s for s in searches if is_array or not s.add_regular(block.data)]:
                self._add_each_row(block, left, is_array)
            if self._main:
                yield self._take(block.weight)

    def _add_each_row(
        self, block: SourceBlock, searches: "list[_CellSearch]", is_array: bool
    ) -> None:
        unseen = self._unseen()
        for number, line in enumerate(block.data.split(b"\n"), block.first_line):
            if not line or line.isspace():
                continue
            row = line.replace(_NEWLINE, b"\n") if is_array else line + b"\n"
            try:
                members = _parse(row)
                for search in searches:
                    search.add(row, members)
                if unseen:
                    self._names |= dict.fromkeys(_names(members))
                    unseen = self._unseen()
            except PrepError as error:
                if is_array:
                    raise self.source.error_at(number, error.message, error.advice) from None
                raise LocatedError(self.source.name, number, error.message, error.advice) from None

    def _as_lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Give each object of an array a line, and likewise an only object that is indented."""
        top = b""
        for chunk in chunks:
            if (top := top + chunk).strip() and len(top.lstrip()) > 1:
                break
        chunks, start = chain([top], chunks), top.lstrip()
        may_be_whole = table_format(self.source.path) != "jsonl"
        first, newline, _ = start.partition(b"\n")
        is_indented = start.startswith(b"{") and newline and not first.rstrip().endswith(b"}")
        if start.startswith(b"[") or (may_be_whole and is_indented):
            chunks = self._objects(chunks)
        return super()._as_lines(chunks)

    def _objects(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        name, data = self.source.name, bytearray()
        convert = "`jq -c '.[]'` turns an array into JSON Lines, which may have any size."
        for chunk in chunks:
            data += chunk
            if len(data) > MAX_ARRAY_BYTES:
                raise PrepError(f"{name}: it is over {MAX_ARRAY_BYTES >> 20} MiB of JSON", convert)
        start, end = _after(_SPACE, data, 0), _end_of_value(data, len(data))
        is_array = data[start] == _LIST
        start += is_array
        try:
            sizes = _item_sizes(data) if is_array else [end - start]
        except (msgspec.DecodeError, RecursionError) as error:
            advice = "It must be one array of objects, one object, or an object on each line."
            raise PrepError(f"{name}: it is not valid JSON: {error}", advice) from None
        end = _end_of_value(data, end - is_array) if sizes else start
        assert self.layout
        head = bytes(data[:start] + ROW_END + data[end:])
        self.layout = self.layout._replace(format="json", head=head)
        if not is_array and _NEWLINE in data:
            raise PrepError(f"{name}: it is not valid JSON: it has the byte 0x01", "Remove that.")
        for size in sizes:
            stop = _after(_SPACE, data, _after(_SPACE, data, start) + size)
            yield bytes(data[start : min(stop, end)]).replace(b"\n", _NEWLINE) + b"\n"
            start = stop + 1


def _after(pattern: re.Pattern[bytes], data: bytes | bytearray, start: int) -> int:
    return match.end() if (match := pattern.match(data, start)) else start


def _end_of_value(data: bytearray, end: int) -> int:
    """Return where the spaces before this offset begin."""
    while data[end - 1 : end].isspace():
        end -= 1
    return end


def _item_sizes(array: bytearray) -> list[int]:
    try:
        return list(map(len, _decode_list(array)))
    except msgspec.DecodeError:
        return list(map(len, _decode_list(_as_strict_json(bytes(array)))))


class _CellSearch:
    """The search of each row for the cells of some fields. It goes only where they may be."""

    def __init__(self, rows: RowBlocks, errors: str) -> None:
        self.has_spellings = True
        """Whether any string of this block may have other escapes than prep writes."""
        self._rows, self._table, self._is_strict = rows, rows.table, errors == "strict"
        self._skip = set(map(without_indices, rows.table.skip))
        self._fields = rows.table.fields or ("", *rows.table.also)
        self._flat = list(rows.table.fields)
        self._row = b""
        self._cells: list[Cell | None] = []
        self._paths: list[str] = []
        self._is_seen = False

    def add(self, row: bytes, members: _Members) -> None:
        self._rows.add(row, *self._find(row, members))

    def add_regular(self, data: bytes) -> bool:
        """Add a block's rows at once, if they differ from the first only in their values."""
        row = data[: data.index(b"\n") + 1]
        try:
            cells, paths = self._find(row, _parse(row))
            self._rows.system_cells.clear()
            starts = {cell.start: number for number, cell in enumerate(cells) if cell}
            is_nested = paths and (self._table.aligned or re.search(r"[\[*]", "".join(paths)))
            if not starts or None in cells or is_nested:
                return False
            if not (pattern := _pattern_like(row, starts, is_flat=paths is None)):
                return False
            order = [starts[start] for start in sorted(starts)]
            return self._rows.add_regular(data, pattern, order, paths, self._decode)
        except (PrepError, msgspec.DecodeError):  # It is reported with its line, row by row.
            return False

    def _decode(self, cells: list[bytes]) -> tuple[list[bytes], dict[int, bytes]]:
        unusual = map(_is_unusual, cells if self.has_spellings else ())
        spellings = dict(compress(enumerate(cells), unusual))
        for number in [number for number, cell in enumerate(cells) if _BACKSLASH in cell]:
            text = _decode_string(b'"%b"' % cells[number])
            cells[number] = text.encode().replace(b"\n", LINE_BREAK)
        return cells, spellings

    def _find(self, row: bytes, members: _Members) -> tuple[list[Cell | None], list[str] | None]:
        """Return a row's cells, and their paths unless those are just the fields."""
        self._row, self._cells, self._paths = row, [], []
        rows, cells, paths = self._rows, self._cells, self._paths
        for field in self._fields:
            count, self._is_seen = len(cells), False
            self._in_object(members, field, "")
            if field and len(cells) == count:
                self._add_missing(field)
            elif count and len(paths) > count:
                self._drop_repeats(count)
            if self._is_seen and rows.unseen:
                rows.unseen.discard(field)
        return cells, None if paths and paths == self._flat else paths

    def _in_object(self, members: _Members, wanted: str, path: str) -> None:
        """Add the cells that a path leads to, or for an empty one, those of all the strings."""
        if wanted in members and wanted:
            self._is_seen = True
            self._in_value(*members[wanted], "", path + wanted, True)
        elif wanted:
            wanted = wanted.replace("[]", "")
            for key, inner in _splits(wanted):
                if key in members:
                    self._is_seen |= not inner
                    self._in_value(*members[key], inner, path + key, not inner)
                    return
            self._add_missing(path + wanted)
        else:
            for key, (start, value) in members.items():
                if _is_data(key):
                    key = "*"
                    self._add_key(start, f"{path}*")
                self._in_value(start, value, "", (path + key)[:_MAX_PATH], False)

    def _in_value(
        self, start: int, value: msgspec.Raw, wanted: str, path: str, is_named: bool
    ) -> None:
        if self._skip and without_indices(path) in self._skip:
            return
        first = self._row[start]
        if first == _QUOTE and not wanted:
            self._add_string(start, value, path)
        elif first == _LIST:
            for number, (offset, item) in enumerate(_items(bytes(value), start)):
                self._in_value(offset, item, wanted, f"{path}[{number}]", is_named)
        elif first == _OBJECT:
            members, count = _members(bytes(value), start), len(self._cells)
            self._in_object(members, wanted, f"{path}.")
            if path[-1:] == "]" and _is_system_turn(members):
                cells = range(count, len(self._cells))
                self._rows.system_cells += (self._rows.cell_count + n for n in cells)
        elif first in b"nN":  # null, or the NaN that pandas has for it.
            if is_named or wanted:
                self._add_missing(f"{path}.{wanted}" if wanted else path)
        elif wanted:
            advice = "A dot leads only into an object, or into each object of a list."
            raise PrepError(f"{path} is not an object, so it has no {wanted}", advice)
        elif is_named or (first not in b"tf" and is_read_number(self._table.numbers, path)):
            self._cells.append(Cell(start, end := start + len(value), self._row[start:end]))
            self._paths.append(path)

    def _add_string(self, start: int, value: msgspec.Raw | bytes, path: str) -> None:
        if self._is_strict and not self._row.startswith(value, start):
            advice = "Pass --errors replace to put U+FFFD there."
            raise PrepError(f"{path} has an escape for half a character", advice)
        text, spelling = _decode_string(value).encode(), None
        if self.has_spellings and _is_unusual(bytes(value)):
            spelling = bytes(value)[1:-1]
        self._cells.append(Cell(start + 1, start + len(value) - 1, text, spelling))
        self._paths.append(path)

    def _add_key(self, value_start: int, path: str) -> None:
        row = self._row
        start = end = row.rindex(b'"', 0, value_start)
        while start == end or row[start - 1 : start] == b"\\":
            start = row.rindex(b'"', 0, start)
        self._add_string(start, _as_strict_json(row[start : end + 1]), f"{path}:key")

    def _add_missing(self, path: str) -> None:
        self._cells.append(None)
        self._paths.append(path)

    def _drop_repeats(self, count: int) -> None:
        """Remove the cells after the first so many that an earlier field has too."""
        cells, paths = self._cells, self._paths
        if not (earlier := set(paths[:count])).isdisjoint(paths[count:]):
            new = [n for n in range(count, len(paths)) if paths[n] not in earlier]
            cells[count:], paths[count:] = [cells[n] for n in new], [paths[n] for n in new]


def _pattern_like(row: bytes, cells: Container[int], is_flat: bool) -> re.Pattern[bytes] | None:
    """Return a pattern for rows with these keys, whose groups are cut at these cells.

    Unless the cells are just the named fields, each value must keep its type, or it might be one.
    """
    parts, done = [b"^("], 0
    for value in (token for token in _TOKEN.finditer(row) if token.lastindex):
        kind = _SCALARS[(value.lastindex or 0) - 1]
        parts.append(re.escape(row[done : value.start()]))
        if value.start() in cells:
            parts.append(b")(%b)(" % kind)
        elif value.start() + 1 in cells:
            parts.append(b'")(%b)("' % _STRING_BODY)
        else:
            parts.append(b"(?:%b)" % (b"|".join(_SCALARS) if is_flat else kind))
        done = value.end()
        if len(parts) > _MAX_REGULAR_PARTS:
            return None
    return re.compile(b"".join([*parts, re.escape(row[done:]), b")"]), re.MULTILINE)


def _is_unusual(spelt: bytes) -> bool:
    """Tell whether prep might write other escapes. Three searches are quicker than one for all."""
    found = _UNUSUAL_ESCAPE.search(spelt) or b"\xc2\x85" in spelt or _LINE_SEPARATOR.search(spelt)
    return bool(found)


@lru_cache(4096)
def _is_data(key: str) -> bool:
    return bool(_DATA_AS_KEY.search(key))


@lru_cache(256)
def _splits(path: str) -> list[tuple[str, str]]:
    """Return each way to take a path as a key and the rest, since a key may have dots."""
    steps = path.split(".")
    return [(".".join(steps[:n]), ".".join(steps[n:])) for n in range(len(steps), 0, -1)]


def _is_system_turn(members: _Members) -> bool:
    role = members.get(ROLE_KEYS[0]) or members.get(ROLE_KEYS[1])
    return role is not None and bytes(role[1]) in _SYSTEM_ROLES


def _items(data: bytes, offset: int) -> Iterator[tuple[int, msgspec.Raw]]:
    """Yield a list's items, each after its offset in the row."""
    end = 0
    for item in _decode_list(data):
        start = _after(_BEFORE_ITEM, data, end)
        end = start + len(item)
        yield offset + start, item


def _as_strict_json(data: bytes) -> bytes:
    """Replace what Python's `json` writes and JSON lacks. The length stays, so offsets hold."""
    data = _NOT_A_NUMBER.sub(lambda m: b"1" * len(m[0]) if m[1] else m[0], data)
    return _HALF_CHARACTER.sub(lambda m: rb"\ufffd" if m[1] else m[0], data)


def _parse(line: bytes) -> _Members:
    """Return a row's members."""
    try:
        return _members(line, 0)
    except (msgspec.DecodeError, RecursionError):
        line = _as_strict_json(line)
    try:
        return _members(line, 0)
    except RecursionError:
        raise _too_deep() from None
    except msgspec.DecodeError as error:
        advice = "A row is one whole object: a line of JSON Lines, or an item of an array."
        raise PrepError(f"the row is not a JSON object: {error}", advice) from None


def _members(data: bytes, offset: int) -> _Members:
    """Decode an object, and find its values. msgspec gives their bytes, but not their places."""
    members, end = {}, 0
    for key, value in _decode_object(data).items():
        before = _BEFORE_VALUE.match(data, end)
        if not (before and data.startswith(value, start := before.end())):
            break
        members[key] = offset + start, value
        end = start + len(value)
        if not offset and end - start > 2 * _MAX_DEPTH and data[start] in b"[{":
            _check_depth(bytes(value))
    if data[end:].strip(b"{} \t\r\n"):
        raise PrepError("the row has the same key twice", "Keep one, as only one would be masked.")
    return members


def _check_depth(value: bytes) -> None:
    if value.count(b"[") + value.count(b"{") <= _MAX_DEPTH:
        return
    brackets = _STRINGS.sub(b"", value).translate(*_TO_BRACKETS)
    for _ in range(_MAX_DEPTH):
        if not (brackets := brackets.replace(b"[]", b"")):
            return
    raise _too_deep()


def _too_deep() -> PrepError:
    problem = f"a value is nested more than {_MAX_DEPTH} levels deep"
    return PrepError(problem, "Flatten it, or store it as a string.")


def _names(members: _Members) -> Iterator[str]:
    """Yield a row's keys, and those one level below, also in the first item of a list."""
    for key, (_, value) in members.items():
        if (data := bytes(value)).startswith(b"["):
            data = bytes(next(iter(_decode_list(data)), b""))
        inner = _decode_object(data) if data.startswith(b"{") else ()
        yield from [f"{key}.{name}" for name in inner] or [key]
