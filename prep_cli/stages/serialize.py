"""Pack an object from Python so that a worker gets the very code that is in memory."""

import os
import sys
from collections.abc import Collection
from contextlib import ExitStack


def pack_object(value: object, files: Collection[str]) -> bytes:
    """Modules from `files` go by value: a worker that imported them might find them edited."""
    import cloudpickle

    with ExitStack() as stack:
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            is_own = isinstance(file, str) and os.path.abspath(file) in files
            if is_own and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(value))
