"""Text for people, escaped so that nothing from a corpus or a file name controls the terminal."""

import errno
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, TextIO
from unicodedata import combining, east_asian_width

import click

from preprocessors.errors import PrepError

_CONTROL = "[\0-\x08\x0b-\x1f\x7f-\x9f]"
_LAYOUT = "[\t\u2028\u2029\u202a-\u202e\u2066-\u2069]"


def printable(text: str) -> str:
    return re.sub(_CONTROL, _escape, text)


def escape_controls(text: str) -> str:
    """Return a corpus's text for a table or a page, unable to shift or turn what follows."""
    return text if text.isprintable() else re.sub(_LAYOUT, _escape, printable(text))


def _escape(control: re.Match[str]) -> str:
    return f"\\u{ord(control[0]):04x}"


def say(message: str, advice: str = "") -> None:
    """Write to stderr, which takes everything but data."""
    text = f"prep: {message}\n  {advice}" if advice else f"prep: {message}"
    if sys.stderr:
        try:
            print(printable(text), file=sys.stderr, flush=True)
        except OSError:  # That nobody listens is no reason to stop working.
            silence(sys.stderr)


def encodable(text: str) -> str:
    """Escape what stdout's locale cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def report(text: str) -> None:
    """Write a line of a report to stdout."""
    try:
        with writing_stdout():
            print(encodable(printable(text)), flush=True)
    except BrokenPipeError:  # The rest of the work, and the exit status, still matter.
        silence(sys.stdout)


def report_json(fields: object) -> None:
    """Write one JSON object to stdout, on a line of its own."""
    import json

    report(json.dumps(fields))


def pick(result: object, names: str) -> dict[str, Any]:
    """Return a result's attributes for `--json`, whose keys are public and so are written out.

    If there is no result, each is None.
    """
    return {name: None if result is None else getattr(result, name) for name in names.split()}


@contextmanager
def writing_stdout() -> Iterator[None]:
    """Turn a failure to write into BrokenPipeError if the reader has left, else a clear error."""
    try:
        yield
    except OSError as error:
        # Windows calls a pipe without a reader an invalid argument.
        if error.errno == errno.EPIPE or (error.errno == errno.EINVAL and sys.platform == "win32"):
            raise BrokenPipeError from None
        advice = "Check where it leads, and that there is room."
        raise PrepError(f"stdout: cannot write: {error.strerror}", advice) from None


def silence(output: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())


def describe_drops(dropped: Mapping[str, int], total: int) -> str:
    """Say how many of `total` records are kept, and how many each filter drops."""
    by_filter = ", ".join(f"{count:,} by {name}" for name, count in dropped.items())
    return f"{total - sum(dropped.values()):,} kept, dropped {by_filter}"


def device_name(device: str) -> str:
    return "the CPU" if device == "cpu" else f"the GPU ({device})"


_MAX_COMPARED = 2000
"""Texts of more words than this are not compared word by word, which takes quadratic time."""


def side_by_side(old: str, new: str, width: int) -> Iterator[str]:
    """Yield the rows of two columns, each `width` cells wide, with differing words in colour."""
    left, right = [(old, False)], [(new, False)]
    before, after = (re.findall(r"\w+|\W", text) for text in (old, new))
    if len(before) + len(after) <= 2 * _MAX_COMPARED:
        edits = SequenceMatcher(None, before, after).get_opcodes()
        left = [("".join(before[start:stop]), tag != "equal") for tag, start, stop, _, _ in edits]
        right = [("".join(after[start:stop]), tag != "equal") for tag, _, _, start, stop in edits]
    for ours, theirs in zip_longest(_wrap(left, width, "red"), _wrap(right, width, "green")):
        yield f"{ours or ' ' * width} | {theirs or ''}".rstrip()


def _wrap(pieces: list[tuple[str, bool]], width: int, colour: str) -> Iterator[str]:
    """Yield rows that are padded to the width. Each piece says whether it is to be coloured."""

    def styled(text: str, is_coloured: bool) -> str:
        return click.style(text, fg=colour) if text and is_coloured else text

    row, used = "", 0
    for text, is_coloured in pieces:
        start = 0
        for index, character in enumerate(text):
            cells = 0 if combining(character) else 2 if east_asian_width(character) in "WF" else 1
            if used + cells > width:
                yield row + styled(text[start:index], is_coloured) + " " * (width - used)
                row, used, start = "", 0, index
            used += cells
        row += styled(text[start:], is_coloured)
    yield row + " " * (width - used)
