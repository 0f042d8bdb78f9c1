"""The progress bar, notes and summaries, all on stderr."""

import os
import select
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from prep_cli.build.observer import Observer, Summary
from prep_cli.cli.terminal import describe_drops, device_name, printable, say, writing_stdout
from preprocessors.errors import PrepError, UsageError, counted

if TYPE_CHECKING:
    from tqdm import tqdm

LISTED = 10
"""Of more sources than this, only `-v` gives each one's summary."""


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
