"""The order of an epoch. Blocks are assigned to windows, and each window is shuffled in memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from math import ceil
from typing import SupportsIndex, TypedDict

import numpy as np

from prep_cli.stages.settings import check_number
from preprocessors.block import Integers
from preprocessors.errors import UsageError

WINDOW = 32
"""How many blocks, of about a megabyte of text each, are shuffled together."""


class OrderOptions(TypedDict, total=False):
    """The keywords that make an `Order`."""

    shuffle: bool
    seed: int
    epochs: int | None
    shard: tuple[int, int]
    window: int


@dataclass(frozen=True)
class Order:
    """The order in which lines are read: shuffling, epochs and this reader's shard."""

    shuffle: bool = False
    seed: int = 0
    epochs: int | None = 1
    """None is endless."""
    shard: tuple[int, int] = (0, 1)
    window: int = WINDOW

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
