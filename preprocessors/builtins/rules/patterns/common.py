"""The classes `Rule` and `Cue`, and the fragments that all patterns share."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from preprocessors.builtins.rules.words import words
from preprocessors.helpers import alphabet

FLAGS = re.VERBOSE | re.IGNORECASE | re.ASCII


@dataclass(frozen=True, slots=True)
class Rule:
    """A pattern for one form of an entity. Without a label, it matches a look-alike to skip."""

    label: str | None
    pattern: str
    cue: str = ""
    """What must come just before. It holds no digit or `@`, and the pattern starts with one."""
    checksum: str = ""
    """The name in `scanner.CHECKSUMS` of a test that the match must pass."""


@dataclass(frozen=True, slots=True)
class Cue:
    """A pattern for what announces a value, such as `password=`, and the rules for that value.

    Unlike `Rule.cue` it is matched on its own, and the value from where it ends. So the value may
    start with anything, but the cue never gives characters back to it.
    """

    pattern: str
    values: Sequence[Rule]
    included: bool = False
    """Whether the value starts where the cue does. Such a cue is a rough test for rules that would
    multiply the table's states if they ran beside all others."""

    label, cue, checksum = None, "", ""  # The cue itself is compiled as a look-alike.


def any_of(choices: str) -> str:
    """Return a pattern for any of these words, with their accents composed, decomposed or lost.

    An underscore stands for a space.
    """
    pattern = "|".join(sorted(choices.split(), key=len, reverse=True)).replace("_", "[ ]")
    return f"(?:{''.join(map(_spellings, pattern))})"


def listed(kind: str) -> str:
    """Return a pattern for any of the languages' words of a kind, from `words.json`."""
    return any_of(" ".join(word.replace(" ", "_") for word in words(kind)))


def listed_word(kind: str) -> str:
    """Do as `listed`, but match a whole word, with any case ending."""
    inflected = [word for word in words(kind) if word in words("inflected")]
    stems = any_of(" ".join(word.replace(" ", "_") for word in inflected))
    return rf"(?: {stems} [{SPACED}]{{1,3}} | {listed(kind)} ) {WORD_END}"


def _spellings(character: str) -> str:
    symbol = alphabet.fold_character(character)
    if symbol not in alphabet.LATIN + alphabet.NAMED_LATIN:
        return character
    plain = unicodedata.normalize("NFD", character)[0]
    return f"(?:{symbol}|{plain}{alphabet.MARK}?)" if plain.isascii() else symbol


def cue(choices: str) -> str:
    """Return a pattern for one of these words and the filler that leads from it to a number."""
    filler = any_of("me us him her them at on to is no nr number")
    return rf'{START} {any_of(choices)} (?: [ _] {filler} ){{0,2}} [ .:=\#?"_/-]{{1,4}}'


# For use inside [brackets].
LATIN = f"a-z{alphabet.LATIN}{alphabet.NAMED_LATIN}{alphabet.MARK}"
SPACED = f"{LATIN}{alphabet.LETTER}"
UNSPACED = f"{alphabet.UNSPACED}{alphabet.NAMED_UNSPACED}"
ALNUM = f"0-9{LATIN}"
WORD = f"{ALNUM}_"

# Only Latin letters join what they touch. Other scripts attach particles and units freely.
START = rf"(?<![{ALNUM}])"
END = rf"(?![{ALNUM}])"
AFTER_SPACE = r"""(?<![^ \t("'])"""  # fewer contexts than START, and so fewer states
WORD_END = rf"(?![0-9{SPACED}])"

# The m that ends [31m, a colour code that has lost its escape character, is not part of a word.
# Only a digit may follow: to try every letter after an m would slow the scanner on prose.
AFTER_COLOUR = r"(?: (?<= [\d\[]m ) (?!\D) )"

# Digits are not cut out of a longer dotted run, such as a version number.
DIGITS_START = rf"(?: {START} (?<!\d\.) | {AFTER_COLOUR} )"
DIGITS_END = rf"{END} (?!\.\d)"

# Too long for a version: nine digits, or seven if no group in the middle is a single digit.
LONG_DOTTED = r"""(?:
    \d (?: \.?\d ){8,}
  | (?! [\d.]{0,7} \.\d\.\d ) \d (?: \.?\d ){6,7}
)"""
DOTTED_GROUPS = rf"(?! \d{{5}} | \d+\.\d{{5}} ) {LONG_DOTTED}"  # not a plain or decimal number
