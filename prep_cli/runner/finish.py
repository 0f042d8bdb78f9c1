"""The part of a block's work that any process can do: quick built-ins, masking and packing."""

import os
from dataclasses import dataclass
from functools import cache
from typing import Any

from prep_cli.cache import container
from prep_cli.cache.manifest import BlockEntry
from prep_cli.cache.payload import pack_block
from prep_cli.cache.records import RecordBlock
from prep_cli.pipeline.masked import MaskedBlock
from prep_cli.pipeline.masking import mask
from prep_cli.pipeline.placeholders import Template
from prep_cli.pipeline.stage import make_stage
from prep_cli.runner.column import Column
from prep_cli.runner.donor import sample_lines
from prep_cli.runner.engine import Engine, LineError
from prep_cli.source.reader import SourceBlock
from preprocessors.block import Block


@dataclass(frozen=True)
class Wanted:
    """What a build wants of every block."""

    active: int
    """How many of the columns are the pipeline's own."""
    placeholder: str
    format: str | None
    """None if nothing is saved."""
    emit: bool


@dataclass(frozen=True)
class Finished:
    entities: int
    masked: MaskedBlock | None
    frame: bytes
    entry: BlockEntry | None
    found: list[tuple[int, Any, float]]
    """For each built-in that ran: its column's number, the column dumped, and the seconds."""


def finish(
    source: SourceBlock, columns: list[Column], specs: dict[int, str], wanted: Wanted
) -> Finished:
    """`specs` names the built-in that is to complete each of these columns."""
    block = Block(source.data)
    seconds = {number: _complete(columns[number], block, spec) for number, spec in specs.items()}
    spans = [column.spans() for column in columns[: wanted.active]]
    masked = mask(block, spans, Template(wanted.placeholder))
    if wanted.format is None:
        return Finished(masked.entity_count, masked, b"", None, [])

    dumped = [column.dump() for column in columns]
    records = RecordBlock(0, masked).triples(0, len(block)) if wanted.format == "pickle" else ()
    frame = container.frame(wanted.format, pack_block(masked, dumped), records)
    entry = BlockEntry(
        size=len(frame),
        checksum=container.checksum(frame),
        lines=len(block),
        entities=masked.entity_count,
        key=source.key,
        samples=sample_lines(source.data),
    )
    found = [(number, dumped[number], cost) for number, cost in seconds.items()]
    return Finished(masked.entity_count, masked if wanted.emit else None, frame, entry, found)


def _complete(column: Column, block: Block, spec: str) -> float:
    lines = column.missing()
    with LineError.among(lines):
        piece = _engine(spec).extract(block.take(lines))
    column.add(lines, piece.spans)
    return piece.seconds


@cache
def _engine(spec: str) -> Engine:
    stage = make_stage(spec, os.getcwd())
    assert stage.extractor
    engine = Engine(stage.extractor, stage.name, None)
    engine.start("cpu")
    return engine
