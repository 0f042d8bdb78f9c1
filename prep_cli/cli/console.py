"""A command's `Job`, and what is said of it on stderr: progress, notes and summaries."""

import os
import re
import select
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal

import click

from prep_cli.building.messages import Observer, Summary
from prep_cli.cache.locations import discover
from prep_cli.cli.options import take
from prep_cli.cli.terminal import (
    describe_drops,
    device_name,
    escape_controls,
    pick,
    printable,
    report_json,
    say,
    writing_stdout,
)
from prep_cli.job.job import Job, RunReport
from prep_cli.job.outputs import Outputs
from prep_cli.job.sources import SourceFinder
from prep_cli.sources.discovery import expand, gone
from prep_cli.stages.config_file import ConfigFile
from prep_cli.stages.settings import Policy
from prep_cli.system import storage
from prep_cli.system.process import exhaustion_behind, keep_freed_memory
from prep_cli.system.signals import raise_if_interrupted
from preprocessors.errors import NotCachedError, PrepError, UsageError, counted
from preprocessors.kernel import engine

if TYPE_CHECKING:
    from tqdm import tqdm


LISTED = 10
"""Of more sources than this, only `-v` gives each one's summary."""

TABLE_ROWS = 40


class Console(Observer):
    """The observer that reports on stderr. `streaming` says that records are going to stdout."""

    def __init__(self, *, quiet: bool, verbose: bool, streaming: bool) -> None:
        self._quiet = quiet
        self.verbose = verbose
        self._streaming = streaming
        among_records = streaming and sys.stdout.isatty()
        self._wants_bar = not (quiet or among_records) and bool(sys.stderr and sys.stderr.isatty())
        self._bar: tqdm[Any] | None = None
        self._span: tuple[str, int] | None = None
        self._done = 0.0
        self._mutex = threading.Lock()

    def note(self, message: str) -> None:
        if not self._quiet:
            self.show_warning(message)

    def show_warning(self, message: str, advice: str = "") -> None:
        with self._above_bar():
            say(message, advice)

    def print_json(self, fields: dict[str, Any], source: str | None = None) -> None:
        """Print a report's object, with any warnings that apply to it."""
        warnings = self.warnings_for(source)
        with self._above_bar():
            report_json(fields | {"warnings": warnings} if warnings else fields)

    @contextmanager
    def _above_bar(self) -> Iterator[None]:
        with self._mutex:
            if self._bar is not None:
                self._bar.clear()
            yield

    def detail(self, message: str) -> None:
        if self.verbose:
            self.note(message)

    def stdout(self, sources: Sequence[str]) -> Callable[[bytes], object]:
        """Refuse `prep stream x >> x`, which would read its own output."""
        for source in filter(os.path.isfile, sources):
            with suppress(OSError):
                if os.path.samestat(os.fstat(sys.stdout.fileno()), os.stat(source)):
                    advice = "Redirect to another file."
                    raise UsageError(f"{source}: stdout is the source itself", advice)
        return _write_stdout

    @contextmanager
    def spanning(self, sources: int, size: int) -> Iterator[None]:
        self._span, self._done = (counted(sources, "source"), size), 0
        try:
            yield
        finally:
            self._span = None
            self.end()

    def begin(self, name: str, size: int | None) -> None:
        with self._mutex:
            if self._bar is None:
                name, size = self._span or (printable(os.path.basename(name)), size)
                done = self._done if self._span else 0
                self._open(desc=name, total=size, initial=done, unit="B", unit_scale=True)

    def count(self, step: int, steps: int, figures: dict[str, str]) -> None:
        """Show that a step of training is done."""
        if self._bar is None:
            self._open(desc="training", total=steps, initial=step - 1, unit="step")
        if self._bar is not None:
            self._bar.set_postfix(figures, refresh=False)
            self._bar.update()

    def _open(self, **options: Any) -> None:
        if self._wants_bar:
            from tqdm import tqdm

            self._bar = tqdm(**options, miniters=0, smoothing=0.05, dynamic_ncols=True, leave=False)

    def advance(self, size: float) -> None:
        if self._streaming and _reader_has_left():  # With a slow model, the next write is far off.
            raise BrokenPipeError
        with self._mutex:
            self._done += size
            if (bar := self._bar) is not None:
                bar.update(min(size, bar.total - bar.n) if bar.total else size)

    def end(self) -> None:
        with self._mutex:
            if self._bar is not None and not self._span:
                self._bar.close()
                self._bar = None

    def lists(self, sources: int) -> bool:
        """Tell whether each of this many sources gets a line of its own."""
        return sources <= LISTED or self.verbose

    def summarise(self, summary: Summary) -> None:
        unit, counts = _unit(summary), _counts(summary)
        if summary.mismatched is not None:
            counts.append(counted(summary.mismatched, f"mismatched {unit}"))
        if summary.tokens is not None:
            counts.append(counted(summary.tokens, "token"))
        if summary.tokens and summary.unknown is not None:
            counts[-1] += f" ({summary.unknown / summary.tokens:.2%} unknown)"
        if summary.rebuilt:
            device = device_name(summary.device)
            if summary.workers:
                device = f"{device} of {counted(summary.workers, 'worker')}"
            saved = f" -> {summary.side_file}" if summary.side_file else ""
            done = counted(summary.processed, "line") if unit == "row" else f"{summary.processed:,}"
            work = f"{done} processed on {device} in {summary.seconds:.2f} s{saved}"
        else:
            work = f"{summary.side_file} is fresh"
        if summary.dropped:
            work = f"{describe_drops(summary.dropped, summary.lines)}; {work}"
        self.note(f"{summary.source}: {', '.join(counts)}; {work}")


