"""The task that finishes a block anywhere: find, allow, mask, rewrite, encode, filter, pack."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from prep_cli.build.block_result import MAX_LINE_ENTITIES, BlockResult, index_entry
from prep_cli.build.columns import Column
from prep_cli.build.plan import BuildPlan
from prep_cli.cache import container
from prep_cli.cache.fingerprint import Fingerprint
from prep_cli.cache.manifest import Totals
from prep_cli.cache.payload import pack_block
from prep_cli.cache.records import RecordBlock
from prep_cli.cache.side_file import NumberedBlock
from prep_cli.cache.spans import pack_without_text
from prep_cli.filtering.block import filter_input, first_failures
from prep_cli.masking.mask import marked, mask, moved
from prep_cli.masking.masked_block import LineValues, MaskedBlock, needs_spans
from prep_cli.masking.placeholders import Template
from prep_cli.masking.title import TitleEntities
from prep_cli.sources.source import SourceBlock
from prep_cli.stages.handle import StageHandle, call_stage
from prep_cli.stages.line_error import LineError
from prep_cli.stages.loaded import LoadedStage
from prep_cli.stages.results import Scores
from preprocessors.block import Block, SpanColumns, enclosing
from preprocessors.breaks import BREAKS, FIELD_BREAK, SIDE_BREAK, cut, has_breaks, with_newlines
from preprocessors.contract import KernelExtractor


@dataclass
class BlockTask:
    """A block, with all that is needed to process it in any process."""

    source: SourceBlock
    columns: list[Column]
    reference: list[NumberedBlock] | None
    """In an aligned source, the first source's blocks that have the same lines."""
    inline: dict[int, StageHandle]
    """The stages that the task runs by itself."""
    seconds: dict[int, float] = field(default_factory=dict)
    """What each inline stage has taken, if it has run."""
    title: TitleEntities | None = None


def finish_block(
    task: BlockTask,
    plan: BuildPlan,
    complete_column: Callable[[BlockTask, int, Block], None],
    check: Callable[[BlockTask, int, Block], bytes],
) -> BlockResult:
    """Find, mask, rewrite, encode, filter and pack a block.

    `complete_column` runs a stage. `check` asks for verdicts that are not cached: a filter's on
    its scores, or an allowlist's on the text of spans.
    """
    original = Block(task.source.data)
    lines = Block(cut(original.data)) if has_breaks(original.data) else original

    def results(number: int, block: Block) -> Any:
        if not task.columns[number].is_complete():
            with locating_errors(task, number):
                complete_column(task, number, block)
        return task.columns[number].rows()

    spans = [
        _in_fields(results(number, lines), original, plan.whole_fields.get(number))
        for number in plan.extractors
    ]
    for number in plan.allowlists:
        spans = [_not_allowed(found, lines, partial(check, task, number)) for found in spans]
    if lines is not original:  # Placeholders are numbered across a row, so it is masked whole.
        uncut = Block(with_newlines(original.data)) if b"\r" in original.data else lines
        spans = [moved(found, uncut, original) for found in spans]
    _check_entity_limit(spans)
    reference = task.reference and [
        (line - task.source.first_line, b) for line, b in task.reference
    ]
    masked = mask(original, spans, Template(plan.placeholder), reference, plan.key)
    masked = replace(masked, rest=task.source.table, title=task.title)

    for number, kind in plan.later_stages:
        if kind.name == "plain" and lines is not original:
            raise needs_spans("a row of several lines or fields")
        block = original
        if not kind.sees_original:
            block = marked(masked, for_encoder=kind.name == "encoder").cut(kind.breaks)
        task.columns[number].forget_changed(block)
        values = results(number, block)
        masked = masked.with_output(
            kind.name, LineValues(values.data, values.sizes.astype("<u4").tobytes())
        )

    checks = dict.fromkeys(plan.filters, b"")
    for name, (number, info) in plan.filters.items():
        if (texts := filter_input(info.sees, original.data, masked, reference)) is not None:
            task.columns[number].forget_changed(texts)
            scores = results(number, texts).data
            if not info.similarity:  # Duplicates are found when the sources are read.
                with locating_errors(task, number):
                    checks[name] = check(task, number, Scores(scores, len(scores) // len(texts)))
    if checks:
        masked = replace(
            masked, checks=checks, dropped=first_failures(checks.values(), len(original))
        )

    return _pack(task, plan, masked)


def finish_declined(
    source: SourceBlock,
    plan: BuildPlan,
    extractors: Sequence[KernelExtractor],
    fingerprints: Sequence[Fingerprint],
) -> BlockResult:
    """Finish a block that the kernel has declined."""

    def extract(task: BlockTask, number: int, block: Block) -> None:
        began, column = perf_counter(), task.columns[number]
        column.add(column.missing(), extractors[number].extract_block(block, np))
        column.processed[:] = True
        task.seconds[number] = perf_counter() - began

    columns = [Column(fingerprint, source) for fingerprint in fingerprints]
    return finish_block(BlockTask(source, columns, None, {}), plan, extract, check_inline)


def run_inline(task: BlockTask, number: int, block: Block) -> None:
    """Complete a column by running its stage in this process."""
    lines = task.columns[number].missing()
    with LineError.among(lines):
        result = call_stage(task.inline[number], LoadedStage.process, block.take(lines))
    task.columns[number].add(lines, result.rows)
    task.columns[number].processed[lines] = True
    task.seconds[number] = result.seconds


def check_inline(task: BlockTask, number: int, block: Block) -> bytes:
    """Return a stage's verdicts, made in this process."""
    return bytes(call_stage(task.inline[number], LoadedStage.process, block).rows)


def _in_fields(spans: SpanColumns, rows: Block, is_chosen: list[bool] | None) -> SpanColumns:
    """Return the spans that lie in the chosen fields of their rows, or with no choice, all."""
    if is_chosen is None:
        return spans
    cell_of_line = enclosing(rows.data, BREAKS, FIELD_BREAK + SIDE_BREAK)
    return spans[np.array(is_chosen)[cell_of_line[spans.line] % len(is_chosen)]]


def _not_allowed(spans: SpanColumns, lines: Block, allows: Callable[[Block], bytes]) -> SpanColumns:
    if not len(spans):
        return spans
    base = lines.starts[spans.line]
    bounds = zip((base + spans.start).tolist(), (base + spans.end).tolist(), strict=True)
    allowed = allows(Block.of(lines.text[start:end] for start, end in bounds))
    return spans[~np.frombuffer(allowed, bool)]


@contextmanager
def locating_errors(task: BlockTask, number: int) -> Iterator[None]:
    """Convert an error's index among a stage's lines to that of its row."""
    try:
        yield
    except LineError as error:
        error.index = int(
            enclosing(task.source.data, task.columns[number].breaks, b"")[error.index]
        )
        raise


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
        inline_results = {number: (seconds, None) for number, seconds in task.seconds.items()}
        return BlockResult(totals, streamed, b"", None, processed, inline_results)

    dumped = [column.dump() for column in task.columns]
    if plan.store == "spans":
        payload = pack_without_text(
            masked, dumped, source.data, {column.breaks for column in task.columns}
        )
    else:
        payload = pack_block(masked, dumped, {kind.name: n for n, kind in plan.later_stages})
    records = (
        RecordBlock(0, masked).triples(0, source.line_count) if plan.format == "pickle" else ()
    )
    frame = container.frame(plan.format, payload, records)
    entry = index_entry(source, masked, totals, frame)
    results = {number: (seconds, dumped[number]) for number, seconds in task.seconds.items()}
    return BlockResult(totals, streamed, frame, entry, processed, results)
