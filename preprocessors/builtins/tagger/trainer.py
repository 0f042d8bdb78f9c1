"""The tagger's trainer: the CRF's gradient on a batch, and the steps that follow it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers, SpanColumns
from preprocessors.builtins.tagger import crf
from preprocessors.builtins.tagger.features import CONTEXT_FEATURES, WORD_FEATURES, Tokens
from preprocessors.builtins.tagger.model import BLANK_ROWS, Model
from preprocessors.builtins.tagger.network import (
    INPUT_STEP,
    LAYERS,
    MAX_ACTIVATION,
    WindowNetwork,
    rounded,
    windows,
)
from preprocessors.device import Array, ArrayModule, to_host
from preprocessors.helpers.arrays import Keys, ranges

LEARNING_RATE = 0.1
"""Of Adagrad, for the memorised features and the transitions."""
EPSILON = 0.01
"""Keeps a feature's first, tiny gradient from being a full step."""

NETWORK_RATE, DECAY = 0.002, 0.999
"""Of RMSprop, for the network. The model has the weights' moving average, with the same decay."""
WEIGHT_DECAY = 0.03
DROPOUT = 0.2

GATE_WEIGHT = 35
"""How much worse it is for the gate to stop an entity's word than to pass another."""

MAX_KEYS, MAX_WEIGHTS = 45_000, 1_100_000
"""A model keeps the memorised features that weigh most, up to these, and so stays under 5 MB."""

WORD_DROPOUT = 0.3
"""The share of tokens whose own word is hidden, as most names will be new when the model runs."""

MISS_COST, MISTAKE_COST = 5, 1
"""The margins by which the right tag must beat a miss, and any other mistake.

With equal costs, a model that has seen few names finds half as many entities as there are.
"""

_FEATURES = WORD_FEATURES | CONTEXT_FEATURES
_IDENTITIES = {
    *((name, 0) for name in ("word", "lower", "prefix 4", "prefix 5", "suffix 4", "pair")),
    ("pair", -1),
}


