"""Exact-span precision, recall and F1, and how much of the gold stays readable."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from prep_cli.training.example import Example
from preprocessors.contract import Span

_ORDER = attrgetter("start", "end", "label")


@dataclass(frozen=True)
class Score:
    """Precision, recall and F1 in percent, with the counts of entities behind them."""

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
    """The score over all entities together, and a score for each of the `labels`."""

    labels: Mapping[str, Score]
    lines: int
    lines_per_second: float
    mistakes: Sequence[Mistake]
    leak: float = 0.0
    """The percentage of the gold entities' letters and digits that no entity covers."""

    def __repr__(self) -> str:
        return f"Scores(precision={self.precision:.2f}, recall={self.recall:.2f}, f1={self.f1:.2f})"


def score(
    examples: Sequence[Example],
    found: Sequence[Collection[Span]],
    seconds: float,
    hidden: Sequence[Collection[Span]] | None = None,
) -> Scores:
    """Score what was `found`. The leak goes by `hidden`, if that has spans which are not scored."""
    gold, predicted, correct = Counter[str](), Counter[str](), Counter[str]()
    mistakes = []
    for example, spans in zip(examples, found, strict=True):
        complete, right = example.exhaustive, set(example.spans)
        ours = {s for s in spans if complete is None or s.label in complete or s in right}
        for counts, counted in (gold, right), (predicted, ours), (correct, right & ours):
            counts.update(span.label for span in counted)
        if ours != right:
            missed, wrong = sorted(right - ours, key=_ORDER), sorted(ours - right, key=_ORDER)
            mistakes.append(Mistake(example.line, example.text, missed, wrong))
    labels = {
        label: Score(*Score.figures(gold[label], predicted[label], correct[label]))
        for label in sorted(gold | predicted)
    }
    leak = _leak(examples, found if hidden is None else hidden)
    overall = Score.figures(gold.total(), predicted.total(), correct.total())
    return Scores(*overall, labels, len(examples), len(examples) / seconds, mistakes, leak)


def _leak(examples: Sequence[Example], found: Iterable[Collection[Span]]) -> float:
    """Return `Scores.leak`."""
    readable = total = 0
    for example, spans in zip(examples, found, strict=True):
        gold = {offset for offset in _offsets(example.spans) if example.text[offset].isalnum()}
        readable, total = readable + len(gold - _offsets(spans)), total + len(gold)
    return 100 * readable / total if total else 0.0


def _offsets(spans: Iterable[Span]) -> set[int]:
    return {offset for span in spans for offset in range(span.start, span.end)}
