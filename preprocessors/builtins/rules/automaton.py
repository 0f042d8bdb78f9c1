"""Deterministic finite automata as arrays, with union and minimisation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from preprocessors.block import Integers


@dataclass(frozen=True, slots=True)
class Automaton:
    """A deterministic finite automaton. State 0 is dead: it never accepts and is never left."""

    transitions: Integers
    """The next state, by state and symbol."""
    accepting_rule: Integers
    """By state, the number of the rule that accepts there, or 0."""
    start_states: Integers
    """The states to start from."""

    def union(self, other: Automaton) -> Automaton:
        """Return the automaton that runs both. Where both accept, this one's rule wins."""
        width = len(other.transitions)
        start_states = self.start_states * width + other.start_states

        def successors(pairs: Integers) -> Integers:
            return self.transitions[pairs // width] * width + other.transitions[pairs % width]

        reached = np.zeros(len(self.transitions) * width, bool)
        frontier = np.append([0], start_states)
        while len(frontier):
            reached[frontier] = True
            following = successors(frontier)
            frontier = np.unique(following[~reached[following]])
        pairs = np.flatnonzero(reached)
        ours, theirs = self.accepting_rule[pairs // width], other.accepting_rule[pairs % width]
        transitions = np.searchsorted(pairs, successors(pairs))
        return Automaton(
            transitions, np.where(ours, ours, theirs), np.searchsorted(pairs, start_states)
        )

    def minimised(self) -> Automaton:
        """Return the equivalent automaton with the fewest states, the accepting ones last."""
        group, count = self.accepting_rule, 0
        while len(np.unique(group)) > count:
            count = len(np.unique(group))
            group = _number_rows(np.column_stack((group, group[self.transitions])))
        _, examples = np.unique(group, return_index=True)
        examples = examples[np.argsort(self.accepting_rule[examples] > 0, kind="stable")]
        renamed = np.argsort(group[examples])[group]
        return Automaton(
            renamed[self.transitions[examples]],
            self.accepting_rule[examples],
            renamed[self.start_states],
        )


def _number_rows(rows: Integers) -> Integers:
    """Give equal rows equal numbers, counting from 0 in order of first appearance."""
    numbers: dict[bytes, int] = {}
    keys = map(np.ndarray.tobytes, rows.astype(np.int32))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
