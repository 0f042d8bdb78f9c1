"""What a `Corpus` keeps between calls, so that indexing and later passes are quick."""

import os
from collections.abc import Generator
from contextlib import closing, suppress
from functools import partial

from prep_cli.build.cached_source import CachedSource
from prep_cli.cache.records import Record, RecordBlock
from prep_cli.cache.side_file import UnusableError
from prep_cli.dataset.record_index import RecordIndex
from prep_cli.stages.stage import Stage, make_stage

_OPEN_SIDE_FILES = 4
"""Each keeps some decoded blocks."""


class RecordCache:
    """The `RecordIndex` of each source that was read last, or with `in_memory`, of them all."""

    def __init__(self, *, in_memory: bool, named: bool) -> None:
        self.in_memory = in_memory
        self._named = named
        """Whether records say their source."""
        self._indexes: dict[str, RecordIndex] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_indexes": {}}  # They hold open files.

    def stream(self, source: CachedSource, **how: bool) -> Generator[Record]:
        """Yield a source's records. `how` is `cached`, `cache` and `force`."""
        with closing(self._blocks(source, how)) as blocks:
            for block in blocks:
                yield from block.records(0, len(block))

    def count(self, source: CachedSource) -> int:
        return len(self._current(source))

    def get(self, source: CachedSource, position: int | slice) -> Record | list[Record]:
        with suppress(UnusableError):
            return self._current(source)[position]
        self.close_side_files()
        return self._current(source, check_blocks=True)[position]

    def close_side_files(self) -> None:
        """Let go of the open files: Windows cannot rename over one."""
        self._indexes = {p: index for p, index in self._indexes.items() if index.memory is not None}

    def forget(self, path: str) -> None:
        self._indexes.pop(path, None)

    def _blocks(self, source: CachedSource, how: dict[str, bool]) -> Generator[RecordBlock]:
        index = self._valid_index(source) if self.in_memory and not how["force"] else None
        if index is not None and index.memory is not None:
            yield from index.memory
            return
        self.close_side_files()
        memory, identity = [], _identity(source)
        render = partial(RecordBlock, source=self._name(source))
        with closing(source.stream(render, **how)) as blocks:
            for block in blocks:
                if self.in_memory:
                    memory.append(block)
                yield block
        if self.in_memory and not source.is_outdated:
            self._indexes[source.path] = RecordIndex(memory, source.inputs, identity)

    def _current(self, source: CachedSource, check_blocks: bool = False) -> RecordIndex:
        if (index := self._valid_index(source)) is None:
            if source.source.is_stream:
                raise TypeError(f"{source.path} can only be iterated over, once")
            self.forget(source.path)
            if sum(index.memory is None for index in self._indexes.values()) >= _OPEN_SIDE_FILES:
                self.close_side_files()
            identity, side_file = _identity(source), source.open(check_blocks=check_blocks)
            index = RecordIndex(side_file, source.inputs, identity, self._name(source))
            self._indexes[source.path] = index
        return index

    def _valid_index(self, source: CachedSource) -> RecordIndex | None:
        index = self._indexes.get(source.path)
        return index if index is not None and index.holds(source.path, _identity(source)) else None

    def _name(self, source: CachedSource) -> str | None:
        return source.path if self._named else None


def object_stages(source: CachedSource) -> list[Stage]:
    """Return the stages that were passed as objects."""
    given = source.settings.preprocessors or ()
    return [make_stage(item, os.getcwd()) for item in given if not isinstance(item, str)]


def _identity(source: CachedSource) -> list[object]:
    """Return what may change between two calls without any file changing."""
    # What cannot be identified is never the same twice.
    return [os.getcwd(), *(stage.key or object() for stage in object_stages(source))]
