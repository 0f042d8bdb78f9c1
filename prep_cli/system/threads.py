"""A parallel `map` that keeps order and reads ahead only so far."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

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
