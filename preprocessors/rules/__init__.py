"""The `rules` extractor. Cache hits import this module, so it loads neither numpy nor the table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from preprocessors.contract import Extractor, Span
from preprocessors.errors import UsageError, suggest
from preprocessors.labels import RULES_LABELS as LABELS

if TYPE_CHECKING:
    from preprocessors.block import Block, SpanColumns
    from preprocessors.device import ArrayModule


class Rules(Extractor):
    """Find addresses, dates, amounts and other entities that have a recognisable form.

    `labels` chooses which kinds to report and never changes how a line is read: with
    `labels=NUMBER`, a date stays as it is, digits and all. But a URL that is not chosen hides
    no chosen EMAIL, PHONE, IP, CREDIT_CARD or IBAN.
    """

    version = 2
    gpu = "on request"
    thread_safe = True

    def __init__(self, *, labels: Sequence[str] = LABELS) -> None:
        choices = f"The labels are {', '.join(LABELS)}."
        if not labels:
            raise UsageError("rules needs at least one label", choices)
        for label in labels:
            if label not in LABELS:
                raise UsageError(f"rules has no label {label!r}", suggest(label, LABELS) + choices)
        self.labels = tuple(labels)

    def load(self) -> None:
        import numpy as np

        from preprocessors.rules.table import shipped_table

        shipped_table(self.xp or np)

    def extract(self, text: str) -> list[Span]:
        import numpy as np

        from preprocessors.rules.scanner import scan

        columns = scan(text.encode(errors="surrogatepass"), self.labels, np)
        rows = np.column_stack(columns).tolist()
        return [Span(start, end, LABELS[label]) for start, end, label in rows]

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        from preprocessors.rules.scanner import scan

        return block.spans_at(*scan(block.data, self.labels, xp), LABELS)
