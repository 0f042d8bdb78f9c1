"""The unit of training and scoring, which the readers of all gold formats yield."""

from typing import NamedTuple

from preprocessors.contract import Span


class Example(NamedTuple):
    """A sentence with its labelled spans."""

    text: str
    spans: tuple[Span, ...]
    line: int
    """Where it starts in its file."""
    exhaustive: frozenset[str] | None = None
    """The labels for which `spans` is complete, if not for all."""
