"""Build the scanner's table from the patterns: `python -m preprocessors.rules.build`."""

import sys
import unicodedata
from functools import reduce

import numpy as np

from preprocessors.block import Integers
from preprocessors.rules.alphabet import SYMBOLS, fold_character
from preprocessors.rules.automaton import Automaton
from preprocessors.rules.compiler import compile_pattern
from preprocessors.rules.patterns import RULES
from preprocessors.rules.patterns.common import FLAGS, Rule
from preprocessors.rules.table import TABLE_FILE


def build_rule_arrays() -> dict[str, Integers]:
    """Return the arrays that follow from the patterns. They are the same on any Python."""
    automata = (_compile_rule(rule, number) for number, rule in enumerate(RULES, start=1))
    automaton = reduce(Automaton.union, automata).minimised()
    if len(automaton.transitions) > 2**16:
        raise ValueError("the table has too many states: simplify the pattern that you changed")
    rules = [Rule(None, ""), *RULES]  # rule 0 is no match
    transitions = automaton.transitions
    after_three_symbols = transitions[transitions[transitions[automaton.start_states[0]]]]
    return {
        "can_start": np.count_nonzero(after_three_symbols, axis=0).astype(bool),
        "transitions": automaton.transitions.astype(np.uint16),
        "accepting_rule": automaton.accepting_rule.astype(np.uint8),
        "start_states": automaton.start_states.astype(np.uint16),
        "labels": np.array([rule.label or "" for rule in rules]),
        "checksums": np.array([rule.checksum for rule in rules]),
        "cued": np.array([bool(rule.cue) for rule in rules]),
    }


def build_unicode_arrays() -> dict[str, Integers]:
    """Return the arrays that follow from this Python's Unicode version."""
    characters = map(chr, range(sys.maxunicode + 1))
    folds = [SYMBOLS.index(fold_character(character)) for character in characters]
    return {
        "folds": np.array(folds, np.uint8),
        "unicode_version": np.array(unicodedata.unidata_version),
    }


def _compile_rule(rule: Rule, number: int) -> Automaton:
    """Return a rule's automaton. Its second start state is used after a failed checksum."""
    automaton = compile_pattern(f"(?:{rule.cue}\n)(?:{rule.pattern}\n)", FLAGS)
    (start_state,) = automaton.start_states
    start_states = np.array([start_state, 0 if rule.checksum else start_state])
    return Automaton(automaton.transitions, automaton.accepting_rule * number, start_states)


def _pack(arrays: dict[str, Integers]) -> dict[str, Integers]:
    """Store large arrays as their distinct chunks, which are quicker to copy than to inflate."""
    packed = dict(arrays)
    for name in ("folds", "transitions"):
        array = packed.pop(name)
        size = max(size for size in range(1, 33) if array.shape[-1] % size == 0)
        chunks, order = np.unique(array.reshape(-1, size), axis=0, return_inverse=True)
        packed[f"{name}_chunks"] = chunks
        order = order.astype(np.min_scalar_type(len(chunks)))
        packed[f"{name}_order"] = order.reshape(*array.shape[:-1], -1)
    return packed


if __name__ == "__main__":
    arrays = build_rule_arrays() | build_unicode_arrays()
    np.savez_compressed(TABLE_FILE, allow_pickle=False, **_pack(arrays))
    print(f"{TABLE_FILE}: {len(arrays['transitions']):,} states")
