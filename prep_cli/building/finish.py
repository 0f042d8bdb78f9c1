"""The task that finishes a block anywhere: find, allow, mask, rewrite, filter, encode, pack."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from prep_cli.building.columns import Column
from prep_cli.building.plan import MAX_LINE_ENTITIES, BlockResult, BuildPlan, index_entry
from prep_cli.cache import container
from prep_cli.cache.container import pack_block, pack_spans
from prep_cli.cache.manifest import Totals
from prep_cli.cache.records import RecordBlock
from prep_cli.cache.spans import dump_spans
from prep_cli.masking.headings import find_headed, find_in_name_columns, find_keyed
from prep_cli.masking.mask import gather_values, marked, mask, merge_overlaps, moved
from prep_cli.masking.masked_block import (
    LineValues,
    MaskedBlock,
    NumberedBlock,
    PackedSpans,
    TitleEntities,
    needs_spans,
)
from prep_cli.masking.placeholders import Template
from prep_cli.masking.repeats import find_repeats
from prep_cli.sources.delimited import columns_named
from prep_cli.sources.rows import covers
from prep_cli.sources.source import SourceBlock, distinct_names
from prep_cli.stages.adapters import Checks, FilterScores, Items, Rows, StageResult
from prep_cli.stages.loaded import LoadedStage
from prep_cli.stages.stage import FilterInfo, LineError
from preprocessors.block import Block, Integers, SpanColumns, enclosing
from preprocessors.breaks import BREAKS, FIELD_BREAK, SIDE_BREAK, cut, has_breaks, with_newlines
from preprocessors.labels import PEOPLE


class StageCaller(Protocol):
    """The way from a block's task to one stage."""

    def call(self, method: Callable[..., Any], items: Items, /) -> StageResult[Any]:
        """Call a method of the `LoadedStage` once."""

    def run(self, block: Block, lines: Integers) -> Iterator[tuple[Integers, StageResult[Rows]]]:
        """Run the stage on these lines of a block. Yield parts of them as they are done."""


class DirectCaller(NamedTuple):
    """A `StageCaller` that makes one call after the other, and saves nothing."""

    call: Callable[..., Any]

    def run(self, block: Block, lines: Integers) -> Iterator[tuple[Integers, StageResult[Rows]]]:
        while len(lines):
            with LineError.among(lines):
                result = self.call(LoadedStage.process, block.take(lines))
            yield lines[: result.line_count], result
            lines = lines[result.line_count :]


@dataclass
class BlockTask:
    """A block, with its results so far and the stages that can give the rest."""

    source: SourceBlock
    columns: list[Column]
    stages: dict[int, StageCaller]
    reference: list[NumberedBlock] | None = None
    """In an aligned source, the first source's blocks for its lines, numbered from its first."""
    title: TitleEntities | None = None
    seconds: dict[int, float] = field(default_factory=dict)
    """What each stage has taken, if it has run."""

    def run(self, stage: int, block: Block) -> Any:
        """Return a stage's rows for the block as it sees it, and compute those that are missing."""
        column = self.columns[stage]
        if not column.is_complete():
            with self.locating_errors(stage):
                for lines, result in self.stages[stage].run(block, column.missing()):
                    column.add(lines, result.output)
                    column.processed[lines] = True
                    self.seconds[stage] = self.seconds.get(stage, 0.0) + result.seconds
        return column.rows()

    def values(self, stage: int, block: Block) -> LineValues:
        """Do as `run` for a stage after masking, whose input may have changed."""
        self.columns[stage].forget_changed(block)
        values = self.run(stage, block)
        return LineValues(values.data, values.sizes.astype("<u4").tobytes())

    def judge(self, stage: int, items: Items) -> bytes:
        """Return a filter's or an allowlist's verdicts, which are never cached."""
        return bytes(self.stages[stage].call(LoadedStage.judge, items).output)

    @contextmanager
    def locating_errors(self, stage: int) -> Iterator[None]:
        """Convert an error's index among a stage's lines to that of its row."""
        try:
            yield
        except LineError as error:
            rows = enclosing(self.source.data, self.columns[stage].breaks, b"")
            error.index = int(rows[error.index])
            raise


