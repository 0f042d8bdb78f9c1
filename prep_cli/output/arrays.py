"""Export ids: as `.npy` or `.npz`, or as one stream in a `.bin` with Megatron's `.idx`."""

import struct
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from prep_cli.dataset.dataset import Dataset, Encoded
from prep_cli.dataset.plan import EndedIds
from prep_cli.dataset.reading import Order
from prep_cli.dataset.selection import Ragged
from prep_cli.masking.masked_block import LineValues
from prep_cli.output.files import Write
from prep_cli.system.atomic import spooled
from preprocessors.block import Integers
from preprocessors.errors import PrepError, UsageError

_CELLS = 1 << 20
"""How many padded ids, or numbers of an index, are made at once."""


def _join(parts: list[Encoded]) -> tuple[int, Callable[[Integers], Encoded]]:
    whole = Encoded.join(parts)
    return len(whole.lines), lambda rows: Encoded.join([whole.take(rows)])


class Arrays:
    """A writer of a dataset's ids as arrays. It makes a pass for the shapes, and one per array."""

    def __init__(self, dataset: Dataset, order: Order, ragged: bool, truncate: int | None) -> None:
        self._dataset, self._order, self._ragged, self._truncate = dataset, order, ragged, truncate
        self._pad_ids = [manifest.pad_id for manifest in dataset.encoded_sides()]
        self.lines = 0
        self._tokens, self._widths = [0] * len(self._pad_ids), [0] * len(self._pad_ids)
        for part in self._parts(Order()):
            self.lines += len(part.lines)
            for number, side in enumerate(part.sides):
                self._tokens[number] += int(side.lengths.sum())
                self._widths[number] = int(side.lengths.max(initial=self._widths[number]))

    def padding_warning(self) -> str | None:
        """Return a warning if padding makes the ids over ten times their size."""
        cells, tokens = self.lines * sum(self._widths), sum(self._tokens)
        if self._ragged or cells <= 10 * tokens:
            return None
        return (
            f"padding to {max(self._widths):,} ids makes the array {cells // tokens:,} times its "
            f"{tokens:,} ids, at {4 * cells / 1e6:,.1f} MB; see --pack, --ragged and --truncate"
        )

    def write_npy(self, file: IO[bytes]) -> None:
        if len(self._pad_ids) > 1:
            raise UsageError("a .npy file holds one array", "Export aligned sources to .npz.")
        self._write_ids(0, file)

    def write_npz(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w") as archive:

            def member(name: str) -> IO[bytes]:
                # With a name alone, the entry would bear the time, and no two exports be the same.
                return archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True)

            def write_by_line(name: str, dtype: str, chunks: Iterable[Any]) -> None:
                with member(name) as entry:
                    write_array(entry, (self.lines,), dtype, chunks)

            for side in range(len(self._pad_ids)):
                ending = f"_{side + 1}" if side else ""
                with member(f"ids{ending}") as entry:
                    self._write_ids(side, entry)
                lengths = (part.sides[side].lengths for part in self._parts())
                write_by_line(f"lengths{ending}", "<i4", lengths)
            write_by_line("lines", "<i8", (part.lines for part in self._parts()))
            if len(self._dataset.groups) > 1:
                write_by_line("sources", "<i4", (part.groups for part in self._parts()))

    def _write_ids(self, side: int, file: IO[bytes]) -> None:
        blocks = (part.sides[side] for part in self._parts())
        if self._ragged:
            write_array(file, (self._tokens[side],), "<i4", (ids.flat() for ids in blocks))
            return
        width = self._widths[side]
        step = 1 + _CELLS // max(1, width)
        padded = (
            ids.take(slice(start, start + step)).padded(self._pad_ids[side], width)
            for ids in blocks
            for start in range(0, len(ids.lengths), step)
        )
        write_array(file, (self.lines, width), "<i4", padded)

    def _parts(self, order: Order | None = None) -> Iterator[Encoded]:
        dataset = self._dataset
        for groups, lines, sides in (order or self._order).arrange(dataset, dataset.encoded, _join):
            yield Encoded(groups, lines, [side.truncated(self._truncate) for side in sides])


