"""Restore a whole text or table, record by record. Nothing is given back until all is checked."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from io import BytesIO
from itertools import chain, count, islice
from typing import Any, NamedTuple

import numpy as np

from prep_cli.cache.records import Record, RecordBlock
from prep_cli.dataset.reading import Item
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.placeholders import FAKE, Template, normalize_value
from prep_cli.masking.restore import Restored, mangled_pattern
from prep_cli.output.tables import (
    Row,
    fill_rows,
    is_formula,
    join_cells,
    split_cells,
    without_added_quotes,
)
from prep_cli.restoring.intact import restore_intact
from prep_cli.restoring.masked_records import MaskedRecords
from prep_cli.restoring.pairing import (
    UNPAIRED,
    CellHashes,
    RowPairing,
    StepCheck,
    entity_hashes,
    out_of_step,
    values_of,
)
from prep_cli.sources.source import SourceBlock
from prep_cli.system.atomic import spooled
from preprocessors.block import Block
from preprocessors.breaks import (
    FIELD_BREAK,
    count_breaks,
    cut,
    decode_lines,
    rejoin,
    with_newlines,
)
from preprocessors.errors import PrepError, UsageError

_CHUNK = 1024

_Parts = Iterator[tuple[Item, list[Restored]]]
"""Parts of the output, each with its lines that have problems."""


class RestoreOptions(NamedTuple):
    """The options of `prep restore` that Python has too."""

    locales: Mapping[str, Any]
    into: tuple[str, ...]
    id: str | None
    strict: bool
    force: bool


class _Chunk(NamedTuple):
    """Some of the masked texts, each with its record."""

    records: Sequence[Record]
    texts: Sequence[str]
    block: SourceBlock | None = None
    """The rows that they are the fields of."""


@dataclass
class Restorer:
    """The records that were given out, beside the blocks that a model has made of them."""

    records: MaskedRecords
    blocks: Iterable[SourceBlock]
    """They are read more than once."""
    name: str
    stack: ExitStack
    """It keeps the restored text in a temporary file."""
    report: Callable[[list[Restored]], object]
    """It receives the restored records that have problems."""
    how: RestoreOptions
    side: int | None = None
    """The only one of a table's aligned fields that the blocks stand for."""

    def __post_init__(self) -> None:
        self._count = sum(block.line_count for block in self.blocks)
        self._is_keyed = self.records.template.keyed
        self._is_in_step = True
        """Whether each text belongs to its record. If not, pseudonyms go by their value alone."""
        self._is_proven = False
        """Whether the rows' own fields show that."""
        # A hash cannot come to stand for another value. At worst, it is no longer known.
        if self.records.doubt and not (self.how.force or self.records.template.hashed):
            raise self.records.doubt

    def texts(self) -> Iterator[Restored]:
        """Restore texts, each of which stands for a record, or for its first side."""
        positions = None if self._pair_by_position(None) else [UNPAIRED] * self._count
        chunks = partial(self._chunks, positions, slice(1), decode_lines)
        return chain.from_iterable(self._restore(chunks, lambda _, lines: lines))

    def lines(self) -> Iterator[bytes]:
        """Restore `--to text`, in which a row has as many lines as its fields have."""
        side = self.side or 0
        if not self._pair_by_position(side):
            texts = self.texts()
            return iter(lambda: _encode(islice(texts, _CHUNK)), b"")
        if self.side is None and self.records.table and self.records.table.aligned:
            self._refuse_other_side(self.records.table.fields)
        if self.records.is_usual and not self.how.locales["locale"]:
            return self._checked(self._restore_blocks)

        def chunks() -> Iterator[_Chunk]:
            lines = chain.from_iterable(BytesIO(block.data) for block in self.blocks)
            rows = self.records.at(None, _decode)
            while records := [row[side] for row in islice(rows, _CHUNK)]:
                originals = _encode(record.original for record in records)
                given = b"".join(islice(lines, len(records) + count_breaks(originals)))
                yield _Chunk(records, _decode(rejoin(given, like=originals)))

        return self._restore(chunks, lambda _, lines: with_newlines(_encode(lines)))

    def rows(self, id: str | None, *, to_cells: bool) -> Iterator[list[Row]]:
        """Restore a table's masked fields, or else those of `into`. The rest stays as it is.

        `to_cells` says that the output is CSV or TSV, in which no cell may become a formula.
        """
        side, sides, into = self.side or 0, self.records.manifest.side_count, self.how.into
        wanted = slice(side, side + 1) if into or self.side is not None else slice(sides)
        chunks = partial(self._chunks, self._pair_rows(id), wanted, _decode)

        def render(chunk: _Chunk, restored: list[Restored]) -> list[Row]:
            records, _, block = chunk
            assert block
            assert block.table
            text = _encode(restored)
            original = _encode(record.original for record in records)
            has_other_columns = original.count(FIELD_BREAK) != text.count(FIELD_BREAK)
            if into or (has_other_columns and block.table.paths):
                return fill_rows(block.table, text, lambda: block.data)
            text = without_added_quotes(text, original)
            if block.table.layout.format in ("csv", "tsv"):
                masked = _encode(record.text for record in records)
                text = _without_apostrophes(text, masked, original, to_cells)
            return fill_rows(block.table, text, lambda: original if to_cells else text)

        return self._restore(chunks, render)

    def _chunks(
        self, positions: Sequence[int] | None, sides: slice, decode: Callable[[bytes], list[str]]
    ) -> Iterator[_Chunk]:
        """Yield each block's texts, with these sides of the records at these positions."""
        rows = self.records.at(positions, decode)
        for block in self.blocks:
            records = [one for row in islice(rows, block.line_count) for one in row[sides]]
            has_sides = len(records) > block.line_count
            texts = decode(cut(block.data, FIELD_BREAK) if has_sides else block.data)
            yield _Chunk(records, texts, block)

    def _refuse_other_side(self, fields: Sequence[str]) -> None:
        """Raise if most lines are a later field's own, which the first field's values alter."""
        given = set(decode_lines(next(iter(self.blocks)).data) if self._count else ())
        rows = list(islice(self.records.at(None, decode_lines), min(len(given), _CHUNK)))
        for side, field in enumerate(fields[1:], 1):
            same = [row for row in rows if given.issuperset(row[side].text.split("\n"))]
            if 2 * len(same) > len(rows) and any(
                row[0].restore(row[side].text, force=True) != row[side].original for row in same
            ):
                raise UsageError(
                    f"{self.name} is the masked text of field {field}, which has its own values",
                    f"Pass --field {field} for those, or --field {fields[0]} for the first side's.",
                )

    def _pair_by_position(self, side: int | None) -> bool:
        """Tell whether there is a text for each record. Only pseudonyms can do without."""
        is_paired = self.records.trim_to(self._count, side)
        if not (is_paired or self._is_keyed):
            raise self.records.count_error(self.name, self._count, side)
        with self._unless_waived():
            self.records.check_order()
        self._is_in_step &= is_paired
        return is_paired

    def _pair_rows(self, id: str | None) -> Sequence[int] | None:
        """Return the position of each row's record, by its other fields, or None if in order."""
        records, into = self.records, self.how.into
        assert records.table
        has_count = records.trim_to(self._count)
        given = CellHashes(row for b in self.blocks for row in values_of(b.table, b.data))
        source = CellHashes(records.rows())
        entities = np.fromiter(records.each(entity_hashes), np.int64)
        pairing = RowPairing(self.name, given, source, records.masked_fields(), into, id)
        positions = pairing.positions(entities)
        is_proven = bool(pairing.fields) and not pairing.unpaired(positions)
        if is_in_order := has_count and pairing.is_in_order():
            positions = np.arange(self._count)
        with self._unless_waived():
            if not (pairing.fields or has_count):
                error = records.count_error(self.name, self._count)
                error.advice += " Rows may be missing if both files have a field such as an id."
                raise error
            pairing.check(positions, entities)
            if not is_proven:
                records.check_order()
            self._is_proven = is_proven
        return None if is_in_order else positions.tolist()

    def _restore(
        self,
        chunks: Callable[[], Iterator[_Chunk]],
        render: Callable[[_Chunk, list[Restored]], Item],
    ) -> Iterator[Item]:
        def restore(check: StepCheck, lookup: PseudonymLookup | None) -> _Parts[Item]:
            for chunk in chunks():
                has_entities = np.array([bool(record.entities) for record in chunk.records], bool)
                due = [record.text for record in chunk.records]
                first = check.add_texts(_flattened(chunk.texts), _flattened(due), has_entities)
                lines = []
                for number, own, text in zip(count(first), chunk.records, chunk.texts):
                    record = lookup.extend(own, text) if lookup else own
                    line = record.restore(text, **self.how.locales, force=self.how.force)
                    lines.append(line)
                    check.add_result(number, text, line)
                    if line.missing and not self._is_in_step:
                        line.missing = ()
                yield render(chunk, lines), [line for line in lines if line.has_problems]

        return self._checked(restore)

    def _restore_blocks(self, check: StepCheck, _: object) -> _Parts[bytes]:
        """Restore plain lines, and make a record only for one that is not intact."""
        given = chain.from_iterable(BytesIO(block.data) for block in self.blocks)
        for source, first_line, block, rows in self.records.in_order():
            data = b"".join(islice(given, len(rows)))
            restored, is_doubtful = restore_intact(block, rows, data)
            has_entities = np.isin(rows, block.entities.line)
            first = check.add_texts(data, Block(block.text).take(rows).data, has_entities)
            intact = has_entities & ~is_doubtful
            if not is_doubtful.any():
                check.add_intact(intact)
                yield restored, []
                continue
            texts, lines = data.split(b"\n"), restored.split(b"\n")
            records, repaired, done = RecordBlock(first_line, block, source), [], 0
            for at in np.flatnonzero(is_doubtful).tolist():
                repaired.append(line := records[int(rows[at])].restore(text := texts[at].decode()))
                check.add_intact(intact[done:at])
                check.add_result(first + at, text, line)
                lines[at], done = line.encode(), at
            check.add_intact(intact[done:])
            yield b"\n".join(lines), [line for line in repaired if line.has_problems]

    def _checked(
        self, restore: Callable[[StepCheck, PseudonymLookup | None], _Parts[Item]]
    ) -> Iterator[Item]:
        """Restore and check all the parts, report their problems, and only then give them.

        If pseudonyms turn out to have moved, it starts again, and goes by their values alone.
        """
        records, check = self.records, StepCheck(self.name)
        lookup = PseudonymLookup(self._index, self._is_in_step) if self._is_keyed else None
        done = self.stack.enter_context(spooled(restore(check, lookup)))
        if self._is_in_step:
            with self._unless_waived():
                check.check_not_moved(is_strict=records.is_contested)
            if lookup and not self._is_proven and (lookup.seems_moved() or not self._is_in_step):
                self._is_in_step = False
                return self._checked(restore)
        if not self.how.force:
            if records.doubt and check.has_signs():
                raise records.doubt
            check.check_strays(is_proven=self._is_proven)
            if records.is_contested and not self._is_keyed and check.has_signs():
                problem = "its placeholders differ, and its source was also masked in another way"
                raise out_of_step(f"{self.name}: {problem}")
            records.forget_others()
        for _, problems in done if check.has_problems else ():
            self.report(problems)
        if lookup and not self._is_in_step:
            for sides in records.at(None, decode_lines):
                self.report(lookup.unused(sides[self.side or 0]))
        return (item for item, _ in done)

    @contextmanager
    def _unless_waived(self) -> Iterator[None]:
        """Let a failed check of the pairing pass if so forced, or if pseudonyms can do without."""
        try:
            yield
        except PrepError:
            if self._is_keyed:
                self._is_in_step = self._is_proven = False
            elif not self.how.force:
                raise

    @cached_property
    def _index(self) -> PseudonymIndex:
        return PseudonymIndex(self.records.template, self.records.blocks)


