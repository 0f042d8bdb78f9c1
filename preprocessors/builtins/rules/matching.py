"""Matching on numpy or CuPy: the table, text folded to symbols, and the automaton's cursors.

A *configuration* is an offset and the state there, packed as `offset << STATE_BITS | state`. So the
later of two accepting configurations is the greater, and 0 means none.
"""

from __future__ import annotations

import string
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import chain
from operator import iand, ior
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers, Mask
from preprocessors.builtins.rules.kernel_scanner import (
    CONTEXT,
    FOLD_CHUNK,
    find_escapes,
    read_table,
)
from preprocessors.device import Array, ArrayModule, to_host
from preprocessors.helpers.alphabet import FRACTION, ROW_CHUNKS, SYMBOLS
from preprocessors.helpers.arrays import decode_at

Symbols = NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class RuleTable:
    """The automaton and the fold, ready to run. `Array` fields are on the device of `xp`."""

    name: str
    """The extractor that the table belongs to."""
    xp: ArrayModule
    folds: Array
    """By code point, its symbol. ASCII stands for itself."""
    width: int
    """The number of symbols."""
    transitions: Array
    """At `state + symbol`, the next state's row. A state is its row times `width`; 0 is dead."""
    can_start: Array
    """At `previous * width + symbol`, whether a match can start at that symbol."""
    start_state: int
    start_state_without_checksums: int
    first_accepting: int
    """The states from this one on accept."""
    accepting_rule: Array
    """At `state // width`, the rule that accepts there. Rules count from 1."""
    labels: list[str]
    """By rule number, as are the next four."""
    checksums: NDArray[np.str_]
    cued: Mask
    value_states: Integers
    """For a `Cue`, the state that its value is matched from. 0 for other rules."""
    included: Mask
    anchors: list[bytes]
    """What the prefilter looks for besides `is_anchor`, in any case. `?` is any symbol."""
    reach: int
    """Within this many symbols of its start, every match has either an anchor or no space."""

    @property
    def host(self) -> RuleTable:
        """The same table in numpy arrays."""
        return self if self.xp is np else shipped_table(self.name, np)


