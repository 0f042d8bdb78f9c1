"""Read gold data, run a pipeline over its sentences, and score what it finds."""

import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from operator import attrgetter
from tempfile import TemporaryDirectory
from typing import NamedTuple

from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.messages import with_spans
from prep_cli.building.opener import Opener
from prep_cli.sources.source import LocatedError
from prep_cli.stages.settings import Policy, check_number
from prep_cli.system.atomic import writing
from prep_cli.training.formats import Example, read_conll, read_jsonl
from preprocessors.contract import Span
from preprocessors.errors import PrepError
from preprocessors.labels import LABEL, LABEL_RULE, check_label


@dataclass(frozen=True)
class Labelling:
    """The choice and renaming of labels, applied alike to gold data and to what is found."""

    labels: Collection[str] | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    tag_column: int | None = None
    _seen: set[str] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        check_number("tag_column", self.tag_column, 2)
        if isinstance(self.labels, str):
            object.__setattr__(self, "labels", self.labels.split(","))
        for label in (*(self.labels or ()), *self.label_map.values()):
            check_label("the labels", label)

    def read(self, gold: ConfiguredSource, note: Callable[[str], None]) -> list[Example]:
        examples = [
            example._replace(
                spans=self.apply(example.spans),
                exhaustive=example.exhaustive and frozenset(map(self._rename, example.exhaustive)),
            )
            for example in _parse(gold, self.tag_column, note, whole=True)
        ]
        _check_labels(examples, gold.path)
        return examples

    def apply(self, spans: Collection[Span]) -> tuple[Span, ...]:
        """Rename, then leave out those that became O or are not among `labels`."""
        self._seen.update(span.label for span in spans)
        renamed = (Span(span.start, span.end, self._rename(span.label)) for span in spans)
        wanted = self.labels
        kept = (s for s in renamed if s.label != "O" and (not wanted or s.label in wanted))
        return tuple(dict.fromkeys(kept))

    def check(self, note: Callable[[str], None]) -> None:
        """Once all has been read, point out the names that were given and never met."""
        renamed = set(map(self._rename, self._seen))
        known = ", ".join(sorted(self._seen | renamed)) or "no label"
        for label in sorted({*self.label_map} - self._seen | {*(self.labels or ())} - renamed):
            note(f"there is no {label}, only {known}")

    def _rename(self, label: str) -> str:
        return self.label_map.get(label, label)


def _check_labels(examples: list[Example], name: str) -> None:
    """Refuse the labels that no placeholder can hold and that were not renamed or left out."""
    unusable = [
        (example.line, span.label)
        for example in examples
        for span in example.spans
        if not LABEL.fullmatch(span.label)
    ]
    if unusable:
        (line, label), others = unusable[0], sorted({label for _, label in unusable})
        others.remove(label)
        pair = shlex.quote(f"{label}={re.sub(r'[^A-Za-z]+', '_', label).strip('_') or 'NEW'}")
        likewise = f" Likewise {', '.join(others):.200}." if others else ""
        raise PrepError(
            f"{name}:{line}: {label!r:.80} cannot be a label",
            f"{LABEL_RULE} Rename it, as in --label-map {pair}.{likewise}",
        )


def looks_like_gold(source: ConfiguredSource) -> bool:
    if source.file.is_stream or source.file.table:
        return False
    try:
        return any(_parse(source, None, lambda _: None, whole=False))
    except PrepError:
        return False


def _parse(
    gold: ConfiguredSource, tag_column: int | None, note: Callable[[str], None], whole: bool
) -> Iterator[Example]:
    reader, name = replace(gold.file, table=None).reader(), gold.file.name
    blocks = islice(reader, None if whole else 1)
    lines = [line for block in blocks for line in block.data.decode().split("\n")[:-1]]
    first = next((line for line in lines if line.strip()), None)
    if first is None:
        raise PrepError(f"{name}: there is no sentence in it", "Name a file of gold data.")
    if re.match(r'\s*\{\s*".*":', first):
        return read_jsonl(lines, name, note)
    return read_conll(lines, name, tag_column, note)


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


def evaluate_pipeline(opener: Opener, labelling: Labelling) -> Scores:
    """Score a pipeline on gold data, without caching. The time includes loading the stages."""
    note = opener.observer.warn
    examples = labelling.read(opener.sources[0], note)
    began = time.perf_counter()
    found = _run(examples, opener)
    seconds = time.perf_counter() - began
    scores = score(examples, list(map(labelling.apply, found)), seconds, hidden=found)
    labelling.check(note)
    return scores


def _run(examples: Sequence[Example], opener: Opener) -> list[list[Span]]:
    (gold,) = opener.sources
    with TemporaryDirectory(prefix="prep-") as folder:
        path = os.path.join(folder, "sentences")
        # The reader strips one BOM and one CR a line. Adding them lets a sentence keep its own.
        with writing(path), open(path, "w", encoding="utf-8-sig", newline="") as file:
            file.writelines(f"{example.text}\r\n" for example in examples)
        settings = replace(gold.settings.for_lines(), encoding=None, side_file=None)
        sentences = ConfiguredSource(path, settings)
        uncached = replace(opener, policy=Policy(cache=False))
        try:
            blocks = uncached.blocks(sentences, partial(with_spans, "eval"))
            found = [spans for _, block in blocks for spans in block.spans_by_line()]
        except LocatedError as error:
            line = examples[error.line - 1].line
            raise LocatedError(gold.path, line, error.problem, error.advice) from error
    opener.opened[gold] = opener.opened[sentences]  # So no output replaces a stage's file.
    return found
