"""Cut lines into batches of similar length. It knows only lengths, so any trainer can use it."""

import heapq
from dataclasses import dataclass

import numpy as np

from prep_cli.dataset.order import Order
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