def _unit(summary: Summary) -> str:
    return "line" if summary.missing is None else "row"


def _counts(summary: Summary) -> list[str]:
    lines, missing = counted(summary.lines, _unit(summary)), summary.missing
    entities = counted(summary.entities, "entity", "entities")
    return [lines, entities, *([counted(missing, "null or missing field")] if missing else ())]


def _reader_has_left() -> bool:
    if sys.platform != "win32":
        with suppress(AttributeError, OSError):
            poll = select.poll()
            poll.register(sys.stdout, select.POLLERR)
            return any(event & select.POLLERR for _, event in poll.poll(0))
    return False


def _write_stdout(data: bytes) -> None:
    if sys.stdout.isatty():
        if data == b"PAR1":  # It is written by itself.
            raise UsageError("Parquet is not for a terminal", "Use -o, or --to text.")
        data = printable(data.decode()).encode()
    view = memoryview(data)
    with writing_stdout():
        while view:  # With PYTHONUNBUFFERED, a write may be partial.
            view = view[sys.stdout.buffer.write(view) or 0 :]
        sys.stdout.buffer.flush()


class PrintedReport(RunReport):
    """The report of `prep run`: each source's summary or failure, and the totals."""

    def __init__(self, job: Job, console: Console, *, as_json: bool) -> None:
        super().__init__()
        self._job, self._console, self._as_json = job, console, as_json
        self._count = len(job.sources)
        self._reported: set[str] = set()
        self._began = time.perf_counter()

    def add(self, summary: Summary) -> None:
        super().add(summary)
        if self._console.lists(self._count):
            self._console.summarise(summary)
        self._print(summary.source, summary)

    def add_failure(self, source: str, error: PrepError) -> None:
        raise_if_interrupted()
        self.failures[source] = error = exhaustion_behind(error) or error
        if error.message not in self._reported:  # A plugin that does not load fails for them all.
            self._reported.add(error.message)
            self._console.show_warning(error.message, error.advice)
        self._print(source, None, error.message)

    def finish(self) -> None:
        """Sum up, and raise if any source has failed."""
        report_folder(self._job, self.written)
        if self._count > LISTED and (done := self.summaries):
            total = Summary.sum(done, "", time.perf_counter() - self._began)
            counts = ", ".join(_counts(total))
            if total.dropped:
                counts += f"; {describe_drops(total.dropped, total.lines)}"
            fresh = sum(not summary.rebuilt for summary in done)
            self._console.note(
                f"{counted(len(done), 'source')}: {counts}; {fresh:,} were fresh; "
                f"{counted(total.processed, 'line')} processed in {total.seconds:.2f} s"
            )
        if self.failures:
            names = [*self.failures][:3] + ["..."] * (len(self.failures) > 3)
            error = PrepError(
                f"{len(self.failures):,} of {self._count:,} sources failed: {', '.join(names)}",
                "Fix the errors above, and run prep again. Finished work is kept.",
            )
            error.exit_status = min(failure.exit_status for failure in self.failures.values())
            raise error

    def _print(self, source: str, summary: Summary | None, error: str | None = None) -> None:
        if self._as_json:
            fields = {
                "source": source,
                **pick(summary, "side_file lines processed seconds rebuilt device"),
                "engine": engine(),
                **pick(summary, "entities mismatched tokens unknown workers missing kept dropped"),
            }
            self._console.print_json(fields | {"error": error, "warnings": []}, source)


