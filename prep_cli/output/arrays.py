"""Export ids as `.npy` or `.npz`, a block at a time."""

import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

from numpy.lib import format as npy

from prep_cli.dataset.dataset import Dataset, Encoded
from preprocessors.errors import UsageError

_CELLS = 1 << 20
"""How many padded ids are made at once."""


class Arrays:
    """A writer of a dataset's ids as arrays. It makes a pass for the shapes, and one per array."""

    def __init__(self, dataset: Dataset, *, ragged: bool, truncate: int | None) -> None:
        self._dataset = dataset
        self._ragged = ragged
        self._truncate = truncate
        self._pad_ids = [manifest.pad_id for manifest in dataset.encoded_sides()]
        self.lines = 0
        self._tokens, self._widths = [0] * len(self._pad_ids), [0] * len(self._pad_ids)
        for part in self._parts():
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

    def _parts(self) -> Iterator[Encoded]:
        for block in range(len(self._dataset.blocks)):
            groups, lines, sides = self._dataset.encoded(block)
            yield Encoded(groups, lines, [side.truncated(self._truncate) for side in sides])


def write_array(file: IO[bytes], shape: tuple[int, ...], dtype: str, chunks: Iterable[Any]) -> None:
    npy.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    for chunk in chunks:
        file.write(chunk.astype(dtype, copy=False).tobytes())
