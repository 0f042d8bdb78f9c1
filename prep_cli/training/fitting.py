"""Fit each stateful stage of the sources' pipelines, on the input that it gets when running."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, takewhile
from typing import Any, NamedTuple

import numpy as np

from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.opener import Opener, check_line_counts, count_lines, spanning
from prep_cli.building.runtime import SAME_FILES, Runtime
from prep_cli.cache.manifest import Inputs
from prep_cli.dataset.selection import Split
from prep_cli.executors.local import CALLS_IN_FLIGHT, LocalExecutor
from prep_cli.masking.mask import marked
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.sources.source import Source
from prep_cli.stages.loaded import Fitter, StageHandle
from prep_cli.stages.settings import Policy
from prep_cli.stages.stage import KINDS, Kind, LineError, Spec, Stage, stage_of
from prep_cli.system.atomic import AtomicFile
from prep_cli.system.dependencies import content_digest
from prep_cli.system.paths import shortest
from prep_cli.system.process import ordered_map
from preprocessors.block import Mask, enclosing
from preprocessors.errors import PrepError, UsageError
from preprocessors.marked import MarkedBlock


@dataclass(frozen=True)
class Fitted:
    """The summary of fitting one state file."""

    preprocessor: str
    state: str
    lines: int
    seconds: float
    description: str


class FitTask(NamedTuple):
    """One source's part in fitting one stage."""

    stage: Stage
    state: str
    depth: int
    """How many stateful stages come before it."""
    source: ConfiguredSource
    """With the stages before it as its pipeline."""


class _Step(NamedTuple):
    """A stage, with its place among the specs and its state file if it has one."""

    number: int
    stage: Stage
    kind: Kind
    state: str | None


def fit(opener: Opener, split: Split, *, keep_state: bool) -> Iterator[Fitted]:
    """Write each state file, after those of the stages that come before its own."""
    by_state: dict[str, list[FitTask]] = {}
    planner = _Planner()
    has_filters = any(map(planner.filters, opener.sources))
    for source in opener.sources:
        source.file.check_readable()
        tasks = list(planner.tasks(source))
        needs_passes = len(tasks) > 1 or split.by_position or source.reference or has_filters
        if source.file.is_stream and needs_passes:
            what = "several stateful stages need" if len(tasks) > 1 else "these options need"
            message = f"{source.path} can be read only once, and {what} several passes"
            raise UsageError(message, "Save it to a file first.")
        if source.reference:
            check_line_counts([source.reference, source], [source.reference.path, source.path])
        for task in tasks:
            by_state.setdefault(task.state, []).append(task)
    if not by_state:
        advice = "Name the whole pipeline, as in -p rules -p 'vocab state=vocab.json'."
        raise UsageError("there is nothing to fit: no preprocessor is stateful", advice)
    for tasks in by_state.values():
        with open_fitter(tasks[0].stage) as call:
            call(Fitter.check_state, keep_state)
    unfitted = set(by_state)
    for tasks in sorted(by_state.values(), key=lambda tasks: max(task.depth for task in tasks)):
        kept = _kept_by_filters(planner.ready(opener, unfitted)) if has_filters else {}
        yield _fit_stage(opener, tasks, split, kept, keep_state)
        unfitted.remove(tasks[0].state)


class _Planner:
    """The finder of the stages to fit. It asks a plugin once, however many sources use it."""

    def __init__(self) -> None:
        self._known: dict[object, tuple[Kind, str | None]] = {}

    def tasks(self, source: ConfiguredSource) -> Iterator[FitTask]:
        steps = self._steps(source)
        states: list[str] = []
        for position, (_, stage, kind, state) in enumerate(steps):
            if state in states:
                message = f"two stages have the state {shortest(state)}"
                raise UsageError(message, "Give each its own.")
            if state:
                before = self._cut(source, [] if kind.sees_original else steps[:position])
                yield FitTask(stage, state, len(states), before)
                states.append(state)

    def filters(self, source: ConfiguredSource) -> bool:
        return any(step.kind.name == "filter" for step in self._steps(source))

    def ready(self, opener: Opener, unfitted: set[str]) -> Opener:
        """Return the sources with the stages before the first that has yet to be fitted."""

        def cut(source: ConfiguredSource) -> ConfiguredSource:
            steps = takewhile(lambda step: step.state not in unfitted, self._steps(source))
            return self._cut(source, list(steps))

        groups = (list(map(cut, group)) for group in opener.groups)
        aligned = ([first, *(replace(s, reference=first) for s in rest)] for first, *rest in groups)
        return opener.part(*aligned)

    def _steps(self, source: ConfiguredSource) -> list[_Step]:
        """Return the stages in the order of their kinds."""
        stages = enumerate(source.settings.pipeline.stages)
        steps = (_Step(number, stage, *self._kind_and_state(stage)) for number, stage in stages)
        return sorted(steps, key=lambda step: list(KINDS).index(step.kind.name))

    def _kind_and_state(self, stage: Stage) -> tuple[Kind, str | None]:
        key = (stage.spec.text, stage.cwd) if stage.spec else id(stage.instance)
        if key not in self._known:
            with open_fitter(stage) as call:
                self._known[key] = KINDS[call(Fitter.describe)[0].kind], call(Fitter.state_file)
        return self._known[key]

    def _cut(self, source: ConfiguredSource, steps: Sequence[_Step]) -> ConfiguredSource:
        """Return the source with only these stages, and its reference with none after masking."""
        given = source.settings.preprocessors or ("rules",)
        whole = source.settings.config.preprocessors
        chosen = [given[number] for number in sorted(step.number for step in steps)]
        settings = replace(source.settings, preprocessors=chosen, part_of=whole)
        if reference := source.reference:
            early = [step for step in self._steps(reference) if step.kind.sees_original]
            reference = self._cut(reference, early)
        return ConfiguredSource(source.path, settings, reference)


def _kept_by_filters(opener: Opener) -> dict[str, Mask]:
    """Tell, by source, which of its records the filters keep."""
    pairs = zip(opener.sources, chain(*opener.open_all()), strict=True)
    return {source.path: file.drops.reasons == 0 for source, file in pairs if file.drops}


def _fit_stage(
    opener: Opener, tasks: list[FitTask], split: Split, kept: dict[str, Mask], keep_state: bool
) -> Fitted:
    """Merge the counts of all the sources in one process, and write the state."""
    began, (stage, state, *_), lines = time.perf_counter(), tasks[0], 0
    opener = opener.part(*([task.source] for task in tasks))
    # A state, such as a vocabulary, may hold the sources' words.
    models = [state, *opener.private_files(originals=True)]
    with AtomicFile(state, as_private_as=models) as file, open_fitter(stage) as call:
        with closing(count_sources(stage, split, kept, opener)) as counted:
            for counts in counted:
                lines += counts.lines
                call(Fitter.merge, counts.data)
        if not lines:
            advice = "Check the source, the filters and the split."
            raise PrepError(f"there is no line to fit {stage.name} on", advice)
        content, description = call(Fitter.finish, keep_state)
        file.write(content)
        file.commit()
    return Fitted(stage.name, shortest(state), lines, time.perf_counter() - began, description)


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
