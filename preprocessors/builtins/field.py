"""The `field` extractor."""

from collections.abc import Iterator

from preprocessors.contract import FieldExtractor, Span
from preprocessors.labels import check_label


class WholeField(FieldExtractor):
    """Mask all of a table's field, such as a column of names or account numbers.

    With --field, `name` must be among those. Each line of the field is one entity, less the spaces
    around it.
    """

    de_identifies = True

    def __init__(self, *, name: str, label: str) -> None:
        check_label("field", label)
        self.name = name
        self.label = label

    def extract(self, text: str) -> Iterator[Span]:
        """Yield a span for any line, as results are cached by text. A build keeps the field's."""
        if value := text.strip():
            start = text.index(value)
            yield Span(start, start + len(value), self.label)
