"""Read a side file. No byte is used before its checksum has been checked."""

import os
import sys
import threading
from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from prep_cli.cache import container
from prep_cli.cache.container import Fields, MalformedError
from prep_cli.cache.manifest import Header, Manifest
from prep_cli.masking.masked_block import LineValues, MaskedBlock
from prep_cli.sources.source import Source, SourceBlock, unreadable
from prep_cli.system.paths import StatCache, absolute, signature
from prep_cli.system.process import ordered_map
from prep_cli.system.storage import SMALL_READ_BYTES, storage_of
from prep_cli.system.zstd import compress, decompress
from preprocessors.breaks import with_newlines
from preprocessors.errors import NotCachedError

Rendered = TypeVar("Rendered")
Render = Callable[[int, MaskedBlock], Rendered]
"""Turns a numbered block into what the caller wants. It is called from several threads."""

_READERS = 8
"""The most cores that read blocks. More would wait for the one thread that writes the output."""

_SHAPE_ERRORS = (MalformedError, KeyError, TypeError, ValueError)


def text_of(_: int, block: MaskedBlock) -> bytes:
    """Return a block's kept text. `SideFile.blocks` skips the entities for this `Render`."""
    text = block.kept_lines(block.text)
    return with_newlines(text) if block.rest else text


def load_whole(fields: Fields, source: SourceBlock | None) -> MaskedBlock:
    """Return a stored block. One that was stored without its values needs its `source`."""
    if source is None:
        return container.load_block(fields)
    from prep_cli.cache.spans import load_with_source

    return load_with_source(fields, source)


class Drops(NamedTuple):
    """The records that are dropped from a source, given all the sources that it is read with."""

    counts: dict[str, int]
    """By filter, in the order in which `reasons` numbers them."""
    reasons: Any
    """An array with a byte for each record: 0, or the number from 1 of the filter that drops it."""
    first: int
    """The position of its first record among those of all the sources."""
    copies: Any = None
    """If `dedup` has run, its `Copies`, by position."""

    @property
    def digest(self) -> int:
        """A hash of which records are kept."""
        return container.checksum(self.reasons.astype(bool).tobytes())


class UnusableError(NotCachedError):
    """The error for a file at a side file's path that is "damaged", "foreign" or "newer"."""

    def __init__(self, path: str, state: str, reason: str, header: Header | None = None) -> None:
        super().__init__(f"{path}: {reason}", "`prep run` repairs it.")
        self.state = state
        self.reason = reason
        self.header = header


