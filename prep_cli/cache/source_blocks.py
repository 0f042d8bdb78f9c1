"""The blocks of a source, read again for a side file that keeps no text."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Iterator

from prep_cli.cache.manifest import Manifest
from prep_cli.sources.source import Source, SourceBlock
from preprocessors.errors import NotCachedError

RECENT_BLOCKS = 64

_recent: OrderedDict[bytes, SourceBlock] = OrderedDict()
"""The last blocks read from any source, by key. Threads ask for them slightly out of order."""
_mutex = threading.Lock()


class SourceBlocks:
    """A source's blocks by index. It cannot seek, so going far back reads it from its start."""

    def __init__(self, path: str, manifest: Manifest) -> None:
        config = manifest.header.config
        self._source = Source(path, config.encoding, config.errors, sys.maxsize, config.table)
        self._size = manifest.source_size
        """What has been appended since does not keep the rest from being restored."""
        self._keys = [entry.key for entry in manifest.blocks]
        self._blocks: Iterator[SourceBlock] = iter(())
        self._next = len(self._keys)
        """The index that `_blocks` gives next. While no reader is open, it is past the last."""

    def __getitem__(self, index: int) -> SourceBlock:
        with _mutex:
            if self._keys[index] not in _recent and index < self._next:
                reader = self._source.reader(known=set(self._keys), stop=self._size)
                self._blocks, self._next = iter(reader), 0
            while self._keys[index] not in _recent:
                self._read_next()
            return _recent[self._keys[index]]

    def _read_next(self) -> None:
        block, expected = next(self._blocks, None), self._keys[self._next]
        self._next += 1
        if block is None or block.key != expected:
            self._next = len(self._keys)
            message = (
                f"{self._source.name}: changed while it was being read, or since it was masked"
            )
            raise NotCachedError(message, "Once nothing writes to it, run prep again.")
        if self._next == len(self._keys):
            self._blocks = iter(())  # This closes the file.
        _recent[block.key] = block
        if len(_recent) > RECENT_BLOCKS:
            _recent.popitem(last=False)
