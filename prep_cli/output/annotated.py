"""Choose the lines that `prep show` shows, and cut each into plain text and entities."""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from prep_cli.cache.records import Record, RecordBlock
from prep_cli.masking.masked_block import MaskedBlock
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from prep_cli.filtering import Reason

_END = 1 << 62


class AnnotatedLine(NamedTuple):
    """A record, with its original line cut into plain text and entities."""

    record: Record
    pieces: list[tuple[str, str | None]]
    """The original line: each piece with its label, or with None between entities."""
    reason: "Reason | None" = None
    """Why it is dropped, if it is."""


class LineSelector:
    """A filter for the lines that `prep show` shows.

    `lines` is as in 5,20-30,900-. With `labels`, only lines that have one of them are shown.
    """

    def __init__(self, lines: str | None, labels: Collection[str]) -> None:
        self._ranges = [range(1, _END)] if lines is None else list(map(_range, lines.split(",")))
        self._labels = set(labels)
        self.last_line = max(wanted.stop for wanted in self._ranges) - 1
        self.seen_labels: set[str] = set()

    def of(
        self, first_line: int, masked: MaskedBlock, reasons: "Iterator[Reason] | None" = None
    ) -> Iterator[AnnotatedLine]:
        """Yield a block's kept lines, or given the source's remaining `reasons`, its others."""
        self.seen_labels.update(label for label, _ in masked.placeholders)
        numbers = range(first_line, first_line + masked.line_count)
        chosen = {
            line
            for wanted in self._ranges
            for line in range(max(wanted.start, numbers.start), min(wanted.stop, numbers.stop))
        }
        dropped = len(masked.dropped) - masked.dropped.count(0)
        why = {reason.line: reason for reason in islice(reasons or (), dropped)}
        chosen.intersection_update(why if reasons else masked.kept(numbers))
        if self._labels:
            rows = zip(masked.entities.line, masked.entities.placeholder_id, strict=True)
            labels = [label for label, _ in masked.placeholders]
            chosen &= {numbers[line] for line, index in rows if labels[index] in self._labels}
        if chosen:
            for record in RecordBlock(first_line, masked).records(0, len(numbers)):
                if record.line in chosen:
                    yield AnnotatedLine(record, self._cut(record), why.get(record.line))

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
