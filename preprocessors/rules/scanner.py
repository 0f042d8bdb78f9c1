"""From UTF-8 to entities: fold, walk from every likely start, check, and settle overlaps."""

from collections.abc import Collection

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.device import ArrayModule, to_host
from preprocessors.rules import LABELS
from preprocessors.rules.checksums import CHECKSUMS, LONGEST
from preprocessors.rules.symbols import MARGIN, REACH, find_starts, fold
from preprocessors.rules.table import shipped_table
from preprocessors.rules.walk import LoneWalker, Matches, walk

# Walkers are started from this many symbols at a time, which bounds their memory.
CPU_WINDOW = 3 << 19
GPU_WINDOW = 1 << 26


def scan(
    data: bytes, labels: Collection[str], xp: ArrayModule
) -> tuple[Integers, Integers, Integers]:
    """Return the entities in order: starts and ends in code points, and indices into `LABELS`."""
    table = shipped_table(xp)
    symbols = fold(data, table)
    host_symbols = to_host(symbols)
    lone = LoneWalker(host_symbols)
    window = CPU_WINDOW if xp is np else GPU_WINDOW
    stop = len(symbols) - MARGIN
    parts = []
    for begin in range(MARGIN, stop + 1, window):
        starts = find_starts(symbols, begin, min(begin + window, stop), table)
        parts += _verify(walk(symbols, starts, table.root, table, lone), host_symbols, lone)
    start, end, rule = _first_and_longest(Matches(*map(np.concatenate, zip(*parts, strict=True))))
    label = np.array([LABELS.index(name) if name in labels else -1 for name in table.labels])[rule]
    wanted = label >= 0
    return start[wanted] - MARGIN, end[wanted] - MARGIN, label[wanted]


def _verify(matches: Matches, symbols: Integers, lone: LoneWalker) -> list[Matches]:
    """Drop the cues, and replace what fails its checksum with the best match that needs none."""
    table = shipped_table(np)
    trimmed = _drop_cues(matches, symbols)
    failed = np.zeros(len(matches.rule), bool)
    for name, passes in CHECKSUMS.items():
        rows = np.flatnonzero((table.checksums == name).take(matches.rule))
        if len(rows):
            failed[rows] = ~passes(_spell(trimmed.where(rows), symbols))
    if not failed.any():
        return [trimmed]
    others = walk(symbols, matches.start[failed], table.root_without_checksums, table, lone)
    return [trimmed.where(~failed), _drop_cues(others, symbols)]


def _drop_cues(matches: Matches, symbols: Integers) -> Matches:
    """Move the start of each match with a cue to its first digit or `@`."""
    rows = np.flatnonzero(shipped_table(np).cued.take(matches.rule))
    start = matches.start.copy()
    heads = sliding_window_view(symbols, REACH)[start[rows]]
    start[rows] += ((heads - ord("0") < 10) | (heads == ord("@"))).argmax(axis=1)
    return matches._replace(start=start)


def _spell(matches: Matches, symbols: Integers) -> NDArray[np.uint8]:
    """Return the symbols of each match as a row, padded with spaces."""
    lengths = matches.end - matches.start
    rows = sliding_window_view(symbols, min(LONGEST, lengths.max()))[matches.start]
    rows[np.arange(rows.shape[1]) >= lengths[:, None]] = ord(" ")
    return rows.astype(np.uint8, copy=False)


def _first_and_longest(matches: Matches) -> Matches:
    """Choose as a reader going left to right would, who skips what the last choice covers."""
    # Nearly sorted already, and a stable sort is quick at that.
    rank = (matches.start.astype(np.int64) << 32) - matches.end
    order = np.lexsort((matches.rule, rank))
    start, end, _ = matches = matches.where(order)
    chosen = np.ones(len(start), bool)
    chosen[1:] = start[1:] >= np.maximum.accumulate(end)[:-1]
    # That leaves in doubt only those that no certain choice covers, but some other match does.
    doubtful = np.flatnonzero(start >= np.maximum.accumulate(end * chosen))
    covered = 0
    for row, first, last in zip(
        doubtful.data, start[doubtful].data, end[doubtful].data, strict=True
    ):
        if first >= covered:
            chosen[row], covered = True, last
    return matches.where(chosen)
