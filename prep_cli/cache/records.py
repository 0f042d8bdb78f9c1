"""Records as Python objects."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypedDict

from prep_cli.localizing.localizer import find_localizer
from prep_cli.masking.masked_block import MaskedBlock, integers, needs_spans
from prep_cli.masking.restore import Restored, restore
from preprocessors.breaks import FIELD_BREAK, SIDE_BREAK, cut, decode_lines
from preprocessors.contract import DEFAULT_TEMPLATE
from preprocessors.errors import PrepError


class Entity(TypedDict):
    """An entity of a record. Its offsets count characters of the original line."""

    start: int
    end: int
    label: str
    text: str
    placeholder: str | None


class Record(tuple[str, list[Entity], str]):
    """One line of a corpus. It unpacks to `text, entities, original`, and prints as its text.

    For a row of a table, the text and the original are its chosen fields, joined by newlines.
    """

    line: int
    """The line's number in its source, from 1."""

    source: str | None = None
    """Its source, if the corpus has several."""

    fields: dict[str, str] | None = None
    """For a row of a table, the masked text of each cell, by a path such as `turns[0].text`."""

    ids: Sequence[int] | None = None
    """The text's token ids, or None if the pipeline has no encoder."""

    _template: str | None = DEFAULT_TEMPLATE
    """None if the entities come from a plain `preprocess`."""

    @classmethod
    def blank(cls, line: int, template: str, text: str = "") -> "Record":
        """Return a record with no entities, for a text that belongs to no line of the source."""
        record = cls((text, [], text))
        record.line, record._template = line, template
        return record

    def __str__(self) -> str:
        return self.text

    def __format__(self, spec: str) -> str:
        return format(self.text, spec)

    def __repr__(self) -> str:
        """Show no original or value: a list of records may end up in a prompt or a log."""
        return f"<Record {getattr(self, 'line', '')}: {self.text!r}>"

    @property
    def text(self) -> str:
        return self[0]

    @property
    def entities(self) -> list[Entity]:
        return self[1]

    @property
    def original(self) -> str:
        return self[2]

    def restore(
        self,
        text: str,
        *,
        locale: str | None = None,
        source_locale: str | None = None,
        force: bool = False,
    ) -> Restored:
        """Put this line's entities into `text`, which is what a model made of the masked text.

        With `locale`, amounts, dates and times are written as that locale does. `source_locale`
        says how to read them, and is "en" by default. A pseudonym that several values share raises
        `PrepError`, or with `force` stays as it is.
        """
        if self._template is None:
            raise needs_spans("restore")
        localizer = find_localizer(locale, source_locale)
        put_back = localizer.restore if localizer else restore
        restored = put_back(text, self.entities, self.original, self._template)
        restored.line, restored.source = self.line, self.source
        if restored.ambiguous and not force:
            message = f"line {self.line}: {restored.ambiguous[0]} stands for more than one value"
            advice = "--force leaves such pseudonyms as they are. With {hash}, each has its own."
            raise PrepError(f"{self.source}: {message}" if self.source else message, advice)
        return restored

    def with_entities(self, more: Iterable[tuple[str, str, str]]) -> "Record":
        """Return it with further labels, values and placeholders, each on a line of its own."""
        text, entities, original = self
        entities = entities.copy()
        for label, value, placeholder in more:
            start, original = len(original) + 1, f"{original}\n{value}"
            end = len(original)
            entities.append(
                Entity(start=start, end=end, label=label, text=value, placeholder=placeholder)
            )
        record = Record((text, entities, original))
        vars(record).update(vars(self))
        return record


class RecordBlock:
    """A decoded block. Its records are made anew each time, so a caller may change them."""

    def __init__(
        self,
        first_line: int,
        masked: MaskedBlock,
        source: str | None = None,
        decode: Callable[[bytes], list[str]] = decode_lines,
    ) -> None:
        self.first_line = first_line
        self._source = source
        self.kept = list(masked.kept(range(masked.line_count))) if masked.dropped else None
        """If there are filters, the rows that none drops."""
        self._plain = masked.plain_entities()
        self._template = masked.template if self._plain is None else None
        self._ids = self._id_starts = None
        if encoded := masked.ids:
            self._ids = integers(encoded.data)
            self._id_starts = list(accumulate((n // 4 for n in integers(encoded.sizes)), initial=0))
        self._placeholders = masked.placeholders
        self._entities = masked.entities
        self._values = masked.values.decode().split("\n")
        self._texts = decode(masked.text)
        self._originals = decode(masked.original())
        self._names = masked.rest.names(len(self._texts)) if masked.rest else []
        self._cell_starts = list(accumulate(masked.cell_counts() if masked.rest else (), initial=0))
        self._cells = self._texts
        if len(self._names) > len(self._texts):
            self._cells = decode(cut(masked.text, FIELD_BREAK + SIDE_BREAK))

    def __len__(self) -> int:
        return len(self._texts)

    def triples(self, start: int, stop: int) -> Iterator[tuple[str, list[Any], str]]:
        """Return the lines at these indices as plain tuples."""
        line, starts, ends, placeholder_id, _ = self._entities
        entities: list[list[Entity]] = [[] for _ in range(start, stop)]
        if self._plain is not None:
            entities = list(map(json.loads, self._plain[start:stop]))
        for row in range(bisect_left(line, start), bisect_left(line, stop)):
            label, placeholder = self._placeholders[placeholder_id[row]]
            entities[line[row] - start].append(
                {
                    "start": starts[row],
                    "end": ends[row],
                    "label": label,
                    "text": self._values[row],
                    "placeholder": placeholder,
                }
            )
        return zip(self._texts[start:stop], entities, self._originals[start:stop], strict=True)

    def __getitem__(self, row: int) -> Record:
        return next(self.records(row, row + 1))

    def kept_records(self) -> Iterator[Record]:
        records = self.records(0, len(self))
        return records if self.kept is None else map(self.__getitem__, self.kept)

    def records(self, start: int, stop: int) -> Iterator[Record]:
        triples = self.triples(start, stop)
        for line, record in enumerate(map(Record, triples), self.first_line + start):
            record.line = line
            if self._template != DEFAULT_TEMPLATE:
                record._template = self._template
            if self._source:
                record.source = self._source
            row = line - self.first_line
            if self._names:
                cells = slice(*self._cell_starts[row : row + 2])
                record.fields = dict(zip(self._names[cells], self._cells[cells], strict=True))
            if self._ids is not None and self._id_starts:
                record.ids = list(self._ids[self._id_starts[row] : self._id_starts[row + 1]])
            yield record
