"""Tell whether a side file still has the values that some masked text stands for.

Masked text does not say what it was made from, so two things are kept. A build compares its values
with those of the side file that it replaces, which gives the `History` in its index. And whatever
gives out masked text adds a `Receipt` to the user's cache.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import BytesIO
from itertools import zip_longest
from typing import Any, NamedTuple

from prep_cli.cache.container import pack, unpack
from prep_cli.cache.manifest import BlockEntry, History, Manifest
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.sources.source import SourceBlock
from prep_cli.system.paths import Hint

_KEPT = 64
"""How many earlier side files, and how many receipts, are remembered for a source."""

_CLOCK_TICK = 0.01
"""A file's time may lag behind the clock by this many seconds."""

_UNSET = None, False, (0, 1)

_Values = list[Any]
"""Whether a filter drops a line, and then each of its placeholders with its value."""


class HistoryTracker:
    """A comparison of a build's blocks, in order, with the side file that the build replaces."""

    def __init__(self, old: SideFile) -> None:
        self._old = old
        self._remaining = list(enumerate(old.manifest.blocks))[::-1]
        self._changed_line: int | None = None
        self._originals: list[bytes] = []
        self._values: list[_Values] = []
        """The new lines that wait for the rest of an old block, as cuts may have moved."""

    def add(self, source: SourceBlock, entry: BlockEntry, read: Callable[[], MaskedBlock]) -> None:
        if not self._remaining:
            return
        if not self._values and entry.identity == self._remaining[-1][1].identity:
            self._remaining.pop()
            return
        self._originals += BytesIO(source.data)
        self._values += _values_by_line(read())
        while self._remaining and len(self._values) >= self._remaining[-1][1].lines:
            self._compare()

    def finish(self) -> History:
        if self._remaining:
            self._compare()
        old, changed = self._old.manifest, self._changed_line
        earlier = old.known_lengths
        kept = [(key, lines) for key, lines in earlier.items() if not changed or lines < changed]
        return History(dict(kept[-_KEPT:]), changed or old.history.changed_line)

    def _compare(self) -> None:
        index, entry = self._remaining.pop()
        original, values = b"".join(self._originals[: entry.lines]), self._values[: entry.lines]
        del self._originals[: entry.lines], self._values[: entry.lines]
        pairs = enumerate(zip_longest(self._old_values(index, original, values), values))
        if (line := next((n for n, (old, new) in pairs if old != new), None)) is not None:
            self._changed_line, self._remaining = self._old.first_lines[index] + line, []

    def _old_values(self, index: int, original: bytes, new: list[_Values]) -> list[_Values]:
        """Return an old block's values. Unstored ones are known only if they are the `new`."""
        with suppress(UnusableError):
            if self._old.has_values:
                return _values_by_line(self._old.block(index))
            from prep_cli.cache.spans import load_if_same

            values = "\n".join(value for line in new for value in line[2::2]).encode()
            with self._old.fields(index) as fields:
                block = load_if_same(fields, original, values)
            if block:
                return _values_by_line(block)
        return [[]]


def _values_by_line(block: MaskedBlock) -> list[_Values]:
    lines: list[_Values] = [[bool(drop)] for drop in block.dropped or bytes(block.line_count)]
    for line, index, value in block.entity_values():
        lines[line] += block.placeholders[index][1], value
    return lines


class Receipt(NamedTuple):
    """A note that a source's masked text was given out."""

    order: str
    """The flags that chose a split or a shard of it, or shuffled it, if any."""
    options: str
    digest: str | None
    """The `masking_digest` of its side file, or None if the records were not saved in one."""
    time: float

    @classmethod
    def now(cls, options: Mapping[str, Any]) -> "Receipt":
        """Return one for the keywords of a `Reading`, with no digest yet."""
        flags = {
            "split": f"--split {options.get('split')}",
            "shuffle": f"--shuffle --seed {options.get('seed', 0)}",
            "shard": "--shard {}/{}".format(*options.get("shard") or (0, 1)),
        }
        order = " ".join(flag for key, flag in flags.items() if options.get(key) not in _UNSET)
        given = sorted((k, v) for k, v in options.items() if v and k != "in_memory")
        return cls(order, repr(given), None, time.time() - _CLOCK_TICK)


class Receipts:
    """The receipts of one side file, in any format. They hold no text."""

    def __init__(self, side_file: str) -> None:
        self._hint = Hint(side_file, "receipts")
        self.all: list[Receipt] = []
        with suppress(ValueError, TypeError):
            self.all = [Receipt(*fields) for fields in unpack(self._hint.load())]

    def add(self, receipt: Receipt, manifest: Manifest | None) -> None:
        receipt = receipt._replace(digest=manifest.masking_digest if manifest else None)
        if not self.all or self.all[-1][:-1] != receipt[:-1]:
            self.save([*self.all, receipt])

    def save(self, receipts: list[Receipt]) -> None:
        self._hint.save(pack(receipts[-_KEPT:]))

    def behind(self, text: Receipt, *, is_fresh: bool) -> Receipt | None:
        """Return the last one from before a text was written, with its options if there is one.

        Records that were not saved count only if the side file is stale, and so differs from them.
        """
        known = [receipt for receipt in self.all if receipt.digest or not is_fresh]
        alike = [receipt for receipt in known if receipt.options == text.options]
        known = alike or [receipt for receipt in known if receipt.digest]
        earlier = [receipt for receipt in known if receipt.time <= text.time]
        return earlier[-1] if earlier else next(iter(known), None)
