"""A limit of one BLAS thread per caller, since the callers already fill the cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

_lock = Lock()
_callers = 0
_first_limit: Any = None


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # `prep doctor --gpu` works without it.

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so the last caller lifts it."""
    global _callers, _first_limit
    with _lock:
        limit = _libraries().limit(limits=1)
        if not _callers:
            _first_limit = limit
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _first_limit.restore_original_limits()
