"""What `Corpus` and `AlignedCorpus` share."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

from prep_cli.build.aligned import open_groups
from prep_cli.build.observer import Observer, Summary
from prep_cli.build.source_set import SourceSet
from prep_cli.cache.records import Record
from prep_cli.cache.side_file import SideFile
from prep_cli.system.urls import normalize
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from prep_cli.dataset.batch_options import BatchOptions
    from prep_cli.dataset.batches import Batches
    from prep_cli.dataset.fitting import Fitted
    from prep_cli.dataset.selection import SplitOptions

_log = logging.getLogger("prep")

Path = str | os.PathLike[str]
Form = Literal["text", "rows", "jsonl", "ids"]


class BaseCorpus:
    """What a corpus can do whether or not it has sides."""

    _names: list[str]
    """The files, folders and patterns that stand for its sources."""
    _options: dict[str, Any]
    """What every reading gets, beside its own keywords."""

    def _sources(self) -> SourceSet:
        """Return the sources as they are now, for one use."""
        raise NotImplementedError

    def fit(self, *, keep_state: bool = False, **split: "Unpack[SplitOptions]") -> "list[Fitted]":
        """Fit each stateful preprocessor on all the sources that name it, and write its state."""
        from prep_cli.dataset.fitting import fit
        from prep_cli.dataset.selection import Split, SplitOptions, refuse_others

        refuse_others(split, SplitOptions)
        with self._opened(on_cluster=True) as sources:
            return list(fit(sources, Split(**split), keep_state=keep_state))

    def batches(self, **options: "Unpack[BatchOptions]") -> "Batches":
        """Return batches of ids for a training loop: shuffled, and of similar length or packed."""
        from prep_cli.dataset.batches import Batches

        def open_all() -> list[list[SideFile]]:
            with self._opened() as sources:
                groups = [
                    [side.changed(needs_ids=True) for side in group] for group in sources.groups
                ]
                # A run that began before an upgrade of prep must resume on the same ids.
                with open_groups(groups, older_versions=True) as opened:
                    return opened

        return Batches(open_all, Logger().note, **{**self._options, **options})

    @contextmanager
    def _opened(self, *, on_cluster: bool = False) -> Iterator[SourceSet]:
        """Provide the sources. Shards share a scheduler, which keeps their stages loaded."""
        sources = self._sources()
        sources.check_read_alike()
        is_shared = (on_cluster and sources.names_cluster()) or len(sources.groups) > 1
        with sources.sharing_scheduler(on_cluster=on_cluster) if is_shared else nullcontext():
            yield sources

    def _run(
        self, force: bool, output: Path | None, output_dir: Path | None, to: Form | None
    ) -> list[Summary]:
        from prep_cli.output.files import check_writable, own_files, refuse_overwriting
        from prep_cli.output.folder import OutputFolder, run_and_save
        from prep_cli.output.records import RecordOutput

        if output and output_dir:
            raise UsageError("output excludes output_dir", "Keep one of them.")
        path, folder_path = (normalize(name) if name else None for name in (output, output_dir))
        selection = {"skip_mismatched": True} if self._options.get("skip_mismatched") else {}
        with self._opened(on_cluster=True) as sources:
            for cached in sources.sources:
                cached.require_file()
                cached.settings = replace(cached.settings, use_defaults=True, needs_ids=to == "ids")
            refuse_overwriting(path, own_files(sources.sources))
            sources.check_outside_folders(self._names, [path, folder_path])
            records, folder = RecordOutput(sources, path, to, selection, names=self._names), None
            check_writable(path)
            if folder_path:
                folder = OutputFolder(folder_path, sources, self._names, to, selection, {})
            for failure in [failure for _, failure, _ in run_and_save(sources, folder, force)]:
                if failure:
                    raise failure
            if path:
                with sources.giving_out(selection):
                    records.save(force=force)
            return [cached.summary for cached in sources.sources if cached.summary]

    def _read(
        self, how: Mapping[str, bool], options: Mapping[str, Any], split_fields: bool
    ) -> Iterator[tuple[Record, ...]]:
        """Return the records as tuples. Bad options are reported now, not at the first record."""
        from prep_cli.dataset.reading import Reading, ReadingOptions, read_records
        from prep_cli.dataset.selection import refuse_others
        from prep_cli.output.lines import to_pointers, to_records

        refuse_others(options.keys() - {"in_memory", "skip_mismatched"}, ReadingOptions)
        reading = Reading.of(**{**self._options, **options})

        def rows() -> Iterator[tuple[Record, ...]]:
            with self._opened() as sources:
                sources.apply_filters(**how)
                render = partial(
                    to_pointers, self._record_names(sources), split_fields=split_fields
                )
                chunks = read_records(sources.groups, reading, render, **how)
                with sources.giving_out({**self._options, **options}), closing(chunks):
                    for chunk in chunks:
                        yield from to_records(chunk)

        return rows()

    def _record_names(self, sources: SourceSet) -> list[str | None]:
        """Return each group's `Record.source`."""
        is_named = sources.aligned or self._names == [sources.sources[0].path]
        return [None if is_named else group[0].path for group in sources.groups]


class Logger(Observer):
    """The observer that sends notes to the logger `prep`."""

    def note(self, message: str) -> None:
        _log.warning("%s", message)

    def detail(self, message: str) -> None:
        _log.info("%s", message)
