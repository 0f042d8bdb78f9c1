"""Exact-span precision, recall and F1."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from prep_cli.training.example import Example
from preprocessors.contract import Span


@dataclass(frozen=True)
class Score:
    """Precision, recall and F1 are in percent. The others count entities."""

    precision: float
    recall: float
    f1: float
    gold: int
    found: int
    correct: int

    @staticmethod
    def figures(gold: int, found: int, correct: int) -> tuple[float, float, float, int, int, int]:
        shares = (correct, found), (correct, gold), (2 * correct, gold + found)
        precision, recall, f1 = (100 * part / whole if whole else 0.0 for part, whole in shares)
        return precision, recall, f1, gold, found, correct


class Mistake(NamedTuple):
    """A sentence in which gold entities were `missed`, or `wrong` ones found."""

    line: int
    text: str
    missed: list[Span]
    wrong: list[Span]


@dataclass(frozen=True)
class Scores(Score):
    """Over all entities together, and for each of the `labels`."""

    labels: Mapping[str, Score]
    lines: int
    lines_per_second: float
    mistakes: Sequence[Mistake]

    def __repr__(self) -> str:
        return f"Scores(precision={self.precision:.2f}, recall={self.recall:.2f}, f1={self.f1:.2f})"


def score(examples: Sequence[Example], found: Iterable[Collection[Span]], seconds: float) -> Scores:
    gold, said, correct = Counter[str](), Counter[str](), Counter[str]()
    mistakes = []
    for example, spans in zip(examples, found, strict=True):
        complete, right = example.exhaustive, set(example.spans)
        own = {
            span for span in spans if complete is None or span.label in complete or span in right
        }
        for counts, each in (gold, right), (said, own), (correct, right & own):
            counts.update(span.label for span in each)
        if own != right:
            missed, wrong = (
                sorted(each, key=lambda s: (s.start, s.end, s.label))
                for each in (right - own, own - right)
            )
            mistakes.append(Mistake(example.line, example.text, missed, wrong))
    labels = {
        label: Score(*Score.figures(gold[label], said[label], correct[label]))
        for label in sorted(gold | said)
    }
    overall = Score.figures(gold.total(), said.total(), correct.total())
    return Scores(*overall, labels, len(examples), len(examples) / seconds, mistakes)
