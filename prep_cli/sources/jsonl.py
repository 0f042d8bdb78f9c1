"""The reader of JSON Lines. It decodes only the chosen fields, and keeps all else as it is."""

import re
from collections.abc import Container, Iterator

import msgspec

from prep_cli.sources.lines import Cell, LineReader, RowBlocks
from prep_cli.sources.source import Layout, LocatedError, Source, SourceBlock
from preprocessors.errors import PrepError

_Members = dict[str, tuple[int, msgspec.Raw]]
"""An object's values as they are spelt, each after its offset in the row."""

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_string = msgspec.json.Decoder(str).decode

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_BEFORE_VALUE = re.compile(rb"\s*[{,]\s*%b\s*:\s*" % _STRING)
_NOT_A_NUMBER = re.compile(rb"%b|(NaN|-?Infinity)" % _STRING)
_HALF_CHARACTER = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]\w\w)|\\.", re.IGNORECASE)
_TYPES = {b"{": "an object", b"[": "a list", b"t": "true", b"f": "false"}

_MAX_DEPTH = 200
"""Converting a row recurses at each level, in Python, pickle and Arrow."""
_STRINGS = re.compile(_STRING)
_TO_BRACKETS = bytes.maketrans(b"{}", b"[]"), bytes(set(range(256)) - set(b"[]{}"))


class JsonlReader(LineReader):
    """A reader of one JSON object on each line. Blank lines are not rows."""

    keeps_crlf = True

    def __init__(self, source: Source, known: Container[bytes], stop: int) -> None:
        super().__init__(source, known, stop)
        assert source.table
        self._fields = source.table.fields
        self._rows = RowBlocks(source)
        self.layout = Layout("jsonl", self._fields)

    def __iter__(self) -> Iterator[SourceBlock]:
        yield from self._rows.checked(self._row_blocks())
        self.missing = self._rows.missing

    def _row_blocks(self) -> Iterator[SourceBlock]:
        assert self.layout
        for block in super().__iter__():
            for number, line in enumerate(block.data.split(b"\n"), block.first_line):
                try:
                    if line and not line.isspace():
                        self._rows.add(line + b"\n", self._cells(line))
                except PrepError as error:
                    name = self.source.name
                    raise LocatedError(name, number, error.message, error.advice) from None
            if self._rows:
                yield self._rows.take(self.layout, block.weight)

    def _cells(self, line: bytes) -> list[Cell | None]:
        members = _parse(line)
        if self._rows.unseen:
            self._rows.unseen -= {field for field in self._fields if _find(members, field)}
            self._rows.names |= dict.fromkeys(_names(members))
        return [self._cell(line, members, field) for field in self._fields]

    def _cell(self, line: bytes, members: _Members, field: str) -> Cell | None:
        if not (found := _find(members, field)):
            return None
        start, value = found
        first, end = line[start : start + 1], start + len(value)
        if first in (b"n", b"N"):  # null, or the NaN that pandas has for it.
            return None
        if first != b'"':
            advice = "Name a field that holds strings, as in meta.title for one inside an object."
            raise PrepError(f"{field} is {_TYPES.get(first, 'a number')}, not text", advice)
        if self.source.errors == "strict" and not line.startswith(value, start):
            advice = "Pass --errors replace to put U+FFFD there."
            raise PrepError(f"{field} has an escape for half a character", advice)
        return Cell(start + 1, end - 1, _decode_string(value).encode())


def _parse(line: bytes) -> _Members:
    """Return a row's members. It may have what Python's `json` writes and JSON lacks."""
    try:
        return _members(line, 0)
    except (msgspec.DecodeError, RecursionError):
        # These stand-ins have the same length, so the offsets hold for the row as it is.
        line = _NOT_A_NUMBER.sub(lambda m: b"1" * len(m[0]) if m[1] else m[0], line)
        line = _HALF_CHARACTER.sub(lambda m: rb"\ufffd" if m[1] else m[0], line)
    try:
        return _members(line, 0)
    except RecursionError:
        raise _too_deep() from None
    except msgspec.DecodeError as error:
        advice = "JSON Lines has one whole object on each line. `jq -c '.[]'` converts a list."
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
        if end - start > 2 * _MAX_DEPTH and data[start] in b"[{":
            _check_depth(bytes(value))
    if data[end:].strip(b"{} \t\r"):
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


def _find(members: _Members, field: str) -> tuple[int, msgspec.Raw] | None:
    """Return the member with this very key, or else the one that its dots lead to."""
    if field in members:
        return members[field]
    key, _, inner = field.partition(".")
    if not inner or key not in members:
        return None
    start, value = members[key]
    if (data := bytes(value)).startswith(b"{"):
        return _find(_members(data, start), inner)
    if data != b"null":
        advice = "A dot leads only into an object."
        raise PrepError(f"{key} is not an object, so it has no {inner}", advice)
    return None


def _names(members: _Members) -> Iterator[str]:
    """Yield a row's keys, and those one level below."""
    for key, (_, value) in members.items():
        inner = _decode_object(value) if bytes(value).startswith(b"{") else ()
        yield from [f"{key}.{name}" for name in inner] or [key]
