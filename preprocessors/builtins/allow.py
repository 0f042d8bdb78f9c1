"""The `allow` list. Cache hits import this module, so it must not import numpy."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING
from unicodedata import normalize

from preprocessors.builtins.regex import compile_pattern
from preprocessors.contract import Allowlist
from preprocessors.errors import UsageError
from preprocessors.labels import INSIDE_URLS

if TYPE_CHECKING:
    from preprocessors.block import Block


class Allow(Allowlist):
    """Leave an entity unmasked if its whole text is a line of `file`, or matches `pattern`.

    The list ignores case, and the spacing of numbers. Any other entity that overlaps an allowed one
    is still masked.
    """

    thread_safe = True
    path_options = ("file",)

    def __init__(
        self, *, file: str | None = None, pattern: str | None = None, encoding: str = "utf-8"
    ) -> None:
        if not (file or pattern):
            raise UsageError("allow needs file= or pattern=", "Write -p 'allow file=ours.txt'.")
        self.file = file
        self.pattern = compile_pattern("allow", pattern or "(?!)")
        self.encoding = encoding

    def files(self) -> list[str]:
        return [self.file] if self.file else []

    def load(self) -> None:
        from preprocessors.helpers.term_lists import read_terms

        terms = read_terms(self.file, "ALLOWED", self.encoding, "allow") if self.file else {}
        self._listed = set(map(_fold, terms))

    def allows_block(self, values: Block) -> Iterable[bool]:
        return map(cache(self._allows), values.lines)

    def _allows(self, value: str) -> bool:
        if _fold(value) in self._listed:
            return True
        return bool(self.pattern.fullmatch(value)) and all(map(self._allows, _inside_url(value)))


def _fold(value: str) -> str:
    folded = normalize("NFKC", value).casefold()
    is_number = re.fullmatch(r"[\d ()+/-]{7,}|\d{3}\.\d{3}\.\d{4}", folded)
    return re.sub(r"\D", "", folded) if is_number else " ".join(folded.split())


def _inside_url(value: str) -> list[str]:
    """Return the addresses and numbers in a URL's path, which `rules` reports only as that URL."""
    from preprocessors.builtins.rules import Rules

    path = re.sub(r"^(?:\w+://)?[^/?#]*", "", value)
    spans = Rules(labels=INSIDE_URLS).extract(path) if re.search(r"[\d@]", path) else ()
    return [path[span.start : span.end] for span in spans]
