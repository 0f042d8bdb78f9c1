"""The BIOES tags: 0 for outside, then begin, inside, end and single for each label."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers, SpanColumns
from preprocessors.builtins.tagger.features import Tokens

BEGIN, INSIDE, END, SINGLE = range(4)
FORBIDDEN = -1e4
"""The score of an impossible tag or transition. It is finite, so that no sum becomes NaN."""

MAX_TOKENS = 256
"""A longer line is split into parts."""


def tag_count(labels: int) -> int:
    return 1 + 4 * labels


def penalties(labels: int) -> NDArray[np.float32]:
    """Return 0 for each pair of tags that can follow each other, and `FORBIDDEN` for the rest."""
    label, part = np.divmod(np.arange(tag_count(labels)) - 1, 4)
    continues = ((part == BEGIN) | (part == INSIDE))[:, None]
    follows = (part == INSIDE) | (part == END)
    allowed = np.where(continues, follows & (label[:, None] == label), ~follows)
    return np.where(allowed, 0, FORBIDDEN).astype(np.float32)


def to_tags(tokens: Tokens, spans: SpanColumns) -> Integers:
    """Return each token's tag. A span takes every token it touches; the earlier of two wins."""
    origin = tokens.origins[spans.line]
    firsts = np.searchsorted(tokens.ends, origin + spans.start, side="right")
    stops = np.searchsorted(tokens.starts, origin + spans.end)
    tags, reach = np.zeros(len(tokens), np.int32), 0
    for row in np.lexsort((-stops, firsts)).tolist():
        first, stop, base = firsts[row], stops[row], 1 + 4 * spans.label[row]
        if reach <= first < stop:
            tags[first:stop], reach = base + INSIDE, stop
            tags[first] = base + BEGIN
            tags[stop - 1] = base + (END if stop - first > 1 else SINGLE)
    return tags


def to_spans(tokens: Tokens, tags: Integers, labels: tuple[str, ...]) -> SpanColumns:
    tagged = np.flatnonzero(tags != 0)
    label, part = np.divmod(tags[tagged] - 1, 4)
    opens = (part == BEGIN) | (part == SINGLE)
    firsts, lasts = tagged[opens], tagged[(part == END) | (part == SINGLE)]
    line = np.searchsorted(tokens.firsts, firsts, side="right") - 1
    origin = tokens.origins[line]
    start, end = tokens.starts[firsts] - origin, tokens.ends[lasts] - origin
    return SpanColumns(line, start, end, label[opens], labels)


def split_long_lines(
    tokens: Tokens, entity_score: Callable[[slice], NDArray[Any]]
) -> tuple[Integers, Integers]:
    """Return the first token and the length of each line, with a long one cut into several.

    Each cut is before the token with the lowest `entity_score`, to avoid splitting an entity.
    """
    is_short = tokens.lengths <= MAX_TOKENS
    parts = []
    for first, length in zip(tokens.firsts[~is_short], tokens.lengths[~is_short], strict=True):
        stop = first + length
        while stop - first > MAX_TOKENS:
            least = MAX_TOKENS // 2
            size = least + entity_score(slice(first + least, first + MAX_TOKENS)).argmin()
            parts.append((first, size))
            first += size
        parts.append((first, stop - first))
    firsts, lengths = np.array(parts, np.int64).reshape(-1, 2).T
    is_short &= tokens.lengths > 0
    return np.append(tokens.firsts[is_short], firsts), np.append(tokens.lengths[is_short], lengths)


def padded_indices(firsts: Integers, lengths: Integers) -> Integers:
    """Return a column of token indices for each part. Each ends in at least one 0, a newline."""
    steps = np.arange(lengths.max() + 1)[:, None]
    return np.where(steps < lengths, firsts + steps, 0)
