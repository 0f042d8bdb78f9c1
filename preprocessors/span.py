"""How an entity is shown to a preprocessor: as a span, or as a stand-in for its placeholder."""

from dataclasses import dataclass

STAND_IN = "\udcff"
"""Provisional: a placeholder, to `rewrite_block`. It is a lone surrogate, so no corpus has it."""


@dataclass(frozen=True, slots=True)
class Span:
    """An entity's position and label: code points `start` to `end` (excluded) of a line."""

    start: int
    end: int
    label: str


Span.__module__ = "preprocessors.contract"  # Its public name, which stored fingerprints hold.
