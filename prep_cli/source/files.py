"""What a source's name refers to."""

import os
import stat

from prep_cli.system.paths import files_in, source_of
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


def expand(name: str, folder: str = "") -> list[str]:
    """Return the files below a folder, or that match a pattern, in order. Else just the name.

    Names count from `folder`. Hidden files, side files and `prep.toml` are no sources.
    """
    path = os.path.join(folder, name)
    if name == STDIN or os.path.isfile(path):
        return [path]
    if os.path.isdir(path):
        if not (found := [each for each in _files_below(path) if _is_source(each)]):
            raise PrepError(f"{path}: the folder holds no source", "Check its name.")
        return [each.removeprefix(os.curdir + os.sep) for each in found]
    if not set(name) & set("*?["):
        return [path]
    from glob import glob

    matches = sorted(glob(name, root_dir=folder or None, recursive=True))
    paths = (os.path.join(folder, each) for each in matches)
    return [each for each in paths if _is_source(each) and not os.path.isdir(each)] or [path]


def _files_below(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:  # Its sources must not be left out silently.
        raise unreadable(error.filename, error)

    return files_in(folder, refuse)


def _is_source(path: str) -> bool:
    name = os.path.basename(path)
    return name != "prep.toml" and source_of(name) is None


def size_of(source: str) -> int | None:
    return os.path.getsize(source) if os.path.isfile(source) and not is_stream(source) else None


def check_readable(source: str) -> None:
    if not is_stream(source):
        os.close(open_source(source))


def open_source(source: str) -> int:
    """Return a descriptor that the caller closes."""
    if os.path.isdir(source) and source != STDIN:
        raise PrepError(f"{source}: is a folder", "Name one file in it.")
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