def write_array(file: IO[bytes], shape: tuple[int, ...], dtype: str, chunks: Iterable[Any]) -> None:
    npy.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    for chunk in chunks:
        file.write(chunk.astype(dtype, copy=False).tobytes())


_INDEX_HEADER = struct.Struct("<9sQBQQ")
"""The magic bytes, the version, the type's code, and how many sequences and document bounds."""
_TYPE_CODES = {"uint16": 8, "int32": 4}


class TokenStream:
    """A writer of a dataset's ids end to end, which counts the `lines` and `tokens` as it goes."""

    def __init__(self, read: EndedIds, order: Order) -> None:
        self._read, self._order = read, order
        self.lines = self.tokens = 0

    def write_bin(self, write: Write, write_index: Write) -> str:
        """Write Megatron's `IndexedDataset`, with each record as a document. Return its type."""
        # By the encoder's count where it has one, so that all the splits get the same type.
        largest = (int(ids.values.max(initial=0)) for ids in self._parts(Order()))
        id_count = self._read.id_count or 1 + max(largest, default=0)
        dtype, done = np.dtype("<u2" if id_count <= 1 << 16 else "<i4"), 0

        def write_ids(ids: Ragged) -> Integers:
            if (id_ := ids.values.max(initial=0)) > np.iinfo(dtype).max:
                problem = f"the encoder gave the id {id_}, and its id_count is only {id_count}"
                raise PrepError(problem, "Correct its id_count.")
            write(ids.values.astype(dtype).tobytes())
            return ids.lengths

        with spooled(map(write_ids, self._counted(self._order))) as parts:
            code = _TYPE_CODES[dtype.name]
            write_index(_INDEX_HEADER.pack(b"MMIDIDX", 1, code, self.lines, self.lines + 1))
            for lengths in parts:
                write_index(lengths.astype("<i4").tobytes())
            for lengths in parts:
                starts = done + np.cumsum(lengths, dtype=np.int64) - lengths
                write_index((starts * dtype.itemsize).astype("<i8").tobytes())
                done += int(lengths.sum())
        for start in range(0, self.lines + 1, _CELLS):
            bounds = np.arange(start, min(start + _CELLS, self.lines + 1), dtype="<i8")
            write_index(bounds.tobytes())
        return dtype.name

    def write_packed(self, width: int, file: IO[bytes]) -> None:
        deque(self._counted(Order()), maxlen=0)  # The file starts with its shape.
        padding = np.full(-self.tokens % width, self._read.pad_id)
        shape = (self.tokens + len(padding)) // width, width
        values = (ids.values for ids in self._parts(self._order))
        write_array(file, shape, "<i4", chain(values, [padding]))

    def _counted(self, order: Order) -> Iterator[Ragged]:
        for ids in self._parts(order):
            self.lines, self.tokens = self.lines + len(ids.lengths), self.tokens + len(ids.values)
            yield ids

    def _parts(self, order: Order) -> Iterator[Ragged]:
        parts = order.arrange(self._read.dataset, self._read, _join)
        return (part.sides[0] for part in parts)


def spell_ids(output: LineValues, separator: bytes) -> bytes:
    """Return a line of decimal ids for each line."""
    ids, starts, lengths = Ragged.of(output)
    width = len(str(ids.max(initial=0)))
    cells = np.zeros((len(ids), width + 1), np.uint8)
    rest = ids.astype(np.uint32)
    for column in reversed(range(width)):
        is_shown = rest > 0 if column < width - 1 else True
        tens = rest // 10
        cells[:, column] = ((rest - 10 * tens).astype(np.uint8) + ord("0")) * is_shown
        rest = tens
    cells[:, width] = separator[0]
    cells[(starts + lengths - 1)[lengths > 0], width] = ord("\n")
    cells = np.insert(cells, starts[lengths == 0], [0] * width + [ord("\n")], axis=0)
    return cells.tobytes().translate(None, b"\0")