def _encode(texts: Iterable[str]) -> bytes:
    """Undo `_decode`."""
    return "\n".join([*texts, ""]).encode(errors="surrogateescape")


def _flattened(texts: Iterable[str]) -> bytes:
    """Return texts as a line each, with spaces for their breaks."""
    data = "\n".join([*(text.replace("\n", " ") for text in texts), ""])
    return re.sub("[\ud800-\udfff]", " ", data).encode()


def _decode(data: bytes) -> list[str]:
    """Decode a block's lines so that each break stays a character of its own."""
    return data.decode(errors="surrogateescape").split("\n")[:-1]


def _without_apostrophes(restored: bytes, masked: bytes, original: bytes, to_cells: bool) -> bytes:
    """Return the cells as lines, less the apostrophes that prep has put before formulas."""
    cells = []
    versions = map(split_cells, (restored, masked, original))
    for cell, as_masked, as_original in zip(*versions, strict=True):
        is_needless = is_formula(as_masked) and not (to_cells and is_formula(as_original))
        cells.append(cell.removeprefix(b"'") if is_needless else cell)
    return join_cells(cells)


_FIRST_TOKEN = re.compile(r"[A-Za-z]+|[0-9]+|[<@]")
_ALNUM = re.compile("[A-Za-z0-9]")


