"""A job's sources with what opens them. Each is opened once, and filters see them all.

A source, with any others that are aligned to it, is one task, on any free core. One that is large,
or whose stages have processes of their own, is built here instead, and its blocks are the tasks.
"""

from __future__ import annotations

import os
import shlex
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from prep_cli.building.configured import ConfiguredSource, Group
from prep_cli.building.messages import Observer, line_counts_differ, needs_text
from prep_cli.building.notes import suggest_kernel
from prep_cli.building.opened import Opened
from prep_cli.building.opening import check_source, open_if_fresh, open_source, stream_source
from prep_cli.building.runtime import SAME_FILES, Runtime
from prep_cli.cache.history import Receipt
from prep_cli.cache.locations import Location, Recorded
from prep_cli.cache.manifest import Alignment, Inputs
from prep_cli.cache.side_file import Render, Rendered, SideFile
from prep_cli.cache.writer import sweep
from prep_cli.sources.discovery import gone
from prep_cli.sources.source import copied
from prep_cli.stages.settings import Policy, Settings
from prep_cli.system.paths import exists, same_file
from prep_cli.system.process import ordered_map
from prep_cli.system.storage import StorageError, storage_of
from preprocessors.errors import NotCachedError, PrepError, UsageError

if TYPE_CHECKING:
    from prep_cli.filtering import Explainer, FilterResults


