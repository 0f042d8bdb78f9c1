"""The counts behind `prep stats` and the page of `prep show`."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, compress
from typing import Any

from prep_cli.masking.masked_block import MaskedBlock
from preprocessors.breaks import decode_lines

MAX_VALUES = 500_000
"""Beyond this many distinct values of a label, the rarest are forgotten, so memory stays flat."""

_SCORE_PERCENTS = (1, 5, 25, 50, 75, 95, 99)
_SCORE_DIGITS = 4
"""Scores are rounded to this many significant digits, so that memory stays flat."""


class CorpusStats:
    """Running counts of a corpus's entities and their values, its line lengths and its scores."""

    def __init__(self) -> None:
        self.labels: Counter[str] = Counter()
        self.lines_with_entities = 0
        self.characters: Counter[int] = Counter()
        """How many original lines have each length."""
        self.words: Counter[int] = Counter()
        """The same for the text, split at whitespace."""
        self.dropped: Counter[str] = Counter()
        """By filter. Only these and the scores count the records that are dropped."""
        self._scores: dict[tuple[str, str], Counter[float]] = defaultdict(Counter)
        """By filter and check, how many records have each score."""
        self._values: dict[str, Counter[str]] = defaultdict(Counter)
        self._pruned: set[str] = set()

    @property
    def lines(self) -> int:
        return self.characters.total()

    def add_block(self, block: MaskedBlock) -> None:
        """Count the lines that no filter drops."""
        entities: Iterable[tuple[str, str]]
        entities = zip(block.labels(), block.values.decode().split("\n"), strict=False)
        lines = set(block.entities.line)
        if block.dropped:
            self._add_scores(block.checks)
            entities = compress(entities, (not block.dropped[n] for n in block.entities.line))
            lines = {line for line in lines if not block.dropped[line]}
        self._add_entities(entities)
        self.lines_with_entities += len(lines)
        texts, originals = decode_lines(block.text), decode_lines(block.original())
        self._add_lengths(block.kept(texts), block.kept(originals))

    def add_line(self, text: str, entities: list[tuple[str, str]], original: str) -> None:
        """Count one line. `entities` are pairs of label and value."""
        self._add_entities(entities)
        self.lines_with_entities += bool(entities)
        self._add_lengths([text], [original])

    def update(self, other: "CorpusStats") -> None:
        """Add the counts of another source."""
        self.lines_with_entities += other.lines_with_entities
        self.characters.update(other.characters)
        self.words.update(other.words)
        self.labels.update(other.labels)
        self.dropped.update(other.dropped)
        for key, scores in other._scores.items():
            self._scores[key].update(scores)
        self._pruned |= other._pruned
        for label, values in other._values.items():
            self._values[label].update(values)
            self._prune(label)

    def summary(self, top: int) -> dict[str, Any]:
        labels = {
            label: {
                "count": count,
                "distinct": None if label in self._pruned else len(self._values[label]),
                "commonest": self._values[label].most_common(top),
            }
            for label, count in self.labels.most_common()
        }
        scores: dict[str, dict[str, dict[str, float]]] = {}
        for (name, check), counts in self._scores.items():
            scores.setdefault(name, {})[check] = spread(counts, _SCORE_PERCENTS)
        return {
            "lines": self.lines + self.dropped.total(),
            "kept": self.lines,
            "dropped": dict(self.dropped),
            "scores": scores,
            "lines_with_entities": self.lines_with_entities,
            "entities": self.labels.total(),
            "labels": labels,
            "lengths": {"characters": spread(self.characters), "words": spread(self.words)},
        }

    def _add_entities(self, entities: Iterable[tuple[str, str]]) -> None:
        for (label, value), count in Counter(entities).items():
            self.labels[label] += count
            self._values[label][value] += count
            self._prune(label)

    def _prune(self, label: str) -> None:
        if len(self._values[label]) > MAX_VALUES:
            self._values[label] = Counter(dict(self._values[label].most_common(MAX_VALUES // 2)))
            self._pruned.add(label)

    def _add_lengths(self, texts: Iterable[str], originals: Iterable[str]) -> None:
        self.characters.update(map(len, originals))
        self.words.update(map(len, map(str.split, texts)))

    def _add_scores(self, checks: Mapping[str, bytes]) -> None:
        import numpy as np  # Statistics without filters do not need it.

        from prep_cli.stages.adapters import Checks

        for name, packed in checks.items():
            for check, values in Checks.unpack(packed).values.items() if packed else ():
                if check == "item":  # It names a test item, and measures nothing.
                    continue
                distinct, counts = np.unique(values, return_counts=True)
                for value, count in zip(distinct.tolist(), counts.tolist(), strict=True):
                    self._scores[name, check][_rounded(value)] += count


def in_natural_order(placeholders: Iterable[str]) -> list[str]:
    """Sort so that <A_2> comes before <A_10>."""
    return sorted(placeholders, key=lambda text: re.sub(r"\d+", lambda n: n[0].zfill(10), text))


def spread(counts: Mapping[Any, int], percents: Sequence[int] = (50, 95)) -> dict[str, float]:
    """Describe numbers, given how often each occurs. A quantile is the nearest rank's."""
    ordered = sorted(counts) or [0]
    ranks = list(accumulate(counts.get(value, 0) for value in ordered))
    mean = sum(value * count for value, count in counts.items()) / max(1, ranks[-1])
    figures = {"min": ordered[0]}
    for percent in percents:
        quantile = ordered[bisect_left(ranks, -(-ranks[-1] * percent // 100))]
        if percent == 50:
            figures |= {"median": quantile, "mean": round(mean, 2)}
        else:
            figures[f"p{percent}"] = quantile
    return figures | {"max": ordered[-1]}


def _rounded(value: float) -> float:
    rounded = float(f"{value:.{_SCORE_DIGITS}g}")
    return int(rounded) if rounded.is_integer() else rounded
