"""Build the scanner's table from the patterns: `python -m preprocessors.builtins.rules.build`."""

import sys
import unicodedata
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import zstandard

from preprocessors.block import Integers
from preprocessors.builtins.rules.automaton import Automaton
from preprocessors.builtins.rules.compiler import compile_pattern
from preprocessors.builtins.rules.patterns import RULES
from preprocessors.builtins.rules.patterns.common import FLAGS, Cue, Rule
from preprocessors.builtins.rules.symbols import REACH, anchor_places
from preprocessors.builtins.rules.table_file import FOLD_CHUNK, table_path
from preprocessors.helpers.alphabet import ROW_CHUNKS, Alphabet


def write_table(name: str, rules: Sequence[Rule | Cue], anchors: list[bytes], reach: int) -> None:
    """Build an extractor's table and save it in its package."""
    stored = build_automaton(rules) | build_folds(alphabet_for(rules))
    stored |= build_prefilter(anchors, reach)
    Path(table_path(name)).write_bytes(zstandard.compress(msgpack.packb(stored), 19))
    print(f"{table_path(name)}: {len(stored['accepting_rule']):,} states")


def alphabet_for(rules: Sequence[Rule | Cue]) -> Alphabet:
    return Alphabet("".join(rule.pattern + getattr(rule, "cue", "") for rule, _ in _flatten(rules)))


def build_automaton(rules_and_cues: Sequence[Rule | Cue]) -> dict[str, Any]:
    """Return the fields that follow from the patterns. They are the same on any Python."""
    automata = _compile_rules(rules_and_cues)
    automaton = reduce(Automaton.union, automata).minimised()
    if len(automaton.transitions) > 2**16:
        raise ValueError("the table has too many states: simplify the pattern that you changed")
    flat = [Rule(None, ""), *(rule for rule, _ in _flatten(rules_and_cues))]  # 0 is no match
    rules = [rule if isinstance(rule, Rule) else Rule(None, rule.pattern) for rule in flat]
    transitions = automaton.transitions
    after_three_symbols = transitions[transitions[transitions[automaton.start_states[0]]]]
    width = transitions.shape[1]
    return _in_chunks("transitions", transitions.astype("<u2"), width // ROW_CHUNKS) | {
        "width": width,
        "can_start": after_three_symbols.any(axis=0).tobytes(),
        "accepting_rule": automaton.accepting_rule.astype(np.uint8).tobytes(),
        "first_accepting": int(np.flatnonzero(automaton.accepting_rule)[0]),
        "start_states": automaton.start_states[:2].tolist(),
        "value_states": automaton.start_states[2:].tolist(),
        "labels": [rule.label or "" for rule in rules],
        "checksums": [rule.checksum for rule in rules],
        "cued": [bool(rule.cue) for rule in rules],
        "included": [isinstance(rule, Cue) and rule.included for rule in flat],
    }


def build_folds(alphabet: Alphabet) -> dict[str, Any]:
    """Return the fields that follow from this Python's Unicode version."""
    folds = np.array([alphabet.fold(chr(code)) for code in range(sys.maxunicode + 1)], np.uint8)
    return _in_chunks("folds", folds, FOLD_CHUNK) | {"unicode_version": unicodedata.unidata_version}


def build_prefilter(anchors: list[bytes], reach: int) -> dict[str, Any]:
    """Return the fields that say where matches may start. For the kernel, each place is a bit."""
    found = anchor_places(anchors)
    sizes, places = list(map(len, found)), np.array(list(chain(*found)), "<u8")
    if len(places) > 64:
        raise ValueError("the anchors have too many characters: shorten them")
    bits = places << np.arange(len(places), dtype="<u8")[:, None]
    lasts = [1 << end - 1 for end in accumulate(sizes)]
    return {
        "anchors": anchors,
        "reach": reach,
        "anchor_bits": bits.sum(axis=0, dtype="<u8").tobytes(),
        "anchor_firsts": 1 + 2 * sum(lasts[:-1]),
        "anchor_lasts": sum(lasts),
        "long_word_last": lasts[-1],
        "anchor_reach": reach + max(sizes[:-1]),
        "long_word_reach": reach + sizes[-1],
        "cue_reach": REACH,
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


def _in_chunks(name: str, array: Integers, size: int) -> dict[str, Any]:
    """Store a large array as its distinct chunks, which are a tenth of it."""
    chunks, order = np.unique(array.reshape(-1, size), axis=0, return_inverse=True)
    offsets = (order * size).astype("<u4")
    return {f"{name}_chunks": chunks.tobytes(), f"{name}_order": offsets.tobytes()}


if __name__ == "__main__":
    write_table("rules", RULES, anchors=[], reach=REACH)
