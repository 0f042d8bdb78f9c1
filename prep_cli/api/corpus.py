"""`Corpus` and `AlignedCorpus`: sources as a sequence of records. Each call makes a `Job`."""

import copy
import logging
import os
import time
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar, Unpack, overload

from prep_cli.api.record_cache import Part, RecordCache, from_start, object_stages
from prep_cli.building.configured import ConfiguredSource, Group
from prep_cli.building.messages import Observer, Summary
from prep_cli.cache.records import Record
from prep_cli.job.job import Job, RunReport
from prep_cli.job.outputs import Outputs
from prep_cli.job.sources import SourceFinder
from prep_cli.sources.discovery import stands_for_many
from prep_cli.sources.source import STDIN, checked_fields
from prep_cli.stages.config_file import ConfigFile
from prep_cli.stages.settings import Policy, as_preprocessors
from prep_cli.system import storage
from prep_cli.system.paths import absolute
from prep_cli.system.storage import normalize
from preprocessors.contract import Encoder
from preprocessors.errors import UsageError, suggest

if TYPE_CHECKING:
    from prep_cli.dataset.batches import Batches
    from prep_cli.training.fitting import Fitted


_log = logging.getLogger("prep")

Path = str | os.PathLike[str]
Form = Literal["text", "rows", "jsonl", "ids"]
Row = TypeVar("Row")
"""What a corpus yields for a line: a record, or one for each side."""


class CorpusOptions(TypedDict, total=False):
    """The keywords of `Corpus`."""

    fields: Sequence[str | int] | str | None
    skip_fields: Sequence[str | int] | str | None
    from_: Literal["jsonl", "json", "csv", "tsv", "parquet", "documents", "lines"] | None
    delimiter: str | None
    placeholder: str | None
    key_file: Path | None
    format: Literal["msgpack", "pickle"] | None
    store: Literal["text", "masked", "spans"] | None
    side_file: Path | None
    cache_dir: Path | None
    encoding: str | None
    errors: Literal["strict", "replace"] | None
    max_line_bytes: int | None
    jobs: int | None
    device: Literal["auto", "cpu", "gpu"] | None
    scheduler: str | None
    shared_storage: bool | None
    config: Path | None
    in_memory: bool


class SplitOptions(TypedDict, total=False):
    """The keywords that make a `Split`."""

    split: Literal["train", "valid", "test"] | None
    valid_fraction: float | None
    test_fraction: float | None
    split_by: Literal["hash", "position"] | None


class SelectionOptions(SplitOptions, total=False):
    """The keywords that select and shuffle the records."""

    skip_empty: bool
    max_length: int | None
    skip_mismatched: bool
    shuffle: bool
    seed: int
    window: int


class EpochOptions(SelectionOptions, total=False):
    """The keywords that streams and batches share."""

    epochs: int | None
    shard: tuple[int, int]
    in_memory: bool


class ReadingOptions(EpochOptions, total=False):
    """The keywords of `Corpus.stream` that select and order the records."""

    limit: int | None


class BatchOptions(EpochOptions, total=False):
    """The keywords of `Corpus.batches`."""

    batch_size: int | None
    max_tokens: int | None
    bucket: bool
    drop_last: bool
    max_steps: int | None
    truncate: int | None
    ragged: bool
    pack: int | None
    end_id: int | None
    device: Literal["cpu", "gpu"]
    targets: Any
    weights: Any


def refuse_others(options: Collection[str], keywords: type) -> None:
    """Raise for a keyword that is not among a TypedDict's."""
    known = keywords.__annotations__
    for name in options:
        if name not in known:
            raise TypeError(f"there is no keyword {name!r}. {suggest(name, known)}".strip())


