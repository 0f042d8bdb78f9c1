"""Compile patterns into the scanner's table: `python -m preprocessors.builtins.rules.build`.

Each pattern becomes an automaton that matches exactly as `re` does, and the table is their union.
An automaton reads `CONTEXT` symbols before the match and as many after it, which is how far a
pattern may look behind its start and ahead of its end.
"""

from __future__ import annotations

import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from itertools import accumulate, chain
from pathlib import Path
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, Literal

import msgpack
import numpy as np
import zstandard

from preprocessors.block import Integers, Mask
from preprocessors.builtins.rules.kernel_scanner import CONTEXT, FOLD_CHUNK, table_path
from preprocessors.builtins.rules.matching import CELL, REACH, is_anchor
from preprocessors.builtins.rules.patterns import RULES
from preprocessors.builtins.rules.patterns.common import FLAGS, Cue, Rule
from preprocessors.helpers.alphabet import ROW_CHUNKS, SYMBOLS, Alphabet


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


@dataclass(eq=False, slots=True)
class Node:
    """A node of a pattern's NFA. `then` lists its successors, the preferred one first."""

    kind: Literal["read", "choose", "not before", "after", "not after", "end"]
    then: list[Node] = field(default_factory=list)
    symbols: frozenset[int] = frozenset()
    look: Node | None = None
    """Where a lookahead's pattern starts, or where a lookbehind's ends."""


Thread = tuple[Node, frozenset[Node]]
"""One way through the pattern, and the negative lookaheads that may yet rule it out."""

State = tuple[tuple[Thread, ...], frozenset[Node]]
"""The threads in `re`'s order of preference, and how far each lookbehind has got."""


def compile_pattern(pattern: str, flags: re.RegexFlag, alphabet: Alphabet) -> Automaton:
    """Return the smallest automaton whose last accepting state marks the end of `re`'s match."""
    uncommented = re.sub(r"(?<!\\)#.*", "", pattern)
    if unknown := {c for c in set(uncommented) - set(SYMBOLS) if alphabet.fold(c) < len(SYMBOLS)}:
        raise ValueError(f"{sorted(unknown)} cannot match: add them to alphabet.SYMBOLS")
    graph = Graph(pattern, flags, alphabet)
    # Symbols that are in the same sets act alike, so they share a column and only one is tried.
    memberships = [[n in s for s in graph.symbol_sets] for n in range(len(alphabet.symbols))]
    column = _number_rows(np.array(memberships))
    examples = np.unique(column, return_index=True)[1].tolist()
    states: list[State] = [((), frozenset()), (((graph.start, frozenset()),), frozenset())]
    numbers = {state: number for number, state in enumerate(states)}
    rows = []
    for state in states:  # grows as new states turn up
        successors = [graph.step(state, symbol) for symbol in examples]
        for successor in successors:
            if numbers.setdefault(successor, len(states)) == len(states):
                states.append(successor)
        rows.append([numbers[successor] for successor in successors])
    accepts = [any(node.kind == "end" for node, _ in threads) for threads, _ in states]
    smallest = Automaton(np.array(rows), np.array(accepts, int), np.array([1])).minimised()
    return replace(smallest, transitions=smallest.transitions[:, column])


