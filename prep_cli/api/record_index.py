"""Records by position, with a quick way to tell that they are still the right ones."""

import operator
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import accumulate
from typing import Self

from prep_cli.cache.manifest import Inputs
from prep_cli.cache.records import Record, RecordBlock
from prep_cli.cache.side_file import SideFile
from prep_cli.sources.files import is_stream
from prep_cli.system.digests import Signature, content_digest, is_settled, signature
from prep_cli.system.paths import is_file

_DECODED_BLOCKS = 8


class RecordIndex:
    """Random access to the kept records of some sources, from side files or blocks in memory."""

    def __init__(
        self,
        blocks: list[tuple[int, Callable[[], RecordBlock]]],
        inputs: Inputs,
        identity: object,
        memory: list[RecordBlock] | None = None,
    ) -> None:
        """`blocks` has each one's number of kept records, and a function that decodes it."""
        self.memory = memory
        self._inputs = inputs
        self._identity = identity
        self._verified: dict[str, Signature] = {}
        self._starts = list(accumulate((count for count, _ in blocks), initial=0))
        self._block = lru_cache(_DECODED_BLOCKS)(lambda index: blocks[index][1]())

    @classmethod
    def in_memory(cls, blocks: list[RecordBlock], inputs: Inputs, identity: object) -> Self:
        counts = (len(block if block.kept is None else block.kept) for block in blocks)
        getters = (partial(blocks.__getitem__, index) for index in range(len(blocks)))
        return cls(list(zip(counts, getters, strict=True)), inputs, identity, blocks)

    @classmethod
    def of(
        cls, side_files: list[tuple[str | None, SideFile]], inputs: Inputs, identity: object
    ) -> Self:
        """Take each source's `Record.source` and its side file, whose `drops` are marked."""

        def decode(name: str | None, side_file: SideFile, index: int) -> RecordBlock:
            return RecordBlock(side_file.first_lines[index], side_file.block(index), name)

        blocks: list[tuple[int, Callable[[], RecordBlock]]] = [
            (
                file.dropped(index).count(0) if file.drops else entry.lines,
                partial(decode, name, file, index),
            )
            for name, file in side_files
            for index, entry in enumerate(file.manifest.blocks)
        ]
        return cls(blocks, inputs, identity)

    def holds(self, source: str | None, identity: object) -> bool:
        """Tell whether no input has changed. A `source` that is a pipe, or gone, has not."""
        for path, digest in self._inputs.items():
            now = signature(path)
            if now and self._verified.get(path) == now:
                continue
            if path == source and (is_stream(path) or now is None):
                continue
            settled = now is not None and is_settled(now)
            if content_digest(path) != digest:
                return False
            if now and settled and is_file(path):
                self._verified[path] = now
        return identity == self._identity

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        if isinstance(index, slice):
            return [self._record(position) for position in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is outside a corpus of {len(self)} lines")
        return self._record(operator.index(index) % len(self))

    def _record(self, index: int) -> Record:
        number = bisect_right(self._starts, index) - 1
        block, row = self._block(number), index - self._starts[number]
        return block[row if block.kept is None else block.kept[row]]
