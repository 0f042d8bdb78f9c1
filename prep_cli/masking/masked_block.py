"""A block after masking. Readers of a side file need only this, and it needs no numpy."""

import struct
import sys
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, TypeVar

from prep_cli.masking.title import TitleEntities
from prep_cli.sources.table import TableData
from preprocessors.breaks import SIDE_BREAK, rejoin
from preprocessors.errors import UsageError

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
    values: bytes
    """The entities' own text, one a line."""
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

    @property
    def ids(self) -> LineValues | None:
        """The encoder's output for each line. Those of aligned fields follow each other."""
        encoded, count = self.outputs.get("encoder"), self.side_count
        if not encoded or count == 1:
            return encoded
        sizes = integers(encoded.sizes)
        sums = [sum(sizes[start : start + count]) for start in range(0, len(sizes), count)]
        return LineValues(encoded.data, struct.pack(f"<{len(sums)}I", *sums))

    def with_output(self, kind: str, output: LineValues) -> "MaskedBlock":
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
