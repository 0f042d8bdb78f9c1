"""Deterministic automata as arrays, and how to run two as one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from preprocessors.block import Integers


@dataclass(frozen=True, slots=True)
class Automaton:
    """State 0 is dead: it accepts nothing and leads nowhere else."""

    moves: Integers
    """The next state, by state and symbol."""
    verdicts: Integers
    """By state, the number of the rule that accepts there, or 0."""
    roots: Integers
    """The states to start from."""

    def union(self, other: Automaton) -> Automaton:
        """Return the automaton that runs both. Where both accept, this one's verdict stands."""
        width = len(other.moves)
        roots = self.roots * width + other.roots

        def successors(pairs: Integers) -> Integers:
            return self.moves[pairs // width] * width + other.moves[pairs % width]

        reached = np.zeros(len(self.moves) * width, bool)
        frontier = np.append(0, roots)
        while len(frontier):
            reached[frontier] = True
            following = successors(frontier)
            frontier = np.unique(following[~reached[following]])
        pairs = np.flatnonzero(reached)
        ours, theirs = self.verdicts[pairs // width], other.verdicts[pairs % width]
        moves = np.searchsorted(pairs, successors(pairs))
        return Automaton(moves, np.where(ours, ours, theirs), np.searchsorted(pairs, roots))

    def minimised(self) -> Automaton:
        """Return the equivalent automaton with the fewest states, the accepting ones last."""
        group, count = self.verdicts, 0
        while len(np.unique(group)) > count:
            count = len(np.unique(group))
            group = _number_rows(np.column_stack((group, group[self.moves])))
        _, examples = np.unique(group, return_index=True)
        examples = examples[np.argsort(self.verdicts[examples] > 0, kind="stable")]
        renamed = np.argsort(group[examples])[group]
        return Automaton(
            renamed[self.moves[examples]], self.verdicts[examples], renamed[self.roots]
        )


def _number_rows(rows: Integers) -> Integers:
    """Give equal rows equal numbers, counting from 0 in order of first appearance."""
    numbers: dict[bytes, int] = {}
    keys = map(np.ndarray.tobytes, rows.astype(np.int32))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
