"""A finished block, and its entry in a side file's index."""

import struct
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_64_intdigest

from prep_cli.cache import container
from prep_cli.cache.manifest import BlockEntry, Totals
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.sources.source import SourceBlock
from preprocessors.breaks import cut

MAX_LINE_ENTITIES = 500_000
"""The most entities on one line, which is processed whole. Each takes up to a kilobyte."""

_SAMPLE_BYTES = 8192
"""Closer than the smallest block is long, so that a block cut out of an old one finds it."""


@dataclass(frozen=True)
class BlockResult:
    """A finished block: its records if they are streamed, and its bytes if it is saved."""

    totals: Totals
    masked: MaskedBlock | None
    frame: bytes = b""
    entry: BlockEntry | None = None
    processed: int = 0
    """How many of its lines were given to any stage."""
    seconds: dict[int, float] = field(default_factory=dict)
    """What each stage that ran has taken."""
    dumped: dict[int, Any] = field(default_factory=dict)
    """Those stages' columns, for the journal. The kernel and an unsaved block give none."""


def index_entry(
    source: SourceBlock, masked: MaskedBlock, totals: Totals, frame: bytes
) -> BlockEntry:
    return BlockEntry(
        size=len(frame),
        checksum=container.checksum(frame),
        lines=source.line_count,
        totals=totals,
        key=source.key,
        samples=_sample_lines(cut(source.data)),
        masking=container.checksum(masked.masked) ^ container.checksum(masked.table),
    )


def _sample_lines(data: bytes) -> bytes:
    """Hash a block's first line, its last, and some in between."""
    gaps = min(256, max(8, len(data) // _SAMPLE_BYTES)) - 1
    inside = (number * (len(data) - 1) // gaps for number in range(gaps + 1))
    bounds = {(data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at)) for at in inside}
    hashes = {xxh3_64_intdigest(data[start:end]) & 0xFFFFFFFF for start, end in bounds}
    return struct.pack(f"<{len(hashes)}I", *sorted(hashes))
