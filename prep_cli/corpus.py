"""The Python API."""

import copy
import logging
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from prep_cli.build.aligned import open_side_files, run_aligned
from prep_cli.build.cached_source import CachedSource
from prep_cli.build.observer import Observer, Summary
from prep_cli.cache.records import Record, RecordBlock
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.dataset.record_index import RecordIndex
from prep_cli.masking.restore import Restored
from prep_cli.output.restore import restore_lines
from prep_cli.sources.files import STDIN
from prep_cli.stages.config_file import ConfigFile
from prep_cli.stages.stage import Stage, make_stage
from preprocessors.contract import Encoder
from preprocessors.errors import PrepError, UsageError

if TYPE_CHECKING:
    from prep_cli.dataset.batches import Batches, BatchOptions
    from prep_cli.dataset.fitting import Fitted
    from prep_cli.dataset.reading import ReadingOptions
    from prep_cli.dataset.selection import SplitOptions

_log = logging.getLogger("prep")


class Corpus:
    """A source and a pipeline: a sequence of records, one for each line, that is never stale.

    `preprocessors` are specs or objects. Without them, reading serves the pipeline
    that the side file records, and `run` uses `rules`. The keywords are the command line's
    options; no `prep.toml` is read unless `config` names it. With `in_memory`, every pass after
    the first is served from memory.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        preprocessors: Sequence[object] | object | None = None,
        *,
        placeholder: str | None = None,
        format: Literal["msgpack", "pickle"] | None = None,
        side_file: str | os.PathLike[str] | None = None,
        encoding: str | None = None,
        errors: Literal["strict", "replace"] | None = None,
        max_line_bytes: int | None = None,
        jobs: int | None = None,
        device: Literal["auto", "cpu", "gpu"] | None = None,
        config: str | os.PathLike[str] | None = None,
        in_memory: bool = False,
    ) -> None:
        if isinstance(preprocessors, str) or not isinstance(preprocessors, Iterable | None):
            preprocessors = [preprocessors]
        given = {
            "preprocessors": None if preprocessors is None else tuple(preprocessors),
            "placeholder": placeholder,
            "encoding": encoding,
            "errors": errors,
            "format": format,
            "side_file": side_file,
            "jobs": jobs,
            "device": device,
            "max_line_bytes": max_line_bytes,
        }
        path = STDIN if source == STDIN else os.path.abspath(source)
        file = ConfigFile() if config is None else ConfigFile.load(os.fspath(config))
        file.warn_if_foreign(_Logger().note)
        given = {name: value for name, value in given.items() if value is not None}
        cached = CachedSource.configured(path, file, given, _Logger())
        cached.settings.pipeline()  # A misspelt name is reported here, not at the first record.
        if side_file := cached.settings.side_file:
            cached = cached.changed(side_file=os.path.abspath(side_file))
        self._cached = cached
        self._in_memory = in_memory
        self._record_index: RecordIndex | None = None

    def __repr__(self) -> str:
        return f"Corpus({self._cached.path!r}, {self._cached.settings.preprocessors!r})"

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_record_index": None}  # It holds an open file.

    def run(self, force: bool = False) -> Summary:
        """Bring the side file up to date. `force` starts from nothing."""
        self._release_side_file()
        summary = self._cached.run(force=force)[0]
        if summary.rebuilt:
            self._record_index = None
        return summary

    def fit(self, *, keep_state: bool = False, **split: "Unpack[SplitOptions]") -> "list[Fitted]":
        """Fit each stateful preprocessor, and write its state file."""
        return _fit([self._cached], keep_state, split)

    def stream(
        self,
        *,
        cached: bool = False,
        cache: bool = True,
        force: bool = False,
        **reading: "Unpack[ReadingOptions]",
    ) -> Iterator[Record]:
        """Yield the records from a fresh side file, or else while regenerating and saving them.

        `cached` never regenerates but raises `NotCachedError`, `cache=False` touches no side
        file, and `force` always regenerates. The other keywords are `prep stream`'s.
        """
        if reading:
            how = {"cached": cached, "cache": cache, "force": force}
            rows = _read([self._cached], how, {"in_memory": self._in_memory, **reading})
            return (record for (record,) in rows)
        return self._records(cached, cache, force)

    def batches(self, **options: "Unpack[BatchOptions]") -> "Batches":
        """Return batches of ids for a training loop, shuffled and of lines of similar length."""
        return _batches([self._cached], {"in_memory": self._in_memory, **options})

    def encoder(self) -> Encoder:
        """Return the pipeline's encoder, loaded, for its `decode`, `pad_id` and `id_count`."""
        from prep_cli.stages.loaded import LoadedStage

        pipeline = self._cached.settings.pipeline()
        for stage in pipeline.stages:
            if isinstance(stage.instance, Encoder):
                encoder = copy.deepcopy(stage.instance) if stage.key else stage.instance
                object.__setattr__(encoder, "template", pipeline.config.placeholder)
                LoadedStage(encoder, stage.name).load("cpu")
                return encoder
        advice = "Give this Corpus its preprocessors: a built-in encoder, or a plugin as an object."
        raise UsageError("there is no encoder to load", advice)

    def restore(self, lines: Iterable[str], *, strict: bool = False) -> Iterator[Restored]:
        """Put the entities back into `lines`, one for each record. It never regenerates.

        With `strict`, a missing or unknown placeholder raises `PrepError` when its line is reached.
        """
        for stage in self._objects():
            if stage.key is None:
                advice = "Keep the records, and call record.restore(text) for each."
                message = f"{stage.name} has no identity, so no side file is trusted"
                raise UsageError(message, advice)
        restored = restore_lines(self._cached, _encoded(lines), "the text to restore")
        return map(_complete, restored) if strict else restored

    def __iter__(self) -> Iterator[Record]:
        return self.stream()

    def __len__(self) -> int:
        return len(self._current())

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        with suppress(UnusableError):
            return self._current()[index]
        self._release_side_file()
        return self._current(check_blocks=True)[index]

    def _records(self, cached: bool, cache: bool, force: bool) -> Iterator[Record]:
        with closing(self._blocks(cached, cache, force)) as blocks:
            for block in blocks:
                yield from block.records(0, len(block))

    def _blocks(self, cached: bool, cache: bool, force: bool) -> Generator[RecordBlock]:
        index = self._valid_index() if self._in_memory and not force else None
        if index is not None and index.memory is not None:
            yield from index.memory
            return
        self._release_side_file()
        memory, identity = [], self._identity()
        blocks = self._cached.stream(RecordBlock, cached=cached, cache=cache, force=force)
        with closing(blocks):
            for block in blocks:
                if self._in_memory:
                    memory.append(block)
                yield block
        if self._in_memory and not self._cached.is_outdated:
            self._record_index = RecordIndex(memory, self._cached.inputs, identity)

    def _current(self, check_blocks: bool = False) -> RecordIndex:
        if (index := self._valid_index()) is None:
            if self._cached.source.is_stream:
                raise TypeError(f"{self._cached.path} can only be iterated over, once")
            self._release_side_file()
            identity, side_file = self._identity(), self._cached.open(check_blocks=check_blocks)
            index = self._record_index = RecordIndex(side_file, self._cached.inputs, identity)
        return index

    def _valid_index(self) -> RecordIndex | None:
        index = self._record_index
        if index is not None and index.holds(self._cached.path, self._identity()):
            return index
        return None

    def _release_side_file(self) -> None:
        if self._record_index is not None and self._record_index.memory is None:
            self._record_index = None

    def _identity(self) -> list[object]:
        """Return what may change between two calls without any file changing."""
        # What cannot be identified is never the same twice.
        return [os.getcwd(), *(stage.key or object() for stage in self._objects())]

    def _objects(self) -> list[Stage]:
        given = self._cached.settings.preprocessors or ()
        return [make_stage(item, os.getcwd()) for item in given if not isinstance(item, str)]


