"""`Corpus` and `AlignedCorpus`: sources as a sequence of records. Each call makes a `Job`."""

import copy
import logging
import os
import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from prep_cli.api.record_cache import Part, RecordCache, object_stages
from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.messages import Observer, Summary
from prep_cli.cache.records import Record
from prep_cli.job.job import Job, RunReport
from prep_cli.job.outputs import Outputs
from prep_cli.job.sources import SourceSet, configure_sources, find_sources
from prep_cli.sources.discovery import stands_for_many
from prep_cli.sources.source import STDIN, checked_fields
from prep_cli.stages.config_file import ConfigFile
from prep_cli.stages.settings import Policy, as_preprocessors
from prep_cli.system import storage
from prep_cli.system.paths import absolute
from prep_cli.system.storage import normalize
from preprocessors.contract import Encoder
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from prep_cli.dataset.batch_state import BatchOptions
    from prep_cli.dataset.batches import Batches
    from prep_cli.dataset.reading import ReadingOptions
    from prep_cli.dataset.selection import SplitOptions
    from prep_cli.training.fitting import Fitted


_log = logging.getLogger("prep")

Path = str | os.PathLike[str]
Form = Literal["text", "rows", "jsonl", "ids"]


class BaseCorpus:
    """What a corpus can do whether or not it has sides."""

    _logger: Observer
    _options: dict[str, Any]
    """What every reading gets, beside its own keywords."""

    def _sources(self) -> SourceSet:
        """Return the sources as they are now, for one use."""
        raise NotImplementedError

    def fit(self, *, keep_state: bool = False, **split: "Unpack[SplitOptions]") -> "list[Fitted]":
        """Fit each stateful preprocessor on all the sources that name it, and write its state."""
        from prep_cli.dataset.selection import Split, SplitOptions, refuse_others
        from prep_cli.training.fitting import fit

        refuse_others(split, SplitOptions)
        with self._job(Policy(on_cluster=True), reading=split) as job:
            return list(fit(job.opener, Split(**job.reading), keep_state=keep_state))

    def batches(self, **options: "Unpack[BatchOptions]") -> "Batches":
        """Return batches of ids for a training loop: shuffled, and of similar length or packed."""
        from prep_cli.dataset.batches import Batches

        # A run that began before an upgrade of prep must resume on the same ids.
        policy = Policy(needs_ids=True, older_versions=True)
        with self._job(policy, reading={**self._options, **options}) as job:
            return Batches(job.opener.open_all, self._logger.warn, **job.reading)

    def export(self, output: Path, **options: Any) -> bool:
        """Do as `prep export`, with its options as keywords. Return False if it was up to date."""
        from prep_cli.dataset.selection import SelectionOptions, refuse_others, take_options
        from prep_cli.job.export import Export

        wanted = Export(normalize(output), **take_options(Export, options))
        refuse_others(options.keys() - {"shuffle", "seed", "window"}, SelectionOptions)
        policy = Policy(needs_ids=wanted.ending != ".parquet")
        options |= {name: value for name, value in self._options.items() if value}
        with self._job(policy, Outputs(others=wanted.paths), options) as job:
            return job.export(wanted) is not None

    def _job(
        self,
        policy: Policy = Policy(),  # noqa: B008
        outputs: Outputs = Outputs(),  # noqa: B008
        reading: Mapping[str, Any] = {},
    ) -> Job:
        return Job(self._sources(), self._logger, policy, outputs, reading)

    def _run(
        self, force: bool, output: Path | None, folder: Path | None, to: Form | None, prune: bool
    ) -> list[Summary]:
        path, folder = (normalize(name) if name else None for name in (output, folder))
        policy, report = Policy(is_run=True, force=force, on_cluster=True), RunReport()
        reading = {"skip_mismatched": True} if self._options.get("skip_mismatched") else {}
        with self._job(policy, Outputs(path, folder, to, prune=prune), reading) as job:
            job.run(report)
        return report.summaries

    def _read(
        self, policy: Policy, options: Mapping[str, Any], split_fields: bool
    ) -> Iterator[tuple[Record, ...]]:
        """Return the records as tuples. Bad options are reported now, not at the first record."""
        from prep_cli.dataset.reading import Reading, ReadingOptions
        from prep_cli.dataset.selection import refuse_others
        from prep_cli.output.lines import to_pointers, to_records

        refuse_others(options.keys() - {"in_memory", "skip_mismatched"}, ReadingOptions)
        reading = {**self._options, **options}
        Reading.of(**{"test_fraction": 0} | reading if reading.get("split") else reading)

        def rows() -> Iterator[tuple[Record, ...]]:
            with self._job(policy, reading=reading) as job:
                is_named = job.opener.aligned or job.names == [job.sources[0].path]
                names = [None if is_named else first.path for first, *_ in job.opener.groups]
                render = partial(to_pointers, names, split_fields=split_fields)
                with closing(job.read(render)) as chunks:
                    for chunk in chunks:
                        yield from to_records(chunk)

        return rows()