class BaseCorpus(Generic[Row]):
    """What a corpus can do whether or not it has sides."""

    _finder: SourceFinder
    _options: dict[str, Any]
    """What every reading gets, beside its own keywords."""

    def _groups(self) -> list[Group]:
        """Return the sources as they are now, for one use."""
        raise NotImplementedError

    def _stream(self, policy: Policy, reading: Mapping[str, Any]) -> Iterator[Row]:
        raise NotImplementedError

    def stream(
        self,
        *,
        cached: bool = False,
        cache: bool = True,
        force: bool = False,
        **reading: Unpack[ReadingOptions],
    ) -> Iterator[Row]:
        """Yield the records from fresh side files, or else while regenerating and saving them.

        `cached` never regenerates but raises `NotCachedError`, `cache=False` touches no side
        file, and `force` always regenerates. The other keywords are `prep stream`'s.
        """
        refuse_others(reading, ReadingOptions)
        return self._stream(Policy(cached=cached, cache=cache, force=force), reading)

    def __iter__(self) -> Iterator[Row]:
        return self.stream()

    def fit(self, *, keep_state: bool = False, **split: Unpack[SplitOptions]) -> "list[Fitted]":
        """Fit each stateful preprocessor on all the sources that name it, and write its state."""
        from prep_cli.training.fitting import fit

        refuse_others(split, SplitOptions)
        with self._job(Policy(on_cluster=True), reading=split) as job:
            return list(fit(job.opener, keep_state=keep_state))

    def batches(self, **options: Unpack[BatchOptions]) -> "Batches":
        """Return batches of ids for a training loop: shuffled, and of similar length or packed."""
        from prep_cli.dataset.batches import Batches

        refuse_others(options, BatchOptions)
        # A run that began before an upgrade of prep must resume on the same ids.
        policy = Policy(needs_ids=True, older_versions=True)
        with self._job(policy, reading={**self._options, **options}) as job:
            return Batches(job.opener.open_all, job.observer.warn, **job.opener.reading)

    def export(self, output: Path, **options: Any) -> bool:
        """Do as `prep export`, with its options as keywords. Return False if it was up to date."""
        from prep_cli.dataset.selection import take_options
        from prep_cli.job.export import Export

        wanted = Export(normalize(output), **take_options(Export, options))
        refuse_others(options, SelectionOptions)
        policy, outputs = Policy(needs_ids=wanted.needs_ids), Outputs(others=wanted.paths)
        with self._job(policy, outputs, self._options | options) as job:
            return wanted.save(job) is not None

    def _job(
        self,
        policy: Policy = Policy(),  # noqa: B008
        outputs: Outputs = Outputs(),  # noqa: B008
        reading: Mapping[str, Any] = {},
    ) -> Job:
        storage.forget()
        return Job(self._finder, self._groups(), policy, outputs, reading)

    def _run(
        self, force: bool, output: Path | None, folder: Path | None, to: Form | None, prune: bool
    ) -> list[Summary]:
        path, folder = (normalize(name) if name else None for name in (output, folder))
        policy, report = Policy(is_run=True, force=force, on_cluster=True), RunReport()
        reading = {"skip_mismatched": True} if "skip_mismatched" in self._options else {}
        with self._job(policy, Outputs(path, folder, to, prune=prune), reading) as job:
            job.run(report)
        return report.summaries

    def _read(
        self, policy: Policy, options: Mapping[str, Any], split_fields: bool
    ) -> Iterator[tuple[Record, ...]]:
        """Return the records as tuples. Bad options are reported now, not at the first record."""
        from prep_cli.dataset.reading import Reading, read_records
        from prep_cli.output.lines import to_pointers, to_records

        reading = {**self._options, **options}
        Reading.of(**{"test_fraction": 0} | reading if reading.get("split") else reading)

        def rows() -> Iterator[tuple[Record, ...]]:
            with self._job(policy, reading=reading) as job, job.giving_out() as opener:
                is_named = opener.aligned or job.names == [job.sources[0].path]
                names = [None if is_named else first.path for first, *_ in opener.groups]
                render = partial(to_pointers, names, split_fields=split_fields)
                with closing(read_records(opener, render)) as chunks:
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


