"""Choose the lines that `prep show` shows, and cut each into plain text and entities."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from prep_cli.cache.records import Record, RecordBlock
from prep_cli.masking.masked_block import MaskedBlock
from preprocessors.errors import UsageError

_END = 1 << 62


class AnnotatedLine(NamedTuple):
    record: Record
    pieces: list[tuple[str, str | None]]
    """The original line: each piece with its label, or with None between entities."""


class LineSelector:
    """`lines` is as in 5,20-30,900-. With `labels`, only lines that have one of them are shown."""

    def __init__(self, lines: str | None, labels: Collection[str]) -> None:
        self._ranges = [range(1, _END)] if lines is None else list(map(_range, lines.split(",")))
        self._labels = set(labels)
        self.last_line = max(each.stop for each in self._ranges) - 1
        self.seen_labels: set[str] = set()

    def of(self, first_line: int, masked: MaskedBlock) -> Iterator[AnnotatedLine]:
        self.seen_labels.update(label for label, _ in masked.placeholders)
        own = range(first_line, first_line + masked.line_count)
        chosen = {
            line
            for each in self._ranges
            for line in range(max(each.start, own.start), min(each.stop, own.stop))
        }
        if self._labels:
            rows = zip(masked.entities.line, masked.entities.placeholder_id, strict=True)
            chosen &= {
                own[line]
                for line, placeholder_id in rows
                if masked.placeholders[placeholder_id][0] in self._labels
            }
        if chosen:
            for record in RecordBlock(first_line, masked).records(0, len(own)):
                if record.line in chosen:
                    yield AnnotatedLine(record, self._cut(record))

    def _cut(self, record: Record) -> list[tuple[str, str | None]]:
        pieces: list[tuple[str, str | None]] = []
        position = 0
        for entity in record.entities:
            if not self._labels or entity["label"] in self._labels:
                pieces.append((record.original[position : entity["start"]], None))
                pieces.append((entity["text"], entity["label"]))
                position = entity["end"]
        return [*pieces, (record.original[position:], None)]


def _range(text: str) -> range:
    if found := re.fullmatch(r"\s*(\d*)(-?)(\d*)\s*", text):
        first, dash, last = found.groups()
        lines = range(int(first or 1), int(last or _END) + 1 if dash else int(first or 0) + 1)
        if lines and lines.start:
            return lines
    raise UsageError(f"--lines {text!r} is not valid", "Give lines from 1, as in 5,20-30,900-")
