"""A host whose preprocessor runs on the cluster's workers."""

import os
import threading
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from prep_cli.executors.dask import stage_process
from prep_cli.executors.dask.bundle import StageBundle, absolute, option_words
from prep_cli.executors.dask.path_tracing import PathLookups, listing
from prep_cli.executors.dask.scout import Scout
from prep_cli.executors.hosts import blaming_the_line
from prep_cli.stages.file_tracing import FileAccesses
from prep_cli.stages.loaded import StageInfo, StageResult
from prep_cli.stages.stage import Stage
from prep_cli.system.digests import content_digest
from prep_cli.system.paths import is_inside, shortest
from preprocessors.block import Block
from preprocessors.errors import PrepError

if TYPE_CHECKING:
    from prep_cli.executors.dask.executor import DaskExecutor


class RemoteStage:
    """First it is loaded on this machine, and given one line, which shows what files it needs."""

    parallel = True

    def __init__(self, cluster: "DaskExecutor", stage: Stage, device: str, counting: bool) -> None:
        self._cluster = cluster
        self._stage = stage
        self._device = device
        self._counting = counting
        self._scout = Scout(stage, "cpu", counting=counting)
        self._scouted = FileAccesses()
        self._lookups = PathLookups()
        self._revision: str | None = None
        self._bundle: StageBundle | None = None
        self._checked: dict[tuple[str, str | None], bool] = {}
        """What workers have read, and whether this machine has it under that name."""
        self._mutex = threading.Lock()

    def start(self) -> StageInfo:
        ready = self._scout.start()
        self._scouted.read += ready.accesses.read
        self._scouted.written += ready.accesses.written
        self._revision = ready.revision
        # Not `whole_blocks`: it would then be run along with the masking, where its files are not.
        return replace(ready, whole_blocks=False)

    def process(self, block: Block) -> StageResult:
        with self._mutex:
            bundle = self._bundle = self._bundle or self._pack(block)
        with blaming_the_line():
            report: stage_process.Report = self._cluster.call_with(
                bundle, stage_process.process, block
            )
        piece = report.piece
        read = [*self._scouted.read, *filter(self._is_ours, piece.accesses.read)]
        self._check_lookups(report)
        return replace(piece, accesses=FileAccesses(read, self._scouted.written))

    def close(self) -> None:
        self._scout.close()

    def _pack(self, block: Block) -> StageBundle:
        first = self._scout.process(block.take(np.arange(1))).accesses
        self._lookups = self._scout.lookups()
        self._scout.close()
        self._scouted.read += first.read
        self._scouted.written += first.written
        read = [*self._stage.declared_files(), *(path for path, _ in self._scouted.read)]
        return StageBundle.pack(
            self._stage, self._device, self._counting, self._revision, read, self._lookups
        )

    def _is_ours(self, read: tuple[str, str | None]) -> bool:
        """Raise if a worker has read what this machine would not have."""
        if read not in self._checked:
            path, digest = absolute(self._stage, read[0]), read[1]
            is_ours = content_digest(path) == digest
            # It may have the same content elsewhere, as in another home folder's cache.
            if not (is_ours or (digest and digest in (own for _, own in self._scouted.read))):
                raise self._not_there(path, "differs" if digest else "is missing")
            self._checked[read] = is_ours
        return self._checked[read]

    def _check_lookups(self, report: stage_process.Report) -> None:
        """Raise if a worker has looked in vain for what it would have found on this machine.

        Outside the mirror machines differ anyway, so only what it is known to use counts there.
        """
        read = (absolute(self._stage, path) for path, _ in self._scouted.read)
        used = [*read, *option_words(self._stage).values()]
        elsewhere = self._overlooked(report.elsewhere)
        lacking = self._overlooked(report.mirror)
        lacking += [path for path in elsewhere if any(is_inside(each, path) for each in used)]
        if lacking:
            raise self._not_there(min(lacking), "is missing")

    def _overlooked(self, theirs: PathLookups) -> list[str]:
        """What the scout saw stands: the plugin may have written more here since."""
        ours = self._lookups
        paths = [path for path in theirs.missed() - ours.missed() if os.path.exists(path)]
        for folder, names in theirs.listings.items():
            own = ours.listings[folder] if folder in ours.listings else listing(folder)
            paths += [os.path.join(folder, name) for name in own - names]
        return [path for path in paths if path not in self._scouted.written]

    def _not_there(self, path: str, how: str) -> PrepError:
        return PrepError(
            f"{shortest(path)}, which {self._stage.name} reads, {how} on a worker",
            f"{stage_process.DECLARE} An absolute path in its code must hold on every machine.",
        )
