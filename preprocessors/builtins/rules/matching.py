"""The matcher: it runs the automaton from many starts at once, with a cursor for each.

A *configuration* is an offset and the state there, packed as `offset << STATE_BITS | state`. So the
later of two accepting configurations is the greater, and 0 means none.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.builtins.rules.table import RuleTable
from preprocessors.builtins.rules.table_file import CONTEXT
from preprocessors.device import Array, to_host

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

    def take(self, rows: Integers | NDArray[np.bool_]) -> Matches:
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
    scalar: ScalarMatcher,
) -> Matches:
    """Return the longest match at each start that has one, as host arrays."""
    xp = table.xp
    accepted = xp.zeros(len(starts), xp.int64)
    cursors = alive = xp.arange(len(starts))
    offsets = starts - CONTEXT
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

    def __init__(self, symbols: NDArray[np.uint8], table: RuleTable) -> None:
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
