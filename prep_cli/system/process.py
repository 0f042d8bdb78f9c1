"""This process's cores, threads, memory and file descriptors.

Tuning is for prep's own processes, never for a program that imports prep.
"""

import errno
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import TypeVar

from preprocessors.errors import PrepError

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """Count the cores that this process may use, within its affinity and its container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):
        return cores
    return min(cores, -(-quota // period))


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result]:
    """Yield `function(item)` in order. An error, also from `items`, is raised in order too.

    `items` is read by a thread of its own, so that results flow while it waits for a pipe.
    """
    from concurrent.futures import Future, ThreadPoolExecutor
    from queue import SimpleQueue

    pool = ThreadPoolExecutor(threads)
    pending: SimpleQueue[Future[Result] | BaseException | None] = SimpleQueue()
    room = threading.Semaphore(threads + 2)

    def feed() -> None:
        try:
            for item in items:
                room.acquire()
                pending.put(pool.submit(function, item))  # Raises once the pool is shut down.
            pending.put(None)
        except BaseException as error:
            pending.put(error)
        finally:
            if isinstance(items, Generator):  # It may hold a lock. Only this thread can close it.
                items.close()

    threading.Thread(target=feed, daemon=True).start()
    try:
        while (future := pending.get()) is not None:
            if isinstance(future, BaseException):
                raise future
            yield future.result()
            room.release()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        room.release()


def threaded_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result]:
    """Do as `ordered_map`, but read `items` on this thread, and wait for calls that have begun."""
    if threads <= 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (pending[0].done() or len(pending) > threads):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """Stop glibc from returning each block's temporaries, only to fault them in again."""
    import ctypes

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_TRIM_THRESHOLD, 128 << 20)
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        # Each arena keeps its own freed memory, and most of prep's many threads only wait.
        mallopt(_ARENA_MAX, max(1, usable_cores() // 2))


def allow_open_files(count: int) -> None:
    """Raise the limit on open files by `count`, as far as the system allows."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = soft + count if hard == resource.RLIM_INFINITY else min(soft + count, hard)
        with suppress(ValueError, OSError):
            if soft != resource.RLIM_INFINITY:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def exhaustion_behind(error: BaseException) -> PrepError | None:
    """Return the error to report instead, if this one came from a lack of memory or descriptors."""
    cause: BaseException | None = error
    while cause and not (isinstance(cause, MemoryError) or is_out_of_descriptors(cause)):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, MemoryError):
        advice = "Use a smaller -j or --window, or shorter lines."
        return PrepError("out of memory", f"{advice} Finished work is kept.")
    advice = "Raise the limit with `ulimit -n`, or use a smaller -j or fewer sources."
    return PrepError("too many open files", f"{advice} Finished work is kept.") if cause else None


def is_out_of_descriptors(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)
