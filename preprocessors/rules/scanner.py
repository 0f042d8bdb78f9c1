"""From UTF-8 to entities: fold, decode, walk from likely starts, check, and settle overlaps."""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.device import Array, ArrayModule
from preprocessors.rules import LABELS
from preprocessors.rules.alphabet import INVISIBLE, SYMBOLS
from preprocessors.rules.checksums import CHECKSUMS
from preprocessors.rules.escapes import DecodedText, decode_escapes
from preprocessors.rules.symbols import CELL, MARGIN, REACH, find_starts, fold
from preprocessors.rules.table import Table, shipped_table
from preprocessors.rules.walk import LoneWalker, Matches, walk

# How many symbols are sifted at a time, and how many walkers step together. Both bound memory.
# A CPU is fastest on what fits its cache, a GPU on as much as possible.
CPU_SIZES = (3 << 19, 1 << 17)
GPU_SIZES = (1 << 26, 1 << 22)

INSIDE_URLS = ("EMAIL", "PHONE", "IP", "CREDIT_CARD", "IBAN")
"""The labels that are found inside a URL too, when URL is not chosen."""


def scan(
    data: bytes, labels: Collection[str], xp: ArrayModule
) -> tuple[Integers, Integers, Integers]:
    """Return the entities in order: starts and ends in code points, and indices into `LABELS`."""
    table = shipped_table(xp)
    symbols = fold(data, table)
    text = decode_escapes(symbols)
    matches = _in_order(_find_matches(text, symbols, table))
    entities = _without_overlaps(_shorten_numbers(matches))
    if "URL" not in labels:
        entities = _look_inside_urls(entities, matches, labels)
    start, end, rule = entities.take(_rows_labelled(entities, labels))
    label_by_rule = np.array([LABELS.index(name) if name else -1 for name in table.labels], np.int8)
    start, end = text.original_offsets(start), text.original_offsets(end)
    return start - MARGIN, end - MARGIN, label_by_rule.take(rule)


def _find_matches(text: DecodedText, written: Array, table: Table) -> Matches:
    """Return the best match at every start that has one. `written` is the text before decoding.

    An invisible symbol may stand inside an entity, or between an entity and a word. So the lines
    that have one are read twice: as they are, and in a copy without it, which follows the text.
    """
    on_host, percent_escapes, size = text.symbols, text.percent_escapes, len(text.symbols)
    copied = _offsets_to_read_again(on_host)
    if len(copied):
        on_host = np.append(on_host, on_host.take(copied))
        copied_escapes = size + np.flatnonzero(np.isin(copied, percent_escapes))
        percent_escapes = np.append(percent_escapes, copied_escapes)
    symbols = table.xp.asarray(on_host) if len(copied) or len(text.escapes) else written
    lone = LoneWalker(on_host)
    batches = [
        walk(symbols, starts, table.root, table, lone) for starts in _batches(symbols, table)
    ]
    matches = _extend_urls(_verify(Matches.join(batches), lone), on_host, percent_escapes)
    if not len(copied):
        return matches
    start, end, rule = matches.take(np.flatnonzero(matches.start >= size))
    from_copy = Matches(copied.take(start - size), copied.take(end - size - 1) + 1, rule)
    return Matches.join([from_copy, matches.take(np.flatnonzero(matches.start < size))])


def _offsets_to_read_again(symbols: NDArray[np.uint8]) -> Integers:
    """Return the offsets of the visible symbols of each line that also has an invisible one."""
    text, invisible = symbols.tobytes(), SYMBOLS.index(INVISIBLE)
    lines, end = [], 0
    while (found := text.find(invisible, end)) >= 0:
        end = text.find(b"\n", found)
        lines.append(np.arange(text.rfind(b"\n", 0, found), end, dtype=np.int32))
    if not lines:
        return np.zeros(0, np.int32)
    offsets = np.concatenate(lines)
    offsets = offsets[symbols.take(offsets) != invisible]
    return np.pad(offsets, (0, MARGIN + -len(offsets) % CELL))  # offset 0 is a margin's newline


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


def _extend_urls(
    matches: Matches, symbols: NDArray[np.uint8], percent_escapes: Integers
) -> Matches:
    """Let each URL go on past its percent escapes: a space ends a URL, but %20 does not."""
    if not len(percent_escapes):
        return matches
    table, encoded = shipped_table(np), symbols.copy()
    encoded[percent_escapes] = ord("%")
    rows = _rows_labelled(matches, ["URL"])
    # Most URLs end at a real space, or one comes before any escape, and need no second walk.
    spaces = encoded.take(matches.end[rows, None] + np.arange(REACH)) <= ord(" ")
    limit = np.where(spaces.any(axis=1), matches.end[rows] + spaces.argmax(axis=1), len(symbols))
    first, last = np.searchsorted(percent_escapes, [matches.start[rows], limit])
    rows = rows[(first < last) & ~spaces[:, 0]]
    if not len(rows):
        return matches
    rows = rows[matches.start[rows].argsort()]
    starts = matches.start[rows].astype(np.intp)
    again = walk(encoded, starts, table.root, table, LoneWalker(encoded))
    again = again.take(_rows_labelled(again, ["URL"]))
    rows = rows[np.searchsorted(starts, again.start)]
    end = matches.end.copy()
    end[rows] = np.maximum(end[rows], again.end)
    return matches._replace(end=end)


def _look_inside_urls(entities: Matches, matches: Matches, labels: Collection[str]) -> Matches:
    """Return the chosen entities, and those of the chosen `INSIDE_URLS` that start in a URL."""
    urls = entities.take(_rows_labelled(entities, ["URL"]))
    inner = matches.take(_rows_labelled(matches, [*INSIDE_URLS, ""]))  # look-alikes have no label
    url_end = np.append(0, urls.end).take(np.searchsorted(urls.start, inner.start, side="right"))
    inner = _without_overlaps(inner.take(np.flatnonzero(inner.start < url_end)))
    both = Matches.join([entities, inner])
    return _without_overlaps(_in_order(both.take(_rows_labelled(both, labels))))


def _rows_labelled(matches: Matches, labels: Collection[str]) -> Integers:
    by_rule = np.array([label in labels for label in shipped_table(np).labels])
    return np.flatnonzero(by_rule.take(matches.rule))


def _in_order(matches: Matches) -> Matches:
    """Sort by start, then the longest first, then by rule."""
    # Great lengths need not differ: they tie only in a line read twice, where the longer is first.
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
