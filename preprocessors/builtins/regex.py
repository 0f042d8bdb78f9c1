"""The `regex` extractor."""

import re
from collections.abc import Iterator

from preprocessors.contract import Extractor, Span
from preprocessors.errors import UsageError
from preprocessors.labels import check_label


class Regex(Extractor):
    """Find whatever a Python regular expression matches.

    If the pattern has a group named `entity`, that group is the span and the rest is context.
    """

    def __init__(self, *, label: str, pattern: str, ignore_case: bool = False) -> None:
        check_label("regex", label)
        self.pattern = compile_pattern("regex", pattern, re.IGNORECASE if ignore_case else 0)
        self.label = label
        self.group = self.pattern.groupindex.get("entity", 0)

    def extract(self, text: str) -> Iterator[Span]:
        for match in self.pattern.finditer(text):
            start, end = match.span(self.group)
            if start < end:
                yield Span(start, end, self.label)


def compile_pattern(name: str, pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Compile the `pattern=` of the built-in that has this name."""
    try:
        return re.compile(pattern, flags)
    except (re.error, OverflowError) as error:
        advice = r"""Quote it inside the spec, as in pattern="ID \d+"."""
        raise UsageError(f"{name}: the pattern {pattern} is not valid: {error}", advice) from None
