"""Fit each stateful stage of the sources' pipelines, on the input that it gets when running."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np

from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.opener import Opener, check_line_counts, count_lines, spanning
from prep_cli.building.runtime import SAME_FILES, Runtime
from prep_cli.cache.manifest import Inputs
from prep_cli.dataset.selection import Split
from prep_cli.executors.executor import SerialStage
from prep_cli.executors.pool import CALLS_IN_FLIGHT
from prep_cli.executors.stage_runner import open_runner
from prep_cli.masking.mask import marked
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.sources.source import Source
from prep_cli.stages.loaded import Fitter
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


def fit(opener: Opener, *, keep_state: bool) -> Iterator[Fitted]:
    """Write each state file, after those of the stages that come before its own."""
    by_state: dict[str, list[FitTask]] = {}
    planner, split = _Planner(), Split(**opener.reading)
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
        with _open_fitter(tasks[0].stage) as fitter:
            fitter.call(Fitter.check_state, keep_state)
    unfitted = set(by_state)
    for tasks in sorted(by_state.values(), key=lambda tasks: max(task.depth for task in tasks)):
        kept = planner.kept(opener, unfitted) if has_filters else {}
        stage, state, *_ = tasks[0]
        inputs = opener.part(*([task.source] for task in tasks))
        yield _fit_stage(_Counting(stage, inputs, kept), state, keep_state)
        unfitted.remove(state)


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

    def kept(self, opener: Opener, unfitted: set[str]) -> dict[str, Mask]:
        """Tell, by source, which records pass the filters before the first unfitted stage."""

        def cut(source: ConfiguredSource) -> ConfiguredSource:
            steps = takewhile(lambda step: step.state not in unfitted, self._steps(source))
            return self._cut(source, list(steps))

        groups = (list(map(cut, group)) for group in opener.groups)
        aligned = ([first, *(replace(s, reference=first) for s in rest)] for first, *rest in groups)
        pairs = zip(opener.sources, chain(*opener.part(*aligned).open_all()), strict=True)
        return {source.path: file.drops.reasons == 0 for source, file in pairs if file.drops}

    def _steps(self, source: ConfiguredSource) -> list[_Step]:
        """Return the stages in the order of their kinds."""
        steps = []
        for number, stage in enumerate(source.settings.pipeline.stages):
            key = (stage.spec.text, stage.cwd) if stage.spec else id(stage.instance)
            if key not in self._known:
                with _open_fitter(stage) as fitter:
                    info, _ = fitter.call(Fitter.describe)
                    self._known[key] = KINDS[info.kind], fitter.call(Fitter.state_file)
            steps.append(_Step(number, stage, *self._known[key]))
        return sorted(steps, key=lambda step: list(KINDS).index(step.kind.name))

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


def _fit_stage(counting: "_Counting", state: str, keep_state: bool) -> Fitted:
    """Merge the counts of all the sources in one process, and write the state."""
    began, stage = time.perf_counter(), counting.stage
    # A state, such as a vocabulary, may hold the sources' words.
    models = [state, *counting.opener.private_files(originals=True)]
    with AtomicFile(state, as_private_as=models) as file, _open_fitter(stage) as fitter:
        if not (lines := counting.merge_into(fitter)):
            advice = "Check the source, the filters and the split."
            raise PrepError(f"there is no line to fit {stage.name} on", advice)
        content, description = fitter.call(Fitter.finish, keep_state)
        file.write(content)
        file.commit()
    return Fitted(stage.name, shortest(state), lines, time.perf_counter() - began, description)


def _open_fitter(stage: Stage) -> closing[SerialStage]:
    return closing(SerialStage(stage, fitting=True))


_Lines = tuple[Source, Sequence[int], MarkedBlock]
"""A source, the numbers of some of its records, and those records before they are cut."""

_Counts = tuple[int, bytes]
"""A number of records, and what a stage has counted in them, pickled."""


@dataclass(frozen=True)
class _Counting:
    """One stage's pass over the sources, of which it counts the records in their split."""

    stage: Stage
    opener: Opener
    kept: Mapping[str, Mask]
    """By source, which records the filters keep."""

    def merge_into(self, fitter: SerialStage) -> int:
        """Count on all cores, and give the counts to a fitter. Return the number of records."""
        runtime, sources, total = self.opener.runtime, self.opener.sources, 0
        if runtime.is_for_workers(sources):
            calls = runtime.executor.cores * CALLS_IN_FLIGHT
            counted = ordered_map(self._count_on_worker, sources, calls)
        else:
            counted = self._count_blocks()
        with spanning(sources, runtime.observer), closing(counted):
            for lines, counts in counted:
                if lines:
                    fitter.call(Fitter.merge, counts)
                    total += lines
        return total

    def _count_on_worker(self, source: ConfiguredSource) -> _Counts:
        """Have a worker count a whole source, and check that it has seen this machine's files."""
        assert self.stage.spec
        own = {source.path: self.kept[source.path]} if source.path in self.kept else {}
        opener = Opener([[source]], Policy(), self.opener.runtime, self.opener.reading)
        task = partial(_count_whole, self.stage.spec, self.stage.cwd, opener, own)
        counts, inputs = self.opener.runtime.call(task, [source])
        for path, digest in inputs.items():
            if content_digest(path) != digest:
                raise PrepError(f"{shortest(path)}: a worker sees other bytes", SAME_FILES)
        return counts

    def _count_blocks(self) -> Generator[_Counts]:
        runtime, sources = self.opener.runtime, self.opener.sources
        executor, cores = runtime.executor, runtime.cores_for(sources[0].settings)
        with open_runner(executor, self.stage, "cpu", cores, fitting=True) as runner:
            if runner.is_inline:
                executor.expect(sum(source.file.size or 0 for source in sources), Fitter.__module__)
            kind = KINDS[runner.start().kind]

            def count(item: _Lines) -> _Counts:
                source, numbers, records = item
                try:
                    return len(numbers), runner.call(Fitter.count, records.cut(kind.breaks)).output
                except LineError as error:
                    line = numbers[enclosing(records.data, kind.breaks, b"")[error.index]]
                    raise source.error_at(line, error.message, error.advice) from error

            # A generator, which `ordered_map` closes: it may hold a side file's lock.
            inputs = (item for source in sources for item in self._read(source, kind))
            yield from ordered_map(count, inputs, cores * CALLS_IN_FLIGHT)

    def _read(self, source: ConfiguredSource, kind: Kind) -> Generator[_Lines]:
        split, kept = Split(**self.opener.reading), self.kept.get(source.path)
        total = count_lines(source) if split.by_position else 0
        in_split = None  # In a parallel corpus, the first source decides the split.
        if source.reference and split.by_hash:
            parts = self.opener.blocks(
                source.reference, lambda line, block: split.keeps(line, block, total)
            )
            in_split = np.concatenate([np.zeros(0, bool), *parts])

        def prepare(first_line: int, masked: MaskedBlock) -> _Lines:
            block = marked(masked, for_encoder=kind.name == "encoder")
            lines = slice(first_line - 1, first_line - 1 + len(block))
            wanted = split.keeps(first_line, masked, total) if in_split is None else in_split[lines]
            rows = np.flatnonzero(wanted if kept is None else wanted & kept[lines])
            return source.file, (rows + first_line).tolist(), block.take(rows)

        policy = Policy(cache=bool(source.settings.preprocessors), shows_progress=True)
        with closing(replace(self.opener, policy=policy).blocks(source, prepare)) as blocks:
            yield from (item for item in blocks if item[1])


def _count_whole(
    spec: Spec, cwd: str, opener: Opener, kept: Mapping[str, Mask], runtime: Runtime
) -> tuple[_Counts, Inputs]:
    """On a worker, count one source. Return also the files that this has read."""
    stage, opener = stage_of(spec, cwd), replace(opener, runtime=runtime)
    with _open_fitter(stage) as fitter:
        read = dict(fitter.call(Fitter.describe)[1].read)
        lines = _Counting(stage, opener, kept).merge_into(fitter)
        return (lines, fitter.call(Fitter.merged)), read | opener.inputs
