"""Keep one build's stamp true while its preprocessor runs."""

import os
import threading

from prep_cli.cache.fingerprint import Fingerprint
from prep_cli.executors.scheduler import StageScheduler
from prep_cli.stages.dependency_paths import DependencyPath, dependency_paths
from prep_cli.stages.loaded import StageInfo
from prep_cli.stages.stage import Stage
from prep_cli.system.digests import content_digest
from prep_cli.system.paths import shortest
from preprocessors.errors import PrepError


class InputChangedError(PrepError):
    """Spans found so far may come from either version of a file, so none can be kept."""


class DependencyTracker:
    """Whatever the lane has read counts, also for another source: it may still be in memory."""

    def __init__(self, stage: Stage, fingerprint: Fingerprint, lane: StageScheduler) -> None:
        self.stage = stage
        self.fingerprint = fingerprint
        self.lane = lane
        self.ready: StageInfo | None = None
        self._reads_seen = 0
        self._mutex = threading.Lock()

    def start(self) -> StageInfo:
        """Load the preprocessor, unless that has been done."""
        if self.ready is None:
            ready = self.lane.start()
            self.fingerprint.kind, self.fingerprint.ids = ready.kind, ready.ids
            self.note(0.0)
            self._note_revision(ready.revision)
            self.ready = ready
        return self.ready

    def note(self, seconds: float) -> None:
        """Call it after each piece of work, before that is saved."""
        with self._mutex:
            self.fingerprint.seconds += seconds
            for path, digest in self.lane.read[self._reads_seen :]:
                for dependency in dependency_paths(self.stage, path):
                    if self.fingerprint.files.setdefault(dependency, digest) != digest:
                        self._changed(dependency)
                self._reads_seen += 1

    def finish(self) -> None:
        """Raise if a file has changed under the preprocessor."""
        written = self.lane.written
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
        """Loading may have fetched a model, and another than the one whose spans are reused."""
        if self.stage.plugin is None and self.fingerprint.revision not in (None, loaded):
            raise PrepError(
                f"{self.stage.name} was {self.fingerprint.revision} and has just become {loaded}",
                "Run prep again, and every line is done with the new one.",
            )
        self.fingerprint.revision = self.fingerprint.revision if self.stage.plugin else loaded

    def _changed(self, dependency: DependencyPath) -> None:
        path = dependency.locate(self.stage)
        if path not in self.lane.written:
            raise InputChangedError(
                f"{shortest(path)}: changed while {self.stage.name} was using it",
                "Run prep again once nothing writes to it.",
            )
