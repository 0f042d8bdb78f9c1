"""The file of a prebuilt table. Reading it needs no numpy."""

import os
from typing import Any

import msgpack
import zstandard

CONTEXT = 2
"""The automaton reads this many symbols before a match, and accepts this many after it."""

FOLD_CHUNK = 32
"""The fold and the transitions are stored as their distinct chunks, and each chunk's offset among
those. A chunk of the fold has this many code points."""


def table_path(name: str) -> str:
    return os.path.join(os.path.dirname(os.path.dirname(__file__)), name, "table.msgpack.zst")


def read_table(name: str) -> dict[str, Any]:
    """Return what `build.py` has stored. Large arrays are little-endian bytes."""
    with open(table_path(name), "rb") as file:
        return dict(msgpack.unpackb(zstandard.decompress(file.read())))
