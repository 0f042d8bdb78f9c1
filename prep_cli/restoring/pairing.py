"""Decide which record each restored line or row belongs to, and notice when that goes wrong."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.restore import Restored
from prep_cli.output.tables import Values, fill_rows, row_values, spell_cell
from prep_cli.sources.rows import covers
from prep_cli.sources.source import TableData
from prep_cli.system.paths import line_hashes
from preprocessors.block import Integers, Mask
from preprocessors.errors import PrepError, UsageError

UNPAIRED = -1

_DECIMAL = re.compile(r"(-?)0*(\d+)(?:\.(\d*?)0*)?")
_RESPELT = {"TRUE": "true", "True": "true", "FALSE": "false", "False": "false"}
_RESPELT |= dict.fromkeys(["NA", "N/A", "NaN", "nan", "None", "NULL", "null"], "")
_ROWS_AT_ONCE = 4096
_RUN_LINES = 24
"""A text is out of step if half of so many lines in a row have another record's placeholders."""
_SAMPLES, _CANDIDATES, _ALIKE = 32, 20_000, 0.6
"""How many edited texts are compared, with how many records, and the share of words to match."""


def entity_hashes(block: MaskedBlock) -> list[int]:
    """Return a hash of each row's placeholders and values, which is 0 if it has none."""
    hashes = [0] * block.line_count
    for line, index, value in block.entity_values():
        hashes[line] = hash((hashes[line], block.placeholders[index][1], value))
    return hashes


def values_of(table: TableData | None, text: bytes) -> Values:
    """Return each of a block's rows by name, with this text in its fields."""
    assert table
    try:
        return row_values(table.layout, fill_rows(table, text, lambda: text))
    except (ValueError, OverflowError, RecursionError) as error:  # As for a date in the year 10000.
        advice = "Restore the fields' text instead, with --to text."
        message = f"the rows cannot be paired, as a value cannot be read: {error}"
        raise PrepError(message, advice) from None