class PseudonymIndex:
    """All the pseudonyms of some blocks, each with the values that it stands for."""

    def __init__(self, template: Template, blocks: Callable[[], Iterable[MaskedBlock]]) -> None:
        self._template = template
        self._blocks = blocks
        self.values: dict[str, list[tuple[str, str]]] = defaultdict(list)
        """Each one's labels and values. Of the spellings of one value, it has the first."""
        for block in blocks():
            for _, index, value in block.entity_values():
                label, name = block.placeholders[index]
                known = self.values[name or ""]
                if (label, value) not in known and all(
                    normalize_value(*other) != normalize_value(label, value) for other in known
                ):
                    known.append((label, value))

    def find(self, text: str) -> Iterator[str]:
        """Yield the pseudonyms in a text. A hash may be mangled, and a stand-in may not."""
        if self._template.text != FAKE:
            pattern, names = self._hashes
            keys = map(self._template.parse, pattern.finditer(text))
            yield from filter(None, map(names.get, keys))
            return
        done = 0
        for token in _FIRST_TOKEN.finditer(text):
            start = token.start()
            for length in self._lengths.get(token[0], ()) if start >= done else ():
                name, end = text[start : start + length], start + length
                if name in self.values and not (name[-1].isalnum() and _ALNUM.match(text, end)):
                    done = end
                    yield name
                    break

    def is_word(self, name: str) -> bool:
        """Tell whether a model might write this pseudonym by chance, as it might Will or May."""
        return self._template.text == FAKE and name.isalpha()

    @cached_property
    def literals(self) -> set[str]:
        """The stand-ins that the sources also have as plain text."""
        found: set[str] = set()
        for block in self._blocks():
            written = Counter(self.find(block.masked.decode(errors="replace")))
            written.subtract(block.placeholders[n][1] or "" for n in block.entities.placeholder_id)
            found.update(+written)
        return found

    @cached_property
    def _hashes(self) -> tuple[re.Pattern[str], dict[tuple[str, int], str]]:
        labels = {name: values[0][0] for name, values in self.values.items()}
        pattern = mangled_pattern(self._template, tuple(sorted(set(labels.values()))))
        return pattern, {self._template.key_of(name, label): name for name, label in labels.items()}

    @cached_property
    def _lengths(self) -> dict[str, list[int]]:
        """The lengths of the stand-ins that begin with each token, the longest first."""
        lengths = defaultdict(set)
        for name in self.values:
            lengths[_FIRST_TOKEN.findall(name)[0]].add(len(name))
        return {token: sorted(found, reverse=True) for token, found in lengths.items()}