class SideFile:
    """An open side file."""

    def __init__(self, path: str, source: str | None = None) -> None:
        """A file that stores no values needs the path of its `source` to give whole blocks."""
        self.path = path
        self.drops: Drops | None = None
        """In a copy made `with_drops`, they give every block its `dropped`."""
        if os.path.exists(path) and not os.path.isfile(path):
            raise UnusableError(path, "foreign", "prep did not write it: it is not a regular file")
        try:
            self._file = storage_of(path).open(path)
        except OSError as error:
            raise unreadable(path, error) from error
        try:
            self._read_ends()
        except BaseException:
            self.close()
            raise
        self.first_lines = list(accumulate((b.lines for b in self.manifest.blocks), initial=1))
        if source and not self.has_values:
            self._source = SourceBlocks(source, self.manifest)

    @property
    def has_values(self) -> bool:
        return self.manifest.header.store == "text"

    def require_source(self) -> None:
        self._source.require()

    def expect_jumps(self) -> None:
        """Say that the blocks will not be read in order."""
        if not self.has_values:
            self._source.has_jumps = True

    def unveil(self, index: int, purpose: bytes, hashes: bytes) -> bytes:
        """Return a block's stored hashes as they were before `veil`."""
        if not self.manifest.header.is_veiled:
            return hashes
        return container.veil(self._secret, self.manifest.blocks[index].key, purpose, hashes)

    @cached_property
    def _secret(self) -> bytes:
        return container.user_secret()

    def with_drops(self, drops: Drops | None) -> "SideFile":
        marked = copy(self)
        marked.drops = drops
        return marked

    def close(self) -> None:
        """Close the file. Do so before a rebuild: Windows cannot rename over an open file."""
        self._file.close()

    def verify(self, *, use_stat_cache: bool) -> None:
        """Check every block, unless this large file has not been touched since that was done."""

        def check() -> str:
            for index in range(len(self.manifest.blocks)):
                self.frame(index)
            return "whole"

        StatCache(self.path, "verified").recall(self._file.handle, check, trust=use_stat_cache)

    def mark_verified(self) -> None:
        """Spare `verify` the reading of a file that has just been written."""
        StatCache(self.path, "verified").remember(signature(self._file.handle), "whole")

    def frame(self, index: int) -> bytes:
        entry = self.manifest.blocks[index]
        with self._reading_block(index):
            data = self._file.read(self._offsets[index], entry.size)
            if container.checksum(data) != entry.checksum:
                raise MalformedError
        return data

    @contextmanager
    def fields(self, index: int) -> Iterator[Fields]:
        """Provide a block's map. An error from its shape, in this context too, counts as damage."""
        with self._reading_block(index):
            yield container.fields_of(self.format, self.frame(index))

    def block(self, index: int, entities: bool = True) -> MaskedBlock:
        if (store := self.manifest.header.store) == "spans":
            block = self.whole_block(index)
        else:
            with self.fields(index) as fields:
                block = container.load_block(fields, entities)
        if store == "masked":
            block = replace(block, value_source=partial(self._values, index, block))
        return replace(block, dropped=self.dropped(index)) if self.drops else block

    def whole_block(self, index: int) -> MaskedBlock:
        """Return a block with all that its source has, such as the values in a table's title."""
        source = None if self.has_values else self._source[index]
        with self.fields(index) as fields:
            return load_whole(fields, source)

    def _values(self, index: int, block: MaskedBlock) -> bytes:
        """Take a block's values from the source. If that needs jumps, read and keep them all."""
        from prep_cli.cache.spans import values_in

        source = self._source
        with source.mutex:
            if not source.values and (source.has_jumps or source.has_passed(index)):
                blocks = map(self.whole_block, range(len(self.manifest.blocks)))
                source.values = [compress(whole.values) for whole in blocks]
        if source.values:
            return decompress(source.values[index])
        return values_in(source[index], block)

    def ids(self, index: int, sizes_only: bool) -> tuple[LineValues, list[int]]:
        """Return only a block's ids and its mismatched lines, which is several times quicker."""
        with self.fields(index) as fields:
            return container.load_output(fields, "encoder", sizes_only), fields["mismatched"]

    def dropped(self, index: int) -> bytes:
        """Return a block's part of the `drops`, or nothing if there are none."""
        start, stop = self.first_lines[index : index + 2]
        return bytes(self.drops.reasons[start - 1 : stop - 1]) if self.drops else b""

    def covering(self, first_line: int, line_count: int) -> range:
        """Return the indices of the blocks that hold any of these lines."""
        starts, count = self.first_lines, len(self.manifest.blocks)
        low = bisect_right(starts, first_line, hi=count)
        return range(max(0, low - 1), bisect_left(starts, first_line + line_count, hi=count))

    def blocks(self, render: Render[Rendered], jobs: int) -> Generator[Rendered]:
        is_whole = render is not text_of or self.manifest.header.config.table is not None

        def read(index: int) -> Rendered:
            return render(self.first_lines[index], self.block(index, is_whole))

        indices = range(len(self.manifest.blocks))
        if jobs > 1 and len(indices) > 8:
            yield from ordered_map(read, indices, 2 * min(jobs, _READERS))
        else:
            yield from map(read, indices)

    @contextmanager
    def _reading_block(self, index: int) -> Iterator[None]:
        try:
            yield
        except (*_SHAPE_ERRORS, OSError) as error:
            StatCache(self.path, "verified").forget()
            lines = f"{self.first_lines[index]} to {self.first_lines[index + 1] - 1}"
            reason = f"it is damaged at the records of lines {lines}"
            raise UnusableError(self.path, "damaged", reason, self.manifest.header) from error

    def _read_ends(self) -> None:
        size, start = self._file.size, self._file.read(0, SMALL_READ_BYTES)
        end = max(0, size - container.TRAILER_BYTES)
        trailer = container.read_trailer(self._file.read(end, size - end))
        format = container.signed_format(start) or (trailer and trailer[0])
        if not format:
            raise UnusableError(self.path, "foreign", "prep did not write it")
        self.format = format

        header, manifest, first = None, None, 0
        with suppress(*_SHAPE_ERRORS):
            fields, first = self._read_head(start)
            if fields["version"] > container.VERSION:
                reason = f"a newer prep wrote it, in format version {fields['version']}"
                raise UnusableError(self.path, "newer", reason)
            header = Header.load(fields["pipeline"])
        if trailer and trailer[0] == format and trailer[1] <= end:
            end -= trailer[1]
            with suppress(*_SHAPE_ERRORS):
                manifest = Manifest.load(container.unseal(self._file.read(end, trailer[1])))
        if header and manifest:
            self.manifest = manifest
            self._offsets = list(accumulate((b.size for b in manifest.blocks), initial=first))
            stop, last = container.stop(format), self._offsets[-1]
            if last + len(stop) == end and self._file.read(last, len(stop)) == stop:
                return
        reason = "it is damaged" if trailer else "it is truncated, or damaged at its end"
        raise UnusableError(self.path, "damaged", reason, manifest.header if manifest else header)

    def _read_head(self, start: bytes) -> tuple[dict[str, Any], int]:
        with suppress(MalformedError):  # Or it is longer than `start`.
            return container.read_head(self.format, start)
        return container.read_head(self.format, self._file.read(0, container.MAX_HEADER_BYTES))


