"""Export ids as one stream: a `.bin` with Megatron's `.idx`, or packed rows in a `.npy`."""

import struct
from collections.abc import Iterator
from itertools import chain
from typing import IO

import numpy as np

from prep_cli.dataset.dataset import Dataset
from prep_cli.dataset.plan import EndedIds
from prep_cli.dataset.selection import Ragged
from prep_cli.output.arrays import write_array
from prep_cli.output.files import Write

_INDEX_HEADER = struct.Struct("<9sQBQQ")
"""The magic bytes, the version, the type's code, and how many sequences and document bounds."""
_TYPE_CODES = {"uint16": 8, "int32": 4}
_BOUNDS_AT_ONCE = 1 << 20


class TokenStream:
    """A writer of a dataset's ids end to end. It makes a pass to count them, and then more."""

    def __init__(self, dataset: Dataset, end_id: int | None, truncate: int | None) -> None:
        self._blocks = range(len(dataset.blocks))
        self._read = EndedIds.of(dataset, end_id, truncate)
        self.end_id = self._read.end_id
        (manifest,) = dataset.encoded_sides()
        assert manifest.encoder
        self._pad_id = manifest.pad_id
        self.lines = self.tokens = 0
        # By the encoder's count where it has one, so that all the splits get the same type.
        largest = (manifest.encoder.ids["id_count"] or 1) - 1
        for ids in self._parts():
            self.lines, self.tokens = self.lines + len(ids.lengths), self.tokens + len(ids.values)
            largest = int(ids.values.max(initial=largest))
        self.dtype = np.dtype("<u2" if largest < 1 << 16 else "<i4")

    def write_bin(self, write: Write) -> None:
        for ids in self._parts():
            write(ids.values.astype(self.dtype).tobytes())

    def write_index(self, write: Write) -> None:
        """Write the index of Megatron's `IndexedDataset`, with each record as one document."""
        code = _TYPE_CODES[self.dtype.name]
        write(_INDEX_HEADER.pack(b"MMIDIDX", 1, code, self.lines, self.lines + 1))
        for ids in self._parts():
            write(ids.lengths.astype("<i4").tobytes())
        done = 0
        for ids in self._parts():
            write(((done + ids.starts) * self.dtype.itemsize).astype("<i8").tobytes())
            done += len(ids.values)
        for start in range(0, self.lines + 1, _BOUNDS_AT_ONCE):
            stop = min(start + _BOUNDS_AT_ONCE, self.lines + 1)
            write(np.arange(start, stop, dtype="<i8").tobytes())

    def write_packed(self, width: int, file: IO[bytes]) -> None:
        padding = np.full(-self.tokens % width, self._pad_id)
        shape = (self.tokens + len(padding)) // width, width
        write_array(file, shape, "<i4", chain((ids.values for ids in self._parts()), [padding]))

    def _parts(self) -> Iterator[Ragged]:
        return (self._read(block).sides[0] for block in self._blocks)