class CellHashes:
    """Two hashes of each of a table's cells.

    One is the same in any format, and is 0 for an empty cell. The other is of its exact spelling.
    """

    def __init__(self, rows: Iterator[dict[str, Any]]) -> None:
        self._columns: dict[str, list[tuple[int, Integers, Integers]]] = defaultdict(list)
        """The parts of each field that any row fills, each after the number of its first row."""
        self.names, self._rows = self._columns.keys(), 0
        while part := list(islice(rows, _ROWS_AT_ONCE)):
            self._add(part, "")
            self._rows += len(part)

    def keys(self, names: Iterable[str], *, as_spelt: bool = False) -> Integers:
        """Return a hash of each row's cells in these fields."""
        keys = np.zeros(self._rows, np.int64)
        for position, name in enumerate(names):
            for start, hashes, spellings in self._columns.get(name, ()):
                factor = hash(f"field {position}") | 1
                keys[start : start + len(hashes)] += (spellings if as_spelt else hashes) * factor
        return keys

    def _add(self, rows: Values, parent: str) -> None:
        for name in dict.fromkeys(chain.from_iterable(rows)):
            values = [row.get(name) for row in rows]
            if dict in map(type, values):
                self._add([v if isinstance(v, dict) else {} for v in values], f"{parent}{name}.")
            if (hashes := np.fromiter(map(hash, map(_plain, values)), np.int64)).any():
                spellings = np.fromiter(map(hash, map(str, values)), np.int64)
                self._columns[_fold(parent + name)].append((self._rows, hashes, spellings))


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
        into, masked = {*map(_fold, into)}, {*map(_fold, masked)}
        shared = [name for name in source.names if name in given.names and name not in into]
        self._masked = [name for name in shared if any(covers(field, name) for field in masked)]
        self._are_kept = bool(into)
        """Whether the masked fields were only carried along, as the answer is in another."""
        self.fields = self._source_fields = [name for name in shared if name not in self._masked]
        if id:
            ours, _, theirs = map(_fold, (id, "", id) if _fold(id) in shared else id.partition("="))
            self.fields, self._source_fields = [ours], [theirs or ours]
            if given.names and not (ours in given.names and (theirs or ours) in source.names):
                has = f"It has {', '.join(given.names)}, and its source {', '.join(source.names)}."
                advice = f"{has} For a field with two names, write --id ITS_NAME=THE_SOURCES."
                raise UsageError(f"--id {id}: {name} and its source do not both have it", advice)
        self._given_keys = given.keys(self.fields)
        self._source_keys = source.keys(self._source_fields)

    def is_in_order(self) -> bool:
        """Tell whether the fields agree with pairing the rows by position."""
        if not np.array_equal(self._given_keys, self._source_keys):
            return False
        given = self._given.keys(self.fields, as_spelt=True)
        return not _moved(given, self._source.keys(self._source_fields, as_spelt=True)).any()

    def positions(self, entities: Integers) -> Integers:
        """Return the source row that has each row's fields, given the source's `entity_hashes`.

        Of several such rows, any will do if they all have the same entities, and else none.
        """
        order = np.lexsort((entities, self._source_keys))
        keys, entities = self._source_keys[order], np.r_[entities[order], 0]
        first, stop = (keys.searchsorted(self._given_keys, side) for side in ("left", "right"))
        is_sure = (first < stop) & (entities[first] == entities[stop - 1])
        return np.where(is_sure, np.r_[order, 0][first], UNPAIRED)

    def unpaired(self, positions: Integers) -> list[int]:
        """Return the rows that have no position, but for empty ones, which need none."""
        is_filled = self._given.keys(self._given.names) != 0
        return list(np.flatnonzero((positions == UNPAIRED) & is_filled))

    def check(self, positions: Integers, entities: Integers) -> None:
        """Raise if a row is unpaired, or its other fields show that it is paired wrongly."""
        if unpaired := self.unpaired(positions):
            raise self._unpaired_error(unpaired[0])
        if not self.fields:
            self._refuse_renamed_id()
        is_paired, texts = positions != UNPAIRED, self._source.keys(self._masked)
        given, rows = self._given.keys(self._masked)[is_paired], positions[is_paired]
        differs = given != texts[rows]
        if self._are_kept:  # Where all were edited, a few may have become another's by chance.
            is_moved = differs & (given != 0) & np.isin(given, texts)
            are_enough = 20 * is_moved.sum() > differs.sum()
        else:
            is_moved = _moved(given, texts[rows])
            are_enough = is_moved.sum() > 1
        if are_enough and entities[rows][is_moved].any():
            row = np.flatnonzero(is_paired)[is_moved.argmax()] + 1
            raise PrepError(
                f"{self._name}: row {row:,} has another row's masked text, so it is out of step",
                "Name a field that has stayed with its row with --id, if only the masked field. "
                "--force goes on anyway.",
            )

    def _unpaired_error(self, row: int) -> PrepError:
        where, fields = f"{self._name}: row {row + 1:,}", ", ".join(self.fields)
        if self._given_keys[row] in self._source_keys:
            advice = "Name a field that tells them apart with --id, or keep all rows in order."
            return PrepError(f"{where} has the {fields} of several rows of the source", advice)
        advice = "If fields were edited or respelt, name one that was not with --id."
        for ours, theirs in zip(self.fields, self._source_fields, strict=True):
            if self._given.keys([ours])[row] not in self._source.keys([theirs]):
                advice = f"No source row has its {ours}. {advice}"
                break
        return PrepError(f"{where} matches no row of the source in {fields}", advice)

    def _refuse_renamed_id(self) -> None:
        """Raise if a field has the values of one with another name, but not in their order."""
        columns = {name: self._source.keys([name]) for name in self._source.names}
        by_values = {np.sort(keys).tobytes(): name for name, keys in columns.items()}
        for ours in self._given.names:
            keys = self._given.keys([ours])
            theirs = by_values.get(np.sort(keys).tobytes(), ours)
            if theirs != ours and (keys != columns[theirs]).any() and len({*keys}) == len(keys):
                problem = f"{self._name}: its {ours} is the source's {theirs} in another order"
                raise PrepError(problem, f"Pass --id {ours}={theirs}, or else --force.")


