"""Decide which record each restored line or row belongs to, and notice when that goes wrong."""

import re
from array import array
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from prep_cli.cache.records import Record
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.restore import Restored
from prep_cli.output.rows import fill_rows
from prep_cli.output.tables import Values, row_values, spell_cell
from prep_cli.sources.table import TableData
from preprocessors.block import Integers
from preprocessors.errors import PrepError, UsageError

UNPAIRED = -1

_DECIMAL = re.compile(r"(-?)0*(\d+)(?:\.(\d*?)0*)?")
_RESPELT = {"TRUE": "true", "True": "true", "FALSE": "false", "False": "false", "NaN": ""}
_ROWS_AT_ONCE = 4096
_RECENT_LINES = 24


def entity_hashes(block: MaskedBlock) -> list[int]:
    """Return a hash of each row's placeholders and values, which is 0 if it has none."""
    hashes, (lines, _, _, indices, _) = [0] * block.line_count, block.entities
    for line, index, value in zip(lines, indices, block.values.split(b"\n"), strict=False):
        hashes[line] = hash((hashes[line], block.placeholders[index][1], value))
    return hashes


def values_of(table: TableData | None, text: bytes) -> Values:
    """Return each of a block's rows by name, with this text in its fields."""
    assert table
    try:
        return row_values(table.layout, fill_rows(table, text, lambda: text))
    except (ValueError, OverflowError, RecursionError) as error:  # As for a date in the year 10000.
        advice = "Restore the fields' text instead, with --to text."
        raise PrepError(
            f"the rows cannot be paired, as a value cannot be read: {error}", advice
        ) from None


class CellHashes:
    """A table's cells as hashes, which are the same in any format. An empty cell's is 0."""

    def __init__(self, rows: Iterator[dict[str, Any]]) -> None:
        self._columns: dict[str, list[tuple[int, Integers]]] = defaultdict(list)
        """The parts of each field that any row fills, each after the number of its first row."""
        self.names, self._rows = self._columns.keys(), 0
        while part := list(islice(rows, _ROWS_AT_ONCE)):
            self._add(part, "")
            self._rows += len(part)

    def keys(self, names: Iterable[str]) -> Integers:
        """Return a hash of each row's cells in these fields."""
        keys = np.zeros(self._rows, np.int64)
        for name in names:
            for start, hashes in self._columns.get(name, ()):
                keys[start : start + len(hashes)] += hashes * (hash(name) | 1)
        return keys

    def _add(self, rows: Values, parent: str) -> None:
        for name in dict.fromkeys(chain.from_iterable(rows)):
            values = [row.get(name) for row in rows]
            if dict in map(type, values):
                self._add([v if isinstance(v, dict) else {} for v in values], f"{parent}{name}.")
            if (hashes := np.fromiter(map(hash, map(_plain, values)), np.int64)).any():
                self._columns[_fold(parent + name)].append((self._rows, hashes))


def _plain(value: Any) -> str:
    """Return a value in a spelling that spreadsheets and pandas keep. A list counts as empty."""
    if type(value) is int:
        return str(value)
    if not isinstance(value, str):
        value = "" if isinstance(value, dict | list) else spell_cell(value, was_cell=True)
    cell: str = value.strip().removeprefix("'")
    if number := _DECIMAL.fullmatch(cell):
        return "{}{}.{}".format(*number.groups("")).removesuffix(".")
    return _RESPELT.get(cell, cell)


def _fold(name: str) -> str:
    return name.strip().casefold()