class Graph:
    """A pattern's nondeterministic automaton (NFA), as linked nodes."""

    def __init__(self, pattern: str, flags: re.RegexFlag, alphabet: Alphabet) -> None:
        self.alphabet = alphabet
        self.every_symbol = frozenset(range(len(alphabet.symbols)))
        self.symbol_sets: set[frozenset[int]] = set()
        self.lookbehinds: frozenset[Node] = frozenset()
        match = self._link(_parser.parse(pattern, flags), flags, self._skip_context(Node("end")))
        self.start = self._skip_context(match)

    def step(self, state: State, symbol: int) -> State:
        """Return the state after reading one symbol."""
        threads, behind = state
        behind = _advance(behind | self.lookbehinds, symbol)
        pending: list[Thread] = []
        for node, lookaheads in reversed(threads):
            if symbol in node.symbols:
                lookaheads = _advance(lookaheads, symbol)
                if not any(lookahead.kind == "end" for lookahead in lookaheads):
                    pending.append((node.then[0], lookaheads))
        closure = _closure(pending, behind)
        return closure, behind if closure else frozenset()

    def _skip_context(self, then: Node) -> Node:
        for _ in range(CONTEXT):
            then = Node("read", [then], self.every_symbol)
        return then

    def _symbols(self, operation: Any, argument: Any, flags: int) -> frozenset[int]:
        hashable = tuple(argument) if isinstance(argument, list) else argument
        symbols = _matching_symbols(operation, hashable, flags, self.alphabet)
        self.symbol_sets.add(symbols)
        return symbols

    def _link(self, items: Iterable[tuple[Any, Any]], flags: int, then: Node) -> Node:
        """Return the first node of a parsed sequence that goes on to `then`."""
        for operation, argument in reversed(list(items)):
            then = self._link_item(operation, argument, flags, then)
        return then

    def _link_item(self, operation: Any, argument: Any, flags: int, then: Node) -> Node:
        match operation.name, argument:
            case "LITERAL" | "NOT_LITERAL" | "IN" | "ANY", _:
                return Node("read", [then], self._symbols(operation, argument, flags))
            case "SUBPATTERN", (_, added, removed, body):
                return self._link(body, (flags | added) & ~removed, then)
            case "BRANCH", (_, branches):
                return Node("choose", [self._link(branch, flags, then) for branch in branches])
            case "MAX_REPEAT", (least, most, body):
                rest = then
                if most == _parser.MAXREPEAT:
                    rest = Node("choose")
                    rest.then = [self._link(body, flags, rest), then]
                else:
                    for _ in range(most - least):
                        rest = Node("choose", [self._link(body, flags, rest), then])
                return self._link(list(body) * least, flags, rest)
            case "ASSERT_NOT", (1, body):
                return Node("not before", [then], look=self._link(body, flags, Node("end")))
            case "ASSERT", (1, body) if all(item.name in ("LITERAL", "IN") for item, _ in body):
                # (?=ab) is (?![^a]|a[^b]), but with the end of the line among the others.
                look = Node("choose")
                for kind, value in reversed(list(body)):
                    symbols = self._symbols(kind, value, flags)
                    other = Node("read", [Node("end")], self.every_symbol - symbols)
                    look = Node("choose", [Node("read", [look], symbols), other])
                return Node("not before", [then], look=look)
            case "ASSERT" | "ASSERT_NOT" as name, (-1, body) if body.getwidth()[1] <= CONTEXT:
                end = Node("end")
                self.lookbehinds |= _reachable(self._link(body, flags, end))
                return Node("after" if name == "ASSERT" else "not after", [then], look=end)
        raise ValueError(f"a table cannot express {operation.name} {argument}")


def _closure(pending: list[Thread], behind: frozenset[Node]) -> tuple[Thread, ...]:
    """Return the epsilon closure of the threads. In `pending`, the preferred one is last."""
    seen: dict[Thread, None] = {}
    while pending:
        node, lookaheads = thread = pending.pop()
        if thread in seen:
            continue
        seen[thread] = None
        match node.kind:
            case "end" if lookaheads:
                raise ValueError(f"a lookahead reaches over {CONTEXT} characters past the match")
            case "end":
                break  # `re` would never try the remaining threads
            case "choose":
                pending += [(choice, lookaheads) for choice in reversed(node.then)]
            case "not before":
                pending.append((node.then[0], lookaheads | _reachable(node.look)))
            case "after" | "not after" if (node.look in behind) == (node.kind == "after"):
                pending.append((node.then[0], lookaheads))
    return tuple(thread for thread in seen if thread[0].kind in ("read", "end"))


@cache
def _advance(nodes: frozenset[Node], symbol: int) -> frozenset[Node]:
    """Return where lookarounds stand after reading a symbol."""
    return frozenset().union(*(_reachable(n.then[0]) for n in nodes if symbol in n.symbols))


def _reachable(node: Node | None) -> frozenset[Node]:
    """Return the nodes of a lookaround that can be reached without reading."""
    if node and node.kind == "choose":
        return frozenset().union(*map(_reachable, node.then))
    if node and node.kind in ("read", "end"):
        return frozenset({node})
    raise ValueError("a table cannot express one lookaround inside another")