class Corpus(BaseCorpus[Record]):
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
        **options: Unpack[CorpusOptions],
    ) -> None:
        refuse_others(options, CorpusOptions)
        names = [source] if isinstance(source, str | os.PathLike) else list(source)
        if not names:
            raise UsageError("the list of sources is empty", "Name a file, a folder or a pattern.")
        paths = [STDIN if name == STDIN else absolute(name) for name in names]
        config, logger = ConfigFile(), Logger()
        if (config_path := options.pop("config", None)) is not None:
            config = ConfigFile.load(normalize(config_path))
        in_memory = options.pop("in_memory", False)
        config.warn_if_foreign(logger.warn)
        given: dict[str, Any] = {"source_format": options.pop("from_", None), **options}
        given |= {"preprocessors": as_preprocessors(preprocessors), "redacts": self._redacts}
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() & {"key_file", "side_file", "cache_dir"}:
            given[name] = given[name] and absolute(given[name])
        self._finder = SourceFinder(paths, config, given, logger)
        self._options = {"in_memory": True} if in_memory else {}
        storage.forget()
        self._is_many = len(names) > 1 or stands_for_many(paths[0])
        self._records = RecordCache(in_memory=in_memory, named=self._is_many, observer=logger)
        self._shards = self._find()
        """As they were last listed."""
        self._parts: list[Part] = []
        self._starts: list[int] = []
        """How many records `len` last found before each of the `_parts`, and in all."""
        self._first.check()
        _ = self._first.settings.pipeline  # A misspelt name is reported here, not at line one.

    def __repr__(self) -> str:
        source = names if len(names := self._finder.names) > 1 else names[0]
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
        return Summary.sum(summaries, ", ".join(self._finder.names), time.perf_counter() - began)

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
        **reading: Unpack[ReadingOptions],
    ) -> Iterator[Any]:
        """Put the entities back into `lines`, one for each record of `stream(**reading)`.

        A string comes back as a `Restored`. A table's rows may be dicts instead, in any order. It
        never regenerates. With `strict`, a missing or unknown placeholder raises `PrepError` when
        its line is reached. The other keywords are `prep restore`'s.
        """
        from prep_cli.api.restore import restore_items
        from prep_cli.restoring.restorer import RestoreOptions

        refuse_others(reading, ReadingOptions)
        locales = self._finder.config.locales(locale, source_locale)
        for stage in object_stages(self._first):
            if stage.key is None:
                advice = "Keep the records, and call record.restore(text) for each."
                message = f"{stage.name} has no identity, so no side file is trusted"
                raise UsageError(message, advice)
        with self._job(Policy(cached=True, as_is=True), reading=reading) as job:
            id = id or job.config.keys.get("id")
            how = RestoreOptions(locales, tuple(checked_fields(into)), id, strict, force)
            return restore_items(job, lines, how)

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
            index = from_start(index, len(self))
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
        return [source for (source,) in self._finder.configure(self._finder.find())]

    def _groups(self) -> list[Group]:
        return [[shard] for shard in (self._find() if self._is_many else self._shards)]

    def _stream(self, policy: Policy, reading: Mapping[str, Any]) -> Iterator[Record]:
        if reading:
            return (record for (record,) in self._read(policy, reading, split_fields=False))
        return self._stream_all(policy)

    def _stream_all(self, policy: Policy) -> Iterator[Record]:
        with self._job(policy) as job, job.giving_out() as opener:
            for source in opener.sources:
                yield from self._records.stream(opener, source)


class AlignedCorpus(BaseCorpus[tuple[Record, ...]]):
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
        **options: Unpack[CorpusOptions],
    ) -> None:
        if len(checked_fields(options.get("fields") or ())) > 1:
            table = Corpus(sources, preprocessors, **options)  # type: ignore[arg-type]
            table._finder.given["aligned_fields"] = True
            table._shards = table._find()
            self.sides = (table,)
        elif isinstance(sources, str | os.PathLike | Corpus) or len(sources) < 2:
            advice = "Pass them as a list, or give a table's fields."
            raise UsageError("aligning needs two sources or more", advice)
        else:
            self.sides = _aligned(
                side if isinstance(side, Corpus) else Corpus(side, preprocessors, **options)
                for side in sources
            )
        names = [name for side in self.sides for name in side._finder.names]
        self._finder = self.sides[0]._finder._replace(names=names)
        self._options = dict(self.sides[0]._options)
        if skip_mismatched:
            self._options["skip_mismatched"] = True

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

    def _stream(self, policy: Policy, reading: Mapping[str, Any]) -> Iterator[tuple[Record, ...]]:
        return self._read(policy, reading, split_fields=True)

    def _groups(self) -> list[Group]:
        if len(self.sides) == 1:
            return self.sides[0]._groups()
        return [[side._first for side in self.sides]]


def _aligned(corpora: Iterable[Corpus]) -> tuple[Corpus, ...]:
    """Return copies of the corpora, each of which takes its numbers from the first."""
    sides = tuple(map(copy.copy, corpora))
    if any(side._is_many for side in sides):
        raise UsageError("each side must be one file", "Join a side's shards, or use a table.")
    for side in sides:
        source = side._first.changed(sides=tuple(side._first.path for side in sides))
        side._shards = [replace(source, reference=None if side is sides[0] else sides[0]._first)]
        side._first.check()
        side._records = copy.copy(side._records)
    return sides
