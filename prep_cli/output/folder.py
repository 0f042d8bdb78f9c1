"""`--output-dir`: an output for each source, with the source's relative name."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.source_set import SourceSet
from prep_cli.output.files import own_files
from prep_cli.output.records import RecordOutput
from prep_cli.sources.compression import split_compression
from prep_cli.sources.discovery import root_of, stands_for_many
from prep_cli.sources.table import table_format
from prep_cli.system.atomic import writing
from prep_cli.system.paths import files_in, is_inside, relative
from prep_cli.system.urls import is_url, require_bucket
from preprocessors.errors import PrepError, UsageError

_SUFFIXES = {"text": ".txt", "jsonl": ".jsonl", "ids": ".ids"}

_MAX_WRITERS = 8
"""Compressing releases the GIL, and the rest of writing does not."""

_WRITERS_ON_A_CLUSTER = 256
"""They only wait for workers, whose number is not known until one is needed."""

Outcome = tuple[CachedSource, PrepError | None, list[bool]]
"""A source, its error if it failed, and whether each of its outputs was written."""


class OutputFolder:
    """The outputs of a set of sources, below one folder."""

    def __init__(
        self,
        folder: str,
        sources: SourceSet,
        names: Sequence[str],
        to: str | None,
        reading: Mapping[str, Any],
        how: Mapping[str, bool],
    ) -> None:
        """Name the outputs. `names` are the files, folders and patterns that gave the sources."""
        self.folder = folder
        self._many = list(filter(stands_for_many, names))
        self._roots = [os.path.abspath(root_of(name)) for name in self._many]
        if files := [os.path.abspath(name) for name in names if name not in self._many]:
            self._roots.append(os.path.commonpath(list(map(os.path.dirname, files))))
        self.outputs: dict[str, list[RecordOutput]] = {}
        """By the path of their source, or of the first of aligned sources."""
        for group in sources.groups:
            whole = RecordOutput(SourceSet(group, sources.aligned), None, to, reading, how, side=0)
            self.outputs[group[0].path] = list(self._named(whole))
        self._check(sources)

    def paths(self, source: str) -> list[str]:
        return [output.path for output in self.outputs.get(source, []) if output.path]

    def save(self, source: str, *, force: bool) -> list[bool]:
        """Bring a source's outputs up to date, and tell of each whether it was written."""
        for parent in () if is_url(self.folder) else map(os.path.dirname, self.paths(source)):
            with writing(parent):
                os.makedirs(parent, exist_ok=True)
        if not (outputs := self.outputs.get(source)):
            return []
        with outputs[0].sources.giving_out(outputs[0].reading):
            return [output.save(force=force) for output in outputs]

    def strays(self) -> list[str]:
        """Return the other files in the folder, if it is to mirror a folder or a pattern."""
        ours = {os.path.normpath(path) for source in self.outputs for path in self.paths(source)}
        found = files_in(self.folder) if self._many else []
        return [path for path in found if os.path.normpath(path) not in ours]

    def _named(self, whole: RecordOutput) -> Iterator[RecordOutput]:
        """Yield the outputs of one source or parallel corpus."""
        table, members = whole.table, whole.sources.sources
        if table and table.aligned and whole.to != "rows":
            for side, field in enumerate(table.fields):
                part = "." + field.replace("/", "_").replace(os.sep, "_")
                yield replace(whole, path=self._path(members[0].path, whole, part), side=side)
        else:
            for side, cached in enumerate(members):
                yield replace(whole, path=self._path(cached.path, whole), side=side)

    def _path(self, source: str, output: RecordOutput, part: str = "") -> str:
        absolute = os.path.abspath(source)
        root = next((root for root in self._roots if is_inside(absolute, root)), None)
        name, compression = split_compression(relative(absolute, root or os.path.dirname(absolute)))
        if output.to != ("rows" if output.table else "text"):
            has_suffix = table_format(name) or name.lower().endswith(".txt")
            stem = os.path.splitext(name)[0] if has_suffix else name
            name = stem + part + _SUFFIXES[output.to or ""]
        return os.path.join(self.folder, name + compression)

    def _check(self, sources: SourceSet) -> None:
        for cached in sources.sources:
            if cached.source.is_stream:
                raise UsageError(f"{cached.path} has no name for --output-dir", "Use -o.")
        require_bucket(self.folder)
        if os.path.lexists(self.folder) and not os.path.isdir(self.folder):
            raise UsageError(f"{self.folder}: is not a folder", "Name a folder, or use -o.")
        taken = {os.path.realpath(path): path for path in own_files(sources.sources)}
        for source in self.outputs:
            for path in self.paths(source):
                if other := taken.get(real := os.path.realpath(path)):
                    message = f"{path}: writing it for {source} would destroy {other}"
                    raise UsageError(message, "Name another folder, or the sources' parent.")
                taken[real] = f"the output of {source}"


def run_and_save(
    sources: SourceSet, folder: OutputFolder | None, force: bool
) -> Generator[Outcome]:
    """Do as `SourceSet.run`, and write each source's outputs while the next ones are built."""

    def save(done: tuple[CachedSource, PrepError | None]) -> Outcome:
        cached, failure = done
        try:
            return (
                cached,
                failure,
                folder.save(cached.path, force=force) if folder and not failure else [],
            )
        except PrepError as error:
            if len(sources.groups) == 1:
                raise
            return cached, error, []

    writers = min(sources.sources[0].settings.cores, len(sources.groups), _MAX_WRITERS)
    if sources.sources[0].is_on_shared_storage:
        writers = max(_WRITERS_ON_A_CLUSTER, 2 * (sources.sources[0].settings.jobs or 0))
    with closing(sources.run(force=force)) as running:
        runs: Iterable[tuple[CachedSource, PrepError | None]] = running
        if sources.is_filtered_together():
            runs = list(running)
            if any(failure for _, failure in runs):  # What the others keep depends on that one.
                folder = None
                for cached in sources.sources:
                    cached.summary = cached.summary and replace(cached.summary, dropped=None)
            else:
                sources.apply_filters()
        if not folder or writers == 1:
            yield from map(save, runs)
            return
        from concurrent.futures import Future, ThreadPoolExecutor

        with ThreadPoolExecutor(writers) as pool:
            pending: deque[Future[Outcome]] = deque()
            for done in runs:
                pending.append(pool.submit(save, done))
                while pending and (pending[0].done() or len(pending) > writers):
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