class AlignedCorpus:
    """A parallel corpus: translations, all numbered as the first. It yields tuples of records.

    A source is a path, which gets `preprocessors` and `Corpus`'s keywords, or a `Corpus` with
    settings of its own. `skip_mismatched` leaves out the lines whose placeholders differ.
    """

    def __init__(
        self,
        sources: Sequence[str | os.PathLike[str] | Corpus],
        preprocessors: Sequence[object] | object | None = None,
        *,
        skip_mismatched: bool = False,
        **options: Any,
    ) -> None:
        if isinstance(sources, str | os.PathLike | Corpus) or len(sources) < 2:
            raise UsageError("aligning needs two sources or more", "Pass them as a list.")
        self.sides = tuple(
            copy.copy(side) if isinstance(side, Corpus) else Corpus(side, preprocessors, **options)
            for side in sources
        )
        """Each source as a `Corpus`, with every line and the shared numbers."""
        self._options = {"skip_mismatched": skip_mismatched, "in_memory": self.sides[0]._in_memory}
        first = self.sides[0]._cached
        for side in self.sides[1:]:
            alone = side._cached
            side._cached = CachedSource(alone.path, alone.settings, alone.observer, first)
        self._sources = [side._cached for side in self.sides]

    def run(self, force: bool = False) -> list[Summary]:
        """Bring every side file up to date. A later side's summary counts `mismatched` lines."""
        return run_aligned(self._sources, force=force)

    def fit(self, *, keep_state: bool = False, **split: "Unpack[SplitOptions]") -> "list[Fitted]":
        """Fit each state file on all the sides whose pipelines name it."""
        return _fit(self._sources, keep_state, split)

    def stream(
        self,
        *,
        cached: bool = False,
        cache: bool = True,
        force: bool = False,
        **reading: "Unpack[ReadingOptions]",
    ) -> Iterator[tuple[Record, ...]]:
        """Yield tuples of records as `Corpus.stream` does, once every side is up to date."""
        how = {"cached": cached, "cache": cache, "force": force}
        return _read(self._sources, how, {**self._options, **reading})

    def batches(self, **options: "Unpack[BatchOptions]") -> "Batches":
        """Return batches as `Corpus.batches` does. `sides` has each source's ids and lengths."""
        return _batches(self._sources, {**self._options, **options})

    def __iter__(self) -> Iterator[tuple[Record, ...]]:
        return self.stream()


