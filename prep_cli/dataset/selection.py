"""Which lines are read. No line leaves a side file: choosing happens when reading."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_cli.masking.masked_block import LineValues, MaskedBlock
from prep_cli.stages.adapters import hash_lines
from prep_cli.stages.settings import check_choice, check_number
from preprocessors.block import Integers, Mask
from preprocessors.breaks import SIDE_BREAK, cut, decode_lines
from preprocessors.errors import UsageError

VALID_FRACTION = 0.01


@dataclass(frozen=True)
class Split:
    """A division of the lines into training, validation and test, and the part that is wanted."""

    split: str | None = None
    valid_fraction: float | None = None
    split_by: str | None = None
    test_fraction: float | None = None
    """The test lines are taken from those for training, so the others stay as they are."""

    def __post_init__(self) -> None:
        check_choice("split", self.split, (None, "train", "valid", "test"))
        check_choice("split_by", self.split_by, (None, "hash", "position"))
        fractions = {"valid_fraction": self.valid_fraction, "test_fraction": self.test_fraction}
        if self.split is None and (self.split_by or any(f is not None for f in fractions.values())):
            raise UsageError("no split is chosen", "Add --split train, valid or test.")
        for name, fraction in fractions.items():
            if fraction is not None and not (isinstance(fraction, Real) and 0 <= fraction <= 1):
                raise UsageError(f"{name}={fraction!r} is not valid", "Give 0 to 1.")
        if self.split == "test" and self.test_fraction is None:
            raise UsageError("--split test needs --test-fraction", "Give a share, such as 0.01.")
        if self.fraction + (self.test_fraction or 0) > 1:
            raise UsageError("the two fractions add up to more than 1", "Give smaller ones.")

    @property
    def fraction(self) -> float:
        return VALID_FRACTION if self.valid_fraction is None else self.valid_fraction

    @property
    def by_position(self) -> bool:
        return self.split_by == "position"

    @property
    def by_hash(self) -> bool:
        return self.split is not None and not self.by_position

    def by_their_hashes(self, lines: bytes) -> Mask:
        """Tell which lines are for validation."""
        return _draws(lines) < int(self.fraction * 2**53)

    def keeps(self, first_line: int, block: MaskedBlock, total: int) -> Mask:
        """Tell which lines are in the split. `total`, the line count, is for splits by position."""
        if self.split is None:
            return np.ones(block.line_count, bool)
        test_fraction = self.test_fraction or 0
        if self.by_position:
            lines_after = total - first_line - np.arange(block.line_count)
            is_valid = lines_after < round(self.fraction * total)
            is_test = lines_after < round(self.fraction * total) + round(test_fraction * total)
        else:
            # As with aligned sources, the first of a table's aligned fields decides.
            draws = _draws(cut(block.original(), SIDE_BREAK))[:: block.side_count]
            is_valid = draws < int(self.fraction * 2**53)
            is_test = draws >= 2**53 - int(test_fraction * 2**53)
        parts = {"valid": is_valid, "test": is_test & ~is_valid, "train": ~(is_valid | is_test)}
        return parts[self.split]


@dataclass(frozen=True)
class Selection:
    """The lines that are wanted: a split, less the blank, long or mismatched ones if so asked."""

    split: Split
    skip_empty: bool = False
    max_length: int | None = None
    skip_mismatched: bool = False

    def __post_init__(self) -> None:
        check_number("max_length", self.max_length)

    @property
    def needs_text(self) -> bool:
        return self.skip_empty or self.split.split is not None

    def empty(self, block: MaskedBlock) -> Mask:
        """Tell which lines of one side are left out for being blank."""
        if not self.skip_empty:
            return np.zeros(block.line_count, bool)
        return np.array([not line.strip() for line in decode_lines(block.text)], bool)

    def too_long(self, block: MaskedBlock) -> Mask:
        """Tell which lines of one side have too many ids, or without an encoder, words."""
        if self.max_length is None:
            return np.zeros(block.line_count, bool)
        if encoded := block.outputs.get("encoder"):
            return Ragged.of(encoded).lengths > self.max_length
        return np.array([len(line.split()) for line in decode_lines(block.text)]) > self.max_length


class LeftOut:
    """Counts of the lines that were blank or too long. A block that is read again counts once."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[int, int], tuple[int, int, int]] = {}

    def add(self, source: int, first_line: int, empty: Mask, too_long: Mask) -> None:
        counts = len(empty), int(empty.sum()), int((too_long & ~empty).sum())
        self._blocks[source, first_line] = counts

    def report(self, note: Callable[[str], None]) -> None:
        lines, *counts = map(sum, zip((0, 0, 0), *list(self._blocks.values()), strict=True))
        by_reason = zip(counts, ("empty", "too long"), strict=True)
        if reasons := [f"{n:,} {why}" for n, why in by_reason if n]:
            note(f"left out {sum(counts):,} of {lines:,} lines: {', '.join(reasons)}")


def take_options(cls: type, options: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the options that are fields of a class."""
    return {name: options.pop(name) for name in cls.__annotations__ if name in options}


def _draws(lines: bytes) -> Integers:
    """Return a number below 2**53 for each line, which only its text decides."""
    return hash_lines(lines) >> 11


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
