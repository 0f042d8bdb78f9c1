"""The `gazetteer` extractor. Cache hits import this module, so it loads neither numpy nor terms."""

from __future__ import annotations

from typing import TYPE_CHECKING

from preprocessors.contract import Extractor, Span
from preprocessors.labels import check_label

if TYPE_CHECKING:
    from preprocessors.block import Block, SpanColumns
    from preprocessors.device import ArrayModule


class Gazetteer(Extractor):
    """Find the terms of a list, as whole words, the longest first.

    With `label`, the file has a term a line. Without, it is TSV or CSV with a term and its label.
    """

    version = 2
    thread_safe = True
    path_options = ("file",)

    def __init__(
        self,
        *,
        file: str,
        label: str | None = None,
        ignore_case: bool = False,
        encoding: str = "utf-8",
    ) -> None:
        if label is not None:
            check_label("gazetteer", label)
        self.file = file
        self.label = label
        self.ignore_case = ignore_case
        self.encoding = encoding

    def files(self) -> list[str]:
        return [self.file]

    def load(self) -> None:
        from preprocessors.builtins.gazetteer.matcher import Matcher
        from preprocessors.helpers.term_lists import read_terms

        self._matcher = Matcher(read_terms(self.file, self.label, self.encoding), self.ignore_case)

    def extract(self, text: str) -> list[Span]:
        from preprocessors.block import Block

        return self.extract_block(Block.of([text.replace("\n", " ")]), self.xp).by_line(1)[0]

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        """Search lines with escapes both ways, as a term may itself have a backslash."""
        from preprocessors.block import SpanColumns
        from preprocessors.helpers.escapes import Unescaped, lines_with_escapes

        found, lines = self._find(block), lines_with_escapes(block)
        if (unescaped := Unescaped(written := block.take(lines))).block is written:
            return found
        more = unescaped.as_written(self._find(unescaped.block))
        return SpanColumns.join([found, more.on_lines(lines[more.line])])

    def _find(self, block: Block) -> SpanColumns:
        return block.spans_at(*self._matcher.find(block.data), self._matcher.labels)