class RedactionReport(PrintedReport):
    """The report of `prep redact`. A source's name may be a value, so only `-v` lists them."""

    def add(self, summary: Summary) -> None:
        self.summaries.append(summary)
        if self._console.verbose:
            self._console.summarise(summary)
            for path in self._job.in_folder.get(summary.source, ()):
                self._console.note(f"{summary.source} -> {path}")

    def show(self, tally: Mapping[str, Counter[str]]) -> None:
        fields = sorted(tally, key=lambda field: not tally[field])
        names = [escape_controls(field)[-40:] for field in fields]
        width, lines = max(map(len, names), default=0), []
        for name, field in zip(names, fields, strict=True):
            found = ", ".join(f"{n:,} {label}" for label, n in tally[field].most_common())
            lines.append(f"{name:{width}}  {found or 'nothing found'}")
        if len(lines) > TABLE_ROWS:
            lines[TABLE_ROWS:] = [f"and {counted(len(lines) - TABLE_ROWS, 'more field')}"]
        total = counted(sum(summary.entities for summary in self.summaries), "value")
        heading = f"masked {total} in {counted(len(self.summaries), 'source')}"
        self._console.note("\n  ".join([heading, *lines]))


def report_folder(job: Job, written: Sequence[bool]) -> None:
    if not (folder := job.folder):
        return
    summary = f"{folder.folder}: {counted(sum(written), 'file')} written"
    paths = [path for own in folder.paths.values() for path in own]
    if False in written:
        summary += f", {written.count(False):,} up to date"
    elif written and len(written) == len(paths):
        summary += f", such as {os.path.basename(paths[0])}"
    job.observer.note(summary)


def report_dropped(job: Job) -> None:
    """Say what the filters have dropped from the sources, if they have all been read."""
    opened = [job.opener.opened.get(first) for first, *_ in job.opener.groups]
    total = Summary.sum([one.summary for one in opened if one], "", 0)
    if all(opened) and total.dropped:
        drops = describe_drops(total.dropped, total.lines)
        job.observer.note(f"{counted(total.lines, 'record')}: {drops}")