class Logger(Observer):
    """The observer that sends notes to the logger `prep`."""

    def note(self, message: str) -> None:
        _log.warning("%s", message)

    show_warning = note

    def detail(self, message: str) -> None:
        _log.info("%s", message)


class Corpus(BaseCorpus):
    """Sources and a pipeline: a sequence of records, one for each line or row, that is never stale.

    It has only the records that the filters keep, each with its own `line`.

    `source` is a file, or a folder, a pattern or a list, read as one corpus. It may be a URL.
    `preprocessors` are specs or objects. Without them, it keeps the pipeline
    that the side file records, or else uses `rules`. The keywords are the command line's
    options; no `prep.toml` is read unless `config` names it. With `in_memory`, every pass after
    the first is served from memory.
    """

    _redacts: bool | None = None

    def __init__(
        self,
        source: Path | Sequence[Path],
        preprocessors: Sequence[object] | object | None = None,
        *,
        fields: Sequence[str | int] | str | None = None,
        skip_fields: Sequence[str | int] | str | None = None,
        from_: Literal["jsonl", "json", "csv", "tsv", "parquet", "documents", "lines"]
        | None = None,
        delimiter: str | None = None,
        placeholder: str | None = None,
        key_file: Path | None = None,
        format: Literal["msgpack", "pickle"] | None = None,
        store: Literal["text", "masked", "spans"] | None = None,
        side_file: Path | None = None,
        cache_dir: Path | None = None,
        encoding: str | None = None,
        errors: Literal["strict", "replace"] | None = None,
        max_line_bytes: int | None = None,
        jobs: int | None = None,
        device: Literal["auto", "cpu", "gpu"] | None = None,
        scheduler: str | None = None,
        shared_storage: bool | None = None,
        config: Path | None = None,
        in_memory: bool = False,
    ) -> None:
        given = {
            "preprocessors": as_preprocessors(preprocessors),
            "fields": fields,
            "skip_fields": skip_fields,
            "source_format": from_,
            "delimiter": delimiter,
            "placeholder": placeholder,
            "key_file": key_file and absolute(key_file),
            "store": store,
            "encoding": encoding,
            "errors": errors,
            "format": format,
            "side_file": side_file and absolute(side_file),
            "cache_dir": cache_dir and absolute(cache_dir),
            "jobs": jobs,
            "device": device,
            "scheduler": scheduler,
            "shared_storage": shared_storage,
            "max_line_bytes": max_line_bytes,
            "redacts": self._redacts,
        }
        names = [source] if isinstance(source, str | os.PathLike) else list(source)
        if not names:
            raise UsageError("the list of sources is empty", "Name a file, a folder or a pattern.")
        self._names = [STDIN if name == STDIN else absolute(name) for name in names]
        self._given = {name: value for name, value in given.items() if value is not None}
        self._config = (
            ConfigFile() if config is None else ConfigFile.load(storage.normalize(config))
        )
        self._logger = Logger()
        self._config.warn_if_foreign(self._logger.warn)
        self._options = {"in_memory": in_memory}
        storage.forget()
        self._is_many = len(names) > 1 or stands_for_many(self._names[0])
        self._records = RecordCache(in_memory=in_memory, named=self._is_many, observer=self._logger)
        self._shards = self._find()
        """As they were last listed."""
        self._parts: list[Part] = []
        self._starts: list[int] = []
        """How many records `len` last found before each of the `_parts`, and in all."""
        self._first.check()
        _ = self._first.settings.pipeline  # A misspelt name is reported here, not at line one.

    def __repr__(self) -> str:
        source = self._names if len(self._names) > 1 else self._names[0]
        return f"Corpus({source!r}, {self._first.settings.preprocessors!r})"

    def run(
        self,
        force: bool = False,
        *,
        output: Path | None = None,
        output_dir: Path | None = None,
        to: Form | None = None,
        prune: bool = False,
    ) -> Summary:
        """Bring the side files and any outputs up to date. `force` starts from nothing.

        For several sources, it returns the sum of their summaries.
        """
        self._records.close_side_files()
        began, summaries = time.perf_counter(), self._run(force, output, output_dir, to, prune)
        for summary in summaries:
            if summary.rebuilt:
                self._records.forget(summary.source)
        if not self._is_many:
            return summaries[0]
        return Summary.sum(summaries, ", ".join(self._names), time.perf_counter() - began)

    def stream(
        self,
        *,
        cached: bool = False,
        cache: bool = True,
        force: bool = False,
        **reading: "Unpack[ReadingOptions]",
    ) -> Iterator[Record]:
        """Yield the records from fresh side files, or else while regenerating and saving them.

        `cached` never regenerates but raises `NotCachedError`, `cache=False` touches no side
        file, and `force` always regenerates. The other keywords are `prep stream`'s.
        """
        policy = Policy(cached=cached, cache=cache, force=force)
        if reading:
            return (record for (record,) in self._read(policy, reading, split_fields=False))
        return self._stream_all(policy)

    def encoder(self) -> Encoder:
        """Return the pipeline's encoder, loaded, for its `decode`, `save` and special ids."""
        from prep_cli.stages.loaded import LoadedStage

        pipeline = self._first.changed().settings.pipeline
        for stage in pipeline.stages:
            if isinstance(stage.instance, Encoder):
                encoder = copy.deepcopy(stage.instance) if stage.key else stage.instance
                if not pipeline.key:
                    object.__setattr__(encoder, "template", pipeline.config.placeholder)
                LoadedStage(encoder, stage.name).load("cpu")
                return encoder
        advice = "Give this Corpus its preprocessors: a built-in encoder, or a plugin as an object."
        raise UsageError("there is no encoder to load", advice)

    def restore(
        self,
        lines: Iterable[str] | Iterable[Mapping[str, Any]],
        *,
        strict: bool = False,
        force: bool = False,
        into: Sequence[str] | str = (),
        id: str | None = None,
        locale: str | None = None,
        source_locale: str | None = None,
        **reading: "Unpack[ReadingOptions]",
    ) -> Iterator[Any]:
        """Put the entities back into `lines`, one for each record of `stream(**reading)`.

        A string comes back as a `Restored`. A table's rows may be dicts instead, in any order. It
        never regenerates. With `strict`, a missing or unknown placeholder raises `PrepError` when
        its line is reached. The other keywords are `prep restore`'s.
        """
        from prep_cli.api.restore import restore_items
        from prep_cli.dataset.reading import ReadingOptions
        from prep_cli.dataset.selection import refuse_others
        from prep_cli.restoring.restorer import RestoreOptions

        refuse_others(reading, ReadingOptions)
        locales = self._config.locales(locale, source_locale)
        for stage in object_stages(self._first):
            if stage.key is None:
                advice = "Keep the records, and call record.restore(text) for each."
                message = f"{stage.name} has no identity, so no side file is trusted"
                raise UsageError(message, advice)
        id = id or self._config.keys.get("id")
        with self._job(Policy(cached=True, as_is=True), reading=reading) as job:
            how = RestoreOptions(locales, tuple(checked_fields(into)), id, strict, force)
            return restore_items(job, lines, how)

    def __iter__(self) -> Iterator[Record]:
        return self.stream()

    def __len__(self) -> int:
        if not self._is_many:
            return self._records.count(self._shards)
        with self._job(Policy(check_blocks=False)) as job:
            opener = job.opener
            parts = [job.sources] if opener.is_filtered_together() else opener.groups
            starts = list(accumulate((self._records.count(p, opener) for p in parts), initial=0))
        self._shards, self._parts, self._starts = job.sources, list(parts), starts
        return starts[-1]

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        if not self._is_many:
            return self._records.get(self._shards, index)
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        if not (self._starts and 0 <= index < self._starts[-1]):
            if not -(total := len(self)) <= index < total:
                raise IndexError(f"index {index} is outside a corpus of {total} lines")
            index %= total
        number = bisect_right(self._starts, index) - 1
        part, (start, stop) = self._parts[number], self._starts[number : number + 2]
        is_there = all(shard.file.exists for shard in part)
        if not is_there or self._records.count(part) != stop - start:
            self._starts = []
            return self[index]
        return self._records.get(part, index - start)

    @property
    def _first(self) -> ConfiguredSource:
        """The only source, or the first."""
        return self._shards[0]

    def _find(self) -> list[ConfiguredSource]:
        how = self._config, self._given, self._logger
        groups = configure_sources(find_sources(self._names, *how), self._names, *how)
        return [source for (source,) in groups]

    def _sources(self) -> SourceSet:
        storage.forget()
        shards = self._find() if self._is_many else self._shards
        return SourceSet([[shard] for shard in shards], self._names, self._config)

    def _stream_all(self, policy: Policy) -> Iterator[Record]:
        with self._job(policy) as job, job.opener.giving_out({}) as opener:
            opener.apply_filters()
            for source in opener.sources:
                yield from self._records.stream(opener, source)


