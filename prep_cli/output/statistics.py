"""The counts behind `prep stats` and the page of `prep show`."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from prep_cli.masking.masked_block import MaskedBlock
from preprocessors.breaks import decode_lines

MAX_VALUES = 500_000
"""Beyond this many distinct values of a label, the rarest are forgotten, so memory stays flat."""


class CorpusStats:
    """Running counts of a corpus's entities, their values, and its line lengths."""

    def __init__(self) -> None:
        self.labels: Counter[str] = Counter()
        self.lines_with_entities = 0
        self.characters: Counter[int] = Counter()
        """How many original lines have each length."""
        self.words: Counter[int] = Counter()
        """The same for the text, split at whitespace."""
        self._values: dict[str, Counter[str]] = defaultdict(Counter)
        self._pruned: set[str] = set()

    @property
    def lines(self) -> int:
        return self.characters.total()

    def add_block(self, block: MaskedBlock) -> None:
        labels = [block.placeholders[index][0] for index in block.entities.placeholder_id]
        self._add_entities(zip(labels, block.values.decode().split("\n"), strict=False))
        self.lines_with_entities += len(set(block.entities.line))
        self._add_lengths(decode_lines(block.text), decode_lines(block.original()))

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
        return {
            "lines": self.lines,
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

    def _add_lengths(self, texts: list[str], originals: list[str]) -> None:
        self.characters.update(map(len, originals))
        self.words.update(map(len, map(str.split, texts)))


def spread(lengths: Counter[int]) -> dict[str, float]:
    """Describe lengths, given how often each occurs. A quantile is the nearest rank's."""
    ordered = sorted(lengths) or [0]
    ranks = list(accumulate(lengths[length] for length in ordered))

    def quantile(percent: int) -> int:
        return ordered[bisect_left(ranks, -(-ranks[-1] * percent // 100))]

    mean = sum(length * count for length, count in lengths.items()) / max(1, ranks[-1])
    return {
        "min": ordered[0],
        "median": quantile(50),
        "mean": round(mean, 2),
        "p95": quantile(95),
        "max": ordered[-1],
    }


def in_natural_order(placeholders: Iterable[str]) -> list[str]:
    """Sort so that <A_2> comes before <A_10>."""
    return sorted(placeholders, key=lambda text: re.sub(r"\d+", lambda n: n[0].zfill(10), text))
