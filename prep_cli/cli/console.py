"""A command's `Job`, and what is said of it on stderr: progress, notes and summaries."""

import os
import select
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import click

from prep_cli.building.messages import Observer, Summary, sum_dropped
from prep_cli.cache.locations import discover
from prep_cli.cli.reports import run_json
from prep_cli.cli.terminal import (
    describe_drops,
    device_name,
    escape_controls,
    printable,
    report_json,
    say,
    writing_stdout,
)
from prep_cli.job.job import Job, RunReport
from prep_cli.job.outputs import Outputs
from prep_cli.job.sources import SourceSet, configure_sources, find_sources
from prep_cli.sources.discovery import expand, gone
from prep_cli.stages.config_file import ConfigFile
from prep_cli.stages.settings import Policy
from prep_cli.system import storage
from prep_cli.system.process import exhaustion_behind, keep_freed_memory
from prep_cli.system.signals import raise_if_interrupted
from preprocessors.errors import NotCachedError, PrepError, UsageError, counted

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
            with self.above_bar():
                say(message)

    def show_warning(self, message: str) -> None:
        with self.above_bar():
            say(message)

    def print_json(self, fields: dict[str, Any], source: str | None = None) -> None:
        """Print a report's object, with any warnings that apply to it."""
        warnings = self.warnings_for(source)
        with self.above_bar():
            report_json(fields | {"warnings": warnings} if warnings else fields)

    def complain(self, error: PrepError) -> None:
        """Report a failure that does not end the command."""
        with self.above_bar():
            say(error.message, error.advice)

    @contextmanager
    def above_bar(self) -> Iterator[None]:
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

    def prepare(self) -> None:
        # prep keeps the cores busy itself, and BLAS's idle threads slow numpy's import.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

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
        is_table = summary.missing is not None
        unit = "row" if is_table else "line"
        counts = [counted(summary.lines, unit), counted(summary.entities, "entity", "entities")]
        if summary.missing:
            counts.append(counted(summary.missing, "null or missing field"))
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
            done = counted(summary.processed, "line") if is_table else f"{summary.processed:,}"
            work = f"{done} processed on {device} in {summary.seconds:.2f} s{saved}"
        else:
            work = f"{summary.side_file} is fresh"
        if summary.dropped:
            work = f"{describe_drops(summary.dropped, summary.lines)}; {work}"
        self.note(f"{summary.source}: {', '.join(counts)}; {work}")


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
            self._console.complain(error)
        self._print(source, None, error.message)

    def finish(self) -> None:
        """Sum up, and raise if any source has failed."""
        report_folder(self._job, self.written)
        if self._count > LISTED and (done := self.summaries):
            unit = "line" if done[0].missing is None else "row"
            lines = counted(sum(summary.lines for summary in done), unit)
            entities = counted(sum(summary.entities for summary in done), "entity", "entities")
            if missing := sum(summary.missing or 0 for summary in done):
                entities += f", {counted(missing, 'null or missing field')}"
            if dropped := sum_dropped(summary.dropped for summary in done):
                entities += f"; {describe_drops(dropped, sum(summary.lines for summary in done))}"
            fresh = sum(not summary.rebuilt for summary in done)
            processed = sum(summary.processed for summary in done)
            seconds = time.perf_counter() - self._began
            self._console.note(
                f"{counted(len(done), 'source')}: {lines}, {entities}; {fresh:,} were fresh; "
                f"{counted(processed, 'line')} processed in {seconds:.2f} s"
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
            self._console.print_json(run_json(source, summary, error), source)


class RedactionReport(PrintedReport):
    """The report of `prep redact`. A source's name may be a value, so only `-v` lists them."""

    def add(self, summary: Summary) -> None:
        self.summaries.append(summary)
        if self._console.verbose:
            self._console.summarise(summary)
            for path in self._job.folder.paths[summary.source] if self._job.folder else ():
                self._console.note(f"{summary.source} -> {path}")

    def show(self, tally: Mapping[str, Counter[str]]) -> None:
        fields = sorted(tally, key=lambda field: not tally[field])
        names = [escape_controls(field)[:40] for field in fields]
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
    summaries = [one.summary for one in opened if one]
    if all(opened) and (dropped := sum_dropped(summary.dropped for summary in summaries)):
        total = sum(summary.lines for summary in summaries)
        job.observer.note(f"{counted(total, 'record')}: {describe_drops(dropped, total)}")


def open_job(
    names: Sequence[str],
    options: dict[str, Any],
    policy: Policy = Policy(),  # noqa: B008
    outputs: Outputs = Outputs(),  # noqa: B008
    reading: Mapping[str, Any] = {},
    *,
    streaming: bool = False,
    find: Literal["nearby", "named", "as typed", "also gone"] = "nearby",
) -> tuple[Job, Console]:
    """Return a command's job, which ends with the command, given the options that click has parsed.

    Unless the sources must be `named` or configured, the one nearby that has a side file will do.
    """
    storage.forget()
    given = {name: value for name, value in options.items() if value not in (None, (), False)}
    quiet, verbose = given.pop("quiet", False), given.pop("verbose", False)
    console = Console(quiet=quiet, verbose=verbose, streaming=streaming)
    console.prepare()
    config = load_config(given)
    config.warn_if_foreign(console.warn)
    policy = replace(policy, command=click.get_current_context().meta["command"])
    aligned = given.pop("aligned", False) or (config.aligned and not names)
    typed, paths = names or config.names(), names
    if find == "also gone":
        paths = [path for name in typed for path in _with_lost_sources(name)]
    elif find != "as typed":
        paths = find_sources(names, config, given, console)
    paths = paths or _nearby_source(given, find != "named", needed=policy.cached)
    groups = configure_sources(paths, typed, config, given, console, aligned=aligned)
    job = Job(SourceSet(groups, typed or paths, config), console, policy, outputs, reading)
    if "seed" in reading and "shuffle" not in reading:
        console.warn("--seed does nothing without --shuffle")
    keep_freed_memory()
    if outputs.to == "jsonl":  # While this process renders, a worker must not wait long for it.
        sys.setswitchinterval(0.0003)
    return click.get_current_context().with_resource(job), console


def load_config(options: dict[str, Any]) -> ConfigFile:
    """Return the configuration that these options choose, and remove them."""
    path, is_ignored = options.pop("config", None), options.pop("no_config", False)
    if path and is_ignored:
        raise UsageError("--config excludes --no-config", "Keep one of them.")
    return ConfigFile() if is_ignored else ConfigFile.load(path)


def _with_lost_sources(name: str) -> list[str]:
    return [*(path for path in expand(name) if path != name), *gone(name)] or [name]


def _nearby_source(given: dict[str, Any], find: bool, needed: bool) -> Sequence[str]:
    if not find:
        advice = "Run: prep run corpus.txt, or list sources in prep.toml."
        raise UsageError("no source is named", advice)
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
