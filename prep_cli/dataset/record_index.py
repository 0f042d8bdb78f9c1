"""Records by position, with a quick way to tell that they are still the right ones."""

import operator
import os
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate

from prep_cli.cache.manifest import Inputs
from prep_cli.cache.records import Record, RecordBlock
from prep_cli.cache.side_file import SideFile
from prep_cli.sources.files import is_stream
from prep_cli.system.digests import Signature, content_digest, is_settled, signature

_DECODED_BLOCKS = 8


class RecordIndex:
    """Random access to records, from a side file or from blocks in memory."""

    def __init__(
        self,
        blocks: SideFile | list[RecordBlock],
        inputs: Inputs,
        identity: object,
        name: str | None = None,
    ) -> None:
        self.memory = blocks if isinstance(blocks, list) else None
        self._inputs = inputs
        self._identity = identity
        self._verified: dict[str, Signature] = {}
        if isinstance(blocks, list):
            self._first_lines = list(accumulate(map(len, blocks), initial=1))
        else:
            self._first_lines = blocks.first_lines

        @lru_cache(_DECODED_BLOCKS)
        def block(index: int) -> RecordBlock:
            if isinstance(blocks, list):
                return blocks[index]
            return RecordBlock(blocks.first_lines[index], blocks.block(index)[0], name)

        self._block = block

    def holds(self, source: str, identity: object) -> bool:
        """Tell whether no input has changed. A pipe or a deleted source counts as unchanged."""
        for path, digest in self._inputs.items():
            now = signature(path)
            if now and self._verified.get(path) == now:
                continue
            if path == source and (is_stream(source) or not os.path.exists(source)):
                continue
            settled = now is not None and is_settled(now)
            if content_digest(path) != digest:
                return False
            if now and settled and os.path.isfile(path):
                self._verified[path] = now
        return identity == self._identity

    def __len__(self) -> int:
        return self._first_lines[-1] - 1

    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        if isinstance(index, slice):
            return [self._record(position) for position in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is outside a corpus of {len(self)} lines")
        return self._record(operator.index(index) % len(self))

    def _record(self, index: int) -> Record:
        block = self._block(bisect_right(self._first_lines, index + 1) - 1)
        return block[index + 1 - block.first_line]