class PseudonymLookup:
    """One pass over a text, which gives each line's record the other pseudonyms of that line.

    While the text `is_in_step`, a record's own values are the ones that fit. If it is not, so do
    all others that have the same pseudonym.
    """

    def __init__(self, index: PseudonymIndex, is_in_step: bool) -> None:
        self._index = index
        self._is_in_step = is_in_step
        self._seen: set[str] = set()
        self._gained: set[str] = set()
        self._lost: set[str] = set()
        self._has_proof = self._needs_proof = False

    def extend(self, record: Record, text: str) -> Record:
        index, own = self._index, _pseudonyms(record)
        if self._is_in_step and text == record.text:
            self._has_proof |= bool(own)
            return record
        found = list(index.find(text))
        names = [name for name in found if name not in record.text]
        kept = own.intersection(found)
        self._seen.update(found)
        self._gained.update(names)
        self._lost |= own - kept
        shared = {name for name in kept if len(index.values[name]) > 1}
        self._needs_proof |= bool(shared)
        self._has_proof |= bool(kept) and (kept != shared or record.text in text)
        if self._is_in_step:
            names, words = [name for name in names if not index.is_word(name)], []
        else:
            names, words = [*names, *shared], list(filter(index.is_word, {*names, *kept}))
        more = [(*value, name) for name in names for value in index.values[name]]
        # A word that is also text somewhere gains a second value, itself, and so is ambiguous.
        more += [("PER", word, word) for word in words if word in index.literals]
        return record.with_entities(more) if more else record

    def seems_moved(self) -> bool:
        """Tell whether a pseudonym has changed lines, or a shared one may have."""
        return bool(self._gained & self._lost) or (self._needs_proof and not self._has_proof)

    def unused(self, record: Record) -> list[Restored]:
        """Return a record's problem, if it has pseudonyms that no line of the text has."""
        line = Restored()
        line.line, line.source = record.line, record.source
        line.missing = sorted(_pseudonyms(record) - self._seen)
        return [line] if line.missing else []


def _pseudonyms(record: Record) -> set[str]:
    return {entity["placeholder"] or "" for entity in record.entities}
