"""Text for people. Whatever came from a corpus or a file name cannot steer their terminal."""

import os
import re
import sys
from typing import TextIO

from preprocessors.errors import PrepError

_CONTROL = "[\0-\x08\x0b-\x1f\x7f-\x9f]"


def printable(text: str) -> str:
    return re.sub(_CONTROL, lambda control: f"\\u{ord(control[0]):04x}", text)


def say(message: str, advice: str = "") -> None:
    """Write to stderr, which takes everything but data."""
    text = f"prep: {message}\n  {advice}" if advice else f"prep: {message}"
    if sys.stderr:
        try:
            print(printable(text), file=sys.stderr, flush=True)
        except OSError:  # That nobody listens is no reason to stop working.
            silence(sys.stderr)


def report(text: str) -> None:
    """Write a line of a report to stdout, whatever the locale can encode."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # The rest of the work, and the exit status, still matter.
        silence(sys.stdout)
    except OSError as error:
        raise PrepError(
            f"stdout: cannot write: {error.strerror}", "Check where it leads."
        ) from None


def silence(output: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or f'{singular}s'}"