def _fit(
    sources: Sequence[CachedSource], keep_state: bool, split: Mapping[str, Any]
) -> "list[Fitted]":
    from prep_cli.dataset.fitting import fit
    from prep_cli.dataset.selection import Split, SplitOptions, refuse_others

    refuse_others(split, SplitOptions)
    return list(fit(sources, Split(**split), keep_state=keep_state))


def _read(
    sides: Sequence[CachedSource], how: Mapping[str, bool], options: Mapping[str, Any]
) -> Iterator[tuple[Record, ...]]:
    """Return the records as tuples. Bad options are reported now, not at the first record."""
    from prep_cli.dataset.reading import Reading, ReadingOptions, read_records
    from prep_cli.dataset.selection import refuse_others
    from prep_cli.output.lines import to_pointers, to_records

    refuse_others(options.keys() - {"in_memory", "skip_mismatched"}, ReadingOptions)
    reading = Reading.of(**options)

    def rows() -> Iterator[tuple[Record, ...]]:
        with closing(read_records([sides], reading, to_pointers, **how)) as chunks:
            for chunk in chunks:
                yield from to_records(chunk)

    return rows()


def _batches(sides: Sequence[CachedSource], options: Mapping[str, Any]) -> "Batches":
    from prep_cli.dataset.batches import Batches

    def open_all() -> list[SideFile]:
        # A run that began before an upgrade of prep must resume on the same ids.
        sources = [side.changed(needs_ids=True) for side in sides]
        with open_side_files(sources, older_versions=True) as opened:
            return opened

    return Batches(open_all, sides[0].observer.note, **options)


def _encoded(lines: Iterable[str]) -> Iterator[bytes]:
    if isinstance(lines, str):
        raise TypeError("restore takes a line for each record, not one string")
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise TypeError(f"restore takes strings, and line {number} is a {type(line).__name__}")
        if "\n" in (text := line.removesuffix("\r\n").removesuffix("\n")):
            raise PrepError(f"line {number} to restore holds a newline", "Keep each on one line.")
        yield f"{text}\n".encode()


def _complete(line: Restored) -> Restored:
    for problem, found in (("missing", line.missing), ("unknown", line.unknown)):
        if found:
            advice = "Without strict, each line tells its own problems."
            raise PrepError(f"line {line.line}: {found[0]} is {problem}", advice)
    return line


class _Logger(Observer):
    """The observer that sends notes to the logger `prep`."""

    def note(self, message: str) -> None:
        _log.warning("%s", message)

    def detail(self, message: str) -> None:
        _log.info("%s", message)
