"""The tagger's linear-chain CRF: its tags, Viterbi's algorithm, and forward-backward."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers, SpanColumns
from preprocessors.builtins.tagger.features import Tokens
from preprocessors.device import Array, ArrayModule

BEGIN, INSIDE, END, SINGLE = range(4)
"""The tags are BIOES: 0 for outside, where each line starts and ends, then these for each label."""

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


def split_long_runs(
    firsts: Integers, lengths: Integers, entity_score: Callable[[slice], NDArray[Any]]
) -> tuple[Integers, Integers]:
    """Return the first index and the length of runs of tokens, with a long one cut into several.

    Each cut is before the token with the lowest `entity_score`, to avoid splitting an entity.
    """
    is_short = lengths <= MAX_TOKENS
    parts = []
    for first, length in zip(firsts[~is_short], lengths[~is_short], strict=True):
        stop = first + length
        while stop - first > MAX_TOKENS:
            least = MAX_TOKENS // 2
            size = least + entity_score(slice(first + least, first + MAX_TOKENS)).argmin()
            parts.append((first, size))
            first += size
        parts.append((first, stop - first))
    part_firsts, sizes = np.array(parts, np.int64).reshape(-1, 2).T
    is_short &= lengths > 0
    return np.append(firsts[is_short], part_firsts), np.append(lengths[is_short], sizes)


def padded_indices(firsts: Integers, lengths: Integers) -> Integers:
    """Return a column of token indices for each part. Each ends in at least one 0, a newline."""
    steps = np.arange(lengths.max() + 1)[:, None]
    return np.where(steps < lengths, firsts + steps, 0)


def viterbi(scores: Array, transitions: Array, xp: ArrayModule) -> Array:
    """Return the best tags, `[step, line]`, for scores `[step, tag, line]`, which it overwrites."""
    # Most transitions are forbidden: inside and end have two predecessors, the rest share theirs.
    tag = np.arange(len(transitions))
    part = (tag - 1) % 4
    is_following = (part == INSIDE) | (part == END)
    closed, opening = xp.asarray(tag[part >= END]), xp.asarray(tag[~is_following])
    following, begin = xp.asarray(tag[is_following]), xp.asarray((tag - part)[is_following])
    inside = begin + INSIDE
    across = transitions.take(closed, axis=0).take(opening, axis=1)[:, :, None]
    from_begin = transitions[begin, following][:, None]
    from_inside = transitions[inside, following][:, None]

    scores[0] += transitions[0][:, None]
    best = xp.empty_like(scores[0])
    for step in range(1, len(scores)):
        before = scores[step - 1]
        best[opening] = (before.take(closed, axis=0)[:, None] + across).max(axis=0)
        best[following] = xp.maximum(
            before.take(begin, axis=0) + from_begin, before.take(inside, axis=0) + from_inside
        )
        scores[step] += best
    # Only the chosen tag's predecessor is looked for, which is a fraction of the work.
    tags = xp.zeros((len(scores), scores.shape[2]), xp.int32)
    for step in range(len(scores) - 2, -1, -1):
        tags[step] = (scores[step] + transitions.take(tags[step + 1], axis=1)).argmax(axis=0)
    return tags


def forward_backward(
    scores: Array, transitions: Array, xp: ArrayModule
) -> tuple[Array, Array, Array]:
    """Return the summed log partition function, the marginals and the expected transition counts.

    `scores` and the marginals are `[step, line, tag]`.
    """
    peak = scores.max(axis=2, keepdims=True)
    odds = xp.exp((scores - peak).astype(xp.float64))
    transition_odds = xp.exp(transitions.astype(xp.float64))
    steps, lines, tags = scores.shape
    forward, scale = xp.zeros((steps + 1, lines, tags)), xp.empty((steps, lines, 1))
    forward[0, :, 0] = 1
    for step in range(steps):
        reached = (forward[step] @ transition_odds) * odds[step]
        scale[step] = reached.sum(axis=1, keepdims=True)
        forward[step + 1] = reached / scale[step]
    odds /= scale
    backward = xp.ones((steps, lines, tags))
    for step in range(steps - 1, 0, -1):
        backward[step - 1] = (odds[step] * backward[step]) @ transition_odds.T
    pairs = forward[:-1].reshape(-1, tags).T @ (odds * backward).reshape(-1, tags)
    total = xp.log(scale).sum() + peak.sum(dtype=xp.float64)
    marginals = (forward[1:] * backward).astype(xp.float32)
    return total, marginals, (pairs * transition_odds).astype(xp.float32)
