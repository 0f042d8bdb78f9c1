"""Running out of memory or of file descriptors, which can make any step fail."""

import errno

from preprocessors.errors import PrepError


def exhaustion_behind(error: BaseException) -> PrepError | None:
    """Return the error to report instead, if one of the two is what caused this one."""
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
