"""The sources of one command or call: from names, folders and patterns to one shared scheduler."""

import os
import shlex
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.observer import Observer
from prep_cli.cache.history import Receipt
from prep_cli.cache.recorded import is_filtered_with_others
from prep_cli.sources.delta import refuse_deleted_rows
from prep_cli.sources.discovery import expand, gone, stands_for_many
from prep_cli.sources.files import STDIN, is_stream
from prep_cli.sources.table import table_format
from prep_cli.stages.config_file import ConfigFile
from prep_cli.system import urls
from prep_cli.system.limits import allow_open_files
from prep_cli.system.paths import (
    counts_in_folder,
    exists,
    is_folder,
    is_inside,
    real,
    relative,
    same_file,
    shortest,
    source_of,
)
from preprocessors.errors import PrepError, UsageError, require_extra

if TYPE_CHECKING:
    from prep_cli.filtering.reasons import Explainer


@dataclass(frozen=True)
class SourceSet:
    """Sources that are worked on together: shards that follow each other, or `aligned` sides.

    A table whose fields are aligned is one source, and so may be a shard.
    """

    sources: list[CachedSource]
    aligned: bool

    @classmethod
    def of(
        cls,
        paths: Sequence[str],
        config_file: ConfigFile,
        given: Mapping[str, Any],
        observer: Observer,
        *,
        aligned: bool,
    ) -> "SourceSet":
        """Return these sources, each with the settings `given` or else the configured ones."""
        paths = _without_side_files(paths, given.get("side_file"), observer)
        if "side_file" in given and len(paths) > 1:
            raise UsageError("--side-file takes one source", "Call prep once for each.")
        if aligned and len(config_file.settings_for(paths[0], given).fields or ()) > 1:
            given, aligned = {**given, "aligned_fields": True}, False
        if aligned and len(paths) < 2:
            advice = "Name the translations too, or a --field for each side of a table."
            raise UsageError("--aligned needs two sources or more", advice)
        if aligned:
            given = {**given, "sides": tuple(paths)}
        cache_dir = config_file.settings_for(paths[0], given).cache_dir
        if cache_dir and urls.is_url(cache_dir) and len(paths) > 1:
            urls.list_files(cache_dir)  # This spares several requests for each source.
        references = [None, *[paths[0] if aligned else None] * (len(paths) - 1)]
        sources = [
            CachedSource.configured(path, config_file, given, observer, reference)
            for path, reference in zip(paths, references, strict=True)
        ]
        _inherit_store(sources)
        return cls(sources, aligned)

    @property
    def groups(self) -> list[list[CachedSource]]:
        """The groups that are read one after the other. A group's sources are read side by side."""
        return [self.sources] if self.aligned else [[cached] for cached in self.sources]

    @property
    def names(self) -> list[list[str]]:
        return [[cached.path for cached in group] for group in self.groups]

    def check_read_alike(self) -> None:
        """Raise if only some tables have their fields recorded, as after a shard was added."""
        if self.aligned or len(self.sources) == 1 or any(c.settings.fields for c in self.sources):
            return
        tables = {c.path: c.config().table for c in self.sources if table_format(c.path)}
        table = next(filter(None, tables.values()), None)
        if table and (lacking := [path for path in tables if not tables[path]]):
            raise UsageError(
                f"{lacking[0]} has not been run as a table, as the other sources have",
                f"Run them all with {shlex.join(table.flags())}, and their pipeline.",
            )

    def check_skipping(self, selection: Mapping[str, Any]) -> None:
        if selection.get("skip_mismatched") and not self.aligned:
            table = self.sources[0].config().table
            if not (table and table.aligned):
                advice = "Name the translations, and add it."
                raise UsageError("--skip-mismatched needs --aligned", advice)

    def names_cluster(self) -> bool:
        """Tell whether the settings name a cluster. Raise if they do not suit one."""
        settings = self.sources[0].settings
        if settings.scheduler is None:
            if settings.shared_storage:
                raise UsageError(
                    "--shared-storage needs --scheduler", "Give the cluster's address."
                )
            return False
        given = (item for cached in self.sources for item in cached.settings.preprocessors or ())
        if not all(isinstance(item, str) for item in given):
            advice = "Name its class by a spec, as in 'file.py:Object'."
            raise UsageError("a cluster cannot run a preprocessor that is an object", advice)
        return True

    @contextmanager
    def sharing_scheduler(self, *, on_cluster: bool = False) -> Iterator[None]:
        """Run all the sources on one scheduler in this context.

        With `on_cluster`, that is the cluster's if the settings name one.
        """
        from prep_cli.executors.executor import Executor
        from prep_cli.executors.local import LocalExecutor
        from prep_cli.executors.scheduler import Scheduler

        first = self.sources[0]
        allow_open_files(len(self.sources))
        executor: Executor = LocalExecutor(max(cached.settings.cores for cached in self.sources))
        if on_cluster and self.names_cluster():
            require_extra("dask", "distributed")
            first.observer.prepare()
            from prep_cli.executors.dask.executor import DaskExecutor

            executor = DaskExecutor(first.settings, first.observer.note)
        members = [*self.sources, *filter(None, (cached.reference for cached in self.sources))]
        with Scheduler(executor, first.observer.note, shared=True) as scheduler:
            for cached in members:
                cached.scheduler = scheduler
            try:
                yield
            finally:
                for cached in members:
                    cached.scheduler = None

    def run(self, *, force: bool) -> Generator[tuple[CachedSource, PrepError | None]]:
        """Yield each source once it is up to date, or with its error. A pipe is not read.

        Errors are yielded for shards that share a scheduler, and otherwise raised.
        """
        if self.sources[0].is_on_shared_storage and len(self.groups) == 1:
            from prep_cli.build.shared_storage import run_on_worker

            for cached in self.sources:
                run_on_worker(cached, force=force)
            yield from ((cached, None) for cached in self.sources)
        elif self.aligned:
            from prep_cli.build.aligned import run_aligned

            run_aligned(self.sources, force=force)
            yield from ((cached, None) for cached in self.sources)
        elif len(self.sources) > 1 and (scheduler := self.sources[0].scheduler):
            from prep_cli.build.multi_source import run_sources

            yield from run_sources(self.sources, scheduler, force=force)
        else:
            for cached in self.sources:
                if not cached.source.is_stream:
                    cached.run(force=force)
                yield cached, None

    def is_filtered_together(self, *, cache: bool = True) -> bool:
        """Tell whether no record can be read until all the sources have been built."""
        return any(
            is_filtered_with_others(cached.settings, cached.locations if cache else [])
            for cached in self.sources
        )

    def apply_filters(self, *, always: bool = False, **how: bool) -> None:
        """Open all the side files and mark their drops, if `is_filtered_together` or `always`.

        From then on, the sources serve those files. `how` is as for `open_side_files`.
        """
        if self.sources[0].filtered or not (
            always or self.is_filtered_together(cache=how.get("cache", True))
        ):
            return
        from prep_cli.build.aligned import filter_together, open_side_files

        with ExitStack() as stack:  # A temporary side file stays readable while it is open.
            opened = [stack.enter_context(open_side_files(group, **how)) for group in self.groups]
            named = filter_together(self.groups, opened)
        for group, side_files, sides in zip(self.groups, opened, named, strict=True):
            for cached, side_file in zip(group, side_files, strict=True):
                cached.filtered, cached.filtered_sides = side_file, sides
                if cached.summary:
                    cached.summary = replace(cached.summary, dropped=cached.dropped())

    @contextmanager
    def giving_out(self, options: Mapping[str, Any]) -> Iterator[None]:
        """Keep receipts for `restore` of the text that is read here, with a `Reading`'s keywords.

        A look at the first lines of a side file leaves none.
        """
        receipt, is_whole = Receipt.now(options), False
        try:
            yield
            is_whole = True
        finally:
            for cached in () if sys.is_finalizing() else self.sources:
                if cached.is_stale and not cached.source.is_stream:
                    cached.receipts.add(receipt, None)
                elif is_whole and (manifest := cached.current_manifest()):
                    cached.receipts.add(receipt, manifest)

    def explainer(self) -> "Explainer":
        """Return the reasons for the drops, after `apply_filters`."""
        from prep_cli.filtering.reasons import Explainer

        return Explainer([group[0].filtered_sides for group in self.groups])

    def check_outside_folders(self, names: Sequence[str], outputs: Sequence[str | None]) -> None:
        """Raise if an output or a pipeline's file lies in a folder or pattern among `names`."""
        if not (many := list(filter(stands_for_many, names))):
            return
        files = {path for path in outputs if path and not is_stream(path)} | {
            *self._pipeline_files()
        }
        folders = [real(name) for name in many if is_folder(name)]
        found = [real(c.path) for c in self.sources if files and c.path not in names]
        for path in sorted(map(real, files)):
            is_found = any(is_inside(source, path) for source in found)
            if is_found or any(_would_be_found(path, folder) for folder in folders):
                raise UsageError(
                    f"{shortest(path)} is inside a source folder and would be read as input",
                    "Keep it elsewhere, or name the sources by a pattern that leaves it out.",
                )

    def _pipeline_files(self) -> Iterator[str]:
        """Yield the key, and the files that the stages are known to use before they are loaded."""
        yield from filter(None, {cached.settings.key_file for cached in self.sources})
        named = [cached.settings for cached in self.sources if cached.settings.preprocessors]
        for settings in {(*(s.preprocessors or ()), s.cwd): s for s in named}.values():
            for stage in settings.pipeline().stages:
                yield from stage.declared_files()
                if stage.plugin and stage.spec:
                    yield from filter(None, [stage.plugin.file])
                    for option, value in stage.spec.options.items():
                        path = os.path.join(stage.cwd, value)
                        if option == "state" or os.path.isfile(path):
                            yield path