class Trainer:
    """A model in training, with its training tokens, in parts whose sizes are `lengths`.

    It starts from the model `base`, which has a network.
    """

    def __init__(
        self,
        tokens: Tokens,
        spans: SpanColumns,
        base: Model,
        xp: ArrayModule,
        label_weights: Mapping[str, float] | None = None,
        *,
        memorize: bool = True,
    ) -> None:
        assert base.network
        self._xp, self._tokens, self._lexicon = xp, tokens, base.network.lexicon
        self._tags = crf.to_tags(tokens, spans)
        learnt = crf.to_spans(tokens, self._tags, spans.labels)
        self.unfit_spans = len(_rows_of(spans) - _rows_of(learnt))
        self._firsts, self.lengths = crf.split_long_runs(
            tokens.firsts, tokens.lengths, self._tags.__getitem__
        )
        self._inputs = self._lexicon.inputs(tokens)
        keys = tokens.word_keys + tokens.context_keys(np.arange(len(tokens))) if memorize else []
        self._initial = _inherit(base, spans.labels, *_memorable(tokens, keys, self._tags))
        self._first_rows = list(map(self._initial.table.find, keys))
        self._penalties = xp.asarray(crf.penalties(len(spans.labels)))
        self._costs = xp.asarray(_costs(spans.labels, label_weights or {}))
        assert self._initial.network
        layers = self._initial.network.weights
        start = {"weights": self._initial.weights, "moves": self._initial.transitions, **layers}
        self.arrays: dict[str, Array] = {"steps": xp.zeros(1)}
        """The parameters and what the steps keep of them, under the names in checkpoints."""
        self.arrays |= {name: xp.array(array) for name, array in start.items()}
        self.arrays |= {f"{name} average": xp.array(layer) for name, layer in layers.items()}
        self.arrays |= {f"{name} squares": xp.zeros_like(self.arrays[name]) for name in start}

    def parameters(self) -> dict[str, NDArray[np.float32]]:
        """Return a copy of the parameters as they stand, with the precision that a file has."""
        names = {"weights": "weights", "moves": "moves"} | {n: f"{n} average" for n in LAYERS}
        return {name: rounded(to_host(self.arrays[source])) for name, source in names.items()}

    def model(self, parameters: Mapping[str, NDArray[np.float32]]) -> Model:
        """Return the model with these parameters, on the host."""
        layers = {name: parameters[name] for name in LAYERS if name in parameters}
        network = WindowNetwork(self._lexicon, layers) if layers else None
        weights, transitions = parameters["weights"], parameters["moves"]
        return _pruned(
            replace(self._initial, weights=weights, transitions=transitions, network=network)
        )

    def learn(self, parts: Integers, rng: np.random.Generator) -> float:
        """Take a step on these parts, and return their loss for each token."""
        xp, network = self._xp, WindowNetwork(self._lexicon, self.arrays)
        lengths = self.lengths[parts]
        indices = crf.padded_indices(self._firsts[parts], lengths)
        at, line = indices[indices != 0], np.nonzero(indices)[1]

        distinct, around = np.unique(windows(self._tokens, at), return_inverse=True)
        around = around.reshape(len(at), -1)
        own = around[:, around.shape[1] // 2]
        inputs = xp.asarray(self._inputs[distinct])
        words = network.words(inputs, xp)
        by_line = own[np.argsort(line, kind="stable")]
        means = network.lines(words, by_line, np.cumsum(lengths) - lengths, lengths)
        lines = xp.asarray(means[line])
        kept = (rng.random(words.shape, np.float32) >= DROPOUT) / np.float32(1 - DROPOUT)
        kept[:, 0] = 1
        shares = (1 / (lengths[line, None] + 1)).astype(np.float32)
        around, own, line, kept, shares = map(xp.asarray, (around, own, line, kept, shares))
        seen = (words * kept).take(around, axis=0).reshape(len(at), -1)
        contexts = network.context(seen, lines, xp)
        emitted = network.scores(contexts)
        if self._first_rows:
            rows, inverse = map(xp.asarray, np.unique(self._rows(at, rng), return_inverse=True))
            emitted += self.arrays["weights"].take(rows, axis=0).take(inverse, axis=0).sum(axis=0)

        loss, errors = self._crf_step(indices, emitted)
        if self._first_rows:
            spread = xp.broadcast_to(errors, (*inverse.shape, errors.shape[1]))
            self._adagrad_step("weights", rows, _sums(spread, inverse, len(rows), xp))
            self.arrays["weights"][:BLANK_ROWS] = 0

        gate_errors = _sums(self._gate_errors(network.gate(words), own, at), own, len(words), xp)
        context_errors = _through(contexts, errors @ self.arrays["output"].T)
        seen_errors = (context_errors @ self.arrays["context"].T).reshape(*around.shape, -1)
        word_errors = _sums(seen_errors, around, len(words), xp) * kept
        line_errors = _sums(context_errors @ self.arrays["line"].T, line, len(parts), xp)
        line_errors = _sums(line_errors.take(line, axis=0) * shares, own, len(words), xp)
        word_errors[:, : line_errors.shape[1]] += line_errors
        word_errors = _through(words, word_errors + gate_errors @ self.arrays["gate"].T)
        self._rmsprop_step(
            word=inputs.astype(xp.float32).T @ word_errors * INPUT_STEP,
            gate=words.T @ gate_errors,
            line=lines.T @ context_errors,
            context=seen.T @ context_errors,
            output=contexts.T @ errors,
        )
        return loss / len(at)

    def _crf_step(self, indices: Integers, emitted: Array) -> tuple[float, Array]:
        """Update the transitions. Return the loss, and its gradient for the tokens' scores."""
        xp, transitions = self._xp, self.arrays["moves"]
        tags, gold = len(transitions), self._tags[indices]
        # The last step is outside everywhere, and so serves as the one before the first.
        pairs = np.vstack((gold[-1:], gold[:-1])) * tags + gold
        seen = xp.asarray(np.bincount(pairs.ravel(), minlength=tags * tags).astype(np.float32))
        real, right = xp.asarray(np.flatnonzero(indices)), xp.asarray(gold[indices != 0])
        scores = xp.full((indices.size, tags), crf.FORBIDDEN, xp.float32)
        scores[:, 0] = 0
        scores[real] = emitted + self._costs.take(right, axis=0)
        total, marginals, transition_counts = crf.forward_backward(
            scores.reshape(*indices.shape, tags), transitions + self._penalties, xp
        )
        is_right = right[:, None] == xp.arange(tags)
        loss = total - (emitted * is_right).sum() - (transitions.ravel() * seen).sum()
        self._adagrad_step("moves", xp.arange(tags), transition_counts - seen.reshape(tags, tags))
        return float(loss), marginals.reshape(-1, tags).take(real, axis=0) - is_right

    def _gate_errors(self, logits: Array, own: Array, at: Integers) -> Array:
        """Return the gradient of a logistic loss on whether each token has each label."""
        labels = (self._tags[at] - 1) // 4
        has_label = self._xp.asarray(labels[:, None] == np.arange(logits.shape[1]))
        chances = (1 + self._xp.tanh(logits.take(own, axis=0) / 2)) / 2
        return 2 * self._xp.where(has_label, chances - 1, chances / GATE_WEIGHT)

    def _rows(self, indices: Integers, rng: np.random.Generator) -> Integers:
        """Return `[feature and position, token]`: rows of the weights, with 0 for those hidden."""
        shown, rows = rng.random(len(indices)) >= WORD_DROPOUT, []
        words = self._tokens.word_index
        for (name, positions), first_rows in zip(_FEATURES.items(), self._first_rows, strict=True):
            for row, position in enumerate(positions):
                at = indices + position
                found = first_rows[words[at] if name in WORD_FEATURES else at] + row
                rows.append(found * shown if (name, position) in _IDENTITIES else found)
        return np.array(rows)

    def _adagrad_step(self, name: str, rows: Array, gradient: Array) -> None:
        values, squares = self.arrays[name], self.arrays[f"{name} squares"]
        squares[rows] = summed = squares.take(rows, axis=0) + gradient * gradient
        step = LEARNING_RATE * gradient / self._xp.sqrt(summed + EPSILON)
        values[rows] = values.take(rows, axis=0) - step

    def _rmsprop_step(self, **gradients: Array) -> None:
        self.arrays["steps"] += 1
        steps = float(self.arrays["steps"][0])
        for name, gradient in gradients.items():
            values, squares = self.arrays[name], self.arrays[f"{name} squares"]
            squares += (gradient * gradient - squares) * max(1 - DECAY, 1 / steps)
            step = gradient / self._xp.sqrt(squares + EPSILON**2) + WEIGHT_DECAY * values
            values -= NETWORK_RATE * step
            average = self.arrays[f"{name} average"]
            average += (values - average) * max(1 - DECAY, 10 / (steps + 9))


def _through(activations: Array, errors: Array) -> Array:
    """Return the gradient before the activation, which is zero where it clipped."""
    errors[:, 0] = 0
    return errors * ((activations > 0) & (activations < MAX_ACTIVATION))


def _sums(values: Array, rows: Array, count: int, xp: ArrayModule) -> Array:
    """Add up vectors into `count` rows. `values` has the shape of `rows`, and one more axis."""
    width = values.shape[-1]
    sums = xp.zeros(count * width, xp.float32)
    xp.add.at(sums, (rows[..., None] * width + xp.arange(width)).ravel(), values.ravel())
    return sums.reshape(count, width)


def _rows_of(spans: SpanColumns) -> set[tuple[int, ...]]:
    rows = np.column_stack((spans.line, spans.start, spans.end, spans.label))
    return set(map(tuple, rows.tolist()))


def _memorable(tokens: Tokens, features: list[Keys], tags: Integers) -> tuple[Keys, Integers]:
    """Return the keys that occur twice or at an entity, and their widths."""
    near = (tags != 0) | (np.roll(tags, -1) != 0)
    kept, sizes = [np.zeros(0, np.uint64)], [0]
    for keys, (name, positions) in zip(features, _FEATURES.items(), strict=False):
        keys = keys[tokens.word_index] if name in WORD_FEATURES else keys
        distinct, counts = np.unique(keys, return_counts=True)
        kept.append(np.union1d(distinct[counts > 1], keys[near]))
        sizes.append(len(positions))
    return np.concatenate(kept), np.repeat(sizes, list(map(len, kept))).astype(np.uint8)


def _inherit(base: Model, labels: tuple[str, ...], keys: Keys, widths: Integers) -> Model:
    """Return a model with all that `base` has learnt. Labels and keys that it lacks start at 0."""
    assert base.network
    same_label = np.equal.outer(base.labels, labels).astype(np.float32)
    same_tag = np.pad(np.kron(same_label, np.eye(4, dtype=np.float32)), (1, 0))
    same_tag[0, 0] = 1
    layers = dict(base.network.weights)
    layers |= {"gate": layers["gate"] @ same_label, "output": layers["output"] @ same_tag}
    is_new = ~np.isin(base.keys, keys)
    keys, widths = np.append(keys, base.keys[is_new]), np.append(widths, base.widths[is_new])
    weights = np.zeros((BLANK_ROWS + widths.sum(), same_tag.shape[1]), np.float32)
    transitions = same_tag.T @ base.transitions @ same_tag
    model = Model(labels, keys, widths, weights, transitions, replace(base.network, weights=layers))
    rows, base_rows = (_rows_for(owner, base.keys, base.widths) for owner in (model, base))
    weights[rows] = base.weights[base_rows] @ same_tag
    return model


def _pruned(model: Model) -> Model:
    """Return the model with only its weightiest keys."""
    rows = _rows_for(model, model.keys, model.widths)
    owners = np.repeat(np.arange(len(model.keys)), model.widths)
    weight = np.bincount(owners, np.square(model.weights[rows]).sum(axis=1), len(model.keys))
    order = np.argsort(-weight, kind="stable")[: min(MAX_KEYS, np.count_nonzero(weight))]
    sizes = np.cumsum(model.widths[order], dtype=np.int64) * model.weights.shape[1]
    kept = np.sort(order[sizes <= MAX_WEIGHTS])
    keys, widths = model.keys[kept], model.widths[kept]
    rows = np.append(np.arange(BLANK_ROWS), _rows_for(model, keys, widths))
    return replace(model, keys=keys, widths=widths, weights=model.weights[rows])


def _rows_for(model: Model, keys: Keys, widths: Integers) -> Integers:
    return ranges(model.table.find(keys), widths.astype(np.int64))


def _costs(labels: tuple[str, ...], weights: Mapping[str, float]) -> NDArray[np.float32]:
    """Return `[right tag, other tag]`. The root of a label's weight multiplies its costs."""
    costs = MISTAKE_COST * (1 - np.eye(crf.tag_count(len(labels))))
    costs[1:, 0] = MISS_COST
    costs[1:] *= np.repeat(np.sqrt([weights.get(label, 1.0) for label in labels]), 4)[:, None]
    return np.asarray(costs, np.float32)
