"""Open the file or pipe that a name refers to, with clear errors."""

import errno
import os
import stat

from preprocessors.errors import PrepError, UsageError, suggest

STDIN = "-"


class LocatedError(PrepError):
    """An error at one line of a file."""

    def __init__(self, file: str, line: int, problem: str, advice: str) -> None:
        super().__init__(f"{file}:{line}: {problem}", advice)
        self.args = file, line, problem, advice  # Unpickling calls the class with these.
        self.file, self.line, self.problem = file, line, problem


class EncodingError(LocatedError):
    """The error for bytes that are not valid in the file's encoding."""


def names_stream(source: str) -> bool:
    """Tell whether the name alone makes a source a stream, even if it leads to a regular file."""
    return source == STDIN or source.startswith(("/dev/std", "/dev/fd/", "/proc/"))


def is_stream(source: str) -> bool:
    """Tell whether the source can be read only once, and so has no side file."""
    if names_stream(source):
        return True
    try:
        mode = os.stat(source).st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def open_source(source: str) -> int:
    """Return a descriptor that the caller closes."""
    try:
        if source == STDIN:
            return os.dup(0)
        if os.path.isdir(source):
            os.listdir(source)  # If it cannot be read, that is why it was not expanded.
            raise PrepError(f"{source}: is a folder", "Name one file in it.")
        return os.open(source, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    except FileNotFoundError:
        if os.path.islink(source):
            raise PrepError(f"{source}: broken symbolic link", "Fix it or remove it.") from None
        folder, name = os.path.split(source)
        neighbours = os.listdir(folder or ".") if os.access(folder or ".", os.R_OK) else []
        advice = (
            f"{suggest(name, neighbours)}Name a text file with one sentence a line, or a table."
        )
        raise PrepError(f"{source}: no such file", advice) from None
    except OSError as error:
        raise unreadable(source, error) from error


def unreadable(path: str, error: OSError) -> PrepError:
    advice = "Check the path and its permissions."
    if error.errno == errno.EMFILE:
        advice = "Raise the limit with `ulimit -n`, or name fewer sources."
    return PrepError(f"{path}: cannot read: {error.strerror}", advice)


def pipe_error(name: str) -> UsageError:
    """Return the error for a preprocessor's file that is a pipe."""
    return UsageError(
        f"{name} can be read only once, so prep cannot tell when it changes",
        "Save it to a file, and name that.",
    )
