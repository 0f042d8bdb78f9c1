"""The user's cache folder, and arrays that are kept there because they are slow to unpack."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any


def cache_folder(name: str) -> str:
    """Return a folder in the user's cache. It need not exist yet."""
    default = os.environ.get("LOCALAPPDATA") if sys.platform == "win32" else None
    home = os.environ.get("XDG_CACHE_HOME") or default or os.path.expanduser("~/.cache")
    return os.path.join(home, "prep", name)


def cached_arrays(
    name: str, keys: Sequence[str], make: Callable[[], Mapping[str, Any]]
) -> Mapping[str, Any]:
    """Return the arrays that `make` gives. Once they are saved, all processes share one copy."""
    from tempfile import NamedTemporaryFile

    import numpy as np

    paths = {key: os.path.join(folder := cache_folder(name), f"{key}.npy") for key in keys}
    with suppress(OSError, ValueError, EOFError):
        return {key: np.asarray(np.load(path, "r")) for key, path in paths.items()}
    arrays = make()
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        for key, path in paths.items():
            with NamedTemporaryFile(dir=folder) as file:
                np.save(file, arrays[key])
                file.flush()
                os.fsync(file.fileno())
                os.link(file.name, temporary := f"{file.name}.whole")
            os.replace(temporary, path)
    return arrays
