"""A block after masking. Readers of a side file need only this, and it needs no numpy."""

from __future__ import annotations

import re
import struct
import sys
from array import array
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import compress
from typing import NamedTuple, TypeVar

from prep_cli.masking.placeholders import NONE, Template, fold_label, template_of
from prep_cli.sources.source import Layout, SourceBlock, TableData
from preprocessors import kernel
from preprocessors.breaks import FIELD_BREAK, LINE_BREAK, SIDE_BREAK, cut, rejoin
from preprocessors.errors import UsageError
from preprocessors.span import Span

Item = TypeVar("Item")

Placeholders = Sequence[tuple[str, str | None]]
"""Each label and placeholder in use in a block."""

_IS_ZERO = b"\1" + bytes(255)


class EntityColumns(NamedTuple):
    """A block's entities as columns, with a row for each entity."""

    line: Sequence[int]
    start: Sequence[int]
    end: Sequence[int]
    placeholder_id: Sequence[int]
    """An index into the block's `placeholders`."""
    byte_offset: Sequence[int]
    """Where the placeholder stands in the block's `masked`."""


class LineValues(NamedTuple):
    """The stored output of a preprocessor that is not an extractor: bytes for each line."""

    data: bytes
    sizes: bytes
    """Each line's or side's share of `data`, as little-endian 32-bit integers."""


