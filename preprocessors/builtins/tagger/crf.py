"""Linear-chain CRF algorithms, for many lines at once. A line starts and ends at tag 0."""

import numpy as np

from preprocessors.builtins.tagger.tags import END, INSIDE
from preprocessors.device import Array, ArrayModule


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
    from_begin, from_inside = (
        transitions[begin, following][:, None],
        transitions[inside, following][:, None],
    )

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
    odds, transition_odds = (
        xp.exp((scores - peak).astype(xp.float64)),
        xp.exp(transitions.astype(xp.float64)),
    )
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
    return (
        total,
        (forward[1:] * backward).astype(xp.float32),
        (pairs * transition_odds).astype(xp.float32),
    )
