"""Keep a stamp true while its preprocessor runs."""

import os
import threading

from prep_cli.cache.stamps import Stamp
from prep_cli.pipeline.anchors import Anchor, anchors
from prep_cli.pipeline.stage import Stage
from prep_cli.pipeline.watch import Accesses
from prep_cli.system.digests import content_digest
from prep_cli.system.paths import shortest
from preprocessors.errors import PrepError


class InputChangedError(PrepError):
    """Spans found so far may come from either version of a file, so none can be kept."""


class Tracker:
    def __init__(self, stage: Stage, stamp: Stamp) -> None:
        self.stage = stage
        self.stamp = stamp
        self._written: set[str] = set()
        self._mutex = threading.Lock()

    def note_declared(self) -> None:
        declared = self.stage.declared_files()
        self.note(Accesses([(path, content_digest(path)) for path in declared]))

    def note_revision(self, loaded: str | None) -> None:
        """Loading may have fetched a model, and another than the one whose spans are reused."""
        if self.stage.plugin is None and self.stamp.revision not in (None, loaded):
            raise PrepError(
                f"{self.stage.name} was {self.stamp.revision} and has just become {loaded}",
                "Run prep again, and every line is done with the new one.",
            )
        self.stamp.revision = self.stamp.revision if self.stage.plugin else loaded

    def note(self, accesses: Accesses, seconds: float = 0.0) -> None:
        with self._mutex:
            self.stamp.seconds += seconds
            self._written.update(accesses.written)
            for path, digest in accesses.read:
                for anchor in anchors(self.stage, path):
                    if self.stamp.files.setdefault(anchor, digest) != digest:
                        self._changed(anchor)

    def finish(self) -> None:
        """Raise if a file has changed under the preprocessor."""
        for anchor, digest in list(self.stamp.files.items()):
            path = anchor.locate(self.stage)
            now = content_digest(path)
            if path in self._written and now is None:  # The plugin's own scratch file.
                del self.stamp.files[anchor]
            elif path in self._written:  # Its own cache, which counts as it was left.
                self.stamp.files[anchor] = now
            elif now != digest and os.path.exists(path):
                self._changed(anchor)

    def _changed(self, anchor: Anchor) -> None:
        path = anchor.locate(self.stage)
        if path not in self._written:
            raise InputChangedError(
                f"{shortest(path)}: changed while {self.stage.name} was using it",
                "Run prep again once nothing writes to it.",
            )
