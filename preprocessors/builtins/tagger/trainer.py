"""The tagger's trainer: the CRF's gradient on a batch, and Adagrad."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers, SpanColumns
from preprocessors.builtins.tagger.features import CONTEXT_FEATURES, WORD_FEATURES, Tokens
from preprocessors.builtins.tagger.model import (
    BLANK_ROWS,
    FORBIDDEN,
    Model,
    forward_backward,
    padded_indices,
    penalties,
    split_long_lines,
    tag_count,
    to_spans,
    to_tags,
)
from preprocessors.device import Array, ArrayModule

LEARNING_RATE = 0.1
EPSILON = 0.01
"""Keeps a feature's first, tiny gradient from being a full step."""

WORD_DROPOUT = 0.3
"""The share of tokens whose own word is hidden, as most names will be new when the model runs."""

MISS_COST, MISTAKE_COST = 8.0, 2.0
"""The margins by which the right tag must beat a miss, and any other mistake.

With equal costs, a model that has seen few names finds half as many entities as there are.
"""

_FEATURES = WORD_FEATURES | CONTEXT_FEATURES
_IDENTITIES = {
    *((name, 0) for name in ("word", "lower", "prefix 4", "prefix 5", "suffix 4", "pair")),
    ("pair", -1),
}


class Trainer:
    """A model in training, with its training tokens. Those are split into parts of `lengths`."""

    def __init__(
        self,
        tokens: Tokens,
        spans: SpanColumns,
        label_weights: Mapping[str, float],
        xp: ArrayModule,
    ) -> None:
        self._xp = xp
        self._word_index = tokens.word_index
        self._tags = to_tags(tokens, spans)
        learnt = to_spans(tokens, self._tags, spans.labels)
        self.unfit_spans = len(_rows_of(spans) - _rows_of(learnt))
        self._firsts, self.lengths = split_long_lines(tokens, self._tags.__getitem__)
        self._initial = _initial_model(tokens, self._tags, spans.labels)
        self._first_rows = list(
            map(self._initial.table.find, tokens.word_keys + tokens.context_keys)
        )
        self._penalties = xp.asarray(penalties(len(spans.labels)))
        self._costs = xp.asarray(_costs(spans.labels, label_weights))
        self.arrays: dict[str, Array] = {}
        """The parameters and their Adagrad sums, under the names that checkpoints store."""
        for name, array in ("weights", self._initial.weights), ("moves", self._initial.transitions):
            self.arrays[name] = xp.asarray(array)
            self.arrays[f"{name} squares"] = xp.zeros_like(self.arrays[name])

    def model(self) -> Model:
        """Return a copy of the model as it stands, with the precision that its file has."""
        weights = self.arrays["weights"].astype(self._xp.float16).astype(self._xp.float32)
        return replace(
            self._initial, weights=weights, transitions=self.arrays["moves"].copy(), xp=self._xp
        )

    def learn(self, parts: Integers, rng: np.random.Generator) -> float:
        """Take a step on these parts, and return their loss for each token."""
        xp, weights, tags = self._xp, self.arrays["weights"], tag_count(len(self._initial.labels))
        indices = padded_indices(self._firsts[parts], self.lengths[parts])
        real, gold = np.flatnonzero(indices), self._tags[indices]
        distinct, inverse = np.unique(self._rows(indices.take(real), rng), return_inverse=True)
        real, distinct, inverse = xp.asarray(real), xp.asarray(distinct), xp.asarray(inverse)
        # The last step is outside everywhere, and so serves as the one before the first.
        pairs = np.vstack((gold[-1:], gold[:-1])) * tags + gold
        seen = xp.asarray(np.bincount(pairs.ravel(), minlength=tags * tags).astype(np.float32))
        right = xp.asarray(gold.take(np.flatnonzero(indices)))

        active = weights.take(distinct, axis=0)
        scores = xp.full((indices.size, tags), FORBIDDEN, xp.float32)
        scores[:, 0] = 0
        emitted = active.take(inverse, axis=0).sum(axis=0)
        scores[real] = emitted + self._costs.take(right, axis=0)
        transitions = self.arrays["moves"]
        total, marginals, transition_counts = forward_backward(
            scores.reshape(*indices.shape, tags), transitions + self._penalties, xp
        )
        is_right = right[:, None] == xp.arange(tags)
        loss = total - (emitted * is_right).sum() - (transitions.ravel() * seen).sum()

        errors = marginals.reshape(-1, tags).take(real, axis=0) - is_right
        gradient = xp.zeros(active.size, xp.float32)
        cells = inverse[:, :, None] * tags + xp.arange(tags)
        xp.add.at(gradient, cells.ravel(), xp.broadcast_to(errors, cells.shape).ravel())
        self._adagrad_step("weights", distinct, gradient.reshape(-1, tags))
        self._adagrad_step("moves", xp.arange(tags), transition_counts - seen.reshape(tags, tags))
        weights[:BLANK_ROWS] = 0
        return float(loss) / len(real)

    def _rows(self, indices: Integers, rng: np.random.Generator) -> Integers:
        """Return `[feature and position, token]`: rows of the weights, with 0 for those hidden."""
        shown, rows = rng.random(len(indices)) >= WORD_DROPOUT, []
        for (name, positions), first_rows in zip(_FEATURES.items(), self._first_rows, strict=True):
            for row, position in enumerate(positions):
                at = indices + position
                found = first_rows[self._word_index[at] if name in WORD_FEATURES else at] + row
                rows.append(found * shown if (name, position) in _IDENTITIES else found)
        return np.array(rows)

    def _adagrad_step(self, name: str, rows: Array, gradient: Array) -> None:
        values, squares = self.arrays[name], self.arrays[f"{name} squares"]
        squares[rows] = summed = squares.take(rows, axis=0) + gradient * gradient
        values[rows] = values.take(rows, axis=0) - LEARNING_RATE * gradient / self._xp.sqrt(
            summed + EPSILON
        )


def _rows_of(spans: SpanColumns) -> set[tuple[int, ...]]:
    return set(
        map(tuple, np.column_stack((spans.line, spans.start, spans.end, spans.label)).tolist())
    )


def _initial_model(tokens: Tokens, tags: Integers, labels: tuple[str, ...]) -> Model:
    """Return a model of zeros, with the keys that occur twice or at an entity."""
    near = (tags != 0) | (np.roll(tags, -1) != 0)
    features = [keys[tokens.word_index] for keys in tokens.word_keys] + tokens.context_keys
    kept = []
    for keys in features:
        distinct, counts = np.unique(keys, return_counts=True)
        kept.append(np.union1d(distinct[counts > 1], keys[near]))
    sizes = [len(positions) for positions in _FEATURES.values()]
    widths, tags_in_all = np.repeat(sizes, list(map(len, kept))), tag_count(len(labels))
    weights = np.zeros((BLANK_ROWS + widths.sum(), tags_in_all), np.float32)
    transitions = np.zeros((tags_in_all, tags_in_all), np.float32)
    return Model(labels, np.concatenate(kept), widths.astype(np.uint8), weights, transitions)


def _costs(labels: tuple[str, ...], weights: Mapping[str, float]) -> NDArray[np.float32]:
    """Return `[right tag, other tag]`. The root of a label's weight multiplies its costs."""
    costs = MISTAKE_COST * (1 - np.eye(tag_count(len(labels))))
    costs[1:, 0] = MISS_COST
    costs[1:] *= np.repeat(np.sqrt([weights.get(label, 1.0) for label in labels]), 4)[:, None]
    return np.asarray(costs, np.float32)
