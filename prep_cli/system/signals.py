"""Ctrl-C, SIGTERM and SIGHUP, as one exception that unwinds the `prep` command."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_received: list[int] = []


class Interrupted(BaseException):
    """The exception for a signal. Code that catches a preprocessor's failures lets it pass."""


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Unwind on a signal, so that temporary files and workers go, and then exit quietly.

    Whatever is raised after a signal is put down to it: a library that is being imported turns any
    exception into an ImportError.
    """
    numbers = [
        number
        for name in ("SIGINT", "SIGTERM", "SIGHUP")
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN
    ]
    sys.unraisablehook = _raise_again
    try:
        for number in numbers:
            signal.signal(number, _interrupt)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if _received:
            if _received[0] == signal.SIGINT:
                with suppress(OSError):
                    os.write(2, b"prep: interrupted\n")
            os._exit(128 + _received[0])


def raise_if_interrupted() -> None:
    if _received:
        raise Interrupted


@contextmanager
def ctrl_c_blocked() -> Iterator[None]:
    """Hold Ctrl-C back from this thread, and from a process that it starts meanwhile."""
    if sys.platform == "win32":
        yield
    else:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _interrupt(number: int, _: object) -> None:
    _received.append(number)
    raise Interrupted


def _raise_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """Send the signal again if its exception was lost.

    Python drops an exception that is raised inside a finaliser, and every import runs one.
    """
    if unraisable.exc_type is Interrupted:
        from threading import Timer

        Timer(0.01, os.kill, (os.getpid(), _received[0])).start()
    else:
        sys.__unraisablehook__(unraisable)
