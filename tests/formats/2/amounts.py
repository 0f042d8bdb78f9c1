import re

from prep_cli import Extractor, Span


class Amounts(Extractor):
    def extract(self, text):
        return [Span(*match.span(), "AMOUNT") for match in re.finditer("[0-9]+", text)]