@dataclass(frozen=True)
class MaskedBlock:
    """A block after masking: its masked lines, its entities, and the output of later phases."""

    masked: bytes
    template: str
    placeholders: Placeholders
    table: bytes
    """`EntityColumns`, one after the other, as little-endian 32-bit integers."""
    value_source: bytes | Callable[[], bytes]
    """The `values`, or where only the source has them, a function that reads them."""
    mismatched: Sequence[int] = ()
    """In an aligned source, the lines whose placeholders are not those of the first source."""
    outputs: Mapping[str, LineValues] = field(default_factory=dict)
    """By kind, from the last preprocessor of that kind. Aligned fields each have their own ids."""
    rest: TableData | None = None
    """For a table, all of its rows but the fields' text."""
    dropped: bytes = b""
    """If there are filters, a byte for each line: 0, or the number from 1 of one that drops it."""
    checks: Mapping[str, bytes] = field(default_factory=dict)
    """By filter, its packed `Checks`, or nothing if it cannot decide within this source."""
    title: TitleEntities | None = None
    """The entities above a table's header, if they have been looked for."""

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"value_source": self.values}

    @cached_property
    def values(self) -> bytes:
        """The entities' own text, one a line."""
        source = self.value_source
        return source if isinstance(source, bytes) else source() if self.table else b""

    def in_rows(self, source: SourceBlock, title: TitleEntities | None) -> MaskedBlock:
        """Return it with the rest of any rows. A masked cell's spelling would give it away."""
        if (table := source.table) and table.spellings:
            cells = (cut(data, FIELD_BREAK + SIDE_BREAK) for data in (source.data, self.masked))
            old, new = (data.split(b"\n") for data in cells)
            kept = {n: spelling for n, spelling in table.spellings.items() if old[n] == new[n]}
            table = table._replace(spellings=kept)
        return replace(self, rest=table, title=title) if table else self

    def entity_values(self) -> Iterator[tuple[int, int, str]]:
        """Return each entity's line, its index into `placeholders`, and its own text."""
        values = self.values.decode().split("\n")
        return zip(self.entities.line, self.entities.placeholder_id, values, strict=False)

    def labels(self) -> list[str]:
        """Return each entity's label."""
        return [self.placeholders[index][0] for index in self.entities.placeholder_id]

    def spans_by_line(self) -> list[list[Span]]:
        spans: list[list[Span]] = [[] for _ in range(self.line_count)]
        for line, start, end, index, _ in zip(*self.entities, strict=True):
            spans[line].append(Span(start, end, self.placeholders[index][0]))
        return spans

    @cached_property
    def text(self) -> bytes:
        if rewritten := self.outputs.get("rewriter"):
            return rewritten.data.replace(b"\xff", b"")
        if plain := self.outputs.get("plain"):
            return b"\n".join(plain.data.split(b"\n")[::2])
        return self.masked

    @cached_property
    def line_count(self) -> int:
        return self.masked.count(b"\n")

    @cached_property
    def side_count(self) -> int:
        """How many aligned fields each line has, or 1."""
        return 1 + self.masked.count(SIDE_BREAK, 0, self.masked.find(b"\n"))

    def cell_counts(self) -> list[int]:
        """Return how many cells each of a table's rows has."""
        assert self.rest
        if not self.rest.paths:
            return [len(self.rest.layout.fields)] * self.line_count
        return [row.count(FIELD_BREAK) + 1 for row in self.rest.paths.split(b"\n")[:-1]]

    @property
    def ids(self) -> LineValues | None:
        """The encoder's output for each line. Those of aligned fields follow each other."""
        encoded, count = self.outputs.get("encoder"), self.side_count
        if not encoded or count == 1:
            return encoded
        sizes = integers(encoded.sizes)
        sums = [sum(sizes[start : start + count]) for start in range(0, len(sizes), count)]
        return LineValues(encoded.data, struct.pack(f"<{len(sums)}I", *sums))

    def with_output(self, kind: str, output: LineValues) -> MaskedBlock:
        """Return it with a later stage's results. Rewritten lines are joined into their rows."""
        if kind == "rewriter":
            output = LineValues(rejoin(output.data, like=self.masked), b"")
        return replace(self, outputs={**self.outputs, kind: output})

    def kept(self, items: Iterable[Item]) -> Iterable[Item]:
        """Given something for each line, return it for the lines that no filter drops."""
        return compress(items, self.dropped.translate(_IS_ZERO)) if self.dropped else items

    def kept_lines(self, data: bytes) -> bytes:
        """Do as `kept`, for the lines of a rendering of this block."""
        if self.dropped.count(0) == len(self.dropped):
            return data
        return b"\n".join([*self.kept(data.split(b"\n")), b""])

    def plain_entities(self) -> list[bytes] | None:
        """Return each line's entities as JSON, if they come from a plain `preprocess`."""
        plain = self.outputs.get("plain")
        return plain.data.split(b"\n")[1::2] if plain else None

    @cached_property
    def entities(self) -> EntityColumns:
        table = integers(self.table)
        count = len(table) // 5
        return EntityColumns(*(table[i * count : (i + 1) * count] for i in range(5)))

    def count_entities(self) -> int:
        """Count the entities. A plain `preprocess`'s list or dict counts by its length."""
        if (plain := self.plain_entities()) is None:
            return len(self.table) // 20
        import json

        found = json.loads(b"[%b]" % b",".join(plain))
        return sum(len(entities) for entities in found if isinstance(entities, list | dict))

    def original(self) -> bytes:
        if not self.placeholders or self.placeholders[0][1] is None:
            return self.masked
        sizes = [len((placeholder or "").encode()) for _, placeholder in self.placeholders]
        starts = self.entities.byte_offset
        ends = map(int.__add__, starts, map(sizes.__getitem__, self.entities.placeholder_id))
        bounds = zip([0, *ends], [*starts, len(self.masked)], strict=True)
        text, pieces = self.masked, [b""] * (2 * len(starts) + 1)
        pieces[::2] = [text[start:end] for start, end in bounds]
        pieces[1::2] = self.values.split(b"\n")
        return b"".join(pieces)


NumberedBlock = tuple[int, MaskedBlock]
"""A block, after the number of its first line."""


def integers(data: bytes) -> Sequence[int]:
    """Read little-endian 32-bit integers."""
    numbers = array("I", data)
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def needs_spans(purpose: str, name: str = "the preprocessor") -> UsageError:
    return UsageError(
        f"{purpose} needs spans, and {name} has only preprocess(sentence)",
        "Make it a prep_cli.Extractor, which says where each entity is.",
    )


TitleEntities = Sequence[tuple[int, int, str | None]]
"""The start, end and placeholder of each entity in a title."""


def title_as_row(layout: Layout) -> bytes:
    """Return the title as a block's row, with a line break for each character that is no text."""
    title, delimiter = _split_head(layout)[1], re.escape(layout.delimiter)
    cell = rf'"((?:[^"]|"")*+)"(?![^{delimiter}\r\n])|([^{delimiter}\r\n]+)'
    row = ["\n"] * len(title)
    for match in re.finditer(cell, title):
        start, end = match.span(match.lastindex or 0)
        row[start:end] = title[start:end].replace("\r", "\n")
    return "".join(row).encode().replace(b"\n", LINE_BREAK) + b"\n" if title.strip() else b""


