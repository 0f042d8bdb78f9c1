"""Build the scanner's table from the patterns: `python -m preprocessors.rules.build`."""

import io
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import zstandard

from preprocessors.block import Integers
from preprocessors.rules.alphabet import Alphabet
from preprocessors.rules.automaton import Automaton
from preprocessors.rules.compiler import compile_pattern
from preprocessors.rules.patterns import RULES
from preprocessors.rules.patterns.common import FLAGS, Cue, Rule
from preprocessors.rules.symbols import REACH
from preprocessors.rules.table import table_file


def write_table(name: str, rules: Sequence[Rule | Cue], anchors: list[bytes], reach: int) -> None:
    """Build an extractor's table and save it in its package."""
    arrays = build_rule_arrays(rules) | build_unicode_arrays(alphabet_for(rules))
    arrays |= {"anchors": np.array(anchors, bytes), "reach": np.array(reach)}
    np.savez(archive := io.BytesIO(), allow_pickle=False, **_pack(arrays))
    # Not savez_compressed: inflating would be half of the time that loading takes.
    table_file(name).write_bytes(zstandard.compress(archive.getvalue(), 19))
    print(f"{table_file(name)}: {len(arrays['transitions']):,} states")


def alphabet_for(rules: Sequence[Rule | Cue]) -> Alphabet:
    return Alphabet("".join(rule.pattern + getattr(rule, "cue", "") for rule, _ in _flatten(rules)))


def build_rule_arrays(rules_and_cues: Sequence[Rule | Cue]) -> dict[str, Integers]:
    """Return the arrays that follow from the patterns. They are the same on any Python."""
    automata = _compile_rules(rules_and_cues)
    automaton = reduce(Automaton.union, automata).minimised()
    if len(automaton.transitions) > 2**16:
        raise ValueError("the table has too many states: simplify the pattern that you changed")
    flat = [Rule(None, ""), *(rule for rule, _ in _flatten(rules_and_cues))]  # 0 is no match
    rules = [rule if isinstance(rule, Rule) else Rule(None, rule.pattern) for rule in flat]
    transitions = automaton.transitions
    after_three_symbols = transitions[transitions[transitions[automaton.start_states[0]]]]
    return {
        "can_start": np.count_nonzero(after_three_symbols, axis=0).astype(bool),
        "transitions": automaton.transitions.astype(np.uint16),
        "accepting_rule": automaton.accepting_rule.astype(np.uint8),
        "start_states": automaton.start_states[:2].astype(np.uint16),
        "value_states": automaton.start_states[2:].astype(np.uint16),
        "labels": np.array([rule.label or "" for rule in rules]),
        "checksums": np.array([rule.checksum for rule in rules]),
        "cued": np.array([bool(rule.cue) for rule in rules]),
        "included": np.array([isinstance(rule, Cue) and rule.included for rule in flat]),
    }


def build_unicode_arrays(alphabet: Alphabet) -> dict[str, Integers]:
    """Return the arrays that follow from this Python's Unicode version."""
    folds = [alphabet.fold(chr(code)) for code in range(sys.maxunicode + 1)]
    return {
        "folds": np.array(folds, np.uint8),
        "unicode_version": np.array(unicodedata.unidata_version),
    }


def _flatten(rules: Sequence[Rule | Cue]) -> list[tuple[Rule | Cue, int]]:
    """Return all rules in order, each with the number of the `Cue` that it is a value of, or 0."""
    flat: list[tuple[Rule | Cue, int]] = []
    for rule in rules:
        flat.append((rule, 0))
        if isinstance(rule, Cue):
            flat += [(value, len(flat)) for value in rule.values]
    return flat


def _compile_rules(rules: Sequence[Rule | Cue]) -> Iterator[Automaton]:
    """Yield each rule's automaton.

    Its start states are the usual one, the one after a failed checksum, and then by rule number
    the one for a cue's value.
    """
    flat, alphabet = _flatten(rules), alphabet_for(rules)
    for number, (rule, cue) in enumerate(flat, start=1):
        if isinstance(rule, Cue):
            rule = Rule(None, rule.pattern)
        automaton = compile_pattern(f"(?:{rule.cue}\n)(?:{rule.pattern}\n)", FLAGS, alphabet)
        start_states = np.zeros(2 + 1 + len(flat), int)
        start_states[[2 + cue] if cue else [0] if rule.checksum else [0, 1]] = (
            automaton.start_states
        )
        yield Automaton(automaton.transitions, automaton.accepting_rule * number, start_states)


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
    write_table("rules", RULES, anchors=[], reach=REACH)
