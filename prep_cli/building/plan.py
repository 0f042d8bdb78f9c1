"""What a build does to every block, what comes of it, and the kernel's short way there.

The short way is for new lines and a pipeline of `rules` or `pii`. It gives the bytes that
`finish.py` would, and journals nothing, as finding spans again is quicker than reading them back.
"""

import shlex
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from xxhash import xxh3_64_intdigest

from prep_cli.cache import container
from prep_cli.cache.container import SAMPLES, LineHashes, checksum, pack_block, pack_spans
from prep_cli.cache.manifest import BlockEntry, Fingerprint, Totals, encoder_among, filters_among
from prep_cli.cache.side_file import load_whole
from prep_cli.masking.masked_block import (
    MaskedBlock,
    PackedSpans,
    TitleEntities,
    mask_packed,
    merge_packed,
)
from prep_cli.masking.placeholders import NONE, Key, Template
from prep_cli.masking.repeats import find_repeats
from prep_cli.sources.delimited import columns_named
from prep_cli.sources.rows import covers
from prep_cli.sources.source import SourceBlock
from prep_cli.stages.settings import ResolvedPipeline
from prep_cli.stages.stage import KINDS, FilterInfo, Kind
from prep_cli.system.paths import line_hashes
from prep_cli.system.zstd import compress
from preprocessors import kernel
from preprocessors.breaks import cut, has_breaks
from preprocessors.contract import FieldExtractor, Heading, KernelExtractor
from preprocessors.errors import UsageError


@dataclass(frozen=True)
class BuildPlan:
    """What a build does to every block. Stages are numbered as their columns are."""

    extractors: list[int]
    """Of those that find the same text, the first gives the label."""
    whole_fields: dict[int, str]
    """For each `FieldExtractor`, the field that it masks."""
    headings: tuple[Heading, ...]
    views: dict[int, tuple[str, ...]]
    """For each filter that names fields of its own, those fields."""
    allowlists: list[int]
    later_stages: list[tuple[int, Kind]]
    """The stages that work on the masked text, in order."""
    filters: dict[str, tuple[int, FilterInfo]]
    placeholder: str
    key: Key | None
    format: str | None
    """The side file's, or None if nothing is saved."""
    store: str
    streaming: bool
    """Whether the caller wants the masked blocks."""
    unknown_id: int | None
    secret: bytes = b""
    """The key that veils the hashes of lines, if the side file is to keep no values."""

    @classmethod
    def of(
        cls,
        stages: Sequence[Fingerprint],
        pipeline: ResolvedPipeline,
        format: str | None,
        store: str,
        streaming: bool,
    ) -> "BuildPlan":
        """Put the stages in the order of their kinds, which must be known by now."""
        _check_combination(stages)
        ordered = [
            (number, kind)
            for kind in KINDS.values()
            for number, stage in enumerate(stages)
            if stage.kind == kind.name
        ]
        encoder = encoder_among(stages)
        extractors = [number for number, kind in ordered if kind.gives_spans]
        whole_fields, filters = _whole_fields(pipeline), filters_among(stages).items()
        return cls(
            extractors=sorted(extractors, key=lambda number: number not in whole_fields),
            whole_fields=whole_fields,
            headings=pipeline.headings,
            views=pipeline.views,
            allowlists=[number for number, kind in ordered if kind.name == "allowlist"],
            later_stages=[(number, kind) for number, kind in ordered if kind.gives_text],
            filters={name: (n, info) for name, n in filters if (info := stages[n].filter)},
            placeholder=pipeline.config.placeholder,
            key=pipeline.key,
            format=format,
            store=store,
            streaming=streaming,
            unknown_id=encoder.ids["unknown_id"] if encoder else None,
            secret=container.user_secret() if format and store != "text" else b"",
        )

    def read(self, source: SourceBlock, frame: bytes) -> MaskedBlock:
        """Return a finished block from the bytes that are saved."""
        fields = container.fields_of(self.format or "", frame)
        return load_whole(fields, None if self.store == "text" else source)

    def line_hashes(self, source: SourceBlock, cuts: set[bytes]) -> LineHashes | None:
        """Return what a block without values knows its lines by, as each of `cuts` gives them."""
        if self.store == "text":
            return None
        cuts = cuts if has_breaks(source.data) else {b""}  # Without any, all give the same lines.
        veil = partial(container.veil, self.secret, source.key)
        return [(at, veil(at, line_hashes(cut(source.data, at)))) for at in sorted(cuts)]


def _whole_fields(pipeline: ResolvedPipeline) -> dict[int, str]:
    table, chosen = pipeline.config.table, {}
    fields = (*table.fields, *table.also) if table and table.format != "documents" else ()
    for number, stage in enumerate(pipeline.stages):
        if isinstance(stage.instance, FieldExtractor):
            name = chosen[number] = stage.instance.name
            is_read = columns_named(name, fields) or any(covers(field, name) for field in fields)
            if not is_read or (table and any(covers(field, name) for field in table.skip)):
                message = f"field: {name!r} is not among the fields that are read"
                raise UsageError(message, f"Add --field {shlex.quote(name)}, and do not skip it.")
    return chosen