def finish_block(task: BlockTask, plan: BuildPlan) -> BlockResult:
    """Find, mask, rewrite, filter, encode and pack a block."""
    source, original = task.source, Block(task.source.data)
    lines = Block(cut(original.data)) if has_breaks(original.data) else original
    spans = [
        _in_field(task.run(number, lines), source, plan.whole_fields.get(number))
        for number in plan.extractors
    ]
    seeks_names = any(heading.label in PEOPLE for heading in plan.headings)
    if seeks_names or (plan.headings and (source.table or lines is not original)):
        # A heading's label goes before that of a value's form, and after that of a named field.
        spans.insert(len(plan.whole_fields), find_headed(source, lines, plan.headings))
        spans.append(find_keyed(lines, plan.headings))
    if seeks_names and source.table and source.line_count > 1:
        spans.append(find_in_name_columns(source, lines, SpanColumns.join(spans)))
    spans = [_not_allowed(found, lines, task, plan) for found in spans]
    if lines is not original:  # Placeholders are numbered across a row, so it is masked whole.
        uncut = Block(with_newlines(original.data)) if b"\r" in original.data else lines
        spans = [moved(found, uncut, original) for found in spans]
    _check_entity_limit(spans)
    spans = [entities := merge_overlaps(original, spans)]
    if (repeats := find_repeats(source.data, PackedSpans(entities.pack(), entities.labels))).size:
        spans.append(_not_allowed(SpanColumns.unpack(*repeats), original, task, plan))
    masked = mask(original, spans, Template(plan.placeholder), task.reference, plan.key)
    masked = masked.in_rows(source, task.title)

    for number, kind in plan.later_stages:
        if kind.hides_spans and lines is not original:
            raise needs_spans("a row of several lines or fields")
        if kind.name != "encoder":
            block = original if kind.sees_original else marked(masked).cut(kind.breaks)
            masked = masked.with_output(kind.name, task.values(number, block))
    masked = _filtered(task, plan, masked)
    for number, kind in plan.later_stages:
        if kind.name == "encoder":
            block = marked(masked, for_encoder=True).without(masked.dropped).cut(kind.breaks)
            masked = masked.with_output(kind.name, task.values(number, block))
    return _pack(task, plan, masked)


def _filtered(task: BlockTask, plan: BuildPlan, masked: MaskedBlock) -> MaskedBlock:
    """Return the block with its filters' checks, and with the rows that they drop marked."""
    checks = dict.fromkeys(plan.filters, b"")
    for name, (number, info) in plan.filters.items():
        seen = task.source.views[plan.views[number]] if number in plan.views else task.source
        if (texts := _filter_input(info, seen, masked, task.reference)) is not None:
            if not _sees_only_its_line(info, task.source):
                task.columns[number].forget_changed(texts)
            scores = task.run(number, texts).data
            if not info.similarity:  # Duplicates are found when the sources are read.
                width = len(scores) // len(texts)
                with task.locating_errors(number):
                    checks[name] = task.judge(number, FilterScores(scores, width))
    if not checks:
        return masked
    dropped = np.zeros(task.source.line_count, np.uint8)
    for number, packed in enumerate(checks.values(), 1):
        if packed:  # A row fails if any of its aligned fields does.
            fails = Checks.unpack(packed).failed.reshape(len(dropped), -1).any(axis=1)
            dropped[fails & (dropped == 0)] = number
    return replace(masked, checks=checks, dropped=dropped.tobytes())


def _in_field(spans: SpanColumns, rows: SourceBlock, field: str | None) -> SpanColumns:
    """Return the spans that lie in this field of their rows, or with no field, all."""
    if field is None or not rows.table:
        return spans
    names = rows.table.names(rows.line_count)
    distinct = list(dict.fromkeys(names))
    chosen = {name for name in distinct if covers(field, name)}
    chosen = chosen or {distinct[n] for n in columns_named(field, distinct)}
    if not chosen and field.isdecimal():  # A column's number, in a file that has a header.
        columns = enumerate(distinct_names(rows.table.layout.columns), 1)
        chosen = {name for number, name in columns if number == int(field)}
    cell_of_line = enclosing(rows.data, BREAKS, FIELD_BREAK + SIDE_BREAK)
    return spans[np.array([name in chosen for name in names])[cell_of_line[spans.line]]]


