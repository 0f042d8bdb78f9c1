"""The process's memory and file descriptors: tuning them, and reporting that they ran out.

Tuning is for prep's own processes, never for a program that imports prep.
"""

import errno
import sys
from contextlib import suppress

from prep_cli.system.threads import usable_cores
from preprocessors.errors import PrepError

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """Stop glibc from returning each block's temporaries, only to fault them in again."""
    import ctypes

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_TRIM_THRESHOLD, 128 << 20)
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        # Each arena keeps its own, and most of prep's many threads only wait.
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
    while cause:
        if isinstance(cause, MemoryError):
            problem, advice = "out of memory", "Use a smaller -j or --window, or shorter lines."
        elif is_out_of_descriptors(cause):
            problem = "too many open files"
            advice = "Raise the limit with `ulimit -n`, or use a smaller -j or fewer sources."
        else:
            cause = cause.__cause__ or cause.__context__
            continue
        return PrepError(problem, f"{advice} Finished work is kept.")
    return None


def is_out_of_descriptors(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)
