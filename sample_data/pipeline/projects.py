import re
from collections.abc import Iterator
from pathlib import Path

from prep_cli import Extractor, Span


class Projects(Extractor):
    """Find the code names that are listed in a file."""

    def __init__(self, *, file: Path) -> None:
        self.file = file

    def load(self) -> None:
        names = self.file.read_text(encoding="utf-8").split()
        self.pattern = re.compile(rf"\b(?:{'|'.join(map(re.escape, names))})\b")

    def extract(self, text: str) -> Iterator[Span]:
        for match in self.pattern.finditer(text):
            yield Span(match.start(), match.end(), "PROJECT")
