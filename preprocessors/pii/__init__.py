"""The `pii` extractor. Cache hits import this module, so it loads neither numpy nor the table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from preprocessors.labels import PII_LABELS as LABELS
from preprocessors.rules import TableExtractor

if TYPE_CHECKING:
    from preprocessors.block import Integers
    from preprocessors.device import ArrayModule


class Pii(TableExtractor):
    """Find contact details, identifiers, user names and secrets, by their form and cue words.

    Dates, amounts and plain numbers stay as they are. Names of people need `ner`. `labels` chooses
    which kinds to report and never changes how a line is read.
    """

    version = 1

    def __init__(self, *, labels: Sequence[str] = LABELS) -> None:
        super().__init__("pii", labels, LABELS)

    def _scan(self, data: bytes, xp: ArrayModule) -> tuple[Integers, Integers, Integers]:
        import numpy as np

        from preprocessors.block import Block

        start, end, label = super()._scan(data, xp)
        if "USER" in self.labels and b"\\" in data:
            # The \t of C:\Users\tom is read as an escape, but its backslash is no part of the name.
            rows = np.flatnonzero(label == self.labels.index("USER"))
            for row, offset in zip(rows, Block(data).byte_offsets(start[rows]), strict=True):
                start[row] += 4 - len(data[offset : offset + 4].ljust(4).lstrip(b"\\"))
        return start, end, label
