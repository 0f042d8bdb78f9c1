"""A worker process, as its parent sees it.

Not multiprocessing: its fork is unsafe beside threads and CUDA, and its spawn runs the user's
script again.
"""

import json
import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar, TypeVarTuple

from prep_cli.system.signals import ctrl_c_blocked
from preprocessors.errors import PrepError

if sys.platform == "linux":
    import fcntl

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop());"
    "from prep_cli.executors.worker_main import serve; serve()"
)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WorkerDiedError(PrepError):
    """A worker process has ended in the middle of a call."""


class Worker:
    """A child process that runs the functions that it is sent, one after the other."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._sending = threading.Lock()
        self._answered: threading.Event | None = None
        inherited: tuple[int, ...] = ()
        if sys.platform == "linux":
            lifeline = os.pipe()
            inherited = lifeline[:1]
            weakref.finalize(self, os.close, lifeline[1])
        with ctrl_c_blocked():  # Python would print a traceback as it starts.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, json.dumps([*map(os.path.abspath, sys.path)])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=_ONE_THREAD | os.environ,
                pass_fds=inherited,
            )
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        if sys.platform == "linux":
            for pipe in self._requests, self._replies:
                with suppress(OSError):  # With room for a block, the two sides seldom wait.
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
            # When this process ends, SIGIO ends the worker, even one that is stuck in C.
            fcntl.fcntl(inherited[0], fcntl.F_SETOWN, self._process.pid)
            fcntl.fcntl(inherited[0], fcntl.F_SETFL, os.O_ASYNC)
            os.close(inherited[0])

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Run a function that can be imported by name. A `PrepError` comes back as one.

        A second thread may send its call while the first is being worked on.
        """
        answered = threading.Event()
        try:
            with self._sending:
                earlier, self._answered = self._answered, answered
                pickle.dump((function, arguments), self._requests)
                self._requests.flush()
            if earlier:
                earlier.wait()
            reply: Result = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._wait()
            how = f"signal {-status}" if status < 0 else f"exit status {status}"
            advice = "If it ran out of memory, try a smaller -j. Finished work is kept."
            raise WorkerDiedError(f"the worker for {self._name} died ({how})", advice) from None
        finally:
            answered.set()
        if isinstance(reply, PrepError):
            raise reply
        return reply

    def _wait(self) -> int:
        try:
            return self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()

    @staticmethod
    def stop(workers: Collection["Worker"], gently: Collection["Worker"] = ()) -> None:
        """End the processes. Those stopped `gently` get to flush what a plugin has written."""
        for worker in workers:
            if worker not in gently:
                worker._process.kill()
            with suppress(OSError):
                worker._requests.close()
        for worker in workers:
            worker._wait()
            worker._replies.close()
