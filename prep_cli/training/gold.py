"""Read labelled sentences as they are published: CoNLL's columns, or JSON Lines with spans."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from prep_cli.build.configured import ConfiguredSource
from prep_cli.stages.settings import check_number
from prep_cli.training.conll import read_conll
from prep_cli.training.example import Example
from prep_cli.training.jsonl import read_jsonl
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