def open_job(
    names: Sequence[str],
    *,
    find: Literal["nearby", "named", "as typed", "also gone"] = "nearby",
    streaming: bool = False,
    **options: Any,
) -> tuple[Job, Console]:
    """Return a command's job, which ends with the command.

    `options` are those that click has parsed, and any other fields of `Policy` and `Outputs`.
    Unless the sources must be `named` or configured, the one nearby that has a side file will do.
    """
    storage.forget()
    context = click.get_current_context()
    policy = Policy(
        **{name: options.pop(name) for name in Policy.__annotations__ if name in options},
        cache=not options.pop("no_cache", False),
        command=context.meta["command"],
    )
    path, folder = options.pop("output", None), options.pop("output_dir", None)
    outputs = Outputs(path, folder, **take(options, *Outputs._fields))
    reading = _take_reading(options, may_be_endless=streaming)
    quiet, verbose = options.pop("quiet"), options.pop("verbose")
    console = Console(quiet=quiet, verbose=verbose, streaming=streaming)
    config = load_config(options)
    config.warn_if_foreign(console.warn)
    aligned = options.pop("aligned", False) or (config.aligned and not names)
    settings = take(options, *options)  # All that is left.
    finder, paths = SourceFinder(names, config, settings, console), names
    if find == "also gone":
        paths = [path for name in names or config.names() for path in _with_lost_sources(name)]
    elif find != "as typed":
        paths = finder.find()
    if find == "named" and not paths:
        advice = "Run: prep run corpus.txt, or list sources in prep.toml."
        raise UsageError("no source is named", advice)
    paths = paths or _nearby_source(settings, needed=policy.cached)
    finder = finder._replace(names=names or config.names() or paths)
    job = Job(finder, finder.configure(paths, aligned=aligned), policy, outputs, reading)
    if "seed" in reading and "shuffle" not in reading:
        console.warn("--seed does nothing without --shuffle")
    keep_freed_memory()
    if outputs.to == "jsonl":  # While this process renders, a worker must not wait long for it.
        sys.setswitchinterval(0.0003)
    return context.with_resource(job), console


def _take_reading(options: dict[str, Any], may_be_endless: bool) -> dict[str, Any]:
    """Remove the options that select and order records, and return them as a `Reading`'s."""
    reading = take(options, "split", "valid_fraction", "test_fraction", "split_by")
    reading |= take(options, "skip_empty", "max_length", "skip_mismatched")
    reading |= take(options, "shuffle", "seed", "epochs", "limit", "shard", "window", "in_memory")
    if (epochs := reading.get("epochs")) is not None:
        if not re.fullmatch("[0-9]*[1-9][0-9]*|inf", epochs):
            raise UsageError(f"--epochs {epochs} is not valid", "Give 1 or more, or inf.")
        reading["epochs"] = None if epochs == "inf" else int(epochs)
        if epochs == "inf" and "limit" not in reading and not may_be_endless:
            raise UsageError("endless epochs would never finish the output", "Add --limit.")
    if (shard := reading.get("shard")) is not None:
        if not re.fullmatch("[0-9]+/[0-9]+", shard):
            raise UsageError(f"--shard {shard} is not valid", "Write it as in 0/4.")
        reading["shard"] = tuple(map(int, shard.split("/")))
    return reading


def load_config(options: dict[str, Any]) -> ConfigFile:
    """Return the configuration that these options choose, and remove them."""
    path, is_ignored = options.pop("config", None), options.pop("no_config", False)
    if path and is_ignored:
        raise UsageError("--config excludes --no-config", "Keep one of them.")
    return ConfigFile() if is_ignored else ConfigFile.load(path)


def _with_lost_sources(name: str) -> list[str]:
    return [*(path for path in expand(name) if path != name), *gone(name)] or [name]


def _nearby_source(given: Mapping[str, Any], needed: bool) -> Sequence[str]:
    for option in given.keys() & {"side_file", "cache_dir"}:
        raise UsageError(f"--{option.replace('_', '-')} needs its source", "Name the source too.")
    found = discover()
    if not found:
        error: type[PrepError] = NotCachedError if needed else UsageError
        raise error(
            "no source is named, and there is no side file in this folder or two levels below",
            "Name a source, or run: prep run SOURCE",
        )
    if len(found) > 1:
        listing = "".join(f"\n    {source}" for source in found)
        raise UsageError("several sources have side files", f"Name the ones you mean:{listing}")
    return found
