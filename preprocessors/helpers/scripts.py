"""Writing systems, and the refusal of text in one that a model cannot read."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Sequence
from functools import cache
from itertools import filterfalse

from preprocessors.errors import PrepError

UNREADABLE_SHARE = 0.1
"""With this share of a block's lines in a script that the model cannot read, a run fails."""

_ALIASES = {"Cjk": "Han", "Ideographic": "Han", "Hiragana": "Kana", "Katakana": "Kana"}
_ALIASES |= {"Modifier": "Latin"}


@cache
def script_of(character: str) -> str:
    """Return a letter's script, going by its Unicode name, or "" for any other character."""
    if not character.isalpha():
        return ""
    name = unicodedata.name(unicodedata.normalize("NFKD", character)[0], "")
    script = name.replace("-", " ").partition(" ")[0].title()
    return _ALIASES.get(script, script)


def count_unknown(
    texts: Sequence[str], known: Container[str], share: float = 1 / 3
) -> Counter[str]:
    """Count, by script, the lines with this share of their letters in other scripts than these."""
    import numpy as np

    texts, lines = list(filterfalse(str.isascii, texts)), Counter[str]()
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
    present = map(chr, np.flatnonzero(np.bincount(codes)).tolist())
    foreign = "".join(c for c in present if c.isalpha() and script_of(c) not in known)
    for text in filter(re.compile(f"[{foreign}]").search, texts) if foreign else ():
        letters = Counter(filter(None, map(script_of, text)))
        unknown = [script for script in letters if script not in known]
        if sum(letters[script] for script in unknown) >= share * letters.total():
            lines[max(unknown, key=letters.__getitem__)] += 1
    return lines


def screen_scripts(texts: Sequence[str], known: Container[str], remedy: str) -> str | None:
    """Raise if many lines are in other scripts, and return a warning if some words are."""
    if not (anywhere := count_unknown(texts, known, share=0)):
        return None
    scripts = count_unknown(texts, known)
    names = ", ".join(script for script, _ in (scripts or anywhere).most_common())
    problem = f"in a script that the model barely knows ({names}), so it would miss their names"
    if scripts.total() < UNREADABLE_SHARE * sum(1 for text in texts if text.strip()):
        return f"some words are {problem}"
    raise PrepError(
        f"{scripts.total():,} of {len(texts):,} lines from here on are {problem}", remedy
    )