def _moved(given: Integers, due: Integers) -> Mask:
    """Tell which of these hashes have changed places among themselves."""
    differs = given != due
    ours, theirs = np.sort(given[differs]), np.sort(due[differs])
    shared = theirs[ours.take(np.searchsorted(ours, theirs), mode="clip") == theirs]
    return np.asarray(differs & np.isin(given, shared) & np.isin(due, shared))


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
        self._with_placeholders = 0
        self._strays = array("q")
        """Of the texts that have placeholders, the numbers of those with another record's."""
        self._first_stray = ""
        self._unknown, self._missing = Counter[str](), Counter[str]()
        self._edited: dict[int, bytes] = {}
        self._candidates: list[bytes] = []
        self.has_problems = False

    def add_texts(self, texts: bytes, due: bytes, has_entities: Mask) -> int:
        """Note some lines and their records' own, and return how many came before them."""
        if (first := len(self._given)) < _CANDIDATES:
            ours, theirs = (data.split(b"\n")[:-1][: _CANDIDATES - first] for data in (texts, due))
            self._candidates += theirs
            edited = (n for n, text in enumerate(ours) if has_entities[n] and text != theirs[n])
            for n in islice(edited, _SAMPLES - len(self._edited)):
                self._edited[first + n] = ours[n]
        self._given.frombytes(line_hashes(texts))
        self._due.frombytes(line_hashes(due))
        self._has_entities.frombytes(has_entities.tobytes())
        return first

    def add_intact(self, intact: Mask) -> None:
        """Note the next texts, of which these have placeholders, and no problem with them."""
        self._with_placeholders += int(np.count_nonzero(intact))

    def add_result(self, number: int, text: str, restored: Restored) -> None:
        has_entities = self._has_entities[number]
        if restored.has_problems:
            self.has_problems = True
            self._unknown.update(restored.unknown)
            self._missing.update(restored.missing)
        if restored.unknown and (restored.missing or not has_entities):
            self._strays.append(self._with_placeholders)
            place = f"{self._name}:{number + 1}"
            self._first_stray = self._first_stray or f"{place}: {restored.unknown[0]}"
        if restored.unknown or (has_entities and restored != text):
            self._with_placeholders += 1

    def has_signs(self) -> bool:
        """Tell whether anything at all suggests that the text is of other records."""
        return bool(self._unknown or (self._missing and not self._with_placeholders))

    def check_strays(self, *, is_proven: bool) -> None:
        """Raise if it is out of step. If fields prove the pairing, only a long run counts."""
        strays, lines = len(self._strays), self._with_placeholders
        displaced = (self._unknown & self._missing).total()  # Lost here, and turned up there.
        are_many = strays > 1 and 3 * strays > lines
        are_displaced = displaced > 1 and 6 * displaced > lines
        runs = zip(self._strays, self._strays[_RUN_LINES // 2 - 1 :], strict=False)
        has_run = any(last - first < _RUN_LINES for first, last in runs)
        if has_run or ((are_many or are_displaced) and not is_proven):
            first = self._first_stray or f"{self._name}: {next(iter(self._unknown))}"
            counts = f"as in {max(strays, displaced):,} of the {lines:,} that have placeholders"
            raise out_of_step(f"{first} is not that record's own, {counts}")

    def check_not_moved(self, *, is_strict: bool) -> None:
        """Raise if unchanged texts have changed places, or edited ones are more like others."""
        is_moved = _moved(np.asarray(self._given), np.asarray(self._due))
        if is_moved.sum() > 1 and np.asarray(self._has_entities)[is_moved].any():
            where = f"{self._name}:{is_moved.argmax() + 1}"
            raise out_of_step(f"{where}: it is another record's masked text")
        alike = self._more_like_others()
        if alike and (is_strict or 2 * len(alike) > max(len(self._edited), 2)):
            raise out_of_step(f"{self._name}:{alike[0] + 1}: it is more like another record's text")

    def _more_like_others(self) -> list[int]:
        edited = {n: words for n, text in self._edited.items() if len(words := {*text.split()}) > 2}
        used = set().union(*edited.values())
        candidates = map(set, map(bytes.split, self._candidates if used else ()))
        near = [words for words in candidates if len(words & used) >= _ALIKE * len(words)]
        alike = []
        for number, words in edited.items():
            least = max(_ALIKE, _likeness(words, {*self._candidates[number].split()}) + 0.1)
            if least <= 1 and any(_likeness(words, other) >= least for other in near):
                alike.append(number)
        return alike


def _likeness(first: set[bytes], second: set[bytes]) -> float:
    return (common := len(first & second)) / (len(first) + len(second) - common)
