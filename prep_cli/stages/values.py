"""What any preprocessor but an extractor gave for some lines: a string of bytes for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from xxhash import xxh3_64_intdigest

from preprocessors.block import Block, Integers, gather


def hash_lines(data: bytes) -> Integers:
    return np.fromiter(map(xxh3_64_intdigest, data.split(b"\n")[:-1]), "<u8")


@dataclass(frozen=True, slots=True)
class Values:
    """A row for each line. It offers what `Column` uses of `SpanColumns`."""

    line: Integers
    given: Integers
    """The hash of what the preprocessor was given, which an earlier phase may yet change."""
    sizes: Integers
    data: bytes

    @classmethod
    def of(cls, block: Block, sizes: Integers | Sequence[int], data: bytes) -> Self:
        """Return the values of a block's first lines."""
        line = np.arange(len(sizes))
        return cls(line, hash_lines(block.take(line).data), np.asarray(sizes, np.int64), data)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) <= 1:
            return parts[0] if parts else cls.of(Block(b""), [], b"")
        return cls(
            np.concatenate([part.line for part in parts]),
            np.concatenate([part.given for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            b"".join(part.data for part in parts),
        )

    def __getitem__(self, rows: Integers) -> Self:
        data = gather(self.data, np.append(0, np.cumsum(self.sizes)), rows)
        return type(self)(self.line[rows], self.given[rows], self.sizes[rows], data)

    def on_lines(self, line: Integers) -> Self:
        return replace(self, line=line)
