"""The `normalize` and `truecase` rewriters."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal
from unicodedata import category

from preprocessors.contract import STAND_IN, Rewriter, Stateful

if TYPE_CHECKING:
    from preprocessors.device import ArrayModule
    from preprocessors.marked import MarkedBlock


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
        if self.lower:
            # Each can undo the other: NFKC gives TM for ™, and İ has a mark in lower case.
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


_FIRST_WORD = rf"[^\w{STAND_IN}]*+(\w[^\s{STAND_IN}]*)"
# Where a capital says nothing about a word: first in a line, after a stop, or opening a quotation.
_FORCED = rf"""(?x)
    (?: \n | [.!?:…] ["”’»)]? [ ] | [ ] ["“„«‘] )
    [^\w\n.!?:…{STAND_IN}]*+ \w [^\s.!?:…{STAND_IN}]*
"""


class Truecase(Stateful, Rewriter):
    """Give a sentence's first word the case that it usually has inside sentences.

    A word that fitting never saw there stays as it is, and so does one in capitals, such as US.
    """

    thread_safe = True
    state_errors = (KeyError, TypeError, ValueError, AttributeError)

    def count_block(self, block: MarkedBlock) -> Counter[str]:
        text = b"\n".join([b"", block.around()]).decode(errors="surrogateescape")
        return Counter(re.sub(_FORCED, " ", text).replace(STAND_IN, " ").split())

    def finish(self, counts: Counter[str], kept: Any) -> dict[str, int]:
        """Return the state: how often each spelling was seen."""
        spellings = Counter(kept or {})
        for token, count in counts.items():
            if found := re.match(_FIRST_WORD, token):
                spellings[_trimmed(found[1])] += count
        cased = (word for word in spellings if word.lower() != word.upper())
        return {word: spellings[word] for word in sorted(cased, key=lambda w: (w.lower(), w))}

    def describe(self, fitted: Any) -> str:
        return f"{len({word.lower() for word in fitted}):,} words"

    def load(self) -> None:
        spellings = defaultdict(list)
        for word, count in self.fitted.items():
            spellings[word.lower()].append((count, word))
        # On a tie, lower case sorts last and so wins.
        self._usual = {word: max(seen)[1] for word, seen in spellings.items()}

    def rewrite(self, text: str) -> str:
        return next(self.rewrite_block([text], self.xp))

    def rewrite_block(self, lines: Sequence[str], xp: ArrayModule) -> Iterator[str]:
        first_word = re.compile(_FIRST_WORD).match
        for line in lines:
            if found := first_word(line):
                word, start = _trimmed(found[1]), found.start(1)
                is_acronym = len(word) > 1 and word.isupper() and word[1].isalpha()
                if (usual := self._usual.get(word.lower(), word)) != word and not is_acronym:
                    line = line[:start] + usual + line[start + len(word) :]
            yield line


def _trimmed(word: str) -> str:
    """Drop the punctuation after a word, but not its last accent."""
    end = len(word)
    while end > 1 and not (word[end - 1].isalnum() or category(word[end - 1]).startswith("M")):
        end -= 1
    return word[:end]
