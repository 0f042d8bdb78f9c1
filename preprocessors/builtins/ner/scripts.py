"""Writing systems: which one a letter is in, and which ones a model's vocabulary covers."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache, cached_property

from tokenizers import Tokenizer

UNSPACED_SCRIPTS = ("Han", "Kana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_ALIASES = {"Cjk": "Han", "Ideographic": "Han", "Hiragana": "Kana", "Katakana": "Kana"}

# An English vocabulary has the single letters of many scripts. One that was made for a script has
# many longer pieces too, or thousands of characters.
ENOUGH_LONG_PIECES = 100
ENOUGH_CHARACTERS = 1000


@cache
def script_of(character: str) -> str:
    """Return a letter's script, going by its Unicode name, or "" for any other character."""
    if not character.isalpha():
        return ""
    name = unicodedata.name(unicodedata.normalize("NFKD", character)[0], "")
    script = name.replace("-", " ").partition(" ")[0].title()
    return _ALIASES.get(script, script)


class ScriptCoverage:
    """The scripts that a tokenizer's vocabulary covers. Latin always counts as one."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def count_unknown(self, texts: Iterable[str]) -> Counter[str]:
        """Count, by script, the lines with a third or more of their letters in uncovered ones."""
        lines = Counter[str]()
        for text in texts:
            if not text.isascii():
                letters = Counter(filter(None, map(script_of, text)))
                unknown = [s for s in letters if s != "Latin" and s not in self._covered]
                if unknown and 3 * sum(letters[s] for s in unknown) >= letters.total():
                    lines[max(unknown, key=letters.__getitem__)] += 1
        return lines

    @cached_property
    def _covered(self) -> set[str]:
        characters, long_pieces = Counter[str](), Counter[str]()
        decoded = (self._tokenizer.decode([n]) for n in range(self._tokenizer.get_vocab_size()))
        for piece in {piece.strip("# ") for piece in decoded} - {""}:
            (long_pieces if len(piece) > 1 else characters)[script_of(piece[0])] += 1
        return {
            script
            for script in characters | long_pieces
            if long_pieces[script] >= ENOUGH_LONG_PIECES or characters[script] >= ENOUGH_CHARACTERS
        }