def _not_allowed(spans: SpanColumns, lines: Block, task: BlockTask, plan: BuildPlan) -> SpanColumns:
    for number in plan.allowlists:
        if len(spans):
            values = Block(gather_values(lines, spans)[2].tobytes())
            spans = spans[~np.frombuffer(task.judge(number, values), bool)]
    return spans


def _count_processed(task: BlockTask) -> int:
    """Count the lines that any stage was given, alone or as part of their row."""
    data = task.source.data
    processed = [
        column.processed[enclosing(data, BREAKS, column.breaks)]
        if column.breaks != BREAKS and has_breaks(data)
        else column.processed
        for column in task.columns
    ]
    return int(np.any(processed, axis=0).sum())


def _check_entity_limit(found: list[SpanColumns]) -> None:
    if sum(map(len, found)) > MAX_LINE_ENTITIES:
        counts = np.bincount(np.concatenate([spans.line for spans in found]))
        if counts.max() > MAX_LINE_ENTITIES:
            raise LineError(
                f"the line has {counts.max():,} entities, and the limit is {MAX_LINE_ENTITIES:,}",
                "Put one sentence on each line, or look for fewer labels.",
                int(counts.argmax()),
            )


def _pack(task: BlockTask, plan: BuildPlan, masked: MaskedBlock) -> BlockResult:
    source, processed = task.source, _count_processed(task)
    ids = np.frombuffer(masked.outputs.get("encoder", LineValues(b"", b"")).data, "<i4")
    unknown = 0 if plan.unknown_id is None else int(np.count_nonzero(ids == plan.unknown_id))
    dropped = tuple(map(masked.dropped.count, range(1, len(plan.filters) + 1)))
    totals = Totals(masked.count_entities(), len(masked.mismatched), len(ids), unknown, dropped)
    streamed = masked if plan.streaming else None
    if plan.format is None:
        return BlockResult(totals, streamed, b"", None, processed, task.seconds)

    dumped = [column.dump() for column in task.columns]
    if hashes := plan.line_hashes(source, {column.breaks for column in task.columns}):
        for number, info in plan.filters.values():
            if _sees_only_its_line(info, source):  # `given` has those hashes, with no veil.
                dumped[number]["given"] = bytes(len(dumped[number]["given"]))
    if hashes and plan.store == "spans":
        payload = pack_spans(masked, dump_spans(masked), dumped, hashes)
    else:
        outputs = {kind.name: number for number, kind in plan.later_stages}
        payload = pack_block(masked, dumped, outputs, hashes)
    records = _pickled_records(masked, plan) if plan.format == "pickle" else ()
    frame = container.frame(plan.format, payload, records)
    entry = index_entry(source, plan, masked, totals, frame)
    fresh = {number: dumped[number] for number in task.seconds}
    return BlockResult(totals, streamed, frame, entry, processed, task.seconds, fresh)


def _pickled_records(masked: MaskedBlock, plan: BuildPlan) -> Iterable[tuple[Any, ...]]:
    records = RecordBlock(0, masked).triples(0, masked.line_count)
    if plan.store == "text":
        return records
    return ((text, [e | {"text": None} for e in entities], None) for text, entities, _ in records)


def _sees_only_its_line(info: FilterInfo, source: SourceBlock) -> bool:
    """Tell whether a filter's input follows from the text by which its results are cached."""
    has_lists = source.table and b"]" in source.table.paths  # One may hold a system prompt.
    return info.sees == "original" and not (info.similarity and has_lists)


def _filter_input(
    info: FilterInfo,
    source: SourceBlock,
    masked: MaskedBlock,
    reference: list[NumberedBlock] | None,
) -> Block | None:
    """Return a line for each record or aligned field, or for each pair.

    The first source of a parallel corpus has no pairs, as the second scores them.
    """
    original = source.data
    if info.sees != "pair":
        data = masked.text if info.sees == "masked" else original
        data = source.without_prompts(data) if info.finds_near_copies else data
        return Block(cut(data, SIDE_BREAK))
    if not reference:
        return Block(original) if masked.side_count > 1 else None
    seconds = original.split(b"\n")[:-1]
    firsts = b"".join(block.original() for _, block in reference).split(b"\n")
    lines_before_ours = -reference[0][0]
    pairs = zip(firsts[lines_before_ours:], seconds, strict=False)
    return Block(b"".join(b"%b%b%b\n" % (first, SIDE_BREAK, second) for first, second in pairs))
