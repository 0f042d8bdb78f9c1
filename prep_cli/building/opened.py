"""The result of opening a source, whether its side file was fresh or has been built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from prep_cli.building.messages import Summary
from prep_cli.building.runtime import SAME_FILES
from prep_cli.cache.manifest import Inputs, Manifest
from prep_cli.cache.side_file import Drops, SideFile
from preprocessors.errors import NotCachedError


@dataclass(frozen=True)
class Opened:
    """A source's records: where they are, what they depend on, and what it took to get them.

    Another process can be sent one, and then reads the same records with no further check.
    """

    summary: Summary
    inputs: Inputs
    identity: tuple[str, ...]
    known_manifest: Manifest | None
    """It grows with the source, and so is not sent to other processes."""
    side_file: SideFile | None = None
    """The open file. If there is none, `records` opens the one that the summary names."""
    is_stale: bool = False
    """Whether the policy has let a side file pass that a run would replace."""
    drops: Drops | None = None
    sides: Sequence[tuple[str, SideFile]] = ()
    """With `drops`, the path and side file of each side that had a say in them."""

    @classmethod
    def of(cls, source: str, side_file: SideFile, inputs: Inputs) -> Self:
        """Return the records of a side file that did not have to be built."""
        manifest = side_file.manifest
        summary = Summary(source, side_file.path, manifest.lines, 0, 0, False, "cpu")
        summary = summary.with_totals(manifest.totals, manifest)
        return cls(summary, inputs, manifest.identity, manifest, side_file)

    def __getstate__(self) -> dict[str, Any]:
        drops = self.drops and self.drops._replace(copies=None)
        return vars(Opened(self.summary, self.inputs, self.identity, None, drops=drops))

    @cached_property
    def manifest(self) -> Manifest:
        return self.known_manifest or self.records().manifest

    @property
    def is_saved(self) -> bool:
        return bool(self.side_file or self.summary.side_file)

    def records(self) -> SideFile:
        side_file = self.side_file or self.reopened().side_file
        assert side_file
        return side_file.with_drops(self.drops) if self.drops else side_file

    def reopened(self) -> "Opened":
        source = self.summary.source
        side_file = self.side_file or SideFile(self.summary.side_file or "", source)
        if not self.side_file and side_file.manifest.identity != self.identity:
            problem = "its side file has just been replaced, or a worker sees other files"
            raise NotCachedError(f"{source}: {problem}", f"Run prep again. {SAME_FILES}")
        return replace(self, side_file=side_file)

    def closed(self) -> "Opened":
        if self.side_file:
            self.side_file.close()
        return replace(self, side_file=None)

    def with_summary(self, **changes: Any) -> "Opened":
        return replace(self, summary=replace(self.summary, **changes))
