"""Values that are known by their place: under a heading, key or cue, or in a column of names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product, repeat
from operator import itemgetter
from typing import Literal

import numpy as np

from prep_cli.sources.source import SourceBlock
from preprocessors.block import Block, Integers, SpanColumns, enclosing
from preprocessors.breaks import BREAKS, FIELD_BREAK, LINE_BREAK, SIDE_BREAK
from preprocessors.contract import Heading, any_heading
from preprocessors.helpers.escapes import unescape
from preprocessors.labels import PEOPLE

_SHORT_LINE = 100
"""The most bytes of a value on a line of its own, with its indentation."""
_SHORT_HEADING = 30

_CUE_END = re.compile(r"(?:[:：=?]| (?:is|ist|es|est))\Z")
_LAST_BYTES = list(":：=?st ".encode())
"""A line that has `_CUE_END` ends in one of these."""
_CODE = re.compile(r"(?:if|elif|for|while|class|def|with|case|and|or|lambda) ")
_LIKELY_VALUE = re.compile(rb"\s*+(?:[^\s(]++\s*\Z|[^\d=]*+\d[^=]*\Z)")
"""One word, or anything with a digit that is no assignment."""
_LEADING_NUMBER = re.compile(r"^[^\s\d(]*\d\S*(?: \d\S*)*(?<![.,;])(?=[.,;]? [^\W\d])")
"""The value in a wrapped sentence, which goes on after it."""
_TRIMMED = re.compile(r"\S(?:.*\S)?")
"""A line without the spaces around it."""

_KEY = re.compile(r"""["'](?P<name>[\w -]{2,40})\\*+["'] *+: *+(?P<list>\[ *+)?""")
"""A key in Python, or in JSON at any depth of escaping, up to its first value."""
_STRING = re.compile(r"""(?P<quote>\\*+["'])(?P<value>.{0,200}?)(?<!\\)(?P=quote)[ ,]*""")
"""A short string, up to the next item of its list."""

_Patterns = Sequence[tuple[str, re.Pattern[str]]]
"""Labels, each with what its value must match."""


def find_headed(source: SourceBlock, lines: Block, headings: tuple[Heading, ...]) -> SpanColumns:
    """Return a span for each line that is such a value. `lines` is the block cut at its breaks."""
    matcher, rows = _matcher(headings), []
    candidates = [*_below_names(source, matcher), *_after_cues(source, lines, matcher)]
    labels = tuple(dict.fromkeys(heading.label for heading in headings))
    texts = lines.data.split(b"\n") if candidates else []
    for line, patterns in candidates:
        whole = (text := texts[line].decode()).strip()
        values = [whole, *_LEADING_NUMBER.findall(whole)] if whole else []
        for value, (label, pattern) in product(values, patterns):
            if pattern.fullmatch(value):
                start = text.index(value)
                rows.append((line, start, start + len(value), labels.index(label)))
                break
    return SpanColumns.unpack(np.array(rows, np.uint32).tobytes(), labels)


def find_keyed(lines: Block, headings: tuple[Heading, ...]) -> SpanColumns:
    """Return a span for each such value in an object that a line spells, such as a tool call."""
    matcher, rows = _matcher(headings), []
    labels = tuple(dict.fromkeys(heading.label for heading in headings))
    for key in _KEY.finditer(text := lines.text):
        patterns, offset = matcher.patterns(key["name"], "key"), key.end()
        while patterns and (string := _STRING.match(text, offset)):
            value, offset = unescape(string["value"]), string.end()
            if label := next((label for label, fits in patterns if fits.fullmatch(value)), None):
                rows.append((*string.span("value"), labels.index(label)))
            if not key["list"]:
                break
    start, end, label_ids = np.array(rows, np.int64).reshape(-1, 3).T
    return lines.spans_at(start, end, label_ids, labels)


def find_in_name_columns(source: SourceBlock, lines: Block, found: SpanColumns) -> SpanColumns:
    """Return a span for each line in a column where most distinct values are mostly a name.

    A few names among stock phrases, as in a column of subjects, are too few: they must also fill
    a quarter of the column.
    """
    assert source.table
    is_person = np.isin(found.labels, PEOPLE)[found.label]
    covered = np.bincount(found.line, (found.end - found.start) * is_person, len(lines))
    mostly_a_name = np.flatnonzero(2 * covered >= np.diff(lines.starts)).tolist()
    if not mostly_a_name:
        return found[:0]
    columns = np.array(source.table.names(source.line_count), object)[_cells(source)]
    texts, people, rows = lines.lines, defaultdict(set), []
    for line in mostly_a_name:
        people[columns[line]].add(texts[line])
    for column in (column for column in people if len(people[column]) > 1):
        own = np.flatnonzero(columns == column).tolist()
        filled, names = [texts[line] for line in own if texts[line]], people[column]
        is_common = 4 * sum(text in names for text in filled) >= len(filled)
        if is_common and 2 * len(names) > len(set(filled)):
            values = ((line, _TRIMMED.search(texts[line])) for line in own)
            rows += [(line, *value.span(), 0) for line, value in values if value]
    return SpanColumns.unpack(np.array(rows, np.uint32).tobytes(), ["PER"])


class _HeadingMatcher:
    """A lookup of what may follow a text that ends in a heading."""

    def __init__(self, headings: Sequence[Heading]) -> None:
        self._headings = headings
        self._any = re.compile(any_heading(headings))
        self.patterns = lru_cache(1 << 14)(self._patterns)

    def _patterns(self, text: str, place: Literal["key", "cue", "line"]) -> _Patterns:
        """The text is a column's "key", ends a "cue" such as "Your SSN:", or is a whole "line"."""
        if not (self._any.match(text) if place == "line" else self._any.search(text)):
            return ()
        return [
            (heading.label, re.compile(heading.value if place == "key" else heading.next_line))
            for heading in self._headings
            if re.search(any_heading([heading]), text)
        ]


_matcher = lru_cache(_HeadingMatcher)


def _below_names(source: SourceBlock, matcher: _HeadingMatcher) -> Iterator[tuple[int, _Patterns]]:
    if not (table := source.table):
        return
    rows = set(table.paths.splitlines(keepends=True))
    distinct = set(table._replace(paths=b"".join(rows)).names(1))
    if by_name := {name: found for name in distinct if (found := matcher.patterns(name, "key"))}:
        names = map(table.names(source.line_count).__getitem__, _cells(source).tolist())
        yield from filter(itemgetter(1), enumerate(map(by_name.get, names, repeat(()))))


def _after_cues(
    source: SourceBlock, lines: Block, matcher: _HeadingMatcher
) -> Iterator[tuple[int, _Patterns]]:
    if LINE_BREAK not in source.data:
        return
    starts, cells = lines.byte_starts, _cells(source)
    sizes, data = np.diff(starts), np.frombuffer(lines.data, np.uint8)
    filled = np.flatnonzero(sizes > 1)
    before, after = filled[:-1], filled[1:]
    last = data[starts[before + 1] - 2]
    is_short_text = (sizes[before] < _SHORT_HEADING) & (last >= ord("A"))
    is_cue = np.isin(last, _LAST_BYTES) | is_short_text
    is_likely = is_cue & (cells[before] == cells[after]) & (sizes[after] <= _SHORT_LINE)
    texts = lines.data.split(b"\n")
    for cue, line in zip(before[is_likely].tolist(), after[is_likely].tolist(), strict=True):
        if not _LIKELY_VALUE.match(texts[line]) or _CODE.match(text := texts[cue].decode().strip()):
            continue
        if ending := _CUE_END.search(text, len(text) - 4):
            last_words = " ".join(text[: ending.start()].rsplit(" ", 3)[-3:])
            yield line, matcher.patterns(last_words[-40:], "cue")
        elif len(text) < _SHORT_HEADING:
            yield line, matcher.patterns(text, "line")


def _cells(source: SourceBlock) -> Integers:
    return enclosing(source.data, BREAKS, FIELD_BREAK + SIDE_BREAK)
