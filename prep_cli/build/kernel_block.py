"""The short path: a block is found, masked and packed by the kernel, on a thread and without numpy.

It is for new lines of text and a pipeline of `rules` or `pii`, and gives the bytes that `finish.py`
would. Nothing is journalled, as finding spans again is quicker than reading them back.
"""

import time
from collections.abc import Sequence

from prep_cli.build.block_result import MAX_LINE_ENTITIES, BlockResult, index_entry
from prep_cli.build.plan import BuildPlan
from prep_cli.cache.manifest import Totals
from prep_cli.cache.payload import pack_block, pack_spans
from prep_cli.masking.kernel_mask import PackedSpans, mask_packed, merge_packed
from prep_cli.masking.placeholders import NONE, Template
from prep_cli.sources.source import SourceBlock
from prep_cli.stages.settings import ResolvedPipeline
from prep_cli.system.digests import line_hashes
from prep_cli.system.zstd import compress
from preprocessors import kernel
from preprocessors.contract import KernelExtractor


def kernel_extractors(pipeline: ResolvedPipeline) -> list[KernelExtractor]:
    """Return a pipeline's extractors if the kernel can do all of its work, and else nothing."""
    instances = (stage.instance for stage in pipeline.stages if stage.is_built_in)
    extractors = [instance for instance in instances if isinstance(instance, KernelExtractor)]
    config = pipeline.config
    is_usual = not (
        config.table or pipeline.key or pipeline.reference or config.placeholder == NONE
    )
    fits = is_usual and len(extractors) == len(pipeline.stages) <= 2  # It merges only two.
    return extractors if fits and kernel.library() else []


def finish_in_kernel(
    source: SourceBlock, plan: BuildPlan, extractors: Sequence[KernelExtractor]
) -> BlockResult | None:
    """Do as `finish_block` does, or return None if the kernel declines any step."""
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
    if not (entities and (done := mask_packed(source.data, entities, Template(plan.placeholder)))):
        return None
    masked, numbered = done
    totals, streamed = Totals(masked.count_entities()), masked if plan.streaming else None
    if plan.format is None:
        return BlockResult(totals, streamed, b"", None, source.line_count, timings)

    columns = [{"labels": labels, "table": _dump(spans), "known": None} for spans, labels in found]
    if plan.store == "spans":
        frame = pack_spans(masked, _dump(numbered), columns, [(b"", line_hashes(source.data))])
    else:
        frame = pack_block(masked, columns, {})
    entry = index_entry(source, masked, totals, frame)
    return BlockResult(totals, streamed, frame, entry, source.line_count, timings)


def _dump(spans: bytes) -> bytes:
    if not (dumped := kernel.call("dump_spans", spans)):
        raise MemoryError
    return compress(dumped[0])
