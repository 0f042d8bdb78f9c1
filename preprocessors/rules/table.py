"""A prebuilt table: an extractor's rules as one automaton, and the symbol of every code point."""

from __future__ import annotations

import io
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.device import Array, ArrayModule

CONTEXT = 2
"""The automaton reads this many symbols before a match, and accepts this many after it."""


@dataclass(frozen=True, slots=True)
class Table:
    """The automaton and the fold, ready to run. `Array` fields are on the device of `xp`."""

    name: str
    """The extractor that the table belongs to."""
    xp: ArrayModule
    folds: Array
    """By code point, its symbol. ASCII stands for itself."""
    width: int
    """The number of symbols."""
    transitions: Array
    """At `state + symbol`, the next state's row. A state is its row times `width`; 0 is dead."""
    can_start: Array
    """At `previous * width + symbol`, whether a match can start at that symbol."""
    start_state: int
    start_state_without_checksums: int
    first_accepting: int
    """The states from this one on accept."""
    accepting_rule: Array
    """At `state // width`, the rule that accepts there. Rules count from 1."""
    labels: list[str]
    """By rule number, as are the next four."""
    checksums: NDArray[np.str_]
    cued: NDArray[np.bool_]
    value_states: Integers
    """For a `Cue`, the state that its value is matched from. 0 for other rules."""
    included: NDArray[np.bool_]
    anchors: list[bytes]
    """What the prefilter looks for besides `symbols.is_anchor`, in any case. `?` is any symbol."""
    reach: int
    """Within this many symbols of its start, every match has either an anchor or no space."""

    @property
    def host(self) -> Table:
        """The same table in numpy arrays."""
        return self if self.xp is np else shipped_table(self.name, np)


def table_file(name: str) -> Path:
    return Path(__file__).parents[1] / name / "table.npz.zst"


@cache
def shipped_table(name: str, xp: ArrayModule) -> Table:
    """Return an extractor's table, read once and uploaded once."""
    if xp is np:
        with np.load(io.BytesIO(zstandard.decompress(table_file(name).read_bytes()))) as arrays:
            return _unpack(name, dict(arrays))
    host = shipped_table(name, np)
    fields = ("folds", "transitions", "can_start", "accepting_rule")
    return replace(host, xp=xp, **{field: xp.asarray(getattr(host, field)) for field in fields})


def _unpack(name: str, arrays: dict[str, NDArray[Any]]) -> Table:
    accepting_rule = arrays["accepting_rule"]
    start_state, start_state_without_checksums = arrays["start_states"].tolist()
    width = len(arrays["can_start"])
    return Table(
        name=name,
        xp=np,
        folds=arrays["folds_chunks"].take(arrays["folds_order"], axis=0).ravel(),
        width=width,
        transitions=arrays["transitions_chunks"].take(arrays["transitions_order"], axis=0).ravel(),
        can_start=arrays["can_start"].ravel(),
        start_state=start_state * width,
        start_state_without_checksums=start_state_without_checksums * width,
        first_accepting=int(np.flatnonzero(accepting_rule)[0]) * width,
        accepting_rule=accepting_rule,
        labels=arrays["labels"].tolist(),
        checksums=arrays["checksums"],
        cued=arrays["cued"],
        value_states=arrays["value_states"].astype(np.int32) * width,
        included=arrays["included"],
        anchors=arrays["anchors"].tolist(),
        reach=int(arrays["reach"]),
    )
