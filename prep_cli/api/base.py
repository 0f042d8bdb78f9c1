"""What `Corpus` and `AlignedCorpus` share."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

from prep_cli.build.observer import Observer, Summary
from prep_cli.cache.records import Record
from prep_cli.cache.side_file import SideFile
from prep_cli.job.job import Job, RunReport
from prep_cli.job.outputs import Outputs
from prep_cli.job.sources import SourceSet
from prep_cli.stages.settings import Policy
from prep_cli.system.urls import normalize

if TYPE_CHECKING:
    from prep_cli.dataset.batch_options import BatchOptions
    from prep_cli.dataset.batches import Batches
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
        with self._job(Policy(on_cluster=True)) as job:
            return list(fit(job.opener, Split(**split), keep_state=keep_state))

    def batches(self, **options: "Unpack[BatchOptions]") -> "Batches":
        """Return batches of ids for a training loop: shuffled, and of similar length or packed."""
        from prep_cli.dataset.batches import Batches

        def open_all() -> list[list[SideFile]]:
            # A run that began before an upgrade of prep must resume on the same ids.
            with self._job(Policy(needs_ids=True, older_versions=True)) as job:
                return job.opener.open_all()

        return Batches(open_all, self._logger.note, **{**self._options, **options})

    def _job(
        self,
        policy: Policy = Policy(),  # noqa: B008
        outputs: Outputs = Outputs(),  # noqa: B008
        reading: Mapping[str, Any] = {},
    ) -> Job:
        return Job(self._sources(), self._logger, policy, outputs, reading)

    def _run(
        self, force: bool, output: Path | None, output_dir: Path | None, to: Form | None
    ) -> list[Summary]:
        path, folder = (normalize(name) if name else None for name in (output, output_dir))
        policy, report = Policy(is_run=True, force=force, on_cluster=True), RunReport()
        reading = {"skip_mismatched": True} if self._options.get("skip_mismatched") else {}
        with self._job(policy, Outputs(path, folder, to), reading) as job:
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
        Reading.of(**(reading := {**self._options, **options}))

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

    def detail(self, message: str) -> None:
        _log.info("%s", message)
