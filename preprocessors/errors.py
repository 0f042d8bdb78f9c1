"""Failures that a user can act on. Anything else is a bug, and keeps its traceback."""

from collections.abc import Iterable
from importlib.util import find_spec


class PrepError(Exception):
    """An expected failure: `message` says where and what, `advice` says what to do."""

    exit_status = 1

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message, advice)
        self.message = message
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.message}\n  {self.advice}" if self.advice else self.message


class UsageError(PrepError):
    """The error for a request that is itself wrong: an unknown name, a bad option."""

    exit_status = 2


class NotCachedError(PrepError):
    """The error for a fresh side file that was needed and does not exist."""

    exit_status = 3


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return "Did you mean 'x'? " for the choice nearest to `word`, or "" if none is near."""
    from difflib import get_close_matches

    by_folded = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(word.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[near[0]]!r}? " if near else ""


def first_line(error: BaseException) -> str:
    """Return the start of a library's message, which may go on for a page."""
    return str(error).strip().partition("\n")[0]


def install_advice(extra: str) -> str:
    return f"In prep's checkout, run: pip install '.[{extra}]'"


def require_extra(extra: str, *modules: str) -> None:
    """Raise, with the install command, unless all the modules of an extra are installed."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise PrepError(f"{extra} needs {', '.join(missing)}: not installed", install_advice(extra))


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or f'{singular}s'}"
