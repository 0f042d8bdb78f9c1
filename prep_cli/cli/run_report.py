"""What `prep run` prints about its sources."""

import time

from prep_cli.build.observer import Summary, sum_dropped
from prep_cli.cli.console import LISTED, Console
from prep_cli.cli.reports import run_json
from prep_cli.cli.terminal import counted, describe_drops, report_json
from prep_cli.system.limits import exhaustion_behind
from prep_cli.system.signals import raise_if_interrupted
from preprocessors.errors import PrepError


class RunReport:
    """The report of `prep run`: each source's summary or failure, and the totals."""

    def __init__(self, console: Console, count: int, *, as_json: bool) -> None:
        self.failures: dict[str, PrepError] = {}
        self._console = console
        self._count = count
        self._as_json = as_json
        self._summaries: list[Summary] = []
        self._reported: set[str] = set()
        self._began = time.perf_counter()

    def add(self, summary: Summary) -> None:
        self._summaries.append(summary)
        if self._console.lists(self._count):
            self._console.summarise(summary)
        self._print(run_json(summary.source, summary))

    def add_failure(self, source: str, error: PrepError) -> None:
        raise_if_interrupted()
        self.failures[source] = error = exhaustion_behind(error) or error
        if error.message not in self._reported:  # A plugin that does not load fails for them all.
            self._reported.add(error.message)
            self._console.complain(error)
        self._print(run_json(source, None, error.message))

    def finish(self) -> None:
        """Sum up, and raise if any source has failed."""
        if self._count > LISTED and (done := self._summaries):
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

    def _print(self, summary: dict[str, object]) -> None:
        if self._as_json:
            with self._console.above_bar():
                report_json(summary)
