"""Walk the automaton from many starts at once, and note where each walker last accepted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.device import Array, to_host
from preprocessors.rules.table import CONTEXT, Table, shipped_table

STRIDES = (3, 4, 6, 8, 8, 16, 16, 16, 32)
"""How many steps all walkers take together before the dead are dropped."""

FEW = 24
"""So few walkers are quicker one at a time than as arrays."""

LEG = 64
"""Lone walkers compare notes at the multiples of this offset."""

# An acceptance is one integer, `when << STATE_BITS | state`, so that the latest is the greatest.
# While walkers step together it has 32 bits, which is why the strides add up to less than 128.
STATE_BITS = 24
STATE_MASK = (1 << STATE_BITS) - 1


class Matches(NamedTuple):
    """Offsets into the symbols, and the rule that matched there."""

    start: Integers
    end: Integers
    rule: Integers

    @classmethod
    def join(cls, parts: list[Matches]) -> Matches:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Integers) -> Matches:
        return Matches(self.start.take(rows), self.end.take(rows), self.rule.take(rows))


def walk(symbols: Array, starts: Array, root: int, table: Table, lone: LoneWalker) -> Matches:
    """Return the longest match at each start that has one, as host arrays."""
    xp = table.xp
    latest = xp.zeros(len(starts), xp.int64)
    walkers = xp.arange(len(starts))
    origins = starts - CONTEXT
    states = xp.full(len(starts), root, xp.int32)
    for step in range(2 * CONTEXT):  # too early for any to accept
        states = table.moves.take(states + symbols[step:].take(origins))
    taken = 2 * CONTEXT
    for stride in STRIDES:
        if len(walkers) <= FEW:
            break
        trail = xp.empty((stride, len(walkers)), xp.int32)
        for step in range(stride):
            states = trail[step] = table.moves.take(states + symbols[taken + step :].take(origins))
        accepting = trail >= table.first_accepting
        trail += xp.arange(taken + 1, taken + stride + 1, dtype=xp.int32)[:, None] << STATE_BITS
        trail *= accepting
        last = trail.max(axis=0)
        accepted = xp.flatnonzero(last != 0)
        latest[walkers.take(accepted)] = last.take(accepted)
        taken += stride
        alive = xp.flatnonzero(states != 0)
        walkers, origins, states = walkers.take(alive), origins.take(alive), states.take(alive)

    if len(walkers):
        places = to_host(xp.stack((origins, states))).T.tolist()
        later = xp.asarray(np.array([lone.finish(o, o + taken, state) for o, state in places]))
        latest[walkers] = xp.maximum(latest.take(walkers), later)

    matched = xp.flatnonzero(latest != 0)
    starts, latest = starts.take(matched), latest.take(matched)
    ends = starts + (latest >> STATE_BITS) - 2 * CONTEXT
    rules = table.verdicts.take((latest & STATE_MASK) // table.width)
    return Matches(*to_host(xp.stack((starts, ends, rules)).astype(xp.int32)))


class LoneWalker:
    """Finishes long walks one by one, in time that is linear in the text however many there are.

    Two walkers in the same state at the same offset have the same future. So no leg is walked
    twice from the same state, even when every word of a huge line starts a walk to its end.
    """

    def __init__(self, symbols: NDArray[np.uint8]) -> None:
        table = shipped_table(np)
        self.symbols = symbols
        self.moves = table.moves.data
        self.first_accepting = table.first_accepting
        self.futures: dict[int, int] = {}

    def finish(self, origin: int, offset: int, state: int) -> int:
        """Return the last acceptance still to come, counted from `origin`, or 0."""
        state, first = self._walk_leg(offset, state)
        passed = []
        last = 0
        while state:
            offset += LEG - offset % LEG
            place = offset << STATE_BITS | state
            if place in self.futures:
                last = self.futures[place] or last
                break
            passed.append(place)
            state, accepted = self._walk_leg(offset, state)
            last = accepted or last
        for place in passed:
            self.futures[place] = last if last >> STATE_BITS > place >> STATE_BITS else 0
        return max(0, (last or first) - (origin << STATE_BITS))

    def _walk_leg(self, offset: int, state: int) -> tuple[int, int]:
        """Return the state at the next multiple of `LEG`, and the last acceptance on the way."""
        moves, first_accepting = self.moves, self.first_accepting
        accepted_at = accepted = 0
        for symbol in self.symbols.data[offset : offset + LEG - offset % LEG]:
            state = moves[state + symbol]
            offset += 1
            if state >= first_accepting:
                accepted_at, accepted = offset, state
            elif not state:
                break
        return state, accepted_at << STATE_BITS | accepted
