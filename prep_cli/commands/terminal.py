"""Text for people. Whatever came from a corpus or a file name cannot steer their terminal."""

import re
import sys

_CONTROL = "[\0-\x08\x0b-\x1f\x7f-\x9f]"


def printable(text: str) -> str:
    return re.sub(_CONTROL, lambda control: f"\\u{ord(control[0]):04x}", text)


def say(message: str, advice: str = "") -> None:
    """Write to stderr, which takes everything but data."""
    text = f"prep: {message}\n  {advice}" if advice else f"prep: {message}"
    if sys.stderr:
        print(printable(text), file=sys.stderr, flush=True)


def report(text: str) -> None:
    """Write a line of a report to stdout, whatever the locale can encode."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or f'{singular}s'}"
