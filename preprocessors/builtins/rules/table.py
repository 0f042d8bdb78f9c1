"""A prebuilt table: an extractor's rules as one automaton, and the symbol of every code point."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.builtins.rules.table_file import FOLD_CHUNK, read_table
from preprocessors.device import Array, ArrayModule
from preprocessors.helpers.alphabet import ROW_CHUNKS


@dataclass(frozen=True, slots=True)
class RuleTable:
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
    def host(self) -> RuleTable:
        """The same table in numpy arrays."""
        return self if self.xp is np else shipped_table(self.name, np)


@cache
def shipped_table(name: str, xp: ArrayModule) -> RuleTable:
    """Return an extractor's table, read once and uploaded once."""
    if xp is np:
        return _unpack(name, read_table(name))
    host = shipped_table(name, np)
    fields = ("folds", "transitions", "can_start", "accepting_rule")
    return replace(host, xp=xp, **{field: xp.asarray(getattr(host, field)) for field in fields})


def _unpack(name: str, stored: dict[str, Any]) -> RuleTable:
    def joined(array: str, dtype: str, size: int) -> Array:
        chunks = np.frombuffer(stored[f"{array}_chunks"], dtype).reshape(-1, size)
        return chunks.take(np.frombuffer(stored[f"{array}_order"], "<u4") // size, axis=0).ravel()

    width = stored["width"]
    start_state, start_state_without_checksums = stored["start_states"]
    return RuleTable(
        name=name,
        xp=np,
        folds=joined("folds", "u1", FOLD_CHUNK),
        width=width,
        transitions=joined("transitions", "<u2", width // ROW_CHUNKS),
        can_start=np.frombuffer(stored["can_start"], bool),
        start_state=start_state * width,
        start_state_without_checksums=start_state_without_checksums * width,
        first_accepting=stored["first_accepting"] * width,
        accepting_rule=np.frombuffer(stored["accepting_rule"], np.uint8),
        labels=stored["labels"],
        checksums=np.array(stored["checksums"]),
        cued=np.array(stored["cued"]),
        value_states=np.array(stored["value_states"], np.int32) * width,
        included=np.array(stored["included"]),
        anchors=stored["anchors"],
        reach=stored["reach"],
    )