class AlignedCorpus(BaseCorpus):
    """A parallel corpus: translations, all numbered as the first. It yields tuples of records.

    A source is a path, which gets `preprocessors` and `Corpus`'s keywords, or a `Corpus` with
    settings of its own. With two `fields` or more, those are the sides, and `sources` is what
    `Corpus` takes. `skip_mismatched` leaves out the lines whose placeholders differ.
    """

    sides: tuple[Corpus, ...]
    """Each source as a `Corpus`, with the shared numbers and mismatched lines. Fields share one."""

    def __init__(
        self,
        sources: Path | Sequence[Path | Corpus],
        preprocessors: Sequence[object] | object | None = None,
        *,
        skip_mismatched: bool = False,
        **options: Any,
    ) -> None:
        if len(checked_fields(options.get("fields") or ())) > 1:
            table = Corpus(sources, preprocessors, **options)  # type: ignore[arg-type]
            table._given["aligned_fields"] = True
            table._shards = table._find()
            self.sides = (table,)
        elif isinstance(sources, str | os.PathLike | Corpus) or len(sources) < 2:
            advice = "Pass them as a list, or give a table's fields."
            raise UsageError("aligning needs two sources or more", advice)
        else:
            self.sides = _aligned(
                copy.copy(side)
                if isinstance(side, Corpus)
                else Corpus(side, preprocessors, **options)
                for side in sources
            )
        self._logger = self.sides[0]._logger
        self._options = {"skip_mismatched": skip_mismatched, **self.sides[0]._options}

    def run(
        self,
        force: bool = False,
        *,
        output: Path | None = None,
        output_dir: Path | None = None,
        to: Form | None = None,
        prune: bool = False,
    ) -> list[Summary]:
        """Do as `Corpus.run`, with a summary for each source. Later sides count `mismatched`."""
        return self._run(force, output, output_dir, to, prune)

    def stream(
        self,
        *,
        cached: bool = False,
        cache: bool = True,
        force: bool = False,
        **reading: "Unpack[ReadingOptions]",
    ) -> Iterator[tuple[Record, ...]]:
        """Yield tuples of records as `Corpus.stream` does, once every side is up to date."""
        policy = Policy(cached=cached, cache=cache, force=force)
        return self._read(policy, reading, split_fields=True)

    def __iter__(self) -> Iterator[tuple[Record, ...]]:
        return self.stream()

    def _sources(self) -> SourceSet:
        if len(self.sides) == 1:
            return self.sides[0]._sources()
        storage.forget()
        group = [side._first for side in self.sides]
        return SourceSet([group], [source.path for source in group], self.sides[0]._config)


def _aligned(corpora: Iterable[Corpus]) -> tuple[Corpus, ...]:
    """Return the corpora, changed so that each takes its numbers from the first."""
    sides = tuple(corpora)
    if any(side._is_many for side in sides):
        raise UsageError("each side must be one file", "Join a side's shards, or use a table.")
    for side in sides:
        (alone,) = side._shards
        settings = replace(alone.settings, sides=tuple(side._first.path for side in sides))
        reference = None if side is sides[0] else sides[0]._first
        side._shards = [ConfiguredSource(alone.path, settings, reference)]
        side._first.check()
        side._records = copy.copy(side._records)
    return sides
