"""The `rules` extractor. Cache hits import this module, so it loads neither numpy nor the table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from preprocessors.contract import Extractor, Span
from preprocessors.errors import UsageError, suggest
from preprocessors.labels import RULES_LABELS as LABELS

if TYPE_CHECKING:
    from preprocessors.block import Block, Integers, SpanColumns
    from preprocessors.device import ArrayModule


class TableExtractor(Extractor):
    """An extractor that runs the scanner on a prebuilt table, and reports the chosen labels."""

    gpu = "on request"
    thread_safe = True

    def __init__(self, table: str, labels: Sequence[str], known: Sequence[str]) -> None:
        choices = f"The labels are {', '.join(known)}."
        if not labels:
            raise UsageError(f"{table} needs at least one label", choices)
        for label in labels:
            if label not in known:
                raise UsageError(f"{table} has no label {label!r}", suggest(label, known) + choices)
        self.table = table
        self.labels = tuple(label for label in known if label in labels)

    def load(self) -> None:
        import numpy as np

        from preprocessors.rules.table import shipped_table

        shipped_table(self.table, self.xp or np)

    def extract(self, text: str) -> list[Span]:
        import numpy as np

        rows = np.column_stack(self._scan(text.encode(errors="surrogatepass"), np)).tolist()
        return [Span(start, end, self.labels[label]) for start, end, label in rows]

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        return block.spans_at(*self._scan(block.data, xp), self.labels)

    def _scan(self, data: bytes, xp: ArrayModule) -> tuple[Integers, Integers, Integers]:
        from preprocessors.rules.scanner import scan
        from preprocessors.rules.table import shipped_table

        return scan(data, self.labels, shipped_table(self.table, xp))


class Rules(TableExtractor):
    """Find addresses, dates, amounts and other entities that have a recognisable form.

    `labels` chooses which kinds to report and never changes how a line is read: with
    `labels=NUMBER`, a date stays as it is, digits and all. But a URL that is not chosen hides
    no chosen EMAIL, PHONE, IP, CREDIT_CARD or IBAN.
    """

    version = 2

    def __init__(self, *, labels: Sequence[str] = LABELS) -> None:
        super().__init__("rules", labels, LABELS)
