"""The compiler from a regular expression to an automaton that matches exactly as `re` does.

The automaton reads `CONTEXT` symbols before the match and as many after it, which is how far a
pattern may look behind its start and ahead of its end.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, Literal

import numpy as np

from preprocessors.builtins.rules.automaton import Automaton
from preprocessors.builtins.rules.table_file import CONTEXT
from preprocessors.helpers.alphabet import SYMBOLS, Alphabet


@dataclass(eq=False, slots=True)
class Node:
    """A node of a pattern's NFA. `then` lists its successors, the preferred one first."""

    kind: Literal["read", "choose", "not before", "after", "not after", "end"]
    then: list["Node"] = field(default_factory=list)
    symbols: frozenset[int] = frozenset()
    look: "Node | None" = None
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
    examples, column = graph.distinct_symbols()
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
    return Automaton(
        smallest.transitions[:, column], smallest.accepting_rule, smallest.start_states
    )


class Graph:
    """A pattern's nondeterministic automaton (NFA), as linked nodes."""

    def __init__(self, pattern: str, flags: re.RegexFlag, alphabet: Alphabet) -> None:
        self.alphabet = alphabet
        self.every_symbol = frozenset(range(len(alphabet.symbols)))
        self.symbol_sets: set[frozenset[int]] = set()
        self.lookbehinds: frozenset[Node] = frozenset()
        match = self._link(_parser.parse(pattern, flags), flags, self._skip_context(Node("end")))
        self.start = self._skip_context(match)

    def distinct_symbols(self) -> tuple[list[int], list[int]]:
        """Return an example of each group of symbols that act alike, and each symbol's group."""
        groups: dict[tuple[bool, ...], int] = {}
        column = [
            groups.setdefault(tuple(symbol in s for s in self.symbol_sets), len(groups))
            for symbol in range(len(self.alphabet.symbols))
        ]
        return [column.index(group) for group in range(len(groups))], column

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
