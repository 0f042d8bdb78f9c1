"""Batching: long lines are cut into windows, and windows are packed by length."""

from typing import NamedTuple

import numpy as np

from preprocessors.block import Integers
from preprocessors.helpers.arrays import ranges

SPECIAL_TOKENS = 2
"""[CLS] and [SEP], which enclose each window."""


class PackedBatch(NamedTuple):
    """Sequences concatenated without padding. The tokens at `rows` decide the tags of `pieces`."""

    ids: Integers
    lengths: Integers
    rows: Integers
    pieces: Integers


def cut_windows(bounds: Integers, window: int) -> Integers:
    """Return a row per window, shortest first: its start and end, and those of its core.

    Windows of one line overlap by a quarter or more, and split the overlap evenly. So each piece
    is in the core of exactly one window, with context on both sides.
    """
    size = window - SPECIAL_TOKENS
    lines = np.column_stack((bounds[:-1], bounds[1:]))
    lengths = np.diff(bounds)
    parts = [np.tile(lines[(lengths > 0) & (lengths <= size)], 2)]
    for start, end in lines[lengths > size]:
        starts = np.append(np.arange(start, end - size, size - size // 4), [end - size])
        cuts = np.concatenate(([start], (starts[:-1] + size + starts[1:]) // 2, [end]))
        parts.append(np.column_stack((starts, starts + size, cuts[:-1], cuts[1:])))
    windows = np.concatenate(parts)
    return windows[np.argsort(windows[:, 1] - windows[:, 0], kind="stable")]


def count_fitting(windows: Integers, budget: int) -> int:
    """Return how many of the first windows make the next batch: at least one."""
    tokens = np.cumsum(windows[:, 1] - windows[:, 0] + SPECIAL_TOKENS)
    # Even batches, since a small last one would read all the weights for little work.
    even = -(-tokens[-1] // -(-tokens[-1] // budget))
    count = min(np.searchsorted(tokens, even) + 1, np.searchsorted(tokens, budget, side="right"))
    return max(1, int(count))


def pack(windows: Integers, ids: Integers, cls_id: int, sep_id: int) -> PackedBatch:
    start, end, core_start, core_end = windows.T
    lengths = end - start + SPECIAL_TOKENS
    first_rows = np.cumsum(lengths) - lengths
    pieces = ranges(start - 1, lengths)
    tokens = ids.take(pieces, mode="clip")
    tokens[first_rows] = cls_id
    tokens[first_rows + lengths - 1] = sep_id
    in_core = (pieces >= np.repeat(core_start, lengths)) & (pieces < np.repeat(core_end, lengths))
    return PackedBatch(tokens, lengths, np.flatnonzero(in_core), pieces[in_core])
