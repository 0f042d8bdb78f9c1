"""An encoder's output as an array with rows of different lengths."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_cli.masking.masked_block import LineValues
from preprocessors.block import Integers


class Ragged(NamedTuple):
    """An array of rows of different lengths. The rows need not be adjacent or in order."""

    values: NDArray[np.int32]
    starts: Integers
    lengths: Integers

    @classmethod
    def of(cls, output: LineValues) -> "Ragged":
        lengths = (np.frombuffer(output.sizes, "<u4") // 4).astype(np.int32)
        return cls.packed(np.frombuffer(output.data, "<i4"), lengths)

    @classmethod
    def packed(cls, values: NDArray[np.int32], lengths: Integers) -> "Ragged":
        return cls(values, np.cumsum(lengths, dtype=np.int64) - lengths, lengths)

    @classmethod
    def join(cls, parts: list["Ragged"]) -> "Ragged":
        """Copy the rows of all parts, and nothing between them."""
        values = np.concatenate([np.zeros(0, np.int32), *(part.flat() for part in parts)])
        lengths = np.concatenate([np.zeros(0, np.int32), *(part.lengths for part in parts)])
        return cls.packed(values, lengths)

    def take(self, rows: Integers | slice) -> "Ragged":
        return Ragged(self.values, self.starts[rows], self.lengths[rows])

    def truncated(self, length: int | None) -> "Ragged":
        return self if length is None else self._replace(lengths=self.lengths.clip(max=length))

    def flat(self) -> NDArray[np.int32]:
        """Return the rows end to end."""
        ends = np.cumsum(self.lengths, dtype=np.int64)
        shifts = self.starts - ends + self.lengths
        if not (len(shifts) and len(self.values)):  # It may have been read without its values.
            return self.values[:0]
        if (shifts == shifts[0]).all():
            return self.values[shifts[0] : shifts[0] + ends[-1]]
        indices: Integers = np.repeat(shifts, self.lengths) + np.arange(self.lengths.sum())
        return self.values[indices]

    def padded(self, pad_id: int, width: int | None = None) -> NDArray[np.int32]:
        width = int(self.lengths.max(initial=0)) if width is None else width
        values, starts = self.values, self.starts
        if starts.max(initial=0) + width > len(values):  # A row's padding would reach past the end.
            extended = np.append(self.flat(), np.zeros(width, np.int32))
            values, starts, _ = Ragged.packed(extended, self.lengths)
        # Each range of that width is a row of this view, and rows are copied whole.
        ranges = np.ndarray((len(values) - width + 1, width), values.dtype, values, 0, (4, 4))
        ids: NDArray[np.int32] = ranges[starts]
        shortest = self.lengths.min(initial=width)
        ids[:, shortest:][np.arange(shortest, width) >= self.lengths[:, None]] = pad_id
        return ids
