"""The progress bar, notes and summaries, all on stderr."""

import os
import sys
import threading
from typing import TYPE_CHECKING, Any

from prep_cli.commands.terminal import counted, printable, say
from prep_cli.runner.observer import Observer, Summary

if TYPE_CHECKING:
    from tqdm import tqdm


class Console(Observer):
    def __init__(self, *, quiet: bool, verbose: bool, bar: bool = True) -> None:
        self._quiet = quiet
        self._verbose = verbose
        self._wants_bar = bar and not quiet and sys.stderr is not None and sys.stderr.isatty()
        self._bar: tqdm[Any] | None = None
        self._mutex = threading.Lock()

    def note(self, message: str) -> None:
        if not self._quiet:
            with self._mutex:
                if self._bar is not None:
                    self._bar.clear()
                say(message)

    def detail(self, message: str) -> None:
        if self._verbose:
            self.note(message)

    def prepare(self) -> None:
        from prep_cli.system.memory import keep_freed_memory

        keep_freed_memory()
        # prep keeps the cores busy itself, and BLAS's idle threads slow numpy's import.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    def begin(self, name: str, size: int | None) -> None:
        if self._wants_bar:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=printable(os.path.basename(name)),
                total=size,
                unit="B",
                unit_scale=True,
                miniters=0,
                smoothing=0.05,
                dynamic_ncols=True,
                leave=False,
            )

    def advance(self, size: float) -> None:
        with self._mutex:
            if (bar := self._bar) is not None:
                bar.update(min(size, bar.total - bar.n) if bar.total else size)

    def end(self) -> None:
        with self._mutex:
            if self._bar is not None:
                self._bar.close()
            self._bar = None

    def summarise(self, summary: Summary) -> None:
        lines, entities = (
            counted(summary.lines, "line"),
            counted(summary.entities, "entity", "entities"),
        )
        if summary.rebuilt:
            device = "the CPU" if summary.device == "cpu" else f"the GPU ({summary.device})"
            saved = f" -> {summary.side_file}" if summary.side_file else ""
            work = f"{summary.processed:,} processed on {device} in {summary.seconds:.2f} s{saved}"
        else:
            work = f"{summary.side_file} is fresh"
        self.note(f"{summary.source}: {lines}, {entities}; {work}")
