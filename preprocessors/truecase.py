"""The `truecase` rewriter."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any
from unicodedata import category

from preprocessors.contract import STAND_IN, Rewriter, Stateful

if TYPE_CHECKING:
    from preprocessors.device import ArrayModule
    from preprocessors.marked import MarkedBlock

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
