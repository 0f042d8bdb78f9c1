"""Decoding of tag scores into spans of whole words."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from preprocessors.builtins.ner.tokenizer import WordPieces
from preprocessors.builtins.ner.weights import Floats
from preprocessors.contract import Span
from preprocessors.errors import PrepError
from preprocessors.labels import check_known, check_usable, split_tags


class TagReader:
    """A decoder of IO, IOB1, IOB2, BIOES, BMES and BILOU tags. A word has its first piece's tag."""

    def __init__(
        self, name: str, tags: Sequence[str], labels: Sequence[str] | None, min_score: float
    ) -> None:
        sides, self._labels = zip(*split_tags(tags), strict=True)
        known = sorted(set(self._labels) - {"O"})
        if {"B", "I"} <= set(tags):
            raise PrepError(
                f"{name}: the model's tags B and I have no label",
                "Name them under id2label in a copy of the model: B-NAME, I-NAME and so on.",
            )
        check_known(name, labels or (), known)
        check_usable(name, labels or known)
        self._min_score = min_score
        # What each tag means, by the tag's index.
        self._label_index = np.array([self._labels.index(label) for label in self._labels])
        self._wanted = np.isin(self._labels, labels or known)
        self._opens = np.isin(sides, ("B", "S", "U"))
        self._closes = np.isin(sides, ("E", "L", "S", "U"))

    def spans(self, pieces: WordPieces, logits: Floats) -> list[tuple[Span, ...]]:
        """Return each line's spans, given a row of `logits` per piece."""
        words = np.flatnonzero(pieces.starts_word)
        logits = logits[words]
        tags = logits.argmax(axis=1)
        lines = pieces.line[words]

        # Runs of words that belong together, be they entities or not.
        breaks = (np.diff(self._label_index[tags], prepend=-1) != 0) | (
            np.diff(lines, prepend=-1) != 0
        )
        breaks |= self._opens[tags] | np.roll(self._closes[tags], 1)
        runs = np.flatnonzero(breaks)
        sizes = np.diff(runs, append=len(words))
        kept = self._wanted[tags[runs]]
        if self._min_score:
            probabilities = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
            kept &= np.add.reduceat(probabilities, runs) / sizes >= self._min_score

        # A symbol may lie inside an entity, but is trimmed from its ends.
        plain = np.flatnonzero(~pieces.is_symbol[words])
        first, stop = np.searchsorted(plain, (runs, runs + sizes))
        kept &= first < stop
        runs, last_words = plain[first[kept]], plain[stop[kept] - 1]

        starts = pieces.start[words[runs]].tolist()
        ends = pieces.end[np.append(words, [len(pieces.ids)])[last_words + 1] - 1].tolist()
        labels = map(self._labels.__getitem__, tags[runs].tolist())
        spans = tuple(map(Span, starts, ends, labels))
        by_line = np.searchsorted(words[runs], pieces.bounds).tolist()
        return [spans[first:last] for first, last in pairwise(by_line)]
