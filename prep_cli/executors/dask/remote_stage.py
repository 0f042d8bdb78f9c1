"""A stage on a cluster, as the client sees it."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from prep_cli.executors.dask import path_tracing, stage_process
from prep_cli.executors.dask.bundle import StageBundle, absolute, option_words
from prep_cli.executors.dask.path_tracing import PathLookups, listing
from prep_cli.executors.process_pool import ProcessPool, WorkerGroup
from prep_cli.stages.file_tracing import FileAccesses
from prep_cli.stages.handle import StageHandle
from prep_cli.stages.loaded import LoadedStage
from prep_cli.stages.results import Items
from prep_cli.system.digests import content_digest
from prep_cli.system.paths import is_inside, shortest
from preprocessors.errors import PrepError


class RemoteStage:
    """A stage that runs on a cluster's workers, with a check that they read the client's files.

    To find those files, it is first probed: loaded on this machine, and given one line.
    """

    def __init__(self, handle: StageHandle, pool: ProcessPool, submit: Callable[..., Any]) -> None:
        self._handle = handle
        self._stage = stage = handle.stage
        self._pool = pool
        self._submit = submit
        self._probe = WorkerGroup(
            handle.token, stage.name, path_tracing.install if stage.plugin else None
        )
        self._probed = FileAccesses()
        self._lookups = PathLookups()
        self._revision: str | None = None
        self._bundle: StageBundle | None = None
        self._checked: dict[tuple[str, str | None], bool] = {}
        """What workers have read, and whether this machine has it under that name."""
        self._mutex = threading.Lock()

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method of the loaded stage: `describe` in the probe, and any other on a worker."""
        if method is LoadedStage.describe:
            info, self._probed = self._call_probe(method)
            self._revision = info.revision
            return info, self._probed
        with self._mutex:
            bundle = self._bundle = self._bundle or self._make_bundle(method, *arguments)
        report: stage_process.Report = self._submit(bundle, stage_process.call, method, *arguments)
        read = [*self._probed.read, *filter(self._is_ours, report.result.accesses.read)]
        self._check_lookups(report)
        return replace(report.result, accesses=FileAccesses(read, self._probed.written))

    def _call_probe(self, method: Callable[..., Any], *arguments: Any) -> Any:
        on_cpu = replace(self._handle, device="cpu")
        return self._pool.call_in(self._probe, partial(on_cpu.call, method, *arguments))

    def _make_bundle(self, method: Callable[..., Any], items: Items) -> StageBundle:
        first = self._call_probe(method, items.take(np.arange(1))).accesses
        self._lookups = self._pool.call_in(self._probe, path_tracing.lookups)
        self._pool.close_group(self._probe.key)
        self._probed.read += first.read
        self._probed.written += first.written
        read = [*self._stage.declared_files(), *(path for path, _ in self._probed.read)]
        return StageBundle.pack(self._handle, self._revision, read, self._lookups)

    def _is_ours(self, read: tuple[str, str | None]) -> bool:
        """Raise if a worker has read what this machine would not have."""
        if read not in self._checked:
            path, digest = absolute(self._stage, read[0]), read[1]
            is_ours = content_digest(path) == digest
            # It may have the same content elsewhere, as in another home folder's cache.
            if not (is_ours or (digest and digest in (known for _, known in self._probed.read))):
                raise self._not_there(path, "differs" if digest else "is missing")
            self._checked[read] = is_ours
        return self._checked[read]

    def _check_lookups(self, report: stage_process.Report) -> None:
        """Raise if a worker has looked in vain for what it would have found on this machine.

        Outside the mirror machines differ anyway, so only what it is known to use counts there.
        """
        read = (absolute(self._stage, path) for path, _ in self._probed.read)
        used = [*read, *option_words(self._stage).values()]
        elsewhere = self._overlooked(report.elsewhere)
        lacking = self._overlooked(report.mirror)
        lacking += [path for path in elsewhere if any(is_inside(file, path) for file in used)]
        if lacking:
            raise self._not_there(min(lacking), "is missing")

    def _overlooked(self, theirs: PathLookups) -> list[str]:
        """Return the paths that a worker missed and the probe found, or would find now."""
        ours = self._lookups
        paths = [path for path in theirs.missed() - ours.missed() if os.path.exists(path)]
        for folder, names in theirs.listings.items():
            here = ours.listings[folder] if folder in ours.listings else listing(folder)
            paths += [os.path.join(folder, name) for name in here - names]
        return [path for path in paths if path not in self._probed.written]

    def _not_there(self, path: str, how: str) -> PrepError:
        return PrepError(
            f"{shortest(path)}, which {self._stage.name} reads, {how} on a worker",
            f"{stage_process.DECLARE} An absolute path in its code must hold on every machine.",
        )
