"""What `prep run`, `stream` and `export` say about their sources and outputs."""

import os
import time
from collections.abc import Sequence

from prep_cli.build.observer import Summary, sum_dropped
from prep_cli.cli.console import LISTED, Console
from prep_cli.cli.reports import run_json
from prep_cli.cli.terminal import describe_drops, report_json
from prep_cli.job.job import Job, RunReport
from prep_cli.system.limits import exhaustion_behind
from prep_cli.system.signals import raise_if_interrupted
from preprocessors.errors import PrepError, counted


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
            with self._console.above_bar():
                report_json(run_json(source, summary, error))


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
    if strays := folder.strays():
        more = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
        job.observer.note(f"{strays[0]}{more}: not from these sources, and left as it is")


def report_dropped(job: Job) -> None:
    """Say what the filters have dropped from the sources, if they have all been read."""
    opened = [job.opener.opened.get(first) for first, *_ in job.opener.groups]
    summaries = [one.summary for one in opened if one]
    if all(opened) and (dropped := sum_dropped(summary.dropped for summary in summaries)):
        total = sum(summary.lines for summary in summaries)
        job.observer.note(f"{counted(total, 'record')}: {describe_drops(dropped, total)}")
