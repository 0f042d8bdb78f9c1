"""Which lines make each step of training: batches of similar length, or packed rows."""

import heapq
import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from prep_cli.dataset.dataset import Dataset, Encoded
from prep_cli.dataset.reading import Order, Reading
from prep_cli.dataset.selection import Ragged
from prep_cli.stages.settings import check_number
from preprocessors.block import Integers
from preprocessors.errors import UsageError

_TIES, _JITTER, _FIRST_BATCH, _BATCHES = range(4)
"""What random numbers are drawn for."""


@dataclass(frozen=True)
class Buckets:
    """The limit on a batch's size, and the way to cut lines into such batches."""

    batch_size: int | None = None
    max_tokens: int | None = None
    """The most ids in a batch, padding included. A longer line is a batch by itself."""
    bucket: bool = True
    drop_last: bool = False

    def __post_init__(self) -> None:
        check_number("batch_size", self.batch_size)
        check_number("max_tokens", self.max_tokens)
        if (self.batch_size is None) == (self.max_tokens is None):
            raise UsageError("a batch needs one limit", "Give either batch_size or max_tokens.")
        if self.max_tokens and not self.bucket:
            raise UsageError("max_tokens needs bucketing", "Give batch_size with bucket=False.")

    def cut(
        self, lengths: Integers, sizes: list[int], order: Order, *window: int
    ) -> list[Integers]:
        """Return the rows of batches of these `sizes`. `window` tells this call from others."""
        rows = order.permutation(len(lengths), *window, _TIES)[: sum(sizes)]
        if self.bucket:
            key = lengths[rows]
            if self.batch_size and order.shuffle:
                # Without this, lines of distinct lengths would meet the same ones every epoch.
                jitter = order.noise(len(rows), *window, _JITTER) / 2**64
                key = (4 * (key + jitter * (1.5 + key / 20))).astype(np.int64)
            # A stable sort of 16 bits is a radix sort.
            key = key.astype(np.min_scalar_type(key.max(initial=0)))
            rows = rows[np.argsort(key, kind="stable")][::-1]
        batches = np.split(rows, np.cumsum(sizes[:-1]))
        return [batches[index] for index in order.permutation(len(sizes), *window, _BATCHES)]

    def sizes(self, lengths: Integers, order: Order, *window: int) -> list[int]:
        """Return the sizes, the longest lines' batch first. `lengths` may be in any order."""
        if not self.batch_size:
            return self._within_budget(np.sort(lengths)[::-1], order, window)
        whole, rest = divmod(len(lengths), self.batch_size)
        return [self.batch_size] * whole + [rest] * (rest > 0 and not self.drop_last)

    def _within_budget(
        self, descending: Integers, order: Order, window: tuple[int, ...]
    ) -> list[int]:
        sizes: list[int] = []
        done = 0
        while done < len(descending):
            fitting = (self.max_tokens or 0) // max(1, int(descending[done]))
            size = max(1, min(fitting, len(descending) - done))
            if order.shuffle and not sizes and size < len(descending):
                # A first batch of any size moves all the other cuts.
                size = 1 + int(order.noise(1, *window, _FIRST_BATCH)[0]) % size
            sizes.append(size)
            done += size
        return sizes