@cache
def shipped_table(name: str, xp: ArrayModule) -> RuleTable:
    """Return an extractor's table, read once and uploaded once."""
    if xp is not np:
        host = shipped_table(name, np)
        fields = ("folds", "transitions", "can_start", "accepting_rule")
        return replace(host, xp=xp, **{field: xp.asarray(getattr(host, field)) for field in fields})
    stored = read_table(name)

    def joined(array: str, dtype: str, size: int) -> Array:
        chunks = np.frombuffer(stored[f"{array}_chunks"], dtype).reshape(-1, size)
        return chunks.take(np.frombuffer(stored[f"{array}_order"], "<u4") // size, axis=0).ravel()

    width = stored["width"]
    start_state, start_state_without_checksums = stored["start_states"]
    return RuleTable(
        name=name,
        xp=np,
        folds=joined("folds", "u1", FOLD_CHUNK),
        width=width,
        transitions=joined("transitions", "<u2", width // ROW_CHUNKS),
        can_start=np.frombuffer(stored["can_start"], bool),
        start_state=start_state * width,
        start_state_without_checksums=start_state_without_checksums * width,
        first_accepting=stored["first_accepting"] * width,
        accepting_rule=np.frombuffer(stored["accepting_rule"], np.uint8),
        labels=stored["labels"],
        checksums=np.array(stored["checksums"]),
        cued=np.array(stored["cued"]),
        value_states=np.array(stored["value_states"], np.int32) * width,
        included=np.array(stored["included"]),
        anchors=stored["anchors"],
        reach=stored["reach"],
    )


CELL = 8
"""Symbols are filtered this many at a time, as one 64-bit word."""

REACH = 4 * CELL
"""The `RuleTable.reach` of `rules`."""

MARGIN = 8 * CELL
"""The newlines on both sides of the symbols, which make bounds checks unnecessary."""


def fold(data: bytes, table: RuleTable) -> Array:
    """Return the symbols of UTF-8 text between margins, in a whole number of cells."""
    xp = table.xp
    symbols = xp.full(MARGIN + len(data) + MARGIN + CELL, ord("\n"), xp.uint8)
    symbols[MARGIN : MARGIN + len(data)] = xp.asarray(np.frombuffer(data, np.uint8))
    leads = xp.flatnonzero(symbols >= 0xC0)
    if len(leads):
        begins_code_point = symbols.view(xp.int8) >= -0x40
        symbols[leads] = table.folds.take(decode_at(symbols, leads, xp))
        symbols = symbols[begins_code_point]
    return symbols[: len(symbols) // CELL * CELL]


def is_anchor(symbol: Array, following: Array) -> Array:
    """Tell which symbols are rare in prose and typical of entities: 7, @, #, the dot of a.b."""
    joins = ((symbol == ord(".")) | (symbol == ord(":"))) & (following > ord("."))
    signs = (symbol == ord("@")) | (symbol == ord("#")) | (symbol == SYMBOLS.index(FRACTION))
    return (symbol - ord("0") < 10) | signs | joins


def _starts_any(anchors: list[bytes], symbols: Array) -> Array:
    """Tell where one of the anchors starts, for all but the last cell of the symbols."""
    lower = symbols | 0x20  # which also confuses some signs, and so only lets more through

    def starts(anchor: bytes) -> Array:
        known = [(place, symbol) for place, symbol in enumerate(anchor) if symbol != ord("?")]
        return reduce(iand, (lower[i : i - CELL] == symbol | 0x20 for i, symbol in known))

    return reduce(ior, map(starts, anchors))


def find_starts(symbols: Array, begin: int, end: int, table: RuleTable) -> Array:
    """Return, in order, every offset from `begin` to `end` where a match starts, and some more.

    Most prose is far from any anchor, and is dismissed here with a few passes of byte comparisons.
    """
    xp = table.xp
    stop = end + table.reach + CELL
    window = symbols[begin:stop]
    anchors = is_anchor(window, symbols[begin + 1 : stop + 1])
    if table.anchors:
        anchors |= _starts_any(table.anchors, symbols[begin : stop + CELL])
    anchored = anchors.view(xp.uint64) != 0
    unbroken = (window <= ord(" ")).view(xp.uint64) == 0
    candidate = anchored[:-1] | (unbroken[:-1] & unbroken[1:])
    count = (end - begin) // CELL
    near = candidate[:count].copy()
    for distance in range(1, table.reach // CELL + 1):
        near |= candidate[distance : distance + count]
    cells = xp.flatnonzero(near)

    previous = symbols[begin - 1 : end - 1].reshape(-1, CELL).take(cells, axis=0)
    current = symbols[begin:end].reshape(-1, CELL).take(cells, axis=0)
    pairs = previous.astype(xp.uint16) * table.width + current
    opening = xp.flatnonzero(table.can_start.take(pairs))
    return begin + cells.take(opening // CELL) * CELL + (opening & (CELL - 1))


_HEX_DIGITS = np.array([int(c, 16) if c in string.hexdigits else -1 for c in map(chr, range(256))])


@dataclass(frozen=True, slots=True)
class DecodedText:
    """Symbols in which each escape has become one symbol. All arrays are on the host."""

    symbols: Symbols
    written: Symbols
    """The symbols before decoding."""
    escapes: Integers
    """The offsets of the symbols that were escapes."""
    percent_escapes: Integers
    """The offsets of those that were percent escapes."""
    removed: Integers
    """At `n`, how much shorter the first `n` escapes have made the text."""

    def original_offsets(self, offsets: Integers) -> Integers:
        """Turn offsets into `symbols` into offsets into the text as it was written."""
        return offsets + self.removed.take(np.searchsorted(self.escapes, offsets))


def decode_escapes(symbols: Array, table: RuleTable) -> DecodedText:
    """Return folded text with its escapes decoded, still in a whole number of cells."""
    written, starts = to_host(symbols), to_host(_likely_escapes(symbols))
    folds = table.host.folds
    sizes, values = _decode_json_escapes(written, starts, folds)
    others = chain.from_iterable(find_escapes(written.data, starts[sizes == 0].data))
    found, found_sizes, codes = np.fromiter(others, np.int64).reshape(-1, 3).T
    rows = np.searchsorted(starts, found)
    sizes[rows], values[rows] = found_sizes, folds.take(codes)
    starts, values, extra = starts[sizes > 0], values[sizes > 0], sizes[sizes > 0] - 1
    removed = np.append([0], np.cumsum(extra))
    escapes, decoded = starts - removed[:-1], written
    if len(escapes):
        decoded = np.delete(written, np.repeat(escapes + 1, extra) + np.arange(removed[-1]))
        decoded = np.pad(decoded, (0, -len(decoded) % CELL), constant_values=ord("\n"))
        decoded[escapes] = values
    return DecodedText(decoded, written, escapes, escapes[written[starts] == ord("%")], removed)


def _decode_json_escapes(
    written: Symbols, starts: Integers, folds: Symbols
) -> tuple[Integers, Symbols]:
    """Return the size and symbol of each \\uXXXX, and size 0 at other starts.

    This is a fast path for `ESCAPE`: JSON may have such an escape for every letter.
    """
    found = (written[starts] == ord("\\")) & (written[starts + 1] == ord("u"))
    found &= written[starts - 1] != ord("\\")
    codes = np.zeros(len(starts), np.int32)
    for place in range(2, 6):
        codes = codes << 4 | _HEX_DIGITS.take(written[place:].take(starts))
    found &= codes >= ord(" ")  # not a bad digit, which is negative, or a control character
    return found * 6, folds.take(codes * found)


def _likely_escapes(symbols: Array) -> Array:
    """Return the offsets where `ESCAPE` could match. Searching with it would double a scan."""
    found = symbols < 0x1C  # control characters,
    found &= symbols - ord("\t") > ord("\r") - ord("\t")  # but no tab or line break
    for sign in b"%&\\\x7f":
        found |= symbols == sign
    return found.nonzero()[0]


STATE_BITS = 24
STATE_MASK = (1 << STATE_BITS) - 1

SEGMENT = 32
"""Long matches are memoised at offsets that are multiples of this."""

STRIDES = (3, 4, 6, 8, 8, 16, 16, SEGMENT, SEGMENT, SEGMENT, SEGMENT, SEGMENT)
"""How many steps all cursors take together before the dead ones are dropped."""

SCALAR_CURSORS = 24
"""Up to this many cursors are faster one at a time than as arrays."""


class Matches(NamedTuple):
    """Matches as columns: start and end offsets into the symbols, and the rule's number."""

    start: Integers
    end: Integers
    rule: Integers

    @classmethod
    def join(cls, parts: list[Matches]) -> Matches:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Integers | Mask) -> Matches:
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows  # faster than masking each
        return Matches(self.start.take(rows), self.end.take(rows), self.rule.take(rows))

    def covering(self, offsets: Integers) -> Integers:
        """Return the row that covers each offset, or -1. The rows must be sorted and disjoint."""
        rows = np.searchsorted(self.start, offsets, side="right") - 1
        return np.where(offsets < np.append(self.end, [0])[rows], rows, -1)


def match_at(
    symbols: Array,
    starts: Array,
    start_state: int | Integers,
    table: RuleTable,
    scalar: ScalarMatcher | None = None,
) -> Matches:
    """Return the longest match at each start that has one, as host arrays.

    The batches of one text share a `scalar`, which has the symbols on the host.
    """
    xp, scalar = table.xp, scalar or ScalarMatcher(symbols, table)
    accepted = xp.zeros(len(starts), xp.int64)
    cursors = alive = xp.arange(len(starts))
    offsets = starts.astype(xp.int64) - CONTEXT
    start_states = xp.full(len(starts), start_state, xp.int32)
    history = _step(symbols, offsets, start_states, 2 * CONTEXT, table)  # none accepts yet
    offsets += len(history)
    for stride in STRIDES:
        if len(cursors) <= SCALAR_CURSORS:
            break
        history = _step(symbols, offsets, history[-1].take(alive), stride, table)
        last = _last_acceptances(history, table)
        rows = xp.flatnonzero(last != 0)
        accepted[cursors.take(rows)] = (offsets.take(rows) << STATE_BITS) + last.take(rows)
        alive = xp.flatnonzero(history[-1] != 0)
        cursors, offsets = cursors.take(alive), offsets.take(alive) + stride

    if len(cursors):
        # Go back to the start of the segment, where cursors that have converged are equal.
        back = xp.minimum(offsets % SEGMENT, len(history) - 1)
        configs = (offsets - back) << STATE_BITS | history[len(history) - 1 - back, alive]
        later = xp.asarray(scalar.finish_all(to_host(configs)))
        accepted[cursors] = xp.maximum(accepted.take(cursors), later)

    rows = xp.flatnonzero(accepted != 0)
    accepted = accepted.take(rows)
    ends = (accepted >> STATE_BITS) - CONTEXT
    rules = table.accepting_rule.take((accepted & STATE_MASK) // table.width)
    return Matches(*to_host(xp.stack((starts.take(rows), ends, rules)).astype(xp.int32)))


def _step(symbols: Array, offsets: Array, states: Array, steps: int, table: RuleTable) -> Array:
    """Advance all cursors. Return their states: a row for each step, a column for each cursor."""
    history = table.xp.empty((steps, len(offsets)), table.xp.int32)
    # No index is out of range. Told to clip, numpy is quicker.
    mode = {"mode": "clip"} if table.xp is np else {}  # CuPy has no modes
    for step in range(steps):
        read = symbols[step:].take(offsets, **mode)
        history[step] = table.transitions.take(states + read, **mode)
        states = history[step]
        states *= table.width
    return history


def _last_acceptances(history: Array, table: RuleTable) -> Array:
    """Return each cursor's last accepting configuration, with offsets into `history`."""
    xp = table.xp
    configs = history + (xp.arange(1, len(history) + 1, dtype=xp.int32)[:, None] << STATE_BITS)
    configs *= history >= table.first_accepting
    return configs.max(axis=0)


class ScalarMatcher:
    """A matcher that finishes long matches one at a time, in plain Python.

    Cursors with the same configuration have the same result, so it is memoised for each segment.
    That keeps time linear even if every word of a huge line starts a match that runs to its end.
    """

    def __init__(self, symbols: Symbols, table: RuleTable) -> None:
        self.symbols = symbols
        self.transitions = table.host.transitions.data
        self.width = table.width
        self.first_accepting = table.first_accepting
        self.memo: dict[int, int] = {}

    def finish_all(self, configs: Integers) -> Integers:
        """Return the last accepting configuration that follows each of these."""
        distinct, which = np.unique(configs, return_inverse=True)
        return np.array([self._finish(config) for config in distinct.tolist()], np.int64)[which]

    def _finish(self, config: int) -> int:
        visited = []
        last = 0
        while config & STATE_MASK and config not in self.memo:
            visited.append(config)
            config, accepted = self._run_segment(config)
            last = accepted or last
        last = self.memo.get(config) or last
        for config in visited:
            self.memo[config] = last if last >> STATE_BITS > config >> STATE_BITS else 0
        return last

    def _run_segment(self, config: int) -> tuple[int, int]:
        """Return the configuration at the segment's end, and the last accepting one before it."""
        transitions, width, first_accepting = self.transitions, self.width, self.first_accepting
        offset, state = config >> STATE_BITS, config & STATE_MASK
        accepted_offset = accepted_state = 0
        for symbol in self.symbols.data[offset : offset + SEGMENT - offset % SEGMENT]:
            state = transitions[state + symbol] * width
            offset += 1
            if state >= first_accepting:
                accepted_offset, accepted_state = offset, state
            elif not state:
                break
        return offset << STATE_BITS | state, accepted_offset << STATE_BITS | accepted_state
