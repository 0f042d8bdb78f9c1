"""A block after masking. Readers of a side file need only this, and it needs no numpy."""

import sys
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class EntityColumns(NamedTuple):
    line: Sequence[int]
    start: Sequence[int]
    end: Sequence[int]
    kind: Sequence[int]
    """An index into the block's `kinds`."""
    byte_offset: Sequence[int]
    """Where the placeholder stands in the block's `text`."""


@dataclass(frozen=True)
class MaskedBlock:
    """The masked lines, and what it takes to get the originals back."""

    text: bytes
    kinds: Sequence[tuple[str, str | None]]
    """Each label and placeholder in use."""
    table: bytes
    """`EntityColumns`, one after the other, as little-endian 32-bit integers."""
    values: bytes
    """The entities' own text, one a line."""

    @cached_property
    def entities(self) -> EntityColumns:
        table = array("I", self.table)
        if sys.byteorder == "big":
            table.byteswap()
        count = self.entity_count
        return EntityColumns(*(table[i * count : (i + 1) * count] for i in range(5)))

    @property
    def entity_count(self) -> int:
        return len(self.table) // 20

    def original(self) -> bytes:
        if not self.kinds or self.kinds[0][1] is None:
            return self.text
        sizes = [len((placeholder or "").encode()) for _, placeholder in self.kinds]
        starts = self.entities.byte_offset
        ends = map(int.__add__, starts, map(sizes.__getitem__, self.entities.kind))
        bounds = zip([0, *ends], [*starts, len(self.text)], strict=True)
        text, pieces = self.text, [b""] * (2 * len(starts) + 1)
        pieces[::2] = [text[start:end] for start, end in bounds]
        pieces[1::2] = self.values.split(b"\n")
        return b"".join(pieces)
