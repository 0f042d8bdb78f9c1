"""Which lines make each step of training, worked out from counts, without reading the ids."""

from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from prep_cli.dataset.buckets import Buckets, split_largest
from prep_cli.dataset.dataset import Dataset, Encoded
from prep_cli.dataset.order import Order
from preprocessors.block import Integers
from preprocessors.errors import UsageError


class Window(NamedTuple):
    """The lines of an epoch that are in memory together, and the sizes of their batches."""

    epoch: int
    number: int
    ranges: tuple[tuple[int, int, int], ...]
    """Blocks, each with the start and stop of its chosen lines that are in this window."""
    sizes: list[int]
    """Of its batches, which the shards take in turn."""


class Plan:
    """The map from a step to its window and batch.

    It keeps a histogram of each block's lengths, and nothing for each line.
    """

    def __init__(self, dataset: Dataset, order: Order, buckets: Buckets, cap: int | None) -> None:
        """Read the lengths, counting no line as longer than `cap`."""
        self._order = order
        self._buckets = buckets
        self._cap = cap
        blocks = range(len(dataset.blocks))
        self._histograms = [
            np.unique(self._lengths(dataset.encoded(block, lengths_only=True)), return_counts=True)
            for block in blocks
        ]
        self._counts = np.array([counts.sum() for _, counts in self._histograms], np.int64)
        self._weights = self._counts / [dataset.line_count(block) for block in blocks]
        self._weights *= (
            dataset.whole_blocks() / max(1, len(blocks)) if len(dataset.groups) > 1 else 1
        )
        self.lines = int(self._counts.sum())
        self.longest = max((int(v.max(initial=0)) for v, _ in self._histograms), default=0)
        self._epoch_starts = [0]
        self._epoch = lru_cache(2)(self._lay_out)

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

    def locate(self, step: int) -> tuple[Window, int] | None:
        """Return a step's window and the index of this shard's batch in it."""
        if self.steps(step + 1) != step + 1:
            return None
        epoch = bisect_right(self._epoch_starts, step) - 1
        windows, starts = self._epoch(epoch)
        shard, shards = self._order.shard
        batch = (step - self._epoch_starts[epoch]) * shards + shard
        number = bisect_right(starts, batch) - 1
        return windows[number], batch - starts[number]

    def cut(self, window: Window, lines: Encoded) -> list[Integers]:
        lengths = self._lengths(lines)
        return self._buckets.cut(lengths, window.sizes, self._order, window.epoch, window.number)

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
            windows.append(Window(epoch, number, ranges, sizes))
        return windows, list(accumulate((len(window.sizes) for window in windows), initial=0))
