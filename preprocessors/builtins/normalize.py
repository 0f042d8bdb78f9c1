"""The `normalize` rewriter."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Literal

from preprocessors.contract import Rewriter

if TYPE_CHECKING:
    from preprocessors.device import ArrayModule


# Not the joiners U+200C and U+200D, which Persian, Indic scripts and emoji need.
_INVISIBLE = (
    "[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f"
    "\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
_BREAKS = "[\x0b-\x0d\x1c-\x1f\x85\u2028\u2029]"
# The spaces inside « French quotes » belong to them, while »German ones« have theirs outside.
_FRENCH = "(?<![^\\s(\\[’'])«[ \xa0\u202f]([^«»]*?)[ \xa0\u202f]»"
# A long run of what may be combining marks. The two kana voicing signs become marks under NFKC.
_MANY_MARKS = "(?:[^\\w\0-\x7f]|[\uff9e\uff9f]){64,}+"
_LONG_LINE = 1000


class Normalize(Rewriter):
    """Make text uniform: Unicode form, whitespace, control characters, quotes, and case.

    `whitespace` makes one space of each run and trims the line. `controls` removes control
    characters, soft hyphens, zero-width spaces and direction marks. `quotes` makes ASCII of
    curly and angle quotes.
    """

    thread_safe = True

    def __init__(
        self,
        *,
        form: Literal["NFC", "NFKC", "NFD", "NFKD", "none"] = "NFC",
        whitespace: bool = True,
        controls: bool = True,
        quotes: bool = True,
        lower: bool = False,
    ) -> None:
        self.form = form
        self.whitespace = whitespace
        self.controls = controls
        self.quotes = quotes
        self.lower = lower

    def rewrite(self, text: str) -> str:
        return next(self.rewrite_block([text], self.xp))

    def rewrite_block(self, lines: Sequence[str], xp: ArrayModule) -> Iterator[str]:
        for line in lines:
            if not (line.isascii() and line.isprintable()):
                line = self._rewrite_unusual(line)
            elif self.lower:
                line = line.lower()
            yield " ".join(line.split()) if self.whitespace else line

    def _rewrite_unusual(self, line: str) -> str:
        if self.controls:
            line = re.sub(_BREAKS, " ", re.sub(_INVISIBLE, "", line))
        line = self._in_form(line)
        if (
            self.lower
        ):  # Each can undo the other: NFKC gives TM for ™, and İ has a mark in lower case.
            line = self._in_form(line.lower())
        if self.quotes:
            line = re.sub(_FRENCH, r'"\1"', line) if "«" in line else line
            line = re.sub("[‘’‚‛‹›]", "'", re.sub("[“”„‟«»]", '"', line))
        return line

    def _in_form(self, line: str) -> str:
        if self.form == "none":
            return line
        if len(line) > _LONG_LINE:
            line = re.sub(_MANY_MARKS, self._sort_marks, line)
        return unicodedata.normalize(self.form, line)

    def _sort_marks(self, run: re.Match[str]) -> str:
        """Return a run decomposed and in canonical order, which changes no normal form.

        `unicodedata.normalize` sorts marks in quadratic time, and no signal can interrupt it.
        """
        form: Literal["NFD", "NFKD"] = "NFKD" if "K" in self.form else "NFD"
        decomposed = "".join(unicodedata.normalize(form, character) for character in run[0])
        groups = groupby(decomposed, lambda character: unicodedata.combining(character) > 0)
        return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)