@dataclass(frozen=True)
class Opener:
    """Groups of sources that are read one after the other, under one policy, on one runtime."""

    groups: Sequence[Group]
    policy: Policy
    runtime: Runtime
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of a `Reading`: which of their records are wanted, and in what order."""
    opened: dict[ConfiguredSource, Opened] = field(default_factory=dict)
    """Those that have been opened, or streamed to their end. A `part` shares it."""
    receipt: Receipt | None = None
    """What to note for `restore`, while masked text is `giving_out`."""

    @classmethod
    def of(cls, groups: Sequence[Group], policy: Policy, observer: Observer) -> Opener:
        """Return one with a new runtime, and new settings, which equal sources share."""
        copies: dict[str, Settings] = {}

        def renewed(source: ConfiguredSource) -> ConfiguredSource:
            specs, reference = source.settings.preprocessors, source.reference
            settings = replace(source.settings, must_mask=policy.is_run)
            identities = [item if isinstance(item, str) else id(item) for item in specs or ()]
            key = repr({**vars(settings), "preprocessors": specs and identities})
            shared = copies.setdefault(key, settings)
            return ConfiguredSource(source.path, shared, reference and renewed(reference))

        groups = _with_peers([list(map(renewed, group)) for group in groups])
        return cls(groups, policy, Runtime.of([*chain(*groups)], policy, observer))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"runtime": None}  # A task has its own.

    @property
    def observer(self) -> Observer:
        return self.runtime.observer

    @property
    def sources(self) -> list[ConfiguredSource]:
        return [*chain(*self.groups)]

    @property
    def paths(self) -> list[list[str]]:
        return [[source.path for source in group] for group in self.groups]

    @property
    def aligned(self) -> bool:
        return len(self.groups[0]) > 1

    @property
    def inputs(self) -> Inputs:
        """What the records that have been read depend on."""
        opened = filter(None, map(self.opened.get, self.sources))
        return {path: digest for one in opened for path, digest in one.inputs.items()}

    def private_files(self, *, originals: bool) -> list[str]:
        return [
            path for source in self.sources for path in source.private_files(originals=originals)
        ]

    def part(self, *groups: Group) -> Opener:
        return replace(self, groups=groups)

    def open_each(self, groups: Sequence[Group]) -> Generator[tuple[Group, PrepError | None]]:
        """Open these of its groups, several at once, and yield each in order, with any error.

        The error of an only group is raised. Leaving early closes the executor.
        """
        in_a_row = 0
        with closing(_outcomes(groups, self.policy, self.runtime)) as outcomes:
            for outcome, group in zip(outcomes, groups, strict=True):
                in_a_row = in_a_row + 1 if isinstance(outcome, StorageError) else 0
                if not isinstance(outcome, PrepError):
                    self.opened.update(zip(group, outcome, strict=True))
                    yield group, None
                elif len(groups) == 1:
                    raise outcome
                elif in_a_row == _MAX_STORAGE_ERRORS_IN_A_ROW:
                    why = f"stopping, as {in_a_row} sources in a row have failed so"
                    raise StorageError(f"{outcome.message}; {why}", outcome.advice)
                else:
                    yield group, outcome

    def open_all(self) -> list[list[SideFile]]:
        """Return each group's side files, with their drops."""
        if closed := [group for group in self.groups if not all(map(self._saved, group))]:
            with closing(self.open_each(closed)) as outcomes:
                for failure in filter(None, (failure for _, failure in outcomes)):
                    raise failure
        opened = [self.opened[source] for source in self.sources]
        if any(one.manifest.filters and not one.drops for one in opened):
            self._find_drops()
        return [[self.opened[source].records() for source in group] for group in self.groups]

    def if_fresh(self, source: ConfiguredSource) -> Opened | None:
        """Open a source if that takes no build."""
        if source not in self.opened:
            found = open_if_fresh(source, self.policy, self.observer)
            if isinstance(found, Opened):
                self.opened[source] = found.closed() if len(self.groups) > 1 else found
        return self.opened.get(source)

    def blocks(self, source: ConfiguredSource, render: Render[Rendered]) -> Generator[Rendered]:
        """Yield a source's blocks from its side file, or else as they are built."""
        saved, known = self._saved(source), None
        try:
            known = saved and saved.reopened()
        except PrepError:  # Another prep has replaced it. Only a named pipeline is opened anew.
            if not source.settings.names_pipeline:
                raise
        opened = yield from stream_source(
            source, self.policy, self.runtime, render, known, self.receipt
        )
        self.opened[source] = opened if saved and saved.side_file else opened.closed()

    def is_filtered_together(self) -> bool:
        """Tell whether no record can be read until all the sources have been built."""
        return any(s.is_filtered_with_others(cache=self.policy.cache) for s in self.sources)

    def apply_filters(self) -> None:
        """Open all the sources now if that is needed to tell which records any one keeps."""
        if self.is_filtered_together():
            self.open_all()

    def explainer(self) -> Explainer:
        """Return the reasons for the drops."""
        from prep_cli.filtering import Explainer

        self.open_all()
        return Explainer([self.opened[first].sides for first, *_ in self.groups])

    @contextmanager
    def giving_out(self) -> Iterator[Opener]:
        """Provide itself, and keep receipts for `restore` of the text that is read to its end."""
        receipt = Receipt.now(self.reading)
        yield replace(self, receipt=receipt)
        for source in self.sources:
            if (opened := self._saved(source)) and not source.file.is_stream:
                source.receipts.add(receipt, opened.manifest)

    def _saved(self, source: ConfiguredSource) -> Opened | None:
        return opened if (opened := self.opened.get(source)) and opened.is_saved else None

    def _find_drops(self) -> None:
        from prep_cli.filtering import find_drops

        files = {source: self.opened[source].records() for source in self.sources}
        named = [[(source.path, files[source]) for source in group] for group in self.groups]
        if not self.aligned:
            named = [self._with_other_sides(source, files[source]) for (source,) in self.groups]
        known = {}
        if self.runtime.shares_storage and (workers := self.runtime.workers):
            results = ordered_map(self._filter_results_on_worker, self.sources, 4 * workers)
            known = dict(zip(files.values(), results, strict=True))
        found = find_drops([[file for _, file in sides] for sides in named], known)
        for group, drops, sides in zip(self.groups, found, named, strict=True):
            sides = [(path, file.with_drops(drops)) for path, file in sides]
            for source in group:
                opened = self.opened[source].with_summary(dropped=drops.counts)
                self.opened[source] = replace(
                    opened, side_file=files[source], drops=drops, sides=sides
                )

    def _filter_results_on_worker(self, source: ConfiguredSource) -> FilterResults:
        return self.runtime.call(partial(_filter_results, self.opened[source]), [source])

    def _with_other_sides(
        self, source: ConfiguredSource, ours: SideFile
    ) -> list[tuple[str, SideFile]]:
        """Add the other sides of a source that was filtered as one, so that their lines match."""
        if not (paths := Recorded(Location(ours.path, ours.format), ours.manifest.header).sides):
            return [(source.path, ours)]
        if len(self.groups) > 1:
            message = f"{source.path} was filtered as a side of a parallel corpus"
            raise UsageError(message, "Add --aligned, or read each side on its own.")
        settings = Settings(cache_dir=source.settings.cache_dir)
        policy, runtime = Policy(cached=True, as_is=self.policy.as_is), self.runtime
        sides = [
            (source.path, ours)
            if same_file(path, source.path)
            else (path, open_source(ConfiguredSource(path, settings), policy, runtime).records())
            for path in paths
        ]
        first, *later = (side_file.manifest for _, side_file in sides)
        is_among = any(side_file is ours for _, side_file in sides)
        if not is_among or any(manifest.alignment != Alignment.to(first) for manifest in later):
            advice = f"Run them together again: prep run {shlex.join(paths)} --aligned -p ..."
            raise NotCachedError(f"{source.path}: its other sides have been run without it", advice)
        return sides


