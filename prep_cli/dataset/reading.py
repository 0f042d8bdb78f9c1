"""Read the selected lines in the order that was asked for.

For shuffling, blocks are assigned to windows, and each window is shuffled in memory.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, count
from math import ceil
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from prep_cli.building.messages import needs_text
from prep_cli.building.opener import Opener
from prep_cli.cache.side_file import RECENT_BLOCKS
from prep_cli.dataset.dataset import BlockSlice, Dataset, SelectedRows
from prep_cli.dataset.selection import LeftOut, Selection, Split, take_options
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.stages.settings import check_number
from preprocessors.block import Integers
from preprocessors.errors import UsageError

Item = TypeVar("Item")
Part = TypeVar("Part")

_CHUNK = 4096


@dataclass(frozen=True)
class Reading:
    """A request for records: which lines, in what order, and how many."""

    selection: Selection
    order: Order
    limit: int | None = None
    in_memory: bool = False

    def __post_init__(self) -> None:
        check_number("limit", self.limit, 0)

    @classmethod
    def of(cls, **options: Any) -> Reading:
        split = Split(**take_options(Split, options))
        selection = Selection(split, **take_options(Selection, options))
        return cls(selection, Order(**take_options(Order, options)), **options)


def read_records(
    opener: Opener, render: Callable[[SelectedRows], list[Item]]
) -> Generator[list[Item]]:
    """Yield lists of what `render` makes of each line that the opener's `reading` asks for."""
    reading = Reading.of(**opener.reading)
    needs_whole = reading.order.shuffle or reading.selection.split.by_position or opener.aligned
    with ExitStack() as stack:
        if reading.order.epochs == 1 and not needs_whole:  # Lines are handed on during the build.
            left_out = LeftOut()
            selections = _as_built(opener, reading.selection, left_out)
            chunks = _limited([map(render, stack.enter_context(closing(selections)))], reading)
        else:
            dataset = Dataset(opener.open_all(), reading.selection)
            chunks, left_out = read_dataset(dataset, reading, render), dataset.left_out
        stack.callback(left_out.report, opener.observer.note)
        yield from chunks


def read_dataset(
    dataset: Dataset, reading: Reading, render: Callable[[SelectedRows], list[Item]]
) -> Iterator[list[Item]]:
    """Do as `read_records`, with side files that are open."""
    (order := reading.order).prepare_text(dataset)

    def read(number: int) -> list[Item]:
        return render(dataset.selected(number))

    def join(parts: list[list[Item]]) -> tuple[int, Callable[[Integers], list[Item]]]:
        items = list(chain.from_iterable(parts))
        return len(items), lambda rows: [items[row] for row in rows.tolist()]

    items_of = cache(read) if reading.in_memory else read
    epochs = (order.arrange(dataset, items_of, join, epoch) for epoch in order.each_epoch())
    return _limited(epochs, reading)


def _limited(epochs: Iterable[Iterable[list[Item]]], reading: Reading) -> Iterator[list[Item]]:
    """Take the shard's lines up to the limit. Stop at an epoch that has none: all are alike."""
    (shard, shards), left = reading.order.shard, reading.limit
    for epoch in epochs if left != 0 else ():
        seen = 0
        for items in epoch:
            if chunk := items[(shard - seen) % shards :: shards][:left]:
                yield chunk
            if left is not None and (left := left - len(chunk)) == 0:
                return
            seen += len(items)
        if seen <= shard:
            return


def _as_built(opener: Opener, selection: Selection, left_out: LeftOut) -> Generator[SelectedRows]:
    def choose(group: int, first_line: int, block: MaskedBlock) -> SelectedRows:
        whole = BlockSlice(first_line, block, slice(None))
        return SelectedRows.choose(group, [[whole]], None, selection, left_out)

    for group, source in enumerate(opener.sources):
        yield from opener.blocks(source, partial(choose, group))


@dataclass(frozen=True)
class Order:
    """The order in which lines are read: shuffling, epochs and this reader's shard."""

    shuffle: bool = False
    seed: int = 0
    epochs: int | None = 1
    """None is endless."""
    shard: tuple[int, int] = (0, 1)
    window: int = 32
    """How many blocks, of about a megabyte of text each, are shuffled together."""

    def __post_init__(self) -> None:
        if self.epochs == float("inf"):
            object.__setattr__(self, "epochs", None)
        check_number("epochs", self.epochs, 0)
        for name, least in ("seed", 0), ("window", 1):  # For these, None will not do.
            value = getattr(self, name)
            check_number(name, "None" if value is None else value, least)
        match self.shard:
            case (SupportsIndex() as shard, SupportsIndex() as shards) if shard in range(shards):
                pass
            case _:
                advice = "Give I and N, where I counts from 0 to N - 1."
                raise UsageError(f"the shard {self.shard!r} is not valid", advice)

    def each_epoch(self) -> Iterable[int]:
        return count() if self.epochs is None else range(self.epochs)

    def prepare_text(self, dataset: Dataset) -> None:
        """Get ready to read a dataset's text in this order, or raise if that cannot be done."""
        for file in chain.from_iterable(dataset.groups) if self.shuffle else ():
            file.expect_jumps()
            if file.manifest.header.store == "spans" and len(file.manifest.blocks) > RECENT_BLOCKS:
                raise needs_text(f"--shuffle needs it for a source of over {RECENT_BLOCKS} MB")

    def arrange(
        self,
        dataset: Dataset,
        read: Callable[[int], Part],
        join: Callable[[list[Part]], tuple[int, Callable[[Integers], Part]]],
        epoch: int = 0,
    ) -> Iterator[Part]:
        """Yield one epoch in parts. `read` gives a block's rows, in any form.

        `join` gives the number of rows in some parts, and a function that takes a part from them.
        """
        if not self.shuffle:
            yield from map(read, range(len(dataset.blocks)))
            return
        windows = self.windows(dataset.whole_blocks())
        for window, numbers in enumerate(self.assign_windows(len(dataset.blocks), windows, epoch)):
            if len(numbers):
                size, take = join(list(map(read, numbers.tolist())))
                rows = self.permutation(size, epoch, window)
                for start in range(0, size, _CHUNK):
                    yield take(rows[start : start + _CHUNK])
                del take  # Or two windows would be in memory at once.

    def noise(self, size: int, *purpose: int) -> Integers:
        """Return random 64-bit numbers. numpy keeps this stream fixed, but not a Generator's."""
        return np.random.PCG64([self.seed, len(purpose), *purpose]).random_raw(size)

    def permutation(self, size: int, *purpose: int) -> Integers:
        return np.argsort(self.noise(size, *purpose)) if self.shuffle else np.arange(size)

    def windows(self, blocks: float) -> int:
        """Return how many windows this many blocks' worth of lines needs."""
        return max(1, ceil(blocks / self.window))

    def assign_windows(self, blocks: int, windows: int, epoch: int) -> list[Integers]:
        """Return each window's blocks.

        Each run of neighbours gives one block to every window. So, even in a sorted corpus, every
        window is a fair sample of the whole.
        """
        if not self.shuffle:
            return np.array_split(np.arange(blocks), windows)
        runs = -(-blocks // windows)
        offsets = np.argsort(self.noise(runs * windows, epoch).reshape(runs, windows), axis=1)
        assigned = (offsets + windows * np.arange(runs)[:, None]).T
        return [window[window < blocks] for window in assigned]
