"""Text preparation for NER models: composing accents, and splitting words at symbols."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from unicodedata import category, combining, is_normalized, normalize

# Over a text's kinds of character. A number keeps its signs (£5, 20°C, 2½) unless they touch a
# word, because models learn them that way.
_SYMBOLS = re.compile(
    r"(?P<number>(?<![a$])\$(?=9)|(?<=9)\$(?!\$|aa))"
    r"|(?:9v?k|[s$kv])(?:9v?k|[s$kvm])*"
)
_LONGEST_CLUSTER = 256  # `normalize` takes quadratic time on a run of marks


def compose(text: str) -> tuple[str, Sequence[int]]:
    """Join letters and their accents, as NFC does. Return also each offset's place in `text`."""
    if is_normalized("NFC", text):
        return text, range(len(text) + 1)
    parts: list[str] = []
    offsets: list[int] = []
    for start, end in _clusters(text):
        # NFC also splits and replaces some letters, which a model knows as they are.
        part = min(text[start:end], normalize("NFC", text[start:end]), key=len)
        parts.append(part)
        offsets += range(start, start + len(part))
    return "".join(parts), [*offsets, len(text)]


def _clusters(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for index in range(1, len(text)):
        if index - start >= _LONGEST_CLUSTER:
            yield start, index
            start = index
        elif not combining(character := text[index]):
            # Korean letters and some Indic vowel signs compose too.
            pair = normalize("NFC", text[start:index])[-1] + character
            if len(normalize("NFC", pair)) > 1:
                yield start, index
                start = index
    yield start, len(text)


def split_at_symbols(text: str) -> Iterator[tuple[int, int, bool]]:
    """Yield the start and end of each part of a text, and whether it is a run of symbols."""
    start = 0
    for run in _SYMBOLS.finditer("" if text.isascii() else "".join(map(_kind, text))):
        if not run["number"]:
            if start < run.start():
                yield start, run.start(), False
            yield run.start(), run.end(), True
            start = run.end()
    if start < len(text):
        yield start, len(text), False


@cache
def _kind(character: str) -> str:
    """Return the character that stands for this one in `_SYMBOLS`.

    a: letter, 9: digit, m: mark or joiner, $: a sign that numbers take, s: any other symbol,
    v and k: the variation selector and the keycap that make an emoji of a digit, ".": the rest.
    """
    group = category(character)
    # BERT itself splits at ASCII symbols, and drops U+FFFD, which stands for a letter.
    if character == "\ufffd" or (character.isascii() and not character.isalnum()):
        return "."
    if character == "\u20e3":
        return "k"
    if character == "\ufe0f":
        return "v"
    if group in ("Sc", "Sm", "No") or character == "°":
        return "$"
    # An unassigned character is most likely an emoji that is newer than this Python.
    if group in ("So", "Sk", "Me", "Cn") or character in "ℹ\ufe0e":
        return "s"
    if group in ("Mn", "Cf"):
        return "m"
    return "9" if group == "Nd" else "a" if group[0] == "L" else "."
