"""The inside of a worker process, which runs the functions that its parent sends."""

import gc
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

from prep_cli.system.process import exhaustion_behind, keep_freed_memory
from preprocessors.errors import PrepError


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles it.
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    keep_freed_memory()
    gc.set_threshold(100_000)  # As in the command itself.
    requests, replies = _claim_pipes()
    inbox: SimpleQueue[Any] = SimpleQueue()
    outbox: SimpleQueue[object] = SimpleQueue()

    def receive() -> None:
        try:
            with suppress(EOFError, OSError, pickle.UnpicklingError):
                while True:
                    inbox.put(pickle.load(requests))
        finally:
            inbox.put(None)
        # The parent is done or dead. Leave a moment for a tidy exit, but do not outlive it.
        time.sleep(1)
        os._exit(0)

    def send() -> None:
        try:
            with suppress(OSError):
                while True:
                    pickle.dump(outbox.get(), replies)
                    replies.flush()
        except Exception:
            traceback.print_exc()
        os._exit(1)

    # The pipes have threads of their own, so that the work never waits for the parent.
    for task in receive, send:
        threading.Thread(target=task, daemon=True).start()
    while request := inbox.get():
        function, arguments = request
        try:
            reply = function(*arguments)
        except Exception as error:
            if not isinstance(reply := exhaustion_behind(error) or error, PrepError):
                raise
            # The parent could not unpickle a plugin's own subclass.
            if not type(reply).__module__.startswith(("prep_cli.", "preprocessors.")):
                reply = PrepError(reply.message, reply.advice)
        outbox.put(reply)
    gc.freeze()


def _claim_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Move the pipes out of a plugin's reach: its `print` goes to stderr, its `input` is empty."""
    requests, replies = os.dup(0), os.dup(1)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(2 if sys.stderr else null, 1)
    sys.stdout = sys.stderr
    if hasattr(os, "register_at_fork"):
        # A plugin's own children must not hold the pipe open, or this process's death is missed.
        os.register_at_fork(after_in_child=lambda: os.dup2(null, replies, inheritable=False))
    return open(requests, "rb", closefd=False), open(replies, "wb", closefd=False)
