"""The pass of `prep fit` over the sources, in which a stateful stage counts what it is given."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from prep_cli.build.configured import ConfiguredSource
from prep_cli.build.opener import Opener, count_lines, spanning
from prep_cli.build.runtime import SAME_FILES, Runtime
from prep_cli.cache.manifest import Inputs
from prep_cli.dataset.selection import Mask, Split
from prep_cli.executors.local import CALLS_IN_FLIGHT, LocalExecutor
from prep_cli.masking.mask import marked
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.sources.source import Source
from prep_cli.stages.loaded import Fitter, StageHandle
from prep_cli.stages.settings import Policy
from prep_cli.stages.stage import KINDS, Kind, LineError, Spec, Stage, stage_of
from prep_cli.system.paths import content_digest, shortest
from prep_cli.system.process import ordered_map
from preprocessors.block import enclosing
from preprocessors.errors import PrepError
from preprocessors.marked import MarkedBlock

_Lines = tuple[Source, Sequence[int], MarkedBlock]
"""A source, the numbers of some of its records, and those records before they are cut."""


class Counts(NamedTuple):
    """What a stage has counted in some records, pickled, with their number."""

    lines: int
    data: bytes


def count_sources(
    stage: Stage, split: Split, kept: Mapping[str, Mask], opener: Opener
) -> Generator[Counts]:
    """Count on all cores. `kept` says by source which records the filters keep."""
    is_shared = opener.runtime.is_for_workers(opener.sources)
    with spanning(opener.sources, opener.runtime.observer):
        yield from (_count_on_workers if is_shared else _count_blocks)(stage, split, kept, opener)


@contextmanager
def open_fitter(stage: Stage) -> Iterator[Callable[..., Any]]:
    """Provide a function that calls the methods of one `Fitter`, in a worker if it is a plugin."""
    handle = StageHandle(stage, fitting=True, in_workers=stage.plugin is not None)
    with closing(LocalExecutor(1)) as executor:
        try:
            yield partial(executor.call_stage, handle)
        finally:
            executor.unload_stage(handle)


def _count_blocks(
    stage: Stage, split: Split, kept: Mapping[str, Mask], opener: Opener
) -> Generator[Counts]:
    sources, scheduler = opener.sources, opener.runtime.scheduler
    with ExitStack() as stack:
        executor = scheduler.executor
        cores = (sources[0].settings.jobs and opener.runtime.cores) or executor.cores
        runner = stack.enter_context(scheduler.runner(stage, "cpu", cores, fitting=True))
        if runner.is_inline:
            executor.expect(sum(source.file.size or 0 for source in sources), Fitter.__module__)
        kind = KINDS[runner.start().kind]

        def count(item: _Lines) -> Counts:
            source, numbers, records = item
            block = records.cut(kind.breaks)
            try:
                result = runner.call(Fitter.count, block)
            except LineError as error:
                line = numbers[enclosing(records.data, kind.breaks, b"")[error.index]]
                raise source.error_at(line, error.message, error.advice) from error
            return Counts(len(numbers), result.output)

        # A generator, which `ordered_map` closes: it may hold a side file's lock.
        inputs = (
            item for c in sources for item in _read_inputs(opener, c, kind, split, kept.get(c.path))
        )
        yield from ordered_map(count, inputs, cores * CALLS_IN_FLIGHT)


def _count_on_workers(
    stage: Stage, split: Split, kept: Mapping[str, Mask], opener: Opener
) -> Generator[Counts]:
    """Have a worker count each whole source, and check that it has seen this machine's files."""

    def count(source: ConfiguredSource) -> Counts:
        assert stage.spec
        own = {source.path: kept[source.path]} if source.path in kept else {}
        task = partial(_count_whole, stage.spec, stage.cwd, split, own, source)
        counts, inputs = opener.runtime.call(task, [source])
        for path, digest in inputs.items():
            if content_digest(path) != digest:
                raise PrepError(f"{shortest(path)}: a worker sees other bytes", SAME_FILES)
        return counts

    counted = ordered_map(
        count, opener.sources, opener.runtime.scheduler.executor.cores * CALLS_IN_FLIGHT
    )
    with closing(counted):
        yield from (counts for counts in counted if counts.lines)


def _count_whole(
    spec: Spec,
    cwd: str,
    split: Split,
    kept: Mapping[str, Mask],
    source: ConfiguredSource,
    runtime: Runtime,
) -> tuple[Counts, Inputs]:
    stage, lines = stage_of(spec, cwd), 0
    opener = Opener([[source]], Policy(), runtime)
    with open_fitter(stage) as call, closing(_count_blocks(stage, split, kept, opener)) as counted:
        read = dict(call(Fitter.describe)[1].read)
        for counts in counted:
            lines += counts.lines
            call(Fitter.merge, counts.data)
        return Counts(lines, call(Fitter.merged)), read | opener.inputs


def _read_inputs(
    opener: Opener, source: ConfiguredSource, kind: Kind, split: Split, kept: Mask | None
) -> Generator[_Lines]:
    total = count_lines(source) if split.by_position else 0
    in_split = None  # In a parallel corpus, the first source decides the split.
    if source.reference and split.by_hash:
        parts = opener.blocks(source.reference, lambda line, block: split.keeps(line, block, total))
        in_split = np.concatenate([np.zeros(0, bool), *parts])

    def prepare(first_line: int, masked: MaskedBlock) -> _Lines:
        block = marked(masked, for_encoder=kind.name == "encoder")
        lines = slice(first_line - 1, first_line - 1 + len(block))
        wanted = split.keeps(first_line, masked, total) if in_split is None else in_split[lines]
        rows = np.flatnonzero(wanted if kept is None else wanted & kept[lines])
        return source.file, (rows + first_line).tolist(), block.take(rows)

    policy = Policy(cache=bool(source.settings.preprocessors), shows_progress=True)
    with closing(replace(opener, policy=policy).blocks(source, prepare)) as blocks:
        yield from (item for item in blocks if item[1])
