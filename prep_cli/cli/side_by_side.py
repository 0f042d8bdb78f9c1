"""Two texts in two columns, with the words that differ in colour."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from unicodedata import combining, east_asian_width

import click

_MAX_COMPARED = 2000
"""Texts of more words than this are not compared word by word, which takes quadratic time."""

_Character = tuple[str, bool]
"""A character, and whether it is in a word that the other text lacks."""


def side_by_side(old: str, new: str, width: int) -> Iterator[str]:
    """Yield the rows of two columns, which are each `width` cells wide."""
    left, right = _compare(old, new)
    rows = zip_longest(_wrap(left, width, "red"), _wrap(right, width, "green"))
    for before, after in rows:
        yield f"{before or ' ' * width} | {after or ''}".rstrip()


def _compare(old: str, new: str) -> tuple[list[_Character], list[_Character]]:
    before, after = (re.findall(r"\w+|\W", text) for text in (old, new))
    if len(before) + len(after) > 2 * _MAX_COMPARED:
        return [(character, False) for character in old], [(character, False) for character in new]
    left: list[_Character] = []
    right: list[_Character] = []
    for tag, start, stop, new_start, new_stop in SequenceMatcher(None, before, after).get_opcodes():
        left += ((character, tag != "equal") for character in "".join(before[start:stop]))
        right += ((character, tag != "equal") for character in "".join(after[new_start:new_stop]))
    return left, right


def _wrap(text: list[_Character], width: int, colour: str) -> Iterator[str]:
    """Yield rows that are padded to the width."""
    row: list[_Character] = []
    used = 0
    for character, differs in text:
        cells = 0 if combining(character) else 2 if east_asian_width(character) in "WF" else 1
        if used + cells > width:
            yield _styled(row, colour) + " " * (width - used)
            row, used = [], 0
        row.append((character, differs))
        used += cells
    yield _styled(row, colour) + " " * (width - used)


def _styled(row: list[_Character], colour: str) -> str:
    runs = (
        ("".join(character for character, _ in run), differs)
        for differs, run in groupby(row, key=lambda character: character[1])
    )
    return "".join(click.style(text, fg=colour) if differs else text for text, differs in runs)