def split_largest(sizes: list[int], more: int) -> list[int]:
    """Split the largest batches until there are so many `more`."""
    pieces = [1] * len(sizes)
    largest = [(-size, index) for index, size in enumerate(sizes)]
    heapq.heapify(largest)
    for _ in range(more):
        _, index = heapq.heappop(largest)
        if pieces[index] == sizes[index]:
            raise UsageError(
                "the shards cannot take equally many steps, as no batch has a line to spare",
                "Pass drop_last=True, which loses fewer lines an epoch than there are shards.",
            )
        pieces[index] += 1
        heapq.heappush(largest, (-sizes[index] // pieces[index], index))
    return [
        (size + n) // count for size, count in zip(sizes, pieces, strict=True) for n in range(count)
    ]


class Window(NamedTuple):
    """The lines of an epoch that are in memory together, and the sizes of their batches."""

    ranges: tuple[tuple[int, int, int], ...]
    """Blocks, each with the start and stop of its chosen lines that are in this window."""
    sizes: list[int]
    """Of its batches, which the shards take in turn."""


class Plan:
    """The map from a step to its window and batch.

    It keeps a histogram of each block's lengths, and nothing for each line.
    """

    def __init__(
        self, dataset: Dataset, reading: Reading, buckets: Buckets, cap: int | None
    ) -> None:
        """Read the lengths, counting no line as longer than `cap`."""
        self._order, self._buckets, self._cap = reading.order, buckets, cap
        self._read = cache(dataset.encoded) if reading.in_memory else dataset.encoded
        blocks = range(len(dataset.blocks))
        self._histograms = [
            np.unique(self._lengths(dataset.encoded(block, lengths_only=True)), return_counts=True)
            for block in blocks
        ]
        self._counts = np.array([counts.sum() for _, counts in self._histograms], np.int64)
        self._weights = self._counts / [dataset.line_count(block) for block in blocks]
        if len(dataset.groups) > 1:
            self._weights *= dataset.whole_blocks() / max(1, len(blocks))
        self.lines = int(self._counts.sum())
        self.longest = max((int(v.max(initial=0)) for v, _ in self._histograms), default=0)
        self._epoch_starts = [0]
        self._epoch = lru_cache(2)(self._lay_out)
        self._window = lru_cache(1)(self._load)

    def steps(self, at_most: int | None) -> int | None:
        """Return how many steps there are, up to `at_most`, or None if they never end."""
        epochs = self._order.epochs
        if not self.lines or (epochs is None and at_most is None):
            return None if self.lines else 0
        starts, limit = self._epoch_starts, np.inf if at_most is None else at_most
        while (epochs is None or len(starts) <= epochs) and starts[-1] < limit:
            steps = self._epoch(len(starts) - 1)[1][-1] // self._order.shard[1]
            if not steps and epochs is None:
                advice = "Use smaller batches or fewer shards, or leave drop_last out."
                raise UsageError(f"{self.lines:,} lines do not fill one step", advice)
            starts.append(starts[-1] + steps)
        return starts[-1] if at_most is None else min(starts[-1], at_most)

    def batch(self, step: int) -> tuple[int, Encoded]:
        """Return the epoch of one of the `steps`, and this shard's lines."""
        epoch = bisect_right(self._epoch_starts, step) - 1
        _, starts = self._epoch(epoch)
        shard, shards = self._order.shard
        batch = (step - self._epoch_starts[epoch]) * shards + shard
        number = bisect_right(starts, batch) - 1
        lines, batches = self._window(epoch, number)
        return epoch, lines.take(batches[batch - starts[number]])

    def _load(self, epoch: int, number: int) -> tuple[Encoded, list[Integers]]:
        """Return a window's lines, and the rows of each of its batches."""
        self._window.cache_clear()  # Or two windows would be in memory at once.
        ranges, sizes = self._epoch(epoch)[0][number]
        lines = Encoded.join([self._read(block).take(slice(*rows)) for block, *rows in ranges])
        return lines, self._buckets.cut(self._lengths(lines), sizes, self._order, epoch, number)

    def _lengths(self, lines: Encoded) -> Integers:
        return lines.lengths if self._cap is None else lines.lengths.clip(max=self._cap)

    def _lay_out(self, epoch: int) -> tuple[list[Window], list[int]]:
        """Return an epoch's windows, and how many batches come before each and in all."""
        order, buckets = self._order, self._buckets
        count = order.windows(self._weights.sum())
        blocks = np.concatenate(order.assign_windows(len(self._counts), count, epoch))
        starts = np.append([0], np.cumsum(self._counts[blocks]))
        weights = np.append([0], np.cumsum(self._weights[blocks]))
        cuts = starts[np.searchsorted(weights, weights[-1] * np.arange(count) / count)]
        if buckets.batch_size:
            # Only the last window has a batch left over, and it has whole ones to split as well.
            step = buckets.batch_size * order.shard[1]
            cuts = cuts.clip(max=max(0, self.lines - step)) // step * step
        windows: list[Window] = []
        for number, (low, high) in enumerate(pairwise(np.unique([*cuts, self.lines]).tolist())):
            positions = range(bisect_right(starts, low) - 1, int(np.searchsorted(starts, high)))
            ranges = tuple(
                (int(blocks[p]), int(max(0, low - starts[p])), int(high - starts[p]))
                for p in positions
            )
            # Without a token budget, only the number of lines matters.
            lengths = np.broadcast_to(0, high - low)
            if buckets.max_tokens:
                lengths = np.concatenate([np.repeat(*self._histograms[b]) for b, _, _ in ranges])
            sizes = buckets.sizes(lengths, order, epoch, number)
            if high == self.lines and not buckets.drop_last:
                count = len(sizes) + sum(len(window.sizes) for window in windows)
                sizes = split_largest(sizes, -count % order.shard[1])
            windows.append(Window(ranges, sizes))
        return windows, list(accumulate((len(window.sizes) for window in windows), initial=0))


class EndedIds:
    """A dataset's records, each cut to `truncate` ids and ended by `end_id`, or the encoder's."""

    def __init__(self, dataset: Dataset, end_id: int | None, truncate: int | None) -> None:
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
        self.end_id, self.pad_id, self.id_count = end_id, manifest.pad_id, ids["id_count"]
        self.dataset, self._truncate = dataset, truncate

    def __call__(self, block: int) -> Encoded:
        """Return a block's records. One that the encoder has ended gets no second end id."""
        records = self.dataset.encoded(block)
        ids = records.sides[0].truncated(self._truncate)
        values, ends = ids.flat(), np.cumsum(ids.lengths, dtype=np.int64)
        is_open = (np.append([-1], values)[ends] != self.end_id) | (ids.lengths == 0)
        values = np.insert(values, ends[is_open], self.end_id)
        return records._replace(sides=[Ragged.packed(values, ids.lengths + is_open)])


class PackedPlan:
    """The map from a step to its rows. It keeps a count for each block, and nothing for each line.

    An epoch is one stream of ids, so its steps follow from its length alone.
    """

    def __init__(
        self, read: EndedIds, reading: Reading, rows: int, width: int, drop_last: bool
    ) -> None:
        order, dataset = reading.order, read.dataset
        self._read = cache(read.__call__) if reading.in_memory else read
        self._order, self._pad_id, self._batch_size, self._width = order, read.pad_id, rows, width
        self._windows = order.windows(dataset.whole_blocks())
        lengths = (self._read(block).lengths for block in range(len(dataset.blocks)))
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

    def rows(self, step: int) -> tuple[int, Encoded, dict[str, Any]]:
        """Return the epoch, and this shard's records and arrays. It has a row, if only padding."""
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
        in_record = places - np.repeat(pieces.starts, pieces.lengths)
        positions[:size] = np.minimum(in_record, places % width)
        lengths = (size - np.arange(0, cells, width)).clip(0, width).astype(np.int32)
        rows = {"ids": ids.reshape(-1, width), "positions": positions.reshape(-1, width)}
        return epoch, records, rows | {"lengths": lengths, "record_lengths": pieces.lengths}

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
            lengths = (ids.lengths - skipped - (ends - end).clip(min=0)).astype(np.int32)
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
