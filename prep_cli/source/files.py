"""What a source's name refers to."""

import os
import stat

from preprocessors.errors import PrepError, suggest

STDIN = "-"


def is_stream(source: str) -> bool:
    """Tell whether the source can be read only once, and so has no side file."""
    if source == STDIN or source.startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return True
    try:
        mode = os.stat(source).st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def size_of(source: str) -> int | None:
    return os.path.getsize(source) if os.path.isfile(source) and not is_stream(source) else None


def check_readable(source: str) -> None:
    if not is_stream(source):
        os.close(open_source(source))


def open_source(source: str) -> int:
    """Return a descriptor that the caller closes."""
    if os.path.isdir(source) and source != STDIN:
        example = os.path.join(source, "*.txt")
        raise PrepError(f"{source}: is a folder", f"Name the files in it, as in {example}.")
    try:
        if source == STDIN:
            return os.dup(0)
        return os.open(source, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    except FileNotFoundError:
        folder, name = os.path.split(source)
        neighbours = os.listdir(folder or ".") if os.access(folder or ".", os.R_OK) else []
        advice = f"{suggest(name, neighbours)}Name a text file with one sentence a line."
        raise PrepError(f"{source}: no such file", advice) from None
    except OSError as error:
        raise unreadable(source, error) from error


def unreadable(path: str, error: OSError) -> PrepError:
    return PrepError(
        f"{path}: cannot read: {error.strerror}", "Check the path and its permissions."
    )
