"""What every run does to a fresh side file, whether it has built it or not."""

import os

from prep_cli.cache.freshness import CacheStatus
from prep_cli.system.atomic import touch_after
from prep_cli.system.permissions import restrict


def maintain(status: CacheStatus, source: str, *, is_named: bool) -> None:
    """Leave the side file no more readable than its source, and for Make, no older.

    A symbolic link is followed only if it `is_named` by `--side-file`.
    """
    if os.path.exists(status.location.lock):
        from prep_cli.cache.clean import sweep

        sweep(status.location)
    path = status.location.path
    if os.path.islink(path) and not is_named:
        return
    restrict(path, source)
    touch_after(path, status.inputs)