def _check_combination(stages: Sequence[Fingerprint]) -> None:
    names = {kind: [stage.name for stage in stages if stage.kind == kind] for kind in KINDS}
    plain, encoders = names["plain"], names["encoder"]
    others = [*plain[1:], *names["extractor"], *names["allowlist"], *names["rewriter"]]
    if plain and others:
        raise UsageError(
            f"{plain[0]} does its own finding, masking and rewriting, "
            f"so it cannot run with {others[0]}",
            "Run it alone, or make it a prep_cli.Extractor or Rewriter.",
        )
    if len(encoders) > 1:
        raise UsageError(f"{encoders[0]} and {encoders[1]} both give ids", "Keep one of them.")


MAX_LINE_ENTITIES = 500_000
"""The most entities on one line, which is processed whole. Each takes up to a kilobyte."""

_SAMPLE_BYTES = 8192
"""The gap between samples. No block is shorter, so one cut out of an old block has a sample."""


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
    source: SourceBlock, plan: BuildPlan, masked: MaskedBlock, totals: Totals, frame: bytes
) -> BlockEntry:
    samples = _sample_lines(cut(source.data))
    if plan.secret:
        samples = container.veil(plan.secret, source.key, SAMPLES, samples)
    masking = checksum(masked.masked) ^ checksum(masked.table)
    return BlockEntry(
        len(frame), checksum(frame), source.line_count, totals, source.key, samples, masking
    )


def _sample_lines(data: bytes) -> bytes:
    """Hash a block's first line, its last, and some in between."""
    gaps = min(256, max(8, len(data) // _SAMPLE_BYTES)) - 1
    inside = (number * (len(data) - 1) // gaps for number in range(gaps + 1))
    bounds = {(data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at)) for at in inside}
    hashes = {xxh3_64_intdigest(data[start:end]) & 0xFFFFFFFF for start, end in bounds}
    return struct.pack(f"<{len(hashes)}I", *sorted(hashes))


def kernel_extractors(pipeline: ResolvedPipeline) -> list[KernelExtractor]:
    """Return a pipeline's extractors if the kernel can do all of its work, and else nothing."""
    instances = (stage.instance for stage in pipeline.stages if stage.is_built_in)
    extractors = [instance for instance in instances if isinstance(instance, KernelExtractor)]
    config = pipeline.config
    has_more = config.table and (pipeline.headings or len(config.table.fields) != 1)
    is_usual = not (has_more or pipeline.key or pipeline.reference or config.placeholder == NONE)
    fits = is_usual and len(extractors) == len(pipeline.stages) <= 2  # It merges only two.
    return extractors if fits and kernel.library() else []


def finish_in_kernel(
    source: SourceBlock,
    plan: BuildPlan,
    extractors: Sequence[KernelExtractor],
    title: TitleEntities | None = None,
) -> BlockResult | None:
    """Do as `finish_block` does, or return None if a row has breaks or the kernel declines."""
    if has_breaks(source.data):
        return None
    found, timings = [], {}
    for number, extractor in enumerate(extractors):
        began = time.perf_counter()
        if (spans := extractor.extract_packed(source.data)) is None:
            return None
        found.append(PackedSpans(spans, extractor.labels))
        timings[number] = time.perf_counter() - began
    if sum(spans.size for spans in found) > MAX_LINE_ENTITIES:
        return None
    entities = merge_packed(*found) if len(found) == 2 else found[0]
    if entities and (repeats := find_repeats(source.data, entities)).size:
        entities = merge_packed(entities, repeats)
    if not (entities and (done := mask_packed(source.data, entities, Template(plan.placeholder)))):
        return None
    masked, numbered = done
    if source.table:
        masked = masked.in_rows(source, title)
    totals, streamed = Totals(masked.count_entities()), masked if plan.streaming else None
    if plan.format is None:
        return BlockResult(totals, streamed, b"", None, source.line_count, timings)

    columns = [{"labels": labels, "table": _dump(spans), "known": None} for spans, labels in found]
    hashes = plan.line_hashes(source, {b""})
    if hashes and plan.store == "spans":
        frame = pack_spans(masked, _dump(numbered), columns, hashes)
    else:
        frame = pack_block(masked, columns, {}, hashes)
    entry = index_entry(source, plan, masked, totals, frame)
    return BlockResult(totals, streamed, frame, entry, source.line_count, timings)


def _dump(spans: bytes) -> bytes:
    if not (dumped := kernel.call("dump_spans", spans)):
        raise MemoryError
    return compress(dumped[0])
