"""`Job`: what a command, or a call from Python, asks for. Both front ends make one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

from prep_cli.building.configured import ConfiguredSource, Group
from prep_cli.building.messages import Summary
from prep_cli.building.opener import Opener
from prep_cli.job.folder import OutputFolder
from prep_cli.job.outputs import Outputs, check_outputs, open_files
from prep_cli.job.records import FORMS, RecordOutput
from prep_cli.job.sources import SourceFinder
from prep_cli.output.files import Write, depfile_text, write_reasons
from prep_cli.sources.discovery import refuse_deleted_rows
from prep_cli.sources.source import is_stream
from prep_cli.stages.settings import Policy, check_choice
from prep_cli.system.paths import exists
from prep_cli.system.process import threaded_map
from preprocessors.errors import PrepError, UsageError

_Built = tuple[Group, PrepError | None]
"""A group that has been opened, or has failed with this error."""

_MAX_WRITERS = 8
"""Compressing releases the GIL, and the rest of writing does not."""

_WRITERS_ON_A_CLUSTER = 256
"""They only wait for workers, whose number is not known until one is needed."""


class RunReport:
    """What has come of a run. The command's report also prints it as it comes."""

    def __init__(self) -> None:
        self.summaries: list[Summary] = []
        self.failures: dict[str, PrepError] = {}
        self.written: list[bool] = []
        """For each file in the output folder, whether it had to be written."""

    def add(self, summary: Summary) -> None:
        self.summaries.append(summary)

    def add_failure(self, source: str, error: PrepError) -> None:
        self.failures[source] = error

    def finish(self) -> None:
        """Raise if any source has failed."""
        for error in self.failures.values():
            raise error


