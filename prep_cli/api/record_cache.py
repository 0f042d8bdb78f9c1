"""What a `Corpus` keeps between calls, so that indexing and later passes are quick."""

from __future__ import annotations

import operator
import os
from bisect import bisect_right
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from functools import lru_cache, partial
from itertools import accumulate

from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.messages import Observer
from prep_cli.building.opener import Opener
from prep_cli.cache.manifest import Inputs
from prep_cli.cache.records import Record, RecordBlock
from prep_cli.cache.side_file import UnusableError
from prep_cli.masking.placeholders import KEY_VARIABLE
from prep_cli.sources.source import is_stream
from prep_cli.stages.settings import Policy
from prep_cli.stages.stage import Stage, make_stage
from prep_cli.system import storage
from prep_cli.system.dependencies import content_digest
from prep_cli.system.paths import Signature, is_file, is_settled, signature

Part = Sequence[ConfiguredSource]
"""The sources of one index: a single one, or all of them if they are filtered together."""

_OPEN_INDEXES = 4
_DECODED_BLOCKS = 8
"""How many each index keeps."""


class RecordCache:
    """The `RecordIndex` of each part that was read last, or with `in_memory`, of them all."""

    def __init__(self, *, in_memory: bool, named: bool, observer: Observer) -> None:
        self._observer = observer
        self._in_memory = in_memory
        self._named = named
        """Whether records say their source."""
        self._indexes: dict[tuple[str, ...], RecordIndex] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_indexes": {}}  # They hold open files.

    def stream(self, opener: Opener, source: ConfiguredSource) -> Generator[Record]:
        # A source that is already open is filtered with others, so memory alone cannot serve it.
        in_memory = self._in_memory and source not in opener.opened
        index = self._valid_index([source]) if in_memory and not opener.policy.force else None
        if index is not None and index.memory is not None:
            for block in index.memory:
                yield from block.kept_records()
            return
        self.close_side_files()
        memory, identity = [], _identity(source)
        render = partial(RecordBlock, source=self._name(source))
        with closing(opener.blocks(source, render)) as blocks:
            for block in blocks:
                if in_memory:
                    memory.append(block)
                yield from block.kept_records()
        if in_memory and not (opened := opener.opened[source]).is_stale:
            counts = [len(block if block.kept is None else block.kept) for block in memory]
            index = RecordIndex(counts, memory.__getitem__, opened.inputs, identity, memory)
            self._indexes[source.path,] = index

    def count(self, part: Part, shared: Opener | None = None) -> int:
        """Count a part's records. A `shared` opener keeps the stages loaded for the next part."""
        return len(self._current(part, shared))

    def get(self, part: Part, position: int | slice) -> Record | list[Record]:
        with suppress(UnusableError):
            return self._current(part)[position]
        self.close_side_files()
        return self._current(part, check_blocks=True)[position]

    def close_side_files(self) -> None:
        """Let go of the open files: Windows cannot rename over one."""
        self._indexes = {p: index for p, index in self._indexes.items() if index.memory is not None}

    def forget(self, path: str) -> None:
        self._indexes.pop((path,), None)

    def _current(
        self, part: Part, shared: Opener | None = None, check_blocks: bool = False
    ) -> RecordIndex:
        if (index := self._valid_index(part)) is None:
            if part[0].file.is_stream:
                raise TypeError(f"{part[0].path} can only be iterated over, once")
            self._indexes.pop(_paths(part), None)
            if sum(index.memory is None for index in self._indexes.values()) >= _OPEN_INDEXES:
                self.close_side_files()
            groups = [[source] for source in part]
            own = Opener.of(groups, Policy(check_blocks=check_blocks), self._observer)
            with closing(own.runtime):
                index = self._open(shared.part(*groups) if shared else own)
            self._indexes[_paths(part)] = index
        return index

    def _open(self, opener: Opener) -> RecordIndex:
        storage.forget()
        part, identity = opener.sources, _identity(opener.sources[0])
        blocks = [
            (self._name(source), file, number)
            for source, (file,) in zip(part, opener.open_all(), strict=True)
            for number in range(len(file.manifest.blocks))
        ]
        counts = [
            file.dropped(number).count(0) if file.drops else file.manifest.blocks[number].lines
            for _, file, number in blocks
        ]

        def decode(position: int) -> RecordBlock:
            name, file, number = blocks[position]
            return RecordBlock(file.first_lines[number], file.block(number), name)

        sides = (side for source in part for side in opener.opened[source].sides)
        inputs = opener.inputs | {path: file.manifest.source_digest for path, file in sides}
        for source in part:  # The index alone keeps the files open.
            del opener.opened[source]
        return RecordIndex(counts, decode, inputs, identity)

    def _valid_index(self, part: Part) -> RecordIndex | None:
        index, only = self._indexes.get(_paths(part)), part[0].path if len(part) == 1 else None
        return index if index is not None and index.holds(only, _identity(part[0])) else None

    def _name(self, source: ConfiguredSource) -> str | None:
        return source.path if self._named else None


def _paths(part: Part) -> tuple[str, ...]:
    return tuple(source.path for source in part)


def from_start(index: int, total: int) -> int:
    """Return an index that may count from the end as one that counts from the start."""
    if not -total <= operator.index(index) < total:
        raise IndexError(f"index {index} is outside a corpus of {total} lines")
    return operator.index(index) % total


def object_stages(source: ConfiguredSource) -> list[Stage]:
    """Return the stages that were passed as objects."""
    given = source.settings.preprocessors or ()
    return [make_stage(item, os.getcwd()) for item in given if not isinstance(item, str)]


def _identity(source: ConfiguredSource) -> list[object]:
    """Return what may change between two calls, beside the source and the stages' files."""
    key_file = source.settings.key_file
    key = content_digest(key_file) if key_file else os.environ.get(KEY_VARIABLE)
    # What cannot be identified is never the same twice.
    return [os.getcwd(), key, *(stage.key or object() for stage in object_stages(source))]


class RecordIndex:
    """Random access to the kept records of some sources, from side files or blocks in memory."""

    def __init__(
        self,
        counts: list[int],
        block: Callable[[int], RecordBlock],
        inputs: Inputs,
        identity: object,
        memory: list[RecordBlock] | None = None,
    ) -> None:
        """`counts` has each block's number of kept records, and `block` gives the block itself."""
        self.memory = memory
        self._inputs = inputs
        self._identity = identity
        self._verified: dict[str, Signature] = {}
        self._starts = list(accumulate(counts, initial=0))
        self._block = lru_cache(_DECODED_BLOCKS)(block)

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
        return self._record(from_start(index, len(self)))

    def _record(self, index: int) -> Record:
        number = bisect_right(self._starts, index) - 1
        block, row = self._block(number), index - self._starts[number]
        return block[row if block.kept is None else block.kept[row]]