def _with_peers(groups: Sequence[Group]) -> Sequence[Group]:
    """Tell each new shard what the others record, also those that were renamed or removed."""
    sources = [*chain(*groups)]
    folders = dict.fromkeys(filter(None, (source.settings.found_in for source in sources)))
    if len(sources) == 1 and not folders:
        return groups
    new = {s for s in sources if not any(exists(at.path) for at in s.all_locations)}
    if not new:
        return groups
    lost = (ConfiguredSource(path, Settings()) for name in folders for path in gone(name))
    old = (Recorded.first_of(s.all_locations) for s in (*sources, *lost) if s not in new)
    found = [recorded.for_peer() for recorded in old if recorded]
    peers = [*{(r.header.config, r.header.store): r for r in found if not r.is_default}.values()]
    return [[replace(s, peers=peers) if s in new else s for s in group] for group in groups]


def _filter_results(opened: Opened, _: Runtime) -> FilterResults:
    from prep_cli.filtering import FilterResults

    return FilterResults.of(opened.records()).in_memory()


Outcome = list[Opened] | PrepError
"""A group's sources, opened, or why they could not be."""

_MAX_BUILDS = 16
"""Concurrent builds in this process. Each holds some open files, and all share the GIL."""

_SMALL_SOURCE_BYTES = 8 << 20
"""Up to this size, a source may be one task, which shows no progress until it is done."""

_SECONDS_TO_UNWIND = 3
_MAX_STORAGE_ERRORS_IN_A_ROW = 5


def spanning(sources: Group, observer: Observer) -> AbstractContextManager[None]:
    """Show one progress bar for them all."""
    if len(sources) <= 1:
        return nullcontext()
    return observer.spanning(len(sources), _size(sources))


def _size(sources: Group) -> int:
    return sum(source.file.size or 0 for source in sources)


def check_line_counts(sources: Group, names: Sequence[str]) -> None:
    """Raise if the sources' lengths differ: before hours of work on the first, not after them."""
    counts = dict(zip(names, map(count_lines, sources), strict=True))
    if len(set(counts.values())) > 1:
        raise line_counts_differ(counts)


def count_lines(source: ConfiguredSource) -> int:
    source.file.check_readable()
    if side_file := check_source(source, Policy(check_blocks=False)).side_file:
        return side_file.manifest.lines
    return sum(block.line_count for block in source.file.reader())


