"""Packing: the records' ids end to end, each followed by an end id, in rows of one length."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_cli.dataset.dataset import Dataset, Encoded
from prep_cli.dataset.order import Order
from prep_cli.dataset.ragged import Ragged
from prep_cli.stages.settings import check_number
from preprocessors.block import Integers
from preprocessors.errors import UsageError


@dataclass(frozen=True)
class EndedIds:
    """A dataset's records, each cut to `truncate` ids and then ended."""

    read: Callable[[int], Encoded]
    end_id: int
    truncate: int | None

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        end_id: int | None,
        truncate: int | None,
        read: Callable[[int], Encoded] | None = None,
    ) -> "EndedIds":
        """Use this end id, or else the encoder's."""
        check_number("end_id", end_id, 0)
        manifest, *other_sides = dataset.encoded_sides()
        if other_sides:
            raise UsageError("aligned sides cannot be packed", "Take each side on its own.")
        assert manifest.encoder
        ids = manifest.encoder.ids
        if (end_id := ids.get("end_id") if end_id is None else end_id) is None:
            advice = "Give the id that ends a document, as --end-id or end_id=."
            if "end_id" not in ids:
                advice += " Or record the encoder's own with `prep run --force`."
            raise UsageError(f"the end id of {manifest.encoder.name} is not known", advice)
        if end_id >= (id_count := ids["id_count"] or 1 << 31):
            raise UsageError(f"there is no id {end_id}", f"Ids go from 0 to {id_count - 1}.")
        return cls(read or dataset.encoded, end_id, truncate)

    def __call__(self, block: int) -> Encoded:
        """Return a block's records. One that the encoder has ended gets no second end id."""
        records = self.read(block)
        ids = records.sides[0].truncated(self.truncate)
        values, ends = ids.flat(), np.cumsum(ids.lengths, dtype=np.int64)
        is_open = (np.append([-1], values)[ends] != self.end_id) | (ids.lengths == 0)
        values = np.insert(values, ends[is_open], self.end_id)
        return records._replace(sides=[Ragged.packed(values, ids.lengths + is_open)])


class PackedRows(NamedTuple):
    """One step's rows."""

    epoch: int
    records: Encoded
    """Those with any id in the rows, cut to these ids."""
    ids: NDArray[np.int32]
    positions: NDArray[np.int32]
    lengths: NDArray[np.int32]


class PackedPlan:
    """The map from a step to its rows. It keeps a count for each block, and nothing for each line.

    An epoch is one stream of ids, so its steps follow from its length alone.
    """

    def __init__(
        self,
        dataset: Dataset,
        read: EndedIds,
        order: Order,
        shape: tuple[int, int],
        drop_last: bool,
        pad_id: int,
    ) -> None:
        self._read, self._order, self._pad_id = read, order, pad_id
        self._batch_size, self._width = shape
        self._windows = order.windows(dataset.whole_blocks())
        lengths = (read(block).lengths for block in range(len(dataset.blocks)))
        sizes = np.array([(len(part), part.sum()) for part in lengths], np.int64).reshape(-1, 2)
        self.lines, self._tokens = int(sizes[:, 0].sum()), sizes[:, 1]
        total, step_rows = int(self._tokens.sum()), self._batch_size * order.shard[1]
        self._rows = total // self._width if drop_last else -(-total // self._width)
        self._epoch_steps = self._rows // step_rows if drop_last else -(-self._rows // step_rows)
        self._windows_of = lru_cache(1)(self._assign_windows)
        self._window = lru_cache(1)(self._load)

    def steps(self, at_most: int | None) -> int | None:
        """Return how many steps there are, up to `at_most`, or None if they never end."""
        if self._order.epochs is None and self._epoch_steps:
            return at_most
        steps = self._epoch_steps * (self._order.epochs or 0)
        return steps if at_most is None else min(steps, at_most)

    def rows(self, step: int) -> PackedRows | None:
        """Return this shard's rows. If the last step has none for it, it gets one of padding."""
        if self.steps(step + 1) != step + 1:
            return None
        (shard, shards), width = self._order.shard, self._width
        epoch, position = divmod(step, self._epoch_steps)
        first = position * self._batch_size * shards
        count = min(self._batch_size * shards, self._rows - first)
        low, high = (first + math.ceil(count * number / shards) for number in (shard, shard + 1))
        records = self._between(epoch, low * width, high * width)
        (pieces,) = records.sides
        size, cells = len(pieces.values), max(1, high - low) * width
        ids, positions = np.full(cells, self._pad_id, np.int32), np.zeros(cells, np.int32)
        ids[:size] = pieces.values
        # A model sees one row at a time, so a record that goes on in the next starts again there.
        places = np.arange(size)
        positions[:size] = np.minimum(
            places - np.repeat(pieces.starts, pieces.lengths), places % width
        )
        lengths = (size - np.arange(0, cells, width)).clip(0, width).astype(np.int32)
        return PackedRows(
            epoch, records, ids.reshape(-1, width), positions.reshape(-1, width), lengths
        )

    def _between(self, epoch: int, low: int, high: int) -> Encoded:
        """Return the records that have an epoch's ids from `low` to `high`, cut to those."""
        starts, parts = self._windows_of(epoch)[1], []
        first = min(int(np.searchsorted(starts, low, side="right")), len(starts) - 1) - 1
        for window in range(first, max(first + 1, int(np.searchsorted(starts[:-1], high)))):
            records, ends = self._window(epoch, window)
            begin, end = low - starts[window], high - starts[window]
            rows = slice(np.searchsorted(ends, begin, side="right"), np.searchsorted(ends, end) + 1)
            part, ends = records.take(rows), ends[rows]
            (ids,) = part.sides
            skipped = (begin - ends + ids.lengths).clip(min=0)
            lengths = ids.lengths - skipped - (ends - end).clip(min=0)
            part = part._replace(sides=[Ragged(ids.values, ids.starts + skipped, lengths)])
            parts.append(part.take(np.flatnonzero(lengths > 0)))
        return Encoded.join(parts)

    def _assign_windows(self, epoch: int) -> tuple[list[Integers], Integers]:
        """Return each window's blocks, and how many ids come before each window and in all."""
        windows = self._order.assign_windows(len(self._tokens), self._windows, epoch)
        windows = [blocks for blocks in windows if len(blocks)]
        return windows, np.cumsum([0, *(self._tokens[blocks].sum() for blocks in windows)])

    def _load(self, epoch: int, window: int) -> tuple[Encoded, Integers]:
        """Return a window's records in their order, and where each ends."""
        records = Encoded.join(list(map(self._read, self._windows_of(epoch)[0][window].tolist())))
        records = records.take(self._order.permutation(len(records.lines), epoch, window))
        return records, np.cumsum(records.lengths, dtype=np.int64)