class Job:
    """Sources, a policy and outputs, which are checked together before any work is done.

    `groups` are the sources that the `finder` has found. `reading` has the keywords of a `Reading`.
    Leaving its context stops its workers.
    """

    def __init__(
        self,
        finder: SourceFinder,
        groups: Sequence[Group],
        policy: Policy,
        outputs: Outputs,
        reading: Mapping[str, Any],
    ) -> None:
        self.names, self.config, self.observer = finder.names, finder.config, finder.observer
        check_choice("to", outputs.to, (None, *FORMS))
        if outputs.path and outputs.folder:
            raise UsageError("-o excludes --output-dir", "Keep one of them.")
        if policy.is_run and not (outputs.path or outputs.folder):
            outputs = outputs._replace(folder=self.config.output_dir)
        if outputs.prune and not outputs.folder:
            raise UsageError("--prune needs --output-dir", "Name the folder of the outputs.")
        outputs = outputs._replace(prune=outputs.prune or self.config.keys.get("prune", False))
        policy = replace(policy, needs_ids=policy.needs_ids or outputs.to == "ids")
        opener = Opener.of(groups, policy, self.observer)
        self.sources, self.policy, self.outputs = opener.sources, policy, outputs
        for source in self.sources:
            source.check()
        if policy.reads and not policy.as_is:
            refuse_deleted_rows([source.path for source in self.sources])
        if reading.get("skip_mismatched") and not opener.aligned:
            table = self.sources[0].config().table
            if not (table and table.aligned):
                advice = "Name the translations, and add it."
                raise UsageError("--skip-mismatched needs --aligned", advice)
        if reading.get("split"):
            from prep_cli.job.splits import with_remembered_split

            reading = with_remembered_split(reading, opener)
        self.opener = opener = replace(opener, reading=reading)
        self.folder = OutputFolder(outputs, opener, self.names) if outputs.folder else None
        self.in_folder = self.folder.paths if self.folder else {}
        """Each source's files in the output folder."""
        check_outputs(outputs, self.in_folder, opener, finder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.opener.runtime.close()
        self.observer.warnings.clear()

    def run(self, report: RunReport) -> None:
        """Bring the side files and outputs up to date. One source's failure stops no other."""
        outputs = self.outputs
        if not outputs.path:
            for source in self.sources:
                source.require_file()
        records = self._output(outputs.path) if outputs.path else None
        pipes = [group for group in self.opener.groups if any(s.file.is_stream for s in group)]
        groups = [group for group in self.opener.groups if group not in pipes]
        with ExitStack() as stack:
            write_rules = outputs.depfile and stack.enter_context(self.writing(outputs.depfile))
            self._build(groups, report)
            report.finish()
            self._write_dropped()
            if records:
                self._write(records)
            for source in (source for group in pipes for source in group):
                report.add(self._summary(source))
            if write_rules:
                write_rules(depfile_text(self._prerequisites()))

    def write(self) -> list[bool]:
        """Write the records as they are read or built. Tell of each file whether it was written."""
        if not self.policy.cached:
            for source in self.sources:
                source.file.check_readable()
        records = None if self.folder else self._output(self.outputs.path)
        self._write_dropped()
        if records:
            return [self._write(records)]
        assert self.folder
        self.opener.apply_filters()
        self.folder.clear_leftovers()
        return [written for group in self.opener.groups for written in self.folder.save(group)]

    def giving_out(self) -> AbstractContextManager[Opener]:
        """Provide the opener for records that leave prep: filtered, and noted for `restore`."""
        self.opener.apply_filters()
        return self.opener.giving_out()

    @contextmanager
    def writing(self, path: str | None, *, originals: bool = False) -> Iterator[Write]:
        """Open one of its outputs, or for None or `-`, the standard output."""
        if path is None or path == "-":
            yield self.observer.stdout([source.path for source in self.sources])
        else:
            with open_files([path], self.opener, originals=originals) as (write,):
                yield write

    def _output(self, path: str | None) -> RecordOutput:
        return RecordOutput(self.opener, path, self.outputs.to, names=self.names)

    def _build(self, groups: list[Group], report: RunReport) -> None:
        """Open these groups, and write each one's files in the folder while the next are built."""
        opener = self.opener
        with closing(opener.open_each(groups)) as opening:
            built: Iterable[_Built] = opening
            is_decided = True  # Whether it is known which records each source keeps.
            if opener.is_filtered_together() or (self.folder and self.folder.leftovers):
                built = list(opening)
                if is_decided := not any(failure for _, failure in built):
                    opener.open_all()
            if folder := self.folder if is_decided else None:
                folder.clear_leftovers()
            writers = min(opener.runtime.cores, len(groups), _MAX_WRITERS)
            if opener.runtime.shares_storage:
                writers = max(_WRITERS_ON_A_CLUSTER, 2 * (self.sources[0].settings.jobs or 0))
            saving = threaded_map(partial(self._save, folder), built, writers if folder else 1)
            with closing(saving):
                for (group, failure), written in saving:
                    report.written += written
                    if failure:
                        for path in filter(exists, self.in_folder.get(group[0].path, ())):
                            self.observer.warn(f"{path}: it is from an earlier run", group[0].path)
                        report.add_failure(group[0].path, failure)
                        continue
                    for summary in map(self._summary, group):
                        report.add(summary if is_decided else replace(summary, dropped=None))

    def _summary(self, source: ConfiguredSource) -> Summary:
        warnings = self.observer.warnings_for(source.path)
        return replace(self.opener.opened[source].summary, warnings=warnings)

    def _save(self, folder: OutputFolder | None, built: _Built) -> tuple[_Built, list[bool]]:
        group, failure = built
        try:
            return built, folder.save(group) if folder and not failure else []
        except PrepError as error:
            if len(self.opener.groups) == 1:
                raise
            return (group, error), []

    def _write(self, records: RecordOutput) -> bool:
        with self.giving_out() as opener:
            records = replace(records, opener=opener)
            if records.path and records.path != "-":
                return records.save()
            with self.writing(None) as write:
                records.write(write)
        return True

    def _write_dropped(self) -> None:
        if self.outputs.dropped:
            with self.writing(self.outputs.dropped) as write:
                write_reasons(self.opener.explainer(), write)

    def _prerequisites(self) -> dict[tuple[str, ...], dict[str, str | None]]:
        """Return the inputs of each side file and of the outputs that are made from it."""
        path, config = self.outputs.path, dict.fromkeys(filter(None, [self.config.path]))
        shared, rules = [path] if path and not is_stream(path) else [], {}
        for source in self.sources:
            if side_file := (opened := self.opener.opened[source]).summary.side_file:
                rules[*self.in_folder.get(source.path, shared), side_file] = opened.inputs | config
        return rules
