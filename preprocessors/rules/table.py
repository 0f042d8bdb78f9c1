"""The prebuilt table: all rules as one automaton, and the symbol of every code point."""

from __future__ import annotations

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
    """`Array` fields live on the device of `xp`, the others on the host."""

    xp: ArrayModule
    folds: Array
    """By code point, its symbol. ASCII stands for itself."""
    width: int
    """The number of symbols."""
    moves: Array
    """At `state + symbol`, the next state. States are multiples of `width`, and 0 is dead."""
    opens: Array
    """At `previous * width + symbol`, whether a match can start at that symbol."""
    root: int
    root_without_checksums: int
    first_accepting: int
    """The states from this one on accept."""
    verdicts: Array
    """At `state // width`, the rule that accepts there. Rules count from 1."""
    labels: list[str]
    """By rule, as are the two below."""
    checksums: NDArray[np.str_]
    cued: NDArray[np.bool_]


@cache
def shipped_table(xp: ArrayModule) -> Table:
    """Return the table, read once and uploaded once."""
    if xp is np:
        with np.load(TABLE_FILE) as arrays:
            return _unpack(dict(arrays))
    host = shipped_table(np)
    names = ("folds", "moves", "opens", "verdicts")
    return replace(host, xp=xp, **{name: xp.asarray(getattr(host, name)) for name in names})


def _unpack(arrays: dict[str, NDArray[Any]]) -> Table:
    verdicts = arrays["verdicts"]
    root, root_without_checksums = arrays["roots"].tolist()
    width = len(arrays["opens"])
    move_pieces = np.multiply(arrays["moves_pieces"], width, dtype=np.int32)
    return Table(
        xp=np,
        folds=arrays["folds_pieces"].take(arrays["folds_order"], axis=0).ravel(),
        width=width,
        moves=move_pieces.take(arrays["moves_order"], axis=0).ravel(),
        opens=arrays["opens"].ravel(),
        root=root * width,
        root_without_checksums=root_without_checksums * width,
        first_accepting=int(np.flatnonzero(verdicts)[0]) * width,
        verdicts=verdicts,
        labels=arrays["labels"].tolist(),
        checksums=arrays["checksums"],
        cued=arrays["cued"],
    )