RECENT_BLOCKS = 64

_recent: OrderedDict[bytes, SourceBlock] = OrderedDict()
"""The last blocks read from any source, by key. Threads ask for them slightly out of order."""
_mutex = threading.Lock()


class SourceBlocks:
    """A source's blocks by index. It cannot seek, so going far back reads it from its start."""

    def __init__(self, path: str, manifest: Manifest) -> None:
        config, self._name, self._store = manifest.header.config, path, manifest.header.store
        self._source = Source(
            absolute(path), config.encoding, config.errors, sys.maxsize, config.table
        )
        self.has_jumps = False
        self.values: list[bytes] = []
        """Those of each block, compressed, if a side file keeps them here for its jumps."""
        self.mutex = threading.Lock()
        self._has_begun = False
        self._size = manifest.source_size
        """Reading stops here, so that lines which were appended later do not prevent a restore."""
        self._keys = [entry.key for entry in manifest.blocks]
        self._blocks: Iterator[SourceBlock] = iter(())
        self._next = len(self._keys)
        """The index that `_blocks` gives next. While no reader is open, it is past the last."""

    def require(self) -> None:
        if not self._source.exists:
            lacks = "text" if self._store == "spans" else "values or originals"
            message = f"{self._name} is gone, and under --store {self._store} its side file has no"
            raise NotCachedError(f"{message} {lacks}", "Put the source back.")

    def has_passed(self, index: int) -> bool:
        return self._has_begun and index < self._next and self._keys[index] not in _recent

    def __getitem__(self, index: int) -> SourceBlock:
        self.require()
        with _mutex:
            if self._keys[index] not in _recent and index < self._next:
                self._has_begun = True
                reader = self._source.reader(known=set(self._keys), stop=self._size)
                self._blocks, self._next = iter(reader), 0
            while self._keys[index] not in _recent:
                self._read_next()
            return _recent[self._keys[index]]

    def _read_next(self) -> None:
        block, expected = next(self._blocks, None), self._keys[self._next]
        self._next += 1
        if block is None or not block.key.startswith(expected):  # Format 2 has no spellings.
            self._next = len(self._keys)
            raise NotCachedError(
                f"{self._source.name}: changed while it was being read, or since it was masked",
                "If it is still being written, wait and try again. To restore, put it back.",
            )
        if self._next == len(self._keys):
            self._blocks = iter(())  # This closes the file.
        _recent[expected] = block
        if len(_recent) > RECENT_BLOCKS:
            _recent.popitem(last=False)
