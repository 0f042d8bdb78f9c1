"""The part of a block's work that any process can do: quick built-ins, masking and packing."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from prep_cli.build.columns import Column, ValueResults
from prep_cli.build.previous import sample_lines
from prep_cli.cache import container
from prep_cli.cache.manifest import BlockEntry, Totals
from prep_cli.cache.payload import pack_block
from prep_cli.cache.records import RecordBlock
from prep_cli.masking.alignment import (
    ReferenceEntities,
    mismatched,
    mismatched_literals,
    reference_entities,
)
from prep_cli.masking.mask import marked, mask
from prep_cli.masking.masked_block import LineValues, MaskedBlock
from prep_cli.masking.placeholders import Template
from prep_cli.sources.lines import SourceBlock
from prep_cli.stages.adapters import LineError
from prep_cli.stages.loaded import LoadedStage, StageResult
from prep_cli.stages.stage import make_stage
from preprocessors.block import Block, Integers, SpanColumns

MAX_LINE_ENTITIES = 500_000
"""A line is worked on whole, and each of its entities takes up to a kilobyte of memory."""


@dataclass(frozen=True)
class BuildPlan:
    """What a build wants of every block."""

    extractors: list[int]
    """The numbers of their columns."""
    later: list[tuple[int, str]]
    """The other columns and their kinds, in the order of the phases."""
    placeholder: str
    format: str | None
    """None if nothing is saved."""
    emit: bool
    unknown_id: int | None


@dataclass(frozen=True)
class Quick:
    """A built-in that does whole blocks. Each process that it is sent to loads its own."""

    spec: str
    cwd: str
    token: bytes
    """Its lane's."""
    here: Callable[[Block], StageResult] | None

    def __reduce__(self) -> tuple[Any, ...]:
        return Quick, (self.spec, self.cwd, self.token, None)

    def process(self, block: Block) -> StageResult:
        return (self.here or _engine(self.spec, self.cwd, self.token).process)(block)


@dataclass
class BlockTask:
    source: SourceBlock
    columns: list[Column[Any]]
    quick: dict[int, Quick]
    reference: list[tuple[int, MaskedBlock]] | None
    """The first source's blocks that have the same lines, if this source is aligned to it."""
    masked: MaskedBlock | None = None
    later_done: int = 0
    ran: list[tuple[int, Integers, float]] = field(default_factory=list)
    """For each built-in that ran: its column's number, the lines, and the seconds."""


class Paused(NamedTuple):
    """The job can go on once the column of this number is complete, for these lines."""

    job: BlockTask
    number: int
    block: Block


@dataclass(frozen=True)
class BlockResult:
    totals: Totals
    masked: MaskedBlock | None
    frame: bytes = b""
    entry: BlockEntry | None = None
    ran: list[tuple[int, Integers, float]] = field(default_factory=list)
    dumped: dict[int, Any] = field(default_factory=dict)
    """The columns that ran, if they are to be saved."""


def finish(job: BlockTask, wanted: BuildPlan) -> BlockResult | Paused:
    source = Block(job.source.data)
    masked = job.masked or _mask(job, source, wanted)
    for number, kind in wanted.later[job.later_done :]:
        column, block = job.columns[number], source if kind == "plain" else marked(masked)
        assert isinstance(column, ValueResults)
        column.forget_changed(block)
        if not (column.is_complete() or number in job.quick):
            job.masked = masked
            return Paused(job, number, block)
        values = _complete(job, number, block)
        output = LineValues(values.data, values.sizes.astype("<u4").tobytes())
        masked = replace(masked, outputs={**masked.outputs, kind: output})
        job.later_done += 1
    return _pack(job, masked, wanted)


def _mask(job: BlockTask, block: Block, wanted: BuildPlan) -> MaskedBlock:
    spans = [_complete(job, number, block) for number in wanted.extractors]
    _check_entity_limit(spans)
    if job.reference is None:
        return mask(block, spans, Template(wanted.placeholder))
    reference: ReferenceEntities = {}
    first = [(first_line - job.source.first_line, theirs) for first_line, theirs in job.reference]
    for shift, theirs in first:
        reference |= reference_entities(theirs, shift, len(block))
    masked = mask(block, spans, Template(wanted.placeholder), reference)
    lines = mismatched(reference, masked) | mismatched_literals(first, masked)
    return replace(masked, mismatched=sorted(lines))


def _check_entity_limit(found: list[SpanColumns]) -> None:
    if sum(map(len, found)) > MAX_LINE_ENTITIES:
        counts = np.bincount(np.concatenate([spans.line for spans in found]))
        if counts.max() > MAX_LINE_ENTITIES:
            raise LineError(
                f"the line has {counts.max():,} entities, and the limit is {MAX_LINE_ENTITIES:,}",
                "Put one sentence on each line, or look for fewer labels.",
                int(counts.argmax()),
            )


def _complete(job: BlockTask, number: int, block: Block) -> Any:
    column = job.columns[number]
    if len(lines := column.missing()):
        with LineError.among(lines):
            piece = job.quick[number].process(block.take(lines))
        column.add(lines, piece.rows)
        job.ran.append((number, lines, piece.seconds))
    return column.rows()


def _pack(job: BlockTask, masked: MaskedBlock, wanted: BuildPlan) -> BlockResult:
    source = job.source
    ids = np.frombuffer(masked.outputs.get("encoder", LineValues(b"", b"")).data, "<i4")
    unknown = 0 if wanted.unknown_id is None else int(np.count_nonzero(ids == wanted.unknown_id))
    totals = Totals(masked.count_entities(), len(masked.mismatched), len(ids), unknown)
    finished = BlockResult(totals, masked if wanted.emit else None, ran=job.ran)
    if wanted.format is None:
        return finished
    dumped = [column.dump() for column in job.columns]
    payload = pack_block(masked, dumped, {kind: number for number, kind in wanted.later})
    records = (
        RecordBlock(0, masked).triples(0, source.line_count) if wanted.format == "pickle" else ()
    )
    frame = container.frame(wanted.format, payload, records)
    entry = BlockEntry(
        size=len(frame),
        checksum=container.checksum(frame),
        lines=source.line_count,
        totals=totals,
        key=source.key,
        samples=sample_lines(source.data),
        masking=container.checksum(masked.masked) ^ container.checksum(masked.table),
    )
    return replace(finished, frame=frame, entry=entry, dumped={n: dumped[n] for n, _, _ in job.ran})


@lru_cache(16)
def _engine(spec: str, cwd: str, token: bytes) -> LoadedStage:
    stage = make_stage(spec, cwd)
    assert stage.instance
    engine = LoadedStage(stage.instance, stage.name, None)
    engine.start("cpu")
    return engine