def _outcomes(groups: Sequence[Group], policy: Policy, runtime: Runtime) -> Generator[Outcome]:
    """Check the groups, and start an executor only at the first that needs a build."""
    if len(groups) == 1 and not runtime.is_for_workers(groups[0]):
        with spanning(groups[0], runtime.observer):
            opened = _open_group(groups[0], policy, runtime)
        yield opened
        return
    sources, check = [*chain(*groups)], partial(_check_group, policy, runtime.observer)
    # Threads help only where a check waits for a network, or hashes a large file.
    is_slow = any(s.is_remote or (s.file.size or 0) > _SMALL_SOURCE_BYTES for s in sources)
    checked = ordered_map(check, groups, _MAX_BUILDS) if is_slow else map(check, groups)
    with spanning(sources, runtime.observer):
        for number, outcome in enumerate(checked):
            if outcome is None:
                # From here on, only the builder's own thread may touch `checked`.
                rest = zip(groups[number:], chain([None], checked), strict=True)
                yield from _Builder(groups, policy, runtime).build(rest)
                return
            yield outcome


def _check_group(policy: Policy, observer: Observer, group: Group) -> Outcome | None:
    """Return a group's outcome, or None if it needs a build."""
    if policy.force or not policy.cache or any(source.file.is_stream for source in group):
        return None
    try:
        found = [open_if_fresh(source, policy, observer) for source in group]
    except PrepError as error:
        return error
    opened = [one.closed() for one in found if isinstance(one, Opened)]
    if len(opened) < len(group):
        return None
    observer.advance(_size(group))
    return opened


def _open_group(group: Group, policy: Policy, runtime: Runtime) -> list[Opened]:
    """Open each side in turn, with a temporary side file where none may be kept."""
    names, opened = [source.path for source in group], list[Opened]()
    is_kept = policy.cached or (policy.cache and not any(s.file.is_stream for s in group))
    with ExitStack() as stack:
        group = group if is_kept else _in_temporary_folder(group, stack)
        if len(group) > 1 and not policy.cached:
            check_line_counts(group, names)
        for source in group:
            reference = opened[0].side_file if opened else None
            opened.append(open_source(source, policy, runtime, reference))
    is_aligned = (one.manifest.alignment == Alignment.to(opened[0].manifest) for one in opened[1:])
    if not (policy.as_is or all(is_aligned)):
        raise PrepError(f"{names[0]}: changed while it was being aligned", "Try again.")
    if not is_kept:  # A temporary side file stays readable while it is open.
        pairs = zip(opened, names, strict=True)
        return [one.with_summary(source=name, side_file=None) for one, name in pairs]
    return opened


def _in_temporary_folder(group: Group, stack: ExitStack) -> Group:
    """Return the same sources with their side files there, and a copy of each pipe."""
    import tempfile

    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="prep-"))
    moved: list[ConfiguredSource] = []
    for number, source in enumerate(group, 1):
        path = source.path
        if source.file.is_stream:
            if (store := source.settings.store or "text") != "text":
                what = f"{source.file.name} must be copied to be read more than once"
                raise needs_text(what, store)
            path = stack.enter_context(copied(path))
        side_file = os.path.join(folder, f"{number}.msgpack")
        # The copy of a pipe will be gone when its values are wanted.
        store = "text" if source.file.is_stream else source.store()
        settings = replace(source.settings, side_file=side_file, store=store)
        first, peers = moved[0] if moved else None, source.precedents
        moved.append(ConfiguredSource(path, settings, first, is_temporary=True, peers=peers))
    return moved


