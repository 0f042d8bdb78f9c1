"""The `pii` extractor. Cache hits import this module, so it loads neither numpy nor the table."""

from collections.abc import Sequence

from preprocessors.builtins.rules import TableExtractor
from preprocessors.contract import Heading
from preprocessors.labels import PII_LABELS as LABELS


class Pii(TableExtractor):
    """Find contact details, identifiers, user names and secrets, by their form and cue words.

    A column or key such as `password` or `phone` gives its label to the whole value. Amounts, plain
    numbers and dates other than birth dates stay as they are. Names of people need `names`.
    `labels` chooses which kinds to report and never changes how a line is read.
    """

    version = 2
    de_identifies = True

    def __init__(self, *, labels: Sequence[str] = LABELS) -> None:
        super().__init__("pii", labels, LABELS)

    def headings(self) -> Sequence[Heading]:
        from preprocessors.builtins.pii.words import HEADINGS

        return [heading for heading in HEADINGS if heading.label in self.labels]
