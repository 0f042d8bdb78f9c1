"""The saved state from which `Batches` resume, also in torch's loaders.

Nothing here imports torch.
"""

import mmap
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product
from multiprocessing.context import get_spawning_popen
from multiprocessing.heap import Arena
from struct import Struct
from traceback import walk_stack
from typing import Any

import xxhash

from prep_cli.cache.container import pack
from prep_cli.cache.side_file import SideFile
from prep_cli.stages.stage import older_keys
from preprocessors.errors import PrepError, UsageError


def corpus_digests(groups: Sequence[Sequence[SideFile]]) -> Iterator[str]:
    """Yield digests of the corpus and its pipeline. A copy or another format has the same ones.

    The first is the present one. The others are what older versions of the built-ins gave, if they
    found as many entities and ids in each block: so a state outlives such an upgrade.
    """
    manifests = [side_file.manifest for group in groups for side_file in group]
    drops = [first.drops.digest for first, *_ in groups if first.drops]
    keys = list({fingerprint.key for manifest in manifests for fingerprint in manifest.active})
    for versions in product(*([key, *older_keys(key)] for key in keys)):
        then = dict(zip(keys, versions, strict=True))
        facts = [
            (
                manifest.source_digest,
                manifest.header.config.placeholder,
                manifest.header.config.encoding,
                [(then[stage.key], *stage.identity[1:]) for stage in manifest.active],
                [(block.lines, block.totals.dump(), block.key) for block in manifest.blocks],
            )
            for manifest in manifests
        ]
        yield xxhash.xxh3_128_hexdigest(pack([*facts, *drops]))


STATE_VERSION = 1


def step_to_resume(
    state: Mapping[str, Any],
    groups: list[list[SideFile]],
    settings: Mapping[str, Any],
    strict: bool,
) -> int:
    """Return a state's step. Raise unless it is of these side files and settings."""
    match state:
        case {"version": int(version)} if version > STATE_VERSION:
            raise PrepError("a newer prep saved this state", "Upgrade prep.")
        case {"step": int(step), "corpus": corpus, "settings": dict(saved)} if step >= 0:
            pass
        case _:
            raise UsageError("this is not a state of batches", "Pass what state_dict() gave.")
    if corpus not in corpus_digests(groups):
        advice = (
            "Use the same sources, preprocessors, state files and version of prep, "
            "or start from step 0."
        )
        raise UsageError("the state is of another corpus or pipeline", advice)
    harmless = ("epochs", "max_steps", "shard")
    for name, now in settings.items():
        if saved.get(name) != now and (strict or name not in harmless):
            advice = "Use the same" + (", or pass strict=False." if name in harmless else ".")
            message = f"the state has {name}={saved.get(name)}, and this is {now}"
            raise UsageError(message, advice)
    return step


_LAYOUT = Struct("q?")
"""The first step, and whether a loader or a copy may have handed out batches since it was set."""


class SharedStart:
    """The first step of some batches, in memory that the process shares with its children.

    A DataLoader's persistent workers keep the copy of the batches that they began with, so this is
    how they learn of a state that was loaded since. Other children keep their own start.
    """

    def __init__(self, start: int = 0) -> None:
        self._start = start
        self._owner = os.getpid()
        self._memory = mmap.mmap(-1, _LAYOUT.size)
        self._arena: Arena | None = None
        """Memory that a spawned child can open. It takes a file, so it is made on demand."""
        self._publish()

    def __getstate__(self) -> tuple[int, int, Arena | None]:
        self.mark_handed_out()
        if get_spawning_popen() is None:
            return self.start, self._owner, None
        if self._arena is None:
            self._arena = Arena(_LAYOUT.size)
            _LAYOUT.pack_into(self._arena.buffer, 0, self._start, False)
        return self._start, self._owner, self._arena

    def __setstate__(self, state: tuple[int, int, Arena | None]) -> None:
        start, owner, arena = state
        SharedStart.__init__(self, start)
        if arena:
            self._owner, self._memory, self._arena = owner, arena.buffer, arena

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._owner

    @property
    def start(self) -> int:
        torch = sys.modules.get("torch.utils.data")
        return self._read()[0][0] if torch and torch.get_worker_info() else self._start

    @property
    def is_handed_out(self) -> bool:
        return any(flag for _, flag in self._read())

    def mark_handed_out(self) -> None:
        self._memory[_LAYOUT.size - 1] = True

    def restart(self, start: int) -> None:
        if self.is_inherited:  # A child, such as one rank of several, must not move its parent.
            SharedStart.__init__(self)
        self._start = start
        self._publish()

    def _buffers(self) -> list[mmap.mmap]:
        return [self._memory, self._arena.buffer] if self._arena else [self._memory]

    def _read(self) -> list[tuple[int, bool]]:
        return [_LAYOUT.unpack_from(buffer) for buffer in self._buffers()]

    def _publish(self) -> None:
        for buffer in self._buffers():
            _LAYOUT.pack_into(buffer, 0, self._start, False)


def loader_counts_steps() -> bool:
    """Tell whether a StatefulDataLoader is saving or loading a data set that it reads by index.

    torchdata's loader stores its own position, and the data set's state too. If both counted the
    steps, a resumed run would skip as many again. It calls the same methods as a training loop
    does, with the same arguments, so only the call stack tells the two apart.
    """
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    for called, caller in pairwise(frames):
        if caller.f_globals.get("__name__", "").startswith("torchdata.stateful_dataloader"):
            dataset = next(map(called.f_locals.get, called.f_code.co_varnames), None)  # Its self.
            return (
                called.f_code.co_name in ("state_dict", "load_state_dict")
                and hasattr(dataset, "__getitem__")
                and not isinstance(dataset, sys.modules["torch.utils.data"].IterableDataset)
            )
    return False
