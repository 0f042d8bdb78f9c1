"""Fit each stateful stage of the sources' pipelines, on the input that it gets when running."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from prep_cli.build.aligned import check_line_counts, count_lines, spanning
from prep_cli.build.cached_source import CachedSource
from prep_cli.dataset.selection import Split
from prep_cli.executors.pool import Pool
from prep_cli.executors.process_pool import CALLS_IN_FLIGHT
from prep_cli.masking.mask import marked
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.sources.source import LocatedError, check_readable, is_stream, size_of
from prep_cli.stages.adapters import LineError
from prep_cli.stages.fitter import Fitter, Nature
from prep_cli.stages.loaded import StageResult
from prep_cli.stages.settings import PipelineConfig
from prep_cli.stages.stage import Stage
from prep_cli.system.atomic import AtomicFile
from prep_cli.system.paths import shortest
from prep_cli.system.threads import ordered_map
from preprocessors.contract import PHASES
from preprocessors.errors import PrepError, UsageError
from preprocessors.marked import MarkedBlock

_Call = Callable[..., Any]
"""Calls a function with arguments, in this process or another."""


@dataclass(frozen=True)
class Fitted:
    """What fitting did for one state file."""

    preprocessor: str
    state: str
    lines: int
    seconds: float
    description: str


class FitTask(NamedTuple):
    """One source's part in fitting one stage."""

    stage: Stage
    depth: int
    """How many stateful stages come before it."""
    source: CachedSource
    """With the stages before it as its pipeline."""


def fit(sources: Sequence[CachedSource], split: Split, *, keep_state: bool) -> Iterator[Fitted]:
    tasks: dict[str, list[FitTask]] = {}
    natures = _Natures()
    for source in sources:
        check_readable(source.source)
        own = list(_tasks(source, natures))
        if is_stream(source.source) and (len(own) > 1 or split.by_position or source.reference):
            what = "several stateful stages need" if len(own) > 1 else "these options need"
            raise UsageError(
                f"{source.source} can be read only once, and {what} several passes",
                "Save it to a file first.",
            )
        if source.reference:
            check_line_counts([source.reference, source])
        for state, task in own:
            tasks.setdefault(state, []).append(task)
    if not tasks:
        advice = "Name the whole pipeline, as in -p rules -p 'vocab state=vocab.json'."
        raise UsageError("there is nothing to fit: no preprocessor is stateful", advice)
    for own_tasks in tasks.values():
        with _home(own_tasks[0].stage) as call:
            call(Fitter.check_state, Fitter(own_tasks[0].stage), keep_state)
    for state in sorted(tasks, key=lambda state: max(each.depth for each in tasks[state])):
        yield _fit_one(state, tasks[state], split, keep_state)


class _Natures(dict[object, Nature]):
    """A plugin is asked once, however many sources it is for."""

    def of(self, stage: Stage) -> Nature:
        key = (stage.spec.text, stage.cwd) if stage.spec else id(stage.instance)
        if key not in self:
            with _home(stage) as call:
                self[key] = call(Fitter.nature, Fitter(stage))
        return self[key]


def _tasks(source: CachedSource, natures: _Natures) -> Iterator[tuple[str, FitTask]]:
    stages = source.settings.pipeline().stages
    kinds = list(map(natures.of, stages))
    order = sorted(range(len(stages)), key=lambda number: PHASES.index(kinds[number].kind))
    states = [kinds[number].state for number in order]
    for place, number in enumerate(order):
        if state := states[place]:
            if state in states[:place]:
                raise UsageError(
                    f"two stages have the state {shortest(state)}", "Give each its own."
                )
            is_extractor = kinds[number].kind == "extractor"
            before = _cut(source, [] if is_extractor else sorted(order[:place]), natures)
            depth = len(list(filter(None, states[:place])))
            yield state, FitTask(stages[number], depth, before)