@cache
def _matching_symbols(
    operation: Any, argument: Any, flags: int, alphabet: Alphabet
) -> frozenset[int]:
    """Ask `re` which symbols a character or class matches. None matches the end of a line."""
    item = _parser.SubPattern(_parser.State(), [(operation, argument)])
    matches = _compiler.compile(item, flags).match
    symbols = {i for i, s in enumerate(alphabet.symbols) if s != "\n" and matches(s)}
    # A letter with a symbol of its own, alone or in the class that `re` makes of (?:a|b).
    members = argument if operation.name == "IN" else [(operation, argument)]
    letters = {chr(code) for kind, code in members if kind.name == "LITERAL"} - set(SYMBOLS)
    return frozenset(symbols | set(map(alphabet.fold, letters)))


def write_table(name: str, rules: Sequence[Rule | Cue], anchors: list[bytes], reach: int) -> None:
    """Build an extractor's table and save it in its package."""
    stored = build_automaton(rules) | build_folds(alphabet_for(rules))
    stored |= build_prefilter(anchors, reach)
    Path(table_path(name)).write_bytes(zstandard.compress(msgpack.packb(stored), 19))
    print(f"{table_path(name)}: {len(stored['accepting_rule']):,} states")


def alphabet_for(rules: Sequence[Rule | Cue]) -> Alphabet:
    return Alphabet("".join(rule.pattern + rule.cue for rule, _ in _flatten(rules)))


def build_automaton(rules_and_cues: Sequence[Rule | Cue]) -> dict[str, Any]:
    """Return the fields that follow from the patterns. They are the same on any Python."""
    automaton = reduce(Automaton.union, _compile_rules(rules_and_cues)).minimised()
    if len(automaton.transitions) > 2**16:
        raise ValueError("the table has too many states: simplify the pattern that you changed")
    rules = [Rule(None, ""), *(rule for rule, _ in _flatten(rules_and_cues))]  # 0 is no match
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
        "included": [isinstance(rule, Cue) and rule.included for rule in rules],
    }


def build_folds(alphabet: Alphabet) -> dict[str, Any]:
    """Return the fields that follow from this Python's Unicode version."""
    folds = np.array([alphabet.fold(chr(code)) for code in range(sys.maxunicode + 1)], np.uint8)
    return _in_chunks("folds", folds, FOLD_CHUNK) | {"unicode_version": unicodedata.unidata_version}


def build_prefilter(anchors: list[bytes], reach: int) -> dict[str, Any]:
    """Return the fields that say where matches may start. For the kernel, each place is a bit."""
    found = _anchor_places(anchors)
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


def _anchor_places(anchors: list[bytes]) -> list[list[Mask]]:
    """Return what `find_starts` looks for, each as the symbols that may stand at its places.

    The last is a word so long that it fills two cells, wherever it starts.
    """
    symbols = np.arange(256, dtype=np.uint8)
    pairs = is_anchor(symbols[:, None], symbols[None, :])
    alone = pairs.all(axis=1)
    found = [[alone], [pairs.any(axis=1) & ~alone, pairs[~alone].any(axis=0)]]
    found += [
        [(symbols | 0x20 == symbol | 0x20) | (symbol == ord("?")) for symbol in anchor]
        for anchor in anchors
    ]
    single = np.any([places[0] for places in found if len(places) == 1], axis=0)
    longer = [places for places in found if len(places) > 1]
    return [[single], *longer, [symbols > ord(" ")] * (3 * CELL - 1)]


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
        automaton = compile_pattern(f"(?:{rule.cue}\n)(?:{rule.pattern}\n)", FLAGS, alphabet)
        start_states = np.zeros(2 + 1 + len(flat), int)
        active = [2 + cue] if cue else [0] if rule.checksum else [0, 1]
        start_states[active] = automaton.start_states
        yield Automaton(automaton.transitions, automaton.accepting_rule * number, start_states)


def _in_chunks(name: str, array: Integers, size: int) -> dict[str, Any]:
    """Store a large array as its distinct chunks, which are a tenth of it."""
    chunks, order = np.unique(array.reshape(-1, size), axis=0, return_inverse=True)
    offsets = (order * size).astype("<u4")
    return {f"{name}_chunks": chunks.tobytes(), f"{name}_order": offsets.tobytes()}


if __name__ == "__main__":
    write_table("rules", RULES, anchors=[], reach=REACH)