class _Builder:
    """The builder of several groups at once. It bounds their blocks in flight, for memory."""

    def __init__(self, groups: Sequence[Group], policy: Policy, runtime: Runtime) -> None:
        from prep_cli.executors.pool import CALLS_IN_FLIGHT

        self._policy, self._runtime, executor = policy, runtime, runtime.executor
        self._total_size = sum(map(_size, groups))
        self._has_one_per_core = not executor.is_cluster and len(groups) >= executor.cores
        self._to_fill_cores = executor.cores * CALLS_IN_FLIGHT
        # With room for twice that, a second large source fills in as the first one ends.
        self._free = self._limit = 2 * self._to_fill_cores
        self._changed = threading.Condition()

    def build(self, checked: Iterable[tuple[Group, Outcome | None]]) -> Generator[Outcome]:
        def attempt(pair: tuple[Group, Outcome | None]) -> Outcome:
            try:
                return pair[1] or self._open(pair[0])
            except PrepError as error:
                return error

        with closing(ordered_map(attempt, checked, self._limit)) as done:
            try:
                yield from done
            except BaseException:
                self._runtime.executor.close()
                with self._changed:  # Each build removes its temporary file and its lock.
                    self._changed.wait_for(lambda: self._free == self._limit, _SECONDS_TO_UNWIND)
                raise

    def _open(self, group: Group) -> list[Opened]:
        runtime, first = self._runtime, group[0]
        size = _size(group)
        if runtime.is_for_workers(group) or self._is_small(first, size):
            runtime.executor.expect(_SMALL_SOURCE_BYTES, __name__)
            with self._taking(1):
                opened = self._as_task(group)
            runtime.observer.begin(first.path, size)
            suggest_kernel(runtime.observer, first.settings.pipeline, self._total_size)
            runtime.observer.advance(size)
            return opened
        blocks = max(min(self._to_fill_cores, 1 + (size >> 20)), self._limit // _MAX_BUILDS)
        # Two that are aligned to one source would both want its lock.
        with self._taking(self._limit if first.reference else blocks):
            if runtime.executor.closed:
                raise PrepError("the work has been stopped")
            opened = _open_group(group, self._policy, runtime)
        return [one.closed() if one.summary.side_file else one for one in opened]

    def _is_small(self, source: ConfiguredSource, size: int) -> bool:
        """Tell whether a source is best one task: most of its work would hold the GIL here."""
        settings, policy = source.settings, self._policy
        # Threads wait for a network as well as processes do.
        is_plain = not (source.reference or source.file.is_stream or source.is_remote)
        return (
            (self._has_one_per_core and size <= _SMALL_SOURCE_BYTES)
            and (is_plain and policy.cache and not policy.cached)
            and all(stage.can_inline(settings.device) for stage in settings.pipeline.stages)
        )

    def _as_task(self, group: Group) -> list[Opened]:
        from prep_cli.executors.pool import WorkerDiedError

        try:
            opened = self._runtime.call(partial(_task, group, self._policy), group)
        except WorkerDiedError as error:
            for location in group[0].locations:
                sweep(location)
            raise PrepError(f"{group[0].path}: {error.message}", error.advice) from None
        if not self._runtime.shares_storage:
            return opened
        return [self._seen_here(*pair) for pair in zip(group, opened, strict=True)]

    def _seen_here(self, source: ConfiguredSource, theirs: Opened) -> Opened:
        """Return what a worker has built, which must be fresh by this machine's own files."""
        storage_of(path := theirs.summary.side_file or "").refresh(path)
        ours = open_if_fresh(source, replace(self._policy, force=False), self._runtime.observer)
        if isinstance(ours, Opened):
            summary = replace(theirs.summary, workers=self._runtime.workers)
            return replace(ours.closed(), summary=summary)
        problem = f"there is no {path}" if ours.state == "missing" else "; ".join(ours.reasons)
        raise PrepError(f"{source.path}: a worker sees other files. Here, {problem}", SAME_FILES)

    @contextmanager
    def _taking(self, blocks: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._free >= blocks)
            self._free -= blocks
        try:
            yield
        finally:
            with self._changed:
                self._free += blocks
                self._changed.notify_all()


def _task(group: Group, policy: Policy, runtime: Runtime) -> list[Opened]:
    opened = _open_group(group, policy, runtime)
    for one in opened:
        one.records().mark_verified()
    return [one.closed() for one in opened]
