"""The table of preprocessor kinds. Cache hits import it, so it must not import numpy."""

from typing import NamedTuple

from preprocessors.breaks import BREAKS, SIDE_BREAK
from preprocessors.contract import (
    Allowlist,
    Encoder,
    Extractor,
    Filter,
    Plain,
    Preprocessor,
    Rewriter,
)


class Kind(NamedTuple):
    """A kind of preprocessor: the class that it inherits from, and how prep calls it."""

    name: str
    """As side files store it."""
    base: type[Preprocessor]
    method: str
    """The method for one line. Those for many lines end in `_batch` and `_block`."""
    sees_original: bool
    """Whether it gets the original lines. If not, it gets the masked and rewritten ones."""
    gives_spans: bool = False
    """Whether its results are spans to mask. If not, they are a string of bytes for each line."""
    gives_text: bool = False
    """Whether its results are a record's text, or ids from which that can be read."""
    hides_spans: bool = False
    """Whether it finds and masks by itself, so that prep cannot tell where its entities are."""
    breaks: bytes = BREAKS
    """Where a table's row is cut into the texts that it gets. Its results are cached by those."""

    def is_implemented_by(self, preprocessor: Preprocessor, suffix: str = "") -> bool:
        """Tell whether a preprocessor has its own `method`, or the one with this suffix."""
        name = self.method + suffix
        inherited = None if self.base is Plain else getattr(self.base, name, None)
        return getattr(type(preprocessor), name, None) is not inherited


class FilterInfo(NamedTuple):
    """What a build and its readers need to know of a filter, as the contract defines it."""

    thresholds: tuple[str, ...]
    sees: str = "original"
    similarity: float | None = None


KINDS = {
    kind.name: kind
    for kind in (
        Kind("filter", Filter, "score", sees_original=True, breaks=SIDE_BREAK),
        Kind("extractor", Extractor, "extract", sees_original=True, gives_spans=True),
        Kind("allowlist", Allowlist, "allows", sees_original=True),
        Kind("plain", Plain, "preprocess", sees_original=True, gives_text=True, hides_spans=True),
        Kind("rewriter", Rewriter, "rewrite", sees_original=False, gives_text=True),
        Kind("encoder", Encoder, "encode", sees_original=False, gives_text=True, breaks=SIDE_BREAK),
    )
}
"""By name, in an order in which no kind depends on a later one, but for `dedup on=masked`."""


def kinds_of(candidate: object) -> list[Kind]:
    """Return the kinds that an object inherits from. A valid preprocessor has exactly one."""
    return [kind for kind in KINDS.values() if isinstance(candidate, kind.base)]


def as_preprocessor(candidate: object) -> Preprocessor | None:
    """Return an object as a preprocessor of some kind, or None if it is not one."""
    if isinstance(candidate, Preprocessor) and kinds_of(candidate):
        return candidate
    if not isinstance(candidate, type) and callable(getattr(candidate, "preprocess", None)):
        return Plain(candidate)
    return None
