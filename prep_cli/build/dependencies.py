"""Track what a stage's results depend on while it runs."""

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from prep_cli.cache.fingerprint import Fingerprint
from prep_cli.stages.dependency_paths import DependencyPath, dependency_paths
from prep_cli.stages.stage import Stage
from prep_cli.system.digests import content_digest
from prep_cli.system.paths import shortest
from preprocessors.errors import PrepError

if TYPE_CHECKING:
    from prep_cli.executors.stage_runner import StageRunner
    from prep_cli.stages.loaded import StageInfo


class InputChangedError(PrepError):
    """A stage's file has changed during a build, so none of the new results can be kept."""


class DependencyTracker:
    """One stage in one build: keeps its fingerprint up to date with the files that it reads.

    What the runner has read for another source counts too, as it may still be in memory.
    """

    def __init__(
        self, stage: Stage, fingerprint: Fingerprint, open_runner: Callable[[], "StageRunner"]
    ) -> None:
        self.stage = stage
        self.fingerprint = fingerprint
        self.info: StageInfo | None = None
        self._open_runner = open_runner
        self._runner: StageRunner | None = None
        self._reads_seen = 0
        self._mutex = threading.Lock()

    def runner(self) -> "StageRunner":
        """Return the stage's runner. A build that the kernel does alone never opens one."""
        with self._mutex:
            self._runner = self._runner or self._open_runner()
            return self._runner

    def start(self) -> "StageRunner":
        """Load the stage, unless that has been done, and return its runner."""
        runner = self.runner()
        if self.info is None:
            info = runner.start()
            self.fingerprint.kind, self.fingerprint.ids = info.kind, info.ids
            if info.filter:
                self.fingerprint.filter = info.filter
                self.fingerprint.score_key = self.stage.key_without(info.filter.thresholds)
            self.update(0.0)
            self._note_revision(info.revision)
            self.info = info
        return runner

    def update(self, seconds: float) -> None:
        """Record the time and the files of new results, before those are saved."""
        with self._mutex:
            self.fingerprint.seconds += seconds
            for path, digest in self._runner.read[self._reads_seen :] if self._runner else ():
                for dependency in dependency_paths(self.stage, path):
                    if self.fingerprint.files.setdefault(dependency, digest) != digest:
                        self._changed(dependency)
                self._reads_seen += 1

    def finish(self) -> None:
        """Raise if a file has changed under the preprocessor."""
        written = self._runner.written if self._runner else ()
        for dependency, digest in list(self.fingerprint.files.items()):
            path = dependency.locate(self.stage)
            now = content_digest(path)
            if path in written and now is None:  # The plugin's own scratch file.
                del self.fingerprint.files[dependency]
            elif path in written:  # Its own cache, which counts as it was left.
                self.fingerprint.files[dependency] = now
            elif now != digest and os.path.exists(path):
                self._changed(dependency)

    def _note_revision(self, loaded: str | None) -> None:
        """Record the revision. Loading may have fetched another model than the reused one."""
        if self.stage.plugin is None and self.fingerprint.revision not in (None, loaded):
            raise PrepError(
                f"{self.stage.name} was {self.fingerprint.revision} and has just become {loaded}",
                "Run prep again, and every line is done with the new one.",
            )
        self.fingerprint.revision = self.fingerprint.revision if self.stage.plugin else loaded

    def _changed(self, dependency: DependencyPath) -> None:
        path = dependency.locate(self.stage)
        if not (self._runner and path in self._runner.written):
            raise InputChangedError(
                f"{shortest(path)}: changed while {self.stage.name} was using it",
                "Run prep again once nothing writes to it.",
            )
