"""The tagger's model: a linear-chain CRF over hashed features."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from preprocessors.block import Integers, SpanColumns
from preprocessors.builtins.tagger.crf import viterbi
from preprocessors.builtins.tagger.features import CONTEXT_FEATURES, WINDOW, WORD_FEATURES, Tokens
from preprocessors.builtins.tagger.tags import (
    FORBIDDEN,
    padded_indices,
    penalties,
    split_long_lines,
    to_spans,
)
from preprocessors.device import Array, ArrayModule, to_host
from preprocessors.helpers.arrays import Keys, KeyTable

BLANK_ROWS = 2 * WINDOW + 1
"""The first rows of the weights are zero, and stand for every key that training did not see."""

_CELLS_AT_ONCE = {"numpy": 1 << 19, "cupy": 1 << 24}
"""Lines times pairs of tags. On a CPU, what is worked on at once should fit its cache."""

_LINES_AT_ONCE = 128
"""With fewer, numpy would spend its time starting loops."""


@dataclass(frozen=True)
class Model:
    """A trained tagger: a row of weights for each feature key and position, and transitions."""

    labels: tuple[str, ...]
    keys: Keys
    widths: Integers
    """How many rows of `weights` each key has: one for each of its feature's positions."""
    weights: Array
    """The emission weights, `[row, tag]`."""
    transitions: Array
    """The transition scores, `[tag, next tag]`. Files store them as "moves"."""
    about: dict[str, Any] = field(default_factory=dict)
    xp: ArrayModule = np

    def on(self, xp: ArrayModule) -> "Model":
        weights, transitions = (
            xp.asarray(to_host(array)) for array in (self.weights, self.transitions)
        )
        return replace(self, weights=weights, transitions=transitions, xp=xp)

    @cached_property
    def table(self) -> KeyTable:
        """The table from a key to its first row of `weights`."""
        rows = BLANK_ROWS + np.cumsum(self.widths, dtype=np.int64) - self.widths
        return KeyTable(self.keys, rows, missing=0)

    def tag(self, tokens: Tokens) -> SpanColumns:
        xp, scores = self.xp, self._score(tokens)

        def entity_score(part: slice) -> Array:
            return to_host(scores[part, 1:].max(axis=1) - scores[part, 0])

        firsts, lengths = split_long_lines(tokens, entity_score)
        order, tags = np.argsort(lengths), np.zeros(len(tokens), np.int32)
        transitions = self.transitions + xp.asarray(penalties(len(self.labels)))
        size = max(_LINES_AT_ONCE, _CELLS_AT_ONCE[xp.__name__] // transitions.size)
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            indices = padded_indices(firsts[chosen], lengths[chosen])
            padded = xp.ascontiguousarray(
                scores.take(xp.asarray(indices), axis=0).transpose(0, 2, 1)
            )
            tags[indices] = to_host(viterbi(padded, transitions, xp))
        return to_spans(tokens, tags, self.labels)

    def _score(self, tokens: Tokens) -> Array:
        """Return `[token, tag]`. Token 0, which pads every line, can only be outside."""
        xp, terms = self.xp, self._terms(tokens)
        scores = xp.zeros((len(tokens), len(self.transitions)), xp.float32)
        inner, size = (
            scores[WINDOW:-WINDOW],
            1 + _CELLS_AT_ONCE[xp.__name__] // 8 // len(self.transitions),
        )
        for start in range(0, len(inner), size):
            chunk = inner[start : start + size]
            for table, rows, position in terms:
                chunk += table.take(rows[WINDOW + start + position :][: len(chunk)], axis=0)
        scores[0, 1:] = FORBIDDEN
        return scores

    def _terms(self, tokens: Tokens) -> list[tuple[Array, Array, int]]:
        """Return tables of scores, each with every token's row in it, and the position.

        A word's features are added up once, however often it occurs.
        """
        xp, weights = self.xp, self.weights
        by_word: dict[int, Array] = {}
        for keys, positions in zip(tokens.word_keys, WORD_FEATURES.values(), strict=True):
            rows = xp.asarray(self.table.find(keys))
            for row, position in enumerate(positions):
                by_word[position] = weights[row:].take(rows, axis=0) + by_word.get(position, 0)
        word_index = xp.asarray(tokens.word_index)
        terms = [(table, word_index, position) for position, table in by_word.items()]
        for keys, positions in zip(tokens.context_keys, CONTEXT_FEATURES.values(), strict=True):
            rows = xp.asarray(self.table.find(keys))
            terms += [(weights[row:], rows, position) for row, position in enumerate(positions)]
        return terms
