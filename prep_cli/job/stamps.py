"""Stamps, which tell that an output already has what would be written into it.

They lie in the user's cache, so that a folder of outputs holds nothing else. Losing one costs only
the time to write its output again.
"""

import os
from contextlib import suppress

import xxhash

from prep_cli.build.opener import Opener
from prep_cli.sources.files import is_stream
from prep_cli.system.atomic import touch_after
from prep_cli.system.digests import file_digest, signature
from prep_cli.system.paths import cache_folder, is_file, path_token
from prep_cli.system.permissions import restrict
from prep_cli.system.urls import is_url

_VERSION = 2
"""Raised whenever the same records come to be written as other bytes, so that no stamp matches."""


class Stamp:
    """The record of what one output was made from, and of the bytes that it then had."""

    def __init__(self, output: str, opener: Opener, options: object) -> None:
        self._output = output
        self._opener = opener
        self._options = options
        self._path = os.path.join(cache_folder("hints"), f"{path_token(output)}.output")
        self._has_pipe = any(map(is_stream, (output, *(source.path for source in opener.sources))))

    def is_current(self) -> bool:
        """Tell whether the output has what the sources and options would give now."""
        opener = self._opener
        if (
            not self._has_pipe
            and is_file(self._output)
            and all(map(opener.if_fresh, opener.sources))
        ):
            with suppress(OSError), open(self._path, "rb") as file:
                return file.read() == self._content()
        return False

    def refresh(self, has_originals: bool) -> None:
        """Leave a current output as private as a new one, and no older than its inputs."""
        for original in self._opener.private_files(originals=has_originals):
            restrict(self._output, original)
        touch_after(self._output, self._opener.inputs)
        if "MAKELEVEL" in os.environ:  # Its rule may have prerequisites that prep does not know.
            with suppress(OSError):
                os.utime(self._output)

    def save(self) -> None:
        if not self._has_pipe:
            with suppress(OSError):
                os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
                with open(self._path, "wb") as file:
                    file.write(self._content())

    def _content(self) -> bytes:
        identify = signature if is_url(self._output) else file_digest
        facts = [_VERSION, self._output, identify(self._output), self._options]
        for source in self._opener.sources:
            opened = self._opener.opened[source]
            checksums = [block.checksum for block in opened.manifest.blocks]
            drops = opened.drops and opened.drops.digest
            facts += opened.manifest.source_digest, checksums, source.path, drops
        return xxhash.xxh3_128_hexdigest(ascii(facts).encode()).encode()