def with_masked_title(layout: Layout, entities: TitleEntities | None) -> Layout:
    """Return a layout that is fit for output. A title that was never searched is left out."""
    if not (layout.delimiter and layout.columns):
        return layout
    bom, title, header = _split_head(layout)
    for start, end, placeholder in reversed(entities or ()):
        title = title[:start] + (placeholder or title[start:end]).replace('"', "'") + title[end:]
    if entities is None and not layout.fields:
        raise needs_spans("a table without --field")
    if entities and not layout.fields:  # The header is masked too.
        import csv

        *_, header_cells = csv.reader(title.splitlines(keepends=True), delimiter=layout.delimiter)
        layout = layout._replace(columns=tuple(header_cells))
    return layout._replace(head=f"{bom}{'' if entities is None else title}{header}".encode())


def with_blanked_title(layout: Layout, entities: TitleEntities) -> Layout:
    """Return a layout without the values in its title, in which these entities keep their place."""
    blanks = [(start, end, "x" * (end - start)) for start, end, _ in entities]
    return with_masked_title(layout, blanks)


def with_restored_title(given: Layout, source: Layout, entities: TitleEntities | None) -> Layout:
    """Return a masked table's layout with its source's title, if it has that one unchanged."""
    if not (entities and given.columns):
        return given
    bom, title, header = _split_head(given)
    if title == _split_head(with_masked_title(source, entities))[1]:
        title = _split_head(source)[1]
        given = given if given.fields else given._replace(columns=source.columns)
    return given._replace(head=f"{bom}{title}{header}".encode())


def _split_head(layout: Layout) -> tuple[str, str, str]:
    """Return the BOM, the title and the header.

    Without --field, the header may hold data, so it counts as part of the title.
    """
    bom, head = "\ufeff" * layout.head.startswith(BOM_UTF8), layout.head.removeprefix(BOM_UTF8)
    if not layout.fields:
        return bom, head.decode(), ""
    lines = head.splitlines(keepends=True)
    count = len(f"{','.join(layout.columns)},".encode().splitlines())  # A name may have several.
    return bom, b"".join(lines[:-count]).decode(), b"".join(lines[-count:]).decode()


class PackedSpans(NamedTuple):
    """Sorted, disjoint spans: a line, a start, an end and an index into `labels`, as uint32."""

    data: bytes
    labels: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.data) // 16


def merge_packed(first: PackedSpans, second: PackedSpans) -> PackedSpans | None:
    """Do as `merge_overlaps` does for two extractors."""
    labels = tuple(dict.fromkeys([*first.labels, *second.labels]))
    merged = kernel.call("merge", first.data, second.data, bytes(map(labels.index, second.labels)))
    return PackedSpans(merged[0], labels) if merged else None


def mask_packed(
    lines: bytes, entities: PackedSpans, template: Template
) -> tuple[MaskedBlock, bytes] | None:
    """Return the masked block, and the spans with a placeholder's index in place of each label.

    It returns None for what is left to `mask`, such as a line with a placeholder's look-alike.
    """
    spans, labels = entities
    template = template_of(template.text)  # The caches below go by its identity.
    if template.keyed or template.text == NONE or len(set(map(fold_label, labels))) < len(labels):
        return None
    if not (located := kernel.call("locate", lines, spans, template.telltale_bytes, results=3)):
        return None
    ranges, values, suspects = located
    if template.numbered and suspects and _look_alikes(template, labels).search(suspects):
        return None
    numbered = kernel.call(
        "number", lines, spans, ranges, len(labels), template.numbered, results=2
    )
    if not numbered:
        return None
    spans, codes = numbered
    pairs = (divmod(code, len(labels)) for code in memoryview(codes).cast("I"))
    placeholders = [(labels[i], _fill(template, labels[i], n)) for n, i in pairs]
    spelled = "".join([f"{placeholder}\n" for _, placeholder in placeholders]).encode()
    if not (substituted := kernel.call("substitute", lines, spans, ranges, spelled, results=2)):
        return None
    text, table = substituted
    return MaskedBlock(text, template.text, placeholders, table, values[:-1]), spans


_fill = lru_cache(4096)(Template.fill)
_look_alikes = lru_cache(Template.look_alikes)
