"""Decide which records are dropped from sources that are read together.

A side file knows only which of its own records fail a check. Whether another side fails one, and
whether a record is a duplicate, depends on the other sources, and is found here.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_cli.cache.container import unpack_dropped, unpack_values
from prep_cli.cache.side_file import Drops, SideFile
from prep_cli.filtering.duplicates import Copies, Signatures, add_side, find_duplicates
from preprocessors.errors import UsageError

Groups = Sequence[Sequence[SideFile]]
"""The side files of each source: one, or one for each side of a parallel corpus."""


class FilterResults(NamedTuple):
    """All that a side file says of which records to drop, as bytes for each block."""

    failures: Iterable[bytes]
    """Each block's `dropped`, or nothing if all of its records pass."""
    hashes: Mapping[str, Iterable[bytes]]
    """By the name of each filter that drops duplicates."""

    @classmethod
    def of(cls, file: SideFile) -> "FilterResults":
        """Return them for one use, for which the blocks are then read."""
        manifest = file.manifest

        def hashes(name: str) -> Iterator[bytes]:
            for index in range(len(manifest.blocks)):
                yield file.unpack(index, partial(unpack_values, manifest.filters[name]))

        failures = (
            file.unpack(index, unpack_dropped) if any(entry.totals.dropped) else b""
            for index, entry in enumerate(manifest.blocks)
        )
        return cls(failures, {name: hashes(name) for name in manifest.similarities})

    def in_memory(self) -> "FilterResults":
        hashes = {name: list(blocks) for name, blocks in self.hashes.items()}
        return FilterResults(list(self.failures), hashes)


def find_drops(groups: Groups, known: Mapping[SideFile, FilterResults]) -> list[Drops]:
    """Return each group's drops. Duplicates are sought among records that pass the rest.

    A side file's results are read from it, unless they are `known`.
    """
    results = {
        file: known.get(file) or FilterResults.of(file) for group in groups for file in group
    }
    manifests = [side_file.manifest for group in groups for side_file in group]
    names = list(dict.fromkeys(name for manifest in manifests for name in manifest.filters))
    starts = list(accumulate((group[0].manifest.lines for group in groups), initial=0))
    reasons = np.zeros(starts[-1], np.uint8)
    parts = [reasons[start:stop] for start, stop in pairwise(starts)]
    for group, part in zip(groups, parts, strict=True):
        for side_file in group:
            _mark_failures(side_file, results[side_file].failures, names, part)

    copies = None
    for name, similarity in _similarities(groups).items():
        copies = copies or Copies.empty(len(reasons))
        signatures = _signatures(groups, results, name, starts)
        wanted = reasons == 0
        for group, (start, stop) in zip(groups, pairwise(starts), strict=True):
            # Rows without text still differ in their other fields.
            if group[0].manifest.header.config.table:
                wanted[start:stop] &= signatures[start:stop].view("<u8").any(axis=1)
        for positions in find_duplicates(signatures, wanted, similarity, copies):
            reasons[positions] = names.index(name) + 1
        del signatures  # Or a second filter's would be in memory beside them.

    def counts(part: NDArray[np.uint8]) -> dict[str, int]:
        return {name: int(np.count_nonzero(part == n)) for n, name in enumerate(names, 1)}

    return [Drops(counts(part), part, at, copies) for part, at in zip(parts, starts, strict=False)]


def _mark_failures(
    side_file: SideFile, failures: Iterable[bytes], names: list[str], reasons: NDArray[np.uint8]
) -> None:
    """Mark the records that fail this side's checks, unless they fail an earlier filter's."""
    manifest = side_file.manifest
    numbers = np.array([0, *(names.index(name) + 1 for name in manifest.filters)], np.uint8)
    for first_line, dropped in zip(side_file.first_lines, failures, strict=False):
        if dropped:
            ours = numbers[np.frombuffer(dropped, np.uint8)]
            known = reasons[first_line - 1 :][: len(ours)]
            np.copyto(known, ours, where=(ours != 0) & ((known == 0) | (ours < known)))


def _similarities(groups: Groups) -> dict[str, float]:
    """Return the filters that drop duplicates. Raise unless every source has the same ones."""

    def settings(side_file: SideFile) -> object:
        manifest = side_file.manifest
        stages = (manifest.active[manifest.filters[name]] for name in manifest.similarities)
        return [(stage.identity, manifest.side_count) for stage in stages]

    for group in groups[1:]:
        if settings(group[0]) != settings(groups[0][0]):
            raise UsageError(
                f"{groups[0][0].path} and {group[0].path} were not made with the same dedup",
                "Run them together, with one pipeline.",
            )
    return {name: s for file in groups[0] for name, s in file.manifest.similarities.items()}


def _signatures(
    groups: Groups, results: Mapping[SideFile, FilterResults], name: str, starts: Sequence[int]
) -> Signatures:
    """Return each record's signature. That of aligned sides stands for them all."""
    signatures = np.zeros((0, 16), np.uint8)
    for group, start in zip(groups, starts, strict=False):
        files = [file for file in group if name in file.manifest.similarities]
        for number, file in enumerate(files):
            manifest, fields = file.manifest, file.manifest.side_count
            for index, data in enumerate(results[file].hashes[name]):
                entry = manifest.blocks[index]
                hashes = np.frombuffer(data, np.uint8).reshape(entry.lines, fields, -1)
                if not len(signatures):
                    signatures = np.zeros((starts[-1], hashes.shape[-1]), np.uint8)
                rows = signatures[start + file.first_lines[index] - 1 :][: entry.lines]
                for field in range(fields):
                    add_side(rows, hashes[:, field], number + field, len(files) * fields)
    return signatures