def find_sources(
    names: Sequence[str], config_file: ConfigFile, given: Mapping[str, Any], observer: Observer
) -> list[str]:
    """Return the files that these names, folders and patterns stand for, or the configured ones."""
    # A source that has left its folder still has its unmasked text in its side file.
    if lost := [path for name in names or config_file.names() for path in gone(name)]:
        more = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
        observer.note(
            f"{lost[0]}{more}: gone, so left out; `prep clean` removes what is still cached"
        )
    paths = [path for name in names for path in expand(name)] or config_file.sources()
    for path in paths:
        if path != STDIN and os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK):
            raise PrepError(f"{path}: the folder holds no source", "Check its name.")
    refuse_deleted_rows(paths)

    def is_other_file(path: str) -> bool:
        if path in names or os.path.isdir(path) or table_format(path):
            return False
        settings = config_file.settings_for(path, given)
        return bool(settings.fields and not settings.source_format)

    others = dict.fromkeys(
        filter(is_other_file, paths) if given.get("fields") or config_file.path else ()
    )
    if not others or len(others) == len(paths):
        return paths
    more = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
    observer.note_once(f"{next(iter(others))}{more}: skipped, as not a table by name; see --from")
    return [path for path in paths if path not in others]


def _inherit_store(sources: Sequence[CachedSource]) -> None:
    """Let a new shard keep no text, if those that have been run keep none."""
    is_new = [not any(exists(found.path) for found in c.locations) for c in sources]
    old = (cached for cached, new in zip(sources, is_new, strict=True) if not new)
    if any(is_new) and any(cached.store() == "spans" for cached in old):
        for cached in compress(sources, is_new):
            cached.settings = replace(cached.settings, store=cached.settings.store or "spans")


def _without_side_files(
    paths: Sequence[str], side_file: str | None, observer: Observer
) -> list[str]:
    sources, skipped = list[str](), list[str]()
    for path in paths:
        is_named = side_file and len(paths) > 1 and same_file(path, side_file)
        (skipped if is_named or source_of(path) is not None else sources).append(path)
    if len(skipped) > 1:
        observer.note(
            f"{skipped[0]} and {len(skipped) - 1:,} more: skipped, as they are side files"
        )
    elif skipped:
        observer.note(f"{skipped[0]}: skipped, as it is a side file")
    if not sources:
        advice = f"Name the source itself: {source_of(paths[0]) or 'the text file'}"
        raise UsageError("there is no source, only side files", advice)
    return sources


def _would_be_found(path: str, folder: str) -> bool:
    steps = relative(path, folder).split(os.sep)
    return is_inside(path, folder) and all(map(counts_in_folder, steps))
