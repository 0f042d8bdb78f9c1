"""The `rules` extractor. Cache hits import this module, so it loads neither numpy nor the table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from preprocessors.contract import KernelExtractor, Span
from preprocessors.errors import UsageError, suggest
from preprocessors.labels import RULES_LABELS as LABELS

if TYPE_CHECKING:
    from preprocessors.block import Block, Integers, SpanColumns
    from preprocessors.device import ArrayModule


class TableExtractor(KernelExtractor):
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

        from preprocessors import kernel
        from preprocessors.builtins.rules.matching import shipped_table

        if not kernel.library() or self.xp not in (None, np):
            shipped_table(self.table, self.xp or np)

    def extract(self, text: str) -> list[Span]:
        import numpy as np

        data = text.encode(errors="surrogatepass")
        if b"\n" not in data and (packed := self.extract_packed(data + b"\n")) is not None:
            rows = np.frombuffer(packed, np.uint32).reshape(-1, 4)[:, 1:]
        else:
            rows = np.column_stack(self._scan(data, np))
        return [Span(start, end, self.labels[label]) for start, end, label in rows.tolist()]

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        import numpy as np

        from preprocessors.block import SpanColumns

        if xp is np and (packed := self.extract_packed(block.data)) is not None:
            return SpanColumns.unpack(packed, self.labels)
        return block.spans_at(*self._scan(block.data, xp), self.labels)

    def extract_packed(self, lines: bytes) -> bytes | None:
        """Return the spans as the kernel packs them, or None if it is absent or declines."""
        from preprocessors import kernel
        from preprocessors.builtins.rules.kernel_scanner import kernel_scanner

        return kernel_scanner(self.table, self.labels).scan(lines) if kernel.library() else None

    def _scan(self, data: bytes, xp: ArrayModule) -> tuple[Integers, Integers, Integers]:
        from preprocessors.builtins.rules.matching import shipped_table
        from preprocessors.builtins.rules.scanner import scan

        return scan(data, self.labels, shipped_table(self.table, xp))


class Rules(TableExtractor):
    """Find addresses, dates, amounts and other entities that have a recognisable form.

    `labels` chooses which kinds to report and never changes how a line is read: with
    `labels=NUMBER`, a date stays as it is, digits and all. But if URL is not chosen, an EMAIL,
    PHONE, IP, CREDIT_CARD or IBAN is also found inside a URL.
    """

    version = 4

    def __init__(self, *, labels: Sequence[str] = LABELS) -> None:
        super().__init__("rules", labels, LABELS)
