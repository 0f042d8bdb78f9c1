"""Stamps, which tell that an output already has what would be written into it.

They lie in the user's cache, so that a folder of outputs holds nothing else. Losing one costs only
the time to write its output again.
"""

import os
from contextlib import suppress

import xxhash

from prep_cli.system.digests import file_digest
from prep_cli.system.paths import cache_folder, path_token


class Stamp:
    """The record of what one output was made from, and of the bytes that it then had."""

    def __init__(self, output: str) -> None:
        self._output = output
        self._path = os.path.join(cache_folder("hints"), f"{path_token(output)}.output")

    @property
    def exists(self) -> bool:
        return os.path.isfile(self._path) and os.path.isfile(self._output)

    def matches(self, inputs: object) -> bool:
        with suppress(OSError), open(self._path, "rb") as file:
            return file.read() == self._content(inputs)
        return False

    def save(self, inputs: object) -> None:
        with suppress(OSError):
            os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
            with open(self._path, "wb") as file:
                file.write(self._content(inputs))

    def _content(self, inputs: object) -> bytes:
        facts = ascii((inputs, file_digest(self._output)))
        return xxhash.xxh3_128_hexdigest(facts.encode()).encode()
