"""From UTF-8 to entities: fold, walk from every likely start, check, and settle overlaps."""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.device import Array, ArrayModule, to_host
from preprocessors.rules import LABELS
from preprocessors.rules.checksums import CHECKSUMS
from preprocessors.rules.symbols import MARGIN, REACH, find_starts, fold
from preprocessors.rules.table import Table, shipped_table
from preprocessors.rules.walk import LoneWalker, Matches, walk

# How many symbols are sifted at a time, and how many walkers step together. Both bound memory.
# A CPU is fastest on what fits its cache, a GPU on as much as possible.
CPU_SIZES = (3 << 19, 1 << 17)
GPU_SIZES = (1 << 26, 1 << 22)


def scan(
    data: bytes, labels: Collection[str], xp: ArrayModule
) -> tuple[Integers, Integers, Integers]:
    """Return the entities in order: starts and ends in code points, and indices into `LABELS`."""
    table = shipped_table(xp)
    symbols = fold(data, table)
    lone = LoneWalker(to_host(symbols))
    batches = [
        walk(symbols, starts, table.root, table, lone) for starts in _batches(symbols, table)
    ]
    matches = _in_order(_verify(Matches.join(batches), lone))
    start, end, rule = _without_overlaps(_shorten_numbers(matches))
    label_by_rule = [LABELS.index(name) if name in labels else -1 for name in table.labels]
    label = np.array(label_by_rule, np.int8).take(rule)
    wanted = np.flatnonzero(label >= 0)
    return start.take(wanted) - MARGIN, end.take(wanted) - MARGIN, label.take(wanted)


def _batches(symbols: Array, table: Table) -> Iterator[Array]:
    """Yield all likely starts in order, in at least one batch."""
    window, batch = CPU_SIZES if table.xp is np else GPU_SIZES
    stop = len(symbols) - MARGIN
    for begin in range(MARGIN, stop, window):
        starts = find_starts(symbols, begin, min(begin + window, stop), table)
        for first in range(0, len(starts) or 1, batch):
            yield starts[first : first + batch]


def _verify(matches: Matches, lone: LoneWalker) -> Matches:
    """Drop the cues, and replace what fails its checksum with the best match that needs none."""
    table, symbols = shipped_table(np), lone.symbols
    trimmed = _drop_cues(matches, symbols)
    failed = np.zeros(len(matches.rule), bool)
    for name, passes in CHECKSUMS.items():
        rows = np.flatnonzero((table.checksums == name).take(matches.rule))
        if len(rows):
            failed[rows] = ~passes(_spell(trimmed.take(rows), symbols))
    if not failed.any():
        return trimmed
    starts = matches.start[failed].astype(np.intp)
    others = walk(symbols, starts, table.root_without_checksums, table, lone)
    return Matches.join([trimmed.take(np.flatnonzero(~failed)), _drop_cues(others, symbols)])


def _drop_cues(matches: Matches, symbols: NDArray[np.uint8]) -> Matches:
    """Move the start of each match that has a cue to its first digit or `@`."""
    rows = np.flatnonzero(shipped_table(np).cued.take(matches.rule))
    start = matches.start.copy()
    heads = symbols.take(start[rows, None] + np.arange(REACH + 1))
    start[rows] += ((heads - ord("0") < 10) | (heads == ord("@"))).argmax(axis=1)
    return matches._replace(start=start)


def _spell(matches: Matches, symbols: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the symbols of each match as a column, padded with spaces."""
    lengths = matches.end - matches.start
    places = np.arange(lengths.max())[:, None]
    return np.where(places < lengths, symbols.take(matches.start + places), ord(" "))


def _in_order(matches: Matches) -> Matches:
    """Sort by start, then the longest first, then by rule."""
    # Only a match that had a cue shares its start with another, so great lengths need not differ.
    length = np.minimum(matches.end - matches.start, 1 << 20)
    rank = (matches.start.astype(np.int64) << 32) + (matches.rule - (length << 8))
    return matches.take(rank.argsort(kind="stable"))  # quick, as they are nearly sorted


def _shorten_numbers(matches: Matches) -> Matches:
    """End a NUMBER before any other entity that it runs into, as 7,202 does in 7,202-555-0142."""
    start, end, rule = matches
    is_number = np.array([label == "NUMBER" for label in shipped_table(np).labels]).take(rule)
    others = np.flatnonzero(~is_number)
    numbers = np.flatnonzero(is_number[: others.max(initial=0)])
    following = others.take(numbers - np.arange(len(numbers)))
    overrun = (start[following] < end[numbers]) & (end[numbers] < end[following])
    end = end.copy()
    end[numbers[overrun]] = start[following[overrun]] - 1  # less the separator, or the lone sign
    return matches._replace(end=end)


def _without_overlaps(matches: Matches) -> Matches:
    """Choose as a reader going left to right would, who skips what the last choice covers."""
    start, end, _ = matches
    chosen = np.ones(len(start), bool)
    chosen[1:] = start[1:] >= np.maximum.accumulate(end)[:-1]
    # That leaves in doubt the few that no certain choice covers, but some other match does.
    doubtful = np.flatnonzero(start >= np.maximum.accumulate(end * chosen))
    covered = 0
    for row in doubtful:
        if start[row] >= covered:
            chosen[row], covered = True, end[row]
    return matches.take(np.flatnonzero(chosen & (start < end)))
