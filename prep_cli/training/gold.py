"""Read labelled sentences as they are published: CoNLL's columns, or JSON Lines with spans."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from prep_cli.cached_source import CachedSource
from prep_cli.pipeline.settings import check_number
from prep_cli.source.files import is_stream
from prep_cli.training.conll import read_conll
from prep_cli.training.example import Example
from preprocessors.contract import Span
from preprocessors.errors import PrepError
from preprocessors.labels import LABEL, LABEL_RULE, check_label

_LISTS = "entities", "spans", "label", "labels"
_SHAPE = 'Give each line "text", and "entities" with "start", "end" and "label".'


@dataclass(frozen=True)
class Labelling:
    """Which labels count, and by what names. It applies to gold and to what is found alike."""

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

    def read(self, gold: CachedSource) -> list[Example]:
        examples = _parse(gold, self.tag_column, gold.observer.note, whole=True)
        return [
            each._replace(
                spans=self.apply(each.spans),
                exhaustive=each.exhaustive and frozenset(map(self._rename, each.exhaustive)),
            )
            for each in examples
        ]

    def apply(self, spans: Collection[Span]) -> tuple[Span, ...]:
        """Rename, then leave out those that became O or are not among `labels`."""
        self._seen.update(span.label for span in spans)
        renamed = (Span(span.start, span.end, self._rename(span.label)) for span in spans)
        kept = (
            s for s in renamed if s.label != "O" and (not self.labels or s.label in self.labels)
        )
        return tuple(dict.fromkeys(kept))

    def check(self, note: Callable[[str], None]) -> None:
        """Once all has been read, point out the names that were given and never met."""
        renamed = set(map(self._rename, self._seen))
        for label in sorted({*self.label_map} - self._seen | {*(self.labels or ())} - renamed):
            note(
                f"there is no {label}, only {', '.join(sorted(self._seen | renamed)) or 'no label'}"
            )

    def _rename(self, label: str) -> str:
        return self.label_map.get(label, label)


def looks_like_gold(source: CachedSource) -> bool:
    try:
        return not is_stream(source.source) and any(
            _parse(source, None, lambda _: None, whole=False)
        )
    except PrepError:
        return False


def _parse(
    gold: CachedSource, tag_column: int | None, note: Callable[[str], None], whole: bool
) -> Iterator[Example]:
    reader = gold.settings.reader(gold.source)
    blocks = islice(reader, None if whole else 1)
    lines = [line for block in blocks for line in block.data.decode().split("\n")[:-1]]
    first = next((line for line in lines if line.strip()), None)
    if first is None:
        raise PrepError(f"{reader.name}: there is no sentence in it", "Name a file of gold data.")
    if re.match(r'\s*\{\s*".*":', first):
        return _read_jsonl(lines, reader.name)
    return read_conll(lines, reader.name, tag_column, note)


def _read_jsonl(lines: list[str], name: str) -> Iterator[Example]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                fields = json.loads(line)
                if not (isinstance(fields, dict) and fields.get("answer") in ("reject", "ignore")):
                    yield _example(fields, number)
            except (ValueError, RecursionError) as error:
                raise PrepError(f"{name}:{number}: not valid JSON: {error}", _SHAPE) from None
            except PrepError as error:
                raise PrepError(f"{name}:{number}: {error.message}", error.advice) from None


def _example(fields: Any, line: int) -> Example:
    """In prep's own records, the offsets count in `original`."""
    match fields:
        case {"original": str(text)} | {"text": str(text)}:
            listed = [own for key in _LISTS if isinstance(own := fields.get(key), list)]
        case _:
            raise PrepError("it has no text", _SHAPE)
    if not listed and "answer" not in fields:  # Prodigy leaves an empty list out.
        raise PrepError("it has no list of entities", _SHAPE)
    exhaustive = fields.get("exhaustive")
    complete = frozenset(map(str, exhaustive)) if isinstance(exhaustive, list) else None
    spans = tuple(_span(entity, text) for entity in next(filter(None, listed), ()))
    # Each stays one character, so that the offsets hold.
    text = text.replace("\n", " ").encode(errors="replace").decode()
    return Example(text, spans, line, complete)


def _span(entity: Any, text: str) -> Span:
    match entity:
        case (
            {"start": start, "end": end, "label": str(label)}
            | {"start_offset": start, "end_offset": end, "label": str(label)}
            | [start, end, str(label)]
        ) if type(start) is type(end) is int:
            pass
        case _:
            raise PrepError(f"{entity!r:.80} is no entity", _SHAPE)
    advice = "Offsets count the code points of the text from 0, and exclude the end."
    if not 0 <= start < end <= len(text):
        raise PrepError(f"the span {start} to {end} is not within {len(text)} characters", advice)
    if isinstance(entity, dict) and entity.get("text", text[start:end]) != text[start:end]:
        raise PrepError(f"the span of {entity['text']!r:.80} holds {text[start:end]!r:.80}", advice)
    if not LABEL.fullmatch(label):
        raise PrepError(f"{label!r} cannot be a label", LABEL_RULE)
    return Span(start, end, label)