class RowPairing:
    """The rows that have come back, beside the source's, and the fields by which they pair."""

    def __init__(
        self,
        name: str,
        given: CellHashes,
        source: CellHashes,
        masked: Collection[str],
        into: Collection[str],
        id: str | None,
    ) -> None:
        self._name = name
        self._given, self._source = given, source
        shared = [n for n in source.names if n in given.names and n not in map(_fold, into)]
        self._masked = [name for name in shared if name in map(_fold, masked)]
        self.fields = [_fold(id)] if id else [n for n in shared if n not in self._masked]
        if id and _fold(id) not in shared and given.names:
            advice = f"Both have: {', '.join(shared) or 'no field'}."
            raise UsageError(f"--id {id}: {name} and its source do not both have it", advice)
        self._ours, self._theirs = given.keys(self.fields), source.keys(self.fields)

    def is_in_order(self) -> bool:
        """Tell whether the fields agree with pairing the rows by position."""
        return np.array_equal(self._ours, self._theirs)

    def positions(self, entities: Integers) -> Integers:
        """Return the source row that has each row's fields, given the source's `entity_hashes`.

        Of several such rows, any will do if they all have the same entities, and else none.
        """
        order = np.lexsort((entities, self._theirs))
        keys, entities = self._theirs[order], np.r_[entities[order], 0]
        first, stop = keys.searchsorted(self._ours), keys.searchsorted(self._ours, "right")
        is_sure = (first < stop) & (entities[first] == entities[stop - 1])
        return np.where(is_sure, np.r_[order, 0][first], UNPAIRED)

    def unpaired(self, positions: Integers) -> list[int]:
        """Return the rows that have no position, but for empty ones, which need none."""
        is_filled = self._given.keys(self._given.names) != 0
        return list(np.flatnonzero((positions == UNPAIRED) & is_filled))

    def check(self, positions: Integers, entities: Integers) -> None:
        """Raise if a row is unpaired, or its masked fields show that it is paired wrongly."""
        given, source, is_paired = self._given, self._source, positions != UNPAIRED
        for row in self.unpaired(positions)[:1]:
            where, fields = f"{self._name}: row {row + 1:,}", ", ".join(self.fields)
            if self._ours[row] in self._theirs:
                advice = "Name a field that tells them apart with --id, or keep all rows in order."
                raise PrepError(f"{where} has the {fields} of several rows of the source", advice)
            new = [
                name for name in self.fields if given.keys([name])[row] not in source.keys([name])
            ]
            advice = "If fields were edited or respelt, name one that was not with --id."
            advice = f"No source row has its {new[0]}. {advice}" if new else advice
            raise PrepError(f"{where} matches no row of the source in {fields}", advice)
        ours, due, rows = given.keys(self._masked), source.keys(self._masked), positions[is_paired]
        check_not_moved(self._name, ours[is_paired], due[rows], entities[rows])


def check_not_moved(name: str, given: Integers, due: Integers, has_entities: Integers) -> None:
    """Raise if unchanged masked texts, which are given as hashes, have changed places."""
    differs = given != due
    is_moved = differs & np.isin(given, due[differs]) & np.isin(due, given[differs])
    if is_moved.sum() > 1 and (is_moved & (has_entities != 0)).any():
        raise out_of_step(f"{name}:{is_moved.argmax() + 1}: it is another record's masked text")


def out_of_step(problem: str) -> PrepError:
    return PrepError(
        f"{problem}, so the text is out of step with its source",
        "Repeat the options that chose and ordered it, such as --shuffle and --seed, and keep "
        "its order. --force goes on anyway.",
    )


class StepCheck:
    """A watch for texts that stand beside other records than their own.

    A model may drop placeholders, and invent a few. It does not often give others in their place.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._given, self._due, self._has_entities = array("q"), array("q"), array("b")
        self._recent: deque[bool] = deque(maxlen=_RECENT_LINES)
        self._with_placeholders = self._strays = self._longest_run = 0
        self._first_stray = ""
        self.has_unknown = self.has_problems = False

    def add(self, record: Record, text: str, restored: Restored) -> None:
        self._given.append(hash(text))
        self._due.append(hash(record.text))
        self._has_entities.append(bool(record.entities))
        self.has_problems |= restored.has_problems
        self.has_unknown |= bool(restored.unknown)
        if restored.unknown or (record.entities and restored != text):
            is_stray = bool(restored.unknown and (restored.missing or not record.entities))
            self._with_placeholders += 1
            self._recent.append(is_stray)
            if is_stray:
                self._strays += 1
                self._longest_run = max(self._longest_run, sum(self._recent))
                place = f"{self._name}:{len(self._given)}"
                self._first_stray = self._first_stray or f"{place}: {restored.unknown[0]}"

    def check_strays(self, *, is_proven: bool) -> None:
        """Raise if it is out of step. If fields prove the pairing, only a long run counts."""
        strays, lines = self._strays, self._with_placeholders
        are_many = strays > 1 and 3 * strays > lines and not is_proven
        if are_many or 2 * self._longest_run >= _RECENT_LINES:
            counts = f"as in {strays:,} of the {lines:,} records that have placeholders"
            raise out_of_step(f"{self._first_stray} is not that record's own, {counts}")

    def check_not_moved(self) -> None:
        check_not_moved(self._name, *map(np.asarray, (self._given, self._due, self._has_entities)))
