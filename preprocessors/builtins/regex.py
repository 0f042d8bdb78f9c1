"""The `regex` extractor."""

from __future__ import annotations

import re
from itertools import chain
from typing import TYPE_CHECKING

from preprocessors.contract import Extractor, Span
from preprocessors.errors import UsageError
from preprocessors.labels import check_label

if TYPE_CHECKING:
    from preprocessors.block import Block, SpanColumns
    from preprocessors.device import ArrayModule


class Regex(Extractor):
    """Find whatever a Python regular expression matches.

    If the pattern has a group named `entity`, that group is the span and the rest is context.
    """

    thread_safe = True

    def __init__(self, *, label: str, pattern: str, ignore_case: bool = False) -> None:
        check_label("regex", label)
        self.pattern = compile_pattern("regex", pattern, re.IGNORECASE if ignore_case else 0)
        self.label = label
        self.group = self.pattern.groupindex.get("entity", 0)

    def extract(self, text: str) -> list[Span]:
        return [Span(start, end, self.label) for _, start, end in self._find([text])]

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        import numpy as np

        from preprocessors.block import SpanColumns

        line, start, end = np.fromiter(chain(*self._find(block.lines)), int).reshape(-1, 3).T
        return SpanColumns(line, start, end, np.zeros_like(line), (self.label,))

    def _find(self, lines: list[str]) -> list[tuple[int, int, int]]:
        group = self.group
        return [
            (number, start, end)
            for number, matches in enumerate(map(self.pattern.finditer, lines))
            for match in matches
            if (start := match.start(group)) < (end := match.end(group))
        ]


def compile_pattern(name: str, pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Compile the `pattern=` of the built-in that has this name."""
    try:
        return re.compile(pattern, flags)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        advice = r"""Quote it inside the spec, as in pattern="ID \d+"."""
        raise UsageError(f"{name}: the pattern {pattern} is not valid: {error}", advice) from None
