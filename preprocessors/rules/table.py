"""The prebuilt table: all rules as one automaton, and the symbol of every code point."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preprocessors.device import Array, ArrayModule

TABLE_FILE = Path(__file__).with_name("table.npz")

CONTEXT = 2
"""The automaton reads this many symbols before a match, and accepts this many after it."""


@dataclass(frozen=True, slots=True)
class Table:
    """The automaton and the fold, ready to run. `Array` fields are on the device of `xp`."""

    xp: ArrayModule
    folds: Array
    """By code point, its symbol. ASCII stands for itself."""
    width: int
    """The number of symbols."""
    transitions: Array
    """At `state + symbol`, the next state. States are multiples of `width`, and 0 is dead."""
    can_start: Array
    """At `previous * width + symbol`, whether a match can start at that symbol."""
    start_state: int
    start_state_without_checksums: int
    first_accepting: int
    """The states from this one on accept."""
    accepting_rule: Array
    """At `state // width`, the rule that accepts there. Rules count from 1."""
    labels: list[str]
    """By rule number, as are `checksums` and `cued`."""
    checksums: NDArray[np.str_]
    cued: NDArray[np.bool_]


@cache
def shipped_table(xp: ArrayModule) -> Table:
    """Return the table, read once and uploaded once."""
    if xp is np:
        with np.load(TABLE_FILE) as arrays:
            return _unpack(dict(arrays))
    host = shipped_table(np)
    names = ("folds", "transitions", "can_start", "accepting_rule")
    return replace(host, xp=xp, **{name: xp.asarray(getattr(host, name)) for name in names})


def _unpack(arrays: dict[str, NDArray[Any]]) -> Table:
    accepting_rule = arrays["accepting_rule"]
    start_state, start_state_without_checksums = arrays["start_states"].tolist()
    width = len(arrays["can_start"])
    chunks = np.multiply(arrays["transitions_chunks"], width, dtype=np.int32)
    return Table(
        xp=np,
        folds=arrays["folds_chunks"].take(arrays["folds_order"], axis=0).ravel(),
        width=width,
        transitions=chunks.take(arrays["transitions_order"], axis=0).ravel(),
        can_start=arrays["can_start"].ravel(),
        start_state=start_state * width,
        start_state_without_checksums=start_state_without_checksums * width,
        first_accepting=int(np.flatnonzero(accepting_rule)[0]) * width,
        accepting_rule=accepting_rule,
        labels=arrays["labels"].tolist(),
        checksums=arrays["checksums"],
        cued=arrays["cued"],
    )