def _cut(source: CachedSource, numbers: Sequence[int], natures: _Natures) -> CachedSource:
    """Return the source with only these stages, and its leader with only its extractors."""
    given = source.settings.preprocessors or ("rules",)
    whole = source.settings.over(PipelineConfig()).preprocessors
    settings = replace(source.settings, preprocessors=[given[n] for n in numbers], part_of=whole)
    if reference := source.reference:
        kinds = [natures.of(stage).kind for stage in reference.settings.pipeline().stages]
        reference = _cut(
            reference, [n for n, kind in enumerate(kinds) if kind == "extractor"], natures
        )
    return CachedSource(source.source, settings, source.observer, reference, source.executor)


def _fit_one(state: str, tasks: list[FitTask], split: Split, keep: bool) -> Fitted:
    began, stage, lines = time.perf_counter(), tasks[0].stage, 0
    fitter, first = Fitter(stage), tasks[0].source
    size = sum(size_of(task.source.source) or 0 for task in tasks)
    with ExitStack() as stack:
        # A state, such as a vocabulary, may hold the sources' words.
        models = [state, *(path for task in tasks for path in task.source.originals())]
        file = stack.enter_context(AtomicFile(state, as_private_as=models))
        home = stack.enter_context(_home(stage))
        anywhere, threads = stack.enter_context(_counters(fitter, stage, first, size))
        stack.enter_context(spanning([task.source for task in tasks]))

        def count(item: tuple[str, Sequence[int], MarkedBlock]) -> tuple[int, bytes]:
            source, numbers, block = item
            try:
                return len(numbers), anywhere(block).rows
            except LineError as error:
                line = numbers[error.index]
                raise LocatedError(source, line, error.message, error.advice) from error

        inputs = (item for task in tasks for item in _inputs(task, split))
        for counted, counts in stack.enter_context(closing(ordered_map(count, inputs, threads))):
            lines += counted
            home(Fitter.absorb, fitter, counts)
        if not lines:
            raise PrepError(
                f"there is no line to fit {stage.name} on", "Check the source and split."
            )
        content, description = home(Fitter.finish, fitter, keep)
        file.write(content)
        file.commit()
    return Fitted(stage.name, shortest(state), lines, time.perf_counter() - began, description)


def _inputs(task: FitTask, split: Split) -> Generator[tuple[str, Sequence[int], MarkedBlock]]:
    """Yield the source's name, some lines' numbers, and those lines as the stage gets them."""
    source = task.source
    total = count_lines(source) if split.by_position else 0
    followed = None
    if source.reference and split.by_hash:
        parts = source.reference.stream(lambda line, block: split.keeps(line, block, total))
        followed = np.concatenate([np.zeros(0, bool), *parts])

    def prepare(first_line: int, masked: MaskedBlock) -> tuple[str, Sequence[int], MarkedBlock]:
        block = marked(masked)
        if followed is None:
            rows = np.flatnonzero(split.keeps(first_line, masked, total))
        else:
            rows = np.flatnonzero(followed[first_line - 1 :][: len(block)])
        return source.source, (rows + first_line).tolist(), block.take(rows)

    cache = bool(source.settings.preprocessors)
    with closing(source.stream(prepare, cache=cache, slow=True)) as blocks:
        yield from (item for item in blocks if item[1])


@contextmanager
def _home(stage: Stage) -> Iterator[_Call]:
    """One process for all calls: this one, unless the stage is a plugin."""
    if stage.plugin is None:
        yield lambda function, *arguments: function(*arguments)
    else:
        with closing(Pool(stage.name)) as pool, pool.worker() as (worker, _):
            yield worker.call


@contextmanager
def _counters(
    fitter: Fitter, stage: Stage, source: CachedSource, size: int
) -> Iterator[tuple[Callable[[MarkedBlock], StageResult], int]]:
    """Count each block in any free process. Also gives how many threads keep them all busy."""
    with source.working() as executor:
        cores = executor.cores(source.settings.jobs)
        if stage.key is None:  # Such an object cannot be sent anywhere.
            yield fitter.count, 1
        elif stage.plugin is None:
            executor.expect(size, Fitter.__module__)
            yield (
                lambda block: executor.call(Fitter.count, fitter, block),
                cores * CALLS_IN_FLIGHT,
            )
        else:
            with closing(executor.host(stage, "cpu", cores, counting=True)) as host:
                host.start()
                yield host.process, cores
