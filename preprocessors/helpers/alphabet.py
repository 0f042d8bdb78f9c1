"""The small alphabet that patterns are written in, and how the rest of Unicode folds into it.

Text is folded one code point to one symbol before any pattern sees it. So `\\d` matches the digits
of every script, a space matches a no-break space, and no pattern needs Python's Unicode tables.
"""

import string
import unicodedata
from itertools import groupby

ROW_CHUNKS = 11
"""A table's file cuts each state's row, which has a column a symbol, into this many chunks."""

# Each of these stands for a whole class of characters.
LATIN = "ø"  # a Latin letter outside ASCII
MARK = "\u0301"  # a combining accent
LETTER = "ж"  # a letter of another script that puts spaces between words
UNSPACED = "字"  # a letter of a script that runs words and addresses together
JOINER = "·"  # punctuation that occurs inside words
INVISIBLE = "\u200b"  # takes no room: a soft hyphen, a zero-width space or joiner
SEPARATOR = "\x02"  # invisible too, but usual between words: a control character, a direction mark
FRACTION = "½"
CURRENCY = "€"
OTHER = "\ufffd"

# Patterns spell words with these, so they stand for themselves.
NAMED_LATIN = "àäéû"
NAMED_UNSPACED = "年月日号時时点分秒万億亿元円美欧ドル电電话話手机년월일원千兆시분천만억"
NAMED_SIGNS = "–×"

ASCII = "".join(map(chr, range(128)))
CLASS_SYMBOLS = LATIN + MARK + LETTER + UNSPACED + JOINER + INVISIBLE + FRACTION + CURRENCY + OTHER
SYMBOLS = ASCII + CLASS_SYMBOLS + NAMED_LATIN + NAMED_UNSPACED + NAMED_SIGNS

_VARIANTS = {
    "%": "٪",
    "'": "’",
    ",": "٬",
    "-": "‐‑‒−",
    ".": "٫",
    JOINER: "־׳״་༌・〜～゠",
    INVISIBLE: "\u034f",
    SEPARATOR: "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069",
}
_PLAIN = {variant: plain for plain, variants in _VARIANTS.items() for variant in variants}
# Full-width forms, except the punctuation that ends a Chinese clause.
_PLAIN |= {chr(ord(plain) + 0xFEE0): plain for plain in string.ascii_letters + "#$%()+-./:@_"}

_UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "COMBINING KATAKANA", "BOPOMOFO", "HANGUL"),
    *("HALFWIDTH", "FULLWIDTH", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"),
)


class Alphabet:
    """`SYMBOLS`, and more symbols for the letters of other scripts that a table's words need.

    A symbol is one byte, so scripts share them: the first Greek letter needed has the symbol of
    the first Cyrillic one. To a character class, such a symbol is still `LETTER` or `UNSPACED`.
    """

    def __init__(self, text: str = "") -> None:
        self.symbols = SYMBOLS
        self.letters: dict[str, int] = {}
        for kind in LETTER, UNSPACED:
            letters = {_base_letter(c) for c in set(text) - {kind} if fold_character(c) == kind}
            first = len(self.symbols)
            for _, script in groupby(sorted(sorted(letters), key=_script), _script):
                for number, letter in enumerate(script, start=first):
                    self.letters[letter] = number
                    self.symbols = self.symbols.ljust(number + 1, kind)
        # The table is stored in chunks that divide its width. Rows of 256 would collide in caches.
        self.symbols += OTHER * (-len(self.symbols) % ROW_CHUNKS)
        if len(self.symbols) > 256:
            raise ValueError("the words need too many letters: leave out some Chinese ones")

    def fold(self, character: str) -> int:
        """Return the number of the symbol that stands for a character."""
        return self.letters.get(_base_letter(character)) or SYMBOLS.index(fold_character(character))


def _base_letter(character: str) -> str:
    """Return a character as it is, but a letter of a spaced script without case and accents."""
    is_spaced = fold_character(character) == LETTER
    return unicodedata.normalize("NFD", character.casefold())[0] if is_spaced else character


def _script(letter: str) -> str:
    return unicodedata.name(letter).split()[0]


def fold_character(character: str) -> str:
    """Return the symbol that stands for a character, by this Python's Unicode version."""
    if character in SYMBOLS:
        return character
    if character in _PLAIN:
        return _PLAIN[character]
    if character in NAMED_LATIN.upper():
        return character.lower()
    match unicodedata.category(character):
        case "Nd":
            return str(unicodedata.decimal(character))
        case "Zs":
            return " "
        case "Cf":
            return INVISIBLE
        case "Cc" if character != "\x85":  # which is a line break
            return SEPARATOR
        case "Sc":
            return CURRENCY
        case "No" if unicodedata.name(character).startswith("VULGAR FRACTION"):
            return FRACTION
        case "Lu" | "Ll" | "Lt" | "Lm" | "Lo" | "Mn" | "Mc":
            return _fold_letter(unicodedata.name(character, ""))
    return OTHER


def is_unspaced(character: str) -> bool:
    """Tell whether a character is a letter of a script that has no spaces between words."""
    return fold_character(character) in UNSPACED + NAMED_UNSPACED


def _fold_letter(name: str) -> str:
    if name.startswith(_UNSPACED_SCRIPTS):
        return UNSPACED
    if "VARIATION SELECTOR" in name:
        return INVISIBLE
    if name.startswith("COMBINING"):
        return MARK
    return LATIN if name.startswith("LATIN") else LETTER
