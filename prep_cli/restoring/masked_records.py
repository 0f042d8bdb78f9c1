"""The records that some masked text was made from, as far as their side files still have them."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, compress, starmap
from operator import ne
from typing import Any

import numpy as np

from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.messages import line_counts_differ, require_spans
from prep_cli.building.opener import Opener
from prep_cli.cache.history import Receipt
from prep_cli.cache.records import Record
from prep_cli.cache.side_file import SideFile
from prep_cli.dataset.dataset import Dataset, SelectedRows
from prep_cli.dataset.reading import Item, Order, Reading, read_dataset
from prep_cli.masking.masked_block import MaskedBlock, with_restored_title
from prep_cli.masking.placeholders import Template
from prep_cli.output.lines import Pointer, to_pointers, to_records
from prep_cli.output.tables import Values, split_cells
from prep_cli.restoring.pairing import UNPAIRED, out_of_step, values_of
from prep_cli.sources.discovery import partitions
from prep_cli.sources.rows import without_indices
from prep_cli.sources.source import Layout
from preprocessors.block import Integers
from preprocessors.breaks import FIELD_BREAK, count_breaks
from preprocessors.contract import DEFAULT_TEMPLATE
from preprocessors.errors import NotCachedError, PrepError


class MaskedRecords:
    """The records that were given out under an opener's `reading`, in their order.

    `names` are the files, folders and patterns that gave the sources. `written` is when the masked
    text was last written, if it is a file.
    """

    def __init__(self, opener: Opener, names: Sequence[str], written: float = math.inf) -> None:
        self._reading = Reading.of(**opener.reading)
        self._names = names
        self._asked = Receipt.now(opener.reading)._replace(time=written)
        self._sources = [group[0] for group in opener.groups]
        self._source_names = [s.path if len(self._sources) > 1 else None for s in self._sources]
        with without_rebuilding():
            side_files = opener.open_all()
        self._files = [first for first, *_ in side_files]
        self._dataset = Dataset(side_files, self._reading.selection)
        self.manifest = self._files[0].manifest
        self.table = self.manifest.header.config.table
        self.template = Template(self.manifest.header.config.placeholder)
        self.is_whole = self._reading == Reading.of() and not self._files[0].drops
        """Whether every record was given out, once and in order."""
        is_in_order = self._reading == Reading(self._reading.selection, Order())
        configs = [file.manifest.header.config for file in self._files]
        self.is_usual = is_in_order and all(
            not config.table and config.placeholder == DEFAULT_TEMPLATE for config in configs
        )
        """Whether they are plain lines with the default placeholders, given out `in_order`."""
        self.doubt: PrepError | None = None
        """Why the side files may not have the values that the text was masked with."""
        self.is_contested = False
        """Whether other text was given out too, which this one could be taken for."""
        self._lengths: list[list[int]] = []
        """For each source, how many lines it may have had when it was masked."""
        for source, file in zip(self._sources, self._files, strict=True):
            require_spans(file.manifest, "restore")
            if problem := self._check_history(source, file, opener.opened[source].is_stale):
                advice = (
                    "Repeat any options that chose the text's lines, such as --split. "
                    f"If it was masked with {file.path} as it is now, pass --force."
                )
                self.doubt = NotCachedError(f"{source.path}: {problem}", advice)

    def trim_to(self, given: int, side: int | None = None) -> bool:
        """Leave out appended lines if that gives so many records, and tell whether there are now.

        With a `side`, it is the lines of that side's text that count.
        """
        dataset, order = self._dataset, self._reading.order
        now = dataset.line_counts
        is_reordered = order.shuffle and order.windows(dataset.whole_blocks()) > 1
        earlier = () if is_reordered else zip(*self._lengths, strict=False)
        for lengths in dict.fromkeys([*earlier, tuple(now)]):
            dataset.line_counts = list(lengths)
            if self._count(side) == given:
                return True
        dataset.line_counts = now
        return False

    def count_error(self, name: str, given: int, side: int | None = None) -> PrepError:
        ours = self._sources[0].path if len(self._sources) == 1 else "the sources"
        ours, expected = ours if self.is_whole else f"the selection from {ours}", self._count(side)
        error = line_counts_differ({ours: expected, name: given})
        if given < expected:
            error.advice += " If it is a part, repeat the options that chose it, such as --split."
        if self.table and side is not None:
            error.advice += " If it is a table, pass --to rows."
        if self.manifest.similarities:
            error.advice += " With dedup, name all the sources, and join their outputs."
        return error

    def check_order(self) -> None:
        """Raise if the records are known to have been given out only in other orders."""
        asked, source = self._asked, self._sources[0]
        orders = [receipt.order for receipt in source.receipts.all if receipt.time <= asked.time]
        if not orders or orders[-1] == asked.order:
            return
        is_cut_by_hand = "" in orders and not self._reading.order.shuffle
        if asked.order not in orders and not is_cut_by_hand:
            how = f"with {orders[-1]}" if orders[-1] else "without --shuffle"
            raise out_of_step(f"{source.path} was streamed {how}")
        self.is_contested = True

    def forget_others(self) -> None:
        """Stop expecting text with other values, now that text with these has come back."""
        for source, file in zip(self._sources, self._files, strict=True):
            receipts, lengths = source.receipts, file.manifest.known_lengths
            kept = [r for r in receipts.all if not r.digest or r.digest in lengths]
            if kept != receipts.all:
                receipts.save(kept)

    def at(
        self, positions: Sequence[int] | None, decode: Callable[[bytes], list[str]]
    ) -> Iterator[tuple[Record, ...]]:
        """Yield the sides of the record at each position, or without positions, of every record.

        One that is `UNPAIRED` gets blanks. A record waits in memory until its last turn.
        """
        rows = self._read(partial(to_pointers, self._source_names, decode=decode))
        if positions is None:
            yield from to_records(rows)
            return
        turns_left = np.bincount(np.array(positions, np.int64) + 1)[1:].tolist()
        waiting: list[tuple[Pointer, ...]] = []
        for turn, position in enumerate(positions):
            if position == UNPAIRED:
                yield self._blank(turn + 1, decode)
                continue
            while len(waiting) <= position:
                pointers = next(rows)
                waiting.append(pointers if turns_left[len(waiting)] else ())
            yield tuple([block[row] for block, row in waiting[position]])
            turns_left[position] -= 1
            if not turns_left[position]:
                waiting[position] = ()

    def in_order(self) -> Iterator[tuple[str | None, int, MaskedBlock, Integers]]:
        """Yield each block with its `Record.source`, its first line, and its chosen rows."""
        with without_rebuilding():
            for selected in map(self._dataset.selected, range(len(self._dataset.blocks))):
                ((first_line, block, _),) = selected.sources[0]
                if len(selected.rows):
                    yield self._source_names[selected.group], first_line, block, selected.rows

    def each(self, split: Callable[[MaskedBlock], Sequence[Item]]) -> Iterator[Item]:
        """Yield what `split` gives for each record of a block."""
        return self._read(lambda rows: rows.items(rows.sources[0], lambda _, block: split(block)))

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield each record's masked row by name, with the columns that its folders stand for."""
        columns = partitions([source.path for source in self._sources], self._names)

        def render(selected: SelectedRows) -> Values:
            rows = selected.items(selected.sources[0], lambda _, b: values_of(b.rest, b.text))
            return [more | row for row in rows] if (more := columns[selected.group]) else rows

        return self._read(render)

    def blocks(self) -> Iterator[MaskedBlock]:
        """Yield all the sources' blocks, whatever was selected."""
        with without_rebuilding():
            for file in self._files:
                yield from map(file.whole_block, range(len(file.manifest.blocks)))

    def layout(self) -> Layout | None:
        """Return that of the first source's rows, if it has any."""
        with without_rebuilding():
            rest = self._files[0].block(0).rest if self.manifest.blocks else None
        return rest.layout if rest else None

    def masked_fields(self) -> Collection[str]:
        """Return the fields that a model may have edited: those named, or any with an entity."""
        assert self.table
        if self.table.fields or self.table.format == "documents":
            return self.table.fields or ["text"]
        found: set[str] = set()
        for block in self.blocks():
            assert block.rest
            cells = zip(split_cells(block.masked), split_cells(block.original()), strict=True)
            names = compress(block.rest.names(block.line_count), starmap(ne, cells))
            found.update(map(without_indices, set(names)))
        return found

    def restore_title(self, layout: Layout) -> Layout:
        first = next(self.blocks(), None)
        if not (first and first.rest):
            return layout
        return with_restored_title(layout, first.rest.layout, first.title)

    def _check_history(
        self, source: ConfiguredSource, file: SideFile, is_stale: bool
    ) -> str | None:
        """Return why a side file may lack the text's values, and note the lengths it may have had.

        The receipt from when the text was masked decides, or else the side file's history.
        """
        manifest, changed_line = file.manifest, file.manifest.history.changed_line
        receipt = source.receipts.behind(self._asked, is_fresh=not is_stale)
        lengths, by_position = manifest.known_lengths, self._reading.selection.split.by_position
        self._lengths.append([*lengths.values()])
        if receipt and not receipt.digest:
            return "it was last masked without saving its side file, which is older"
        if receipt and receipt.digest in lengths:
            if receipt.time <= self._asked.time or not changed_line:
                given_out = [receipt.digest, *(r.digest for r in source.receipts.all if r.digest)]
                self._lengths[-1] = [lengths[digest] for digest in given_out if digest in lengths]
                has_moved = by_position and len(set(self._lengths[-1])) > 1
                self.is_contested |= has_moved or not lengths.keys() >= set(given_out)
                return None
        elif not (receipt or changed_line):
            if by_position and len(set(lengths.values())) > 1:
                return "it has grown, which moves a split by position"
            config = manifest.header.config
            differs = is_stale and source.settings.over(config) != config
            return "its side file has another pipeline than is given here" if differs else None
        where = f", at or after line {changed_line:,}" if changed_line else ""
        when = "since it was masked" if receipt else "and nothing shows that it was masked again"
        return f"its side file has been rebuilt with other values{where}, {when}"

    def _count(self, side: int | None) -> int:
        if side is not None and self.table:
            return sum(self._read(partial(_line_counts, side)))
        if self.is_whole:
            return sum(self._dataset.line_counts)
        return sum(self._read(lambda selected: [1] * len(selected.rows)))

    def _blank(self, line: int, decode: Callable[[bytes], list[str]]) -> tuple[Record, ...]:
        sides = self.manifest.side_count
        fields = (len(self.table.fields) or 1) if self.table and sides == 1 else 1
        (text,) = decode(FIELD_BREAK * (fields - 1) + b"\n")
        return (Record.blank(line, self.template.text, text),) * sides

    def _read(self, render: Callable[[SelectedRows], list[Item]]) -> Iterator[Item]:
        with without_rebuilding():
            yield from chain.from_iterable(read_dataset(self._dataset, self._reading, render))


@contextmanager
def without_rebuilding() -> Iterator[None]:
    """Keep an error from advising a rebuild, which would replace the values that are wanted."""
    try:
        yield
    except NotCachedError as error:
        advice = (
            "Restoring needs the side file that masked the text, and unless it has --store text, "
            "the source as it was. Put that back, or name it with --side-file or --cache-dir."
        )
        raise NotCachedError(error.message, advice) from None


def _line_counts(side: int, selected: SelectedRows) -> list[int]:
    rows = selected.items(selected.sides[side], lambda _, block: block.masked.split(b"\n")[:-1])
    return [1 + count_breaks(row) for row in rows]
