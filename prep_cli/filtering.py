"""Which records are dropped from sources that are read together, and why.

A record's *signature* is a row of bytes: a 128-bit hash, or 128 MinHashes. Records that agree on a
*band*, which is a few of those bytes, are candidates, and their whole signatures are compared.
An empty record's signature is all zeros.

A side file knows only which of its own records fail a check. Whether another side fails one, and
whether a record is a duplicate, depends on the other sources, and is found here.
"""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_cli.cache.container import load_checks
from prep_cli.cache.side_file import Drops, SideFile
from prep_cli.stages.adapters import Checks
from prep_cli.system.zstd import decompress
from preprocessors.block import Integers, Mask
from preprocessors.errors import UsageError

Signatures = NDArray[np.uint8]

_CHUNK = 1 << 14
"""Work goes in parts, so that no temporary array is as long as the corpus."""

_EXACT_BYTES = 16

_MIX = np.uint64(0x9E3779B97F4A7C15)


class Copies(NamedTuple):
    """For each record that is a duplicate, by position, what it repeats."""

    earlier: Integers
    """The position of the earlier record."""
    percent: NDArray[np.uint8]
    """Their estimated similarity."""

    @classmethod
    def empty(cls, count: int) -> "Copies":
        return cls(np.zeros(count, np.min_scalar_type(count)), np.zeros(count, np.uint8))


def add_side(signatures: Signatures, more: Signatures, side: int, side_count: int) -> None:
    """Add one side's signatures to those of a parallel corpus, which start as zeros."""
    if more.shape[1] == _EXACT_BYTES:
        halves = signatures.view("<u8")
        halves[:] = halves * _MIX + more.view("<u8")
    elif side_count == 1:
        signatures[:] = more
    else:  # The sides take turns, so that the share of equal MinHashes is their mean similarity.
        has_text = more.any(axis=1)
        # Lacking the same side is no similarity, so the first side with text fills such turns.
        is_first = has_text & ~signatures.any(axis=1)
        signatures[is_first] = ~more[is_first]
        signatures[has_text, side::side_count] = more[has_text, side::side_count]


def find_duplicates(
    signatures: Signatures, wanted: Mask, similarity: float, copies: Copies
) -> Iterator[Integers]:
    """Yield the positions of those `wanted` records that repeat an earlier one of them.

    It notes each in `copies`, and may change `wanted`.
    """
    if similarity == 1:
        while wanted.any():  # A second round is for different hashes with the same leading bits.
            candidates = _candidates(signatures.view("<u8")[:, 0], wanted)
            wanted[:] = False
            for later, earlier in candidates:
                is_copy = _compare(signatures, later, earlier, similarity, copies)
                wanted[later[~is_copy]] = True
                yield later[is_copy]
        return
    # A pair at 0.8 shares one of 16 bands of 8 with a chance of 95%. Below, it takes shorter bands.
    for band in signatures.view("<u8" if similarity >= 0.8 else "<u4").T:
        for later, earlier in _candidates(band, wanted):
            is_new = copies.percent[later] == 0
            later, earlier = later[is_new], earlier[is_new]
            yield later[_compare(signatures, later, earlier, similarity, copies)]


def _candidates(band: NDArray[Any], wanted: Mask) -> Iterator[tuple[Integers, Integers]]:
    """Return records, in parts, each with the first record that has the same hash of this band."""
    # The position takes the place of a hash's last bits, so one sort in place orders by both.
    bits, end = len(band).bit_length(), 0
    keys = np.empty(np.count_nonzero(wanted), np.uint64)
    for start in range(0, len(band), _CHUNK):
        positions = start + np.flatnonzero(wanted[start : start + _CHUNK])
        hashes = (band[positions] * _MIX) >> bits << bits
        keys[end : end + len(positions)] = hashes | positions.astype(np.uint64)
        end += len(positions)
    keys.sort()

    def pairs(start: int) -> tuple[Integers, Integers]:
        part, last_bits = keys[start : start + _CHUNK], np.uint64((1 << bits) - 1)
        firsts = keys[np.searchsorted(keys, part & ~last_bits)]
        return (part & last_bits)[part != firsts], (firsts & last_bits)[part != firsts]

    return map(pairs, range(0, len(keys), _CHUNK))


def _compare(
    signatures: Signatures, later: Integers, earlier: Integers, similarity: float, copies: Copies
) -> Mask:
    """Tell which of these pairs are duplicates, and note them."""
    share = (signatures[later] == signatures[earlier]).mean(axis=1)
    is_copy: Mask = share >= similarity
    copies.earlier[later[is_copy]] = earlier[is_copy]
    copies.percent[later[is_copy]] = np.round(100 * share[is_copy])
    return is_copy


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
        """Return results that read the blocks as they are iterated, which can be done once."""
        manifest = file.manifest

        def failures() -> Iterator[bytes]:
            for index, entry in enumerate(manifest.blocks):
                if not any(entry.totals.dropped):
                    yield b""
                    continue
                with file.fields(index) as fields:
                    yield decompress(fields["dropped"])

        def hashes(name: str) -> Iterator[bytes]:
            for index in range(len(manifest.blocks)):
                with file.fields(index) as fields:
                    yield decompress(fields["columns"][manifest.filters[name]]["data"])

        return cls(failures(), {name: hashes(name) for name in manifest.similarities})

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
            manifest = file.manifest
            fields = manifest.side_count if manifest.active[manifest.filters[name]].breaks else 1
            for index, data in enumerate(results[file].hashes[name]):
                entry = manifest.blocks[index]
                hashes = np.frombuffer(data, np.uint8).reshape(entry.lines, fields, -1)
                if not len(signatures):
                    signatures = np.zeros((starts[-1], hashes.shape[-1]), np.uint8)
                rows = signatures[start + file.first_lines[index] - 1 :][: entry.lines]
                for field in range(fields):
                    add_side(rows, hashes[:, field], number + field, len(files) * fields)
    return signatures


class Reason(NamedTuple):
    """Why one record was dropped."""

    source: str
    """In a parallel corpus, the side that failed."""
    line: int
    filter: str
    check: str
    score: float
    duplicate_of: tuple[str, int] | None = None
    """The source and line of the earlier record that it repeats, or of the test item."""

    def __str__(self) -> str:
        copy = " to {}:{}".format(*self.duplicate_of) if self.duplicate_of else ""
        return f"{self.filter}: {self.check} {self.score:.6g}{copy}"


class Explainer:
    """The reasons for the `drops` of side files that were marked together."""

    def __init__(self, groups: Sequence[Sequence[tuple[str, SideFile]]]) -> None:
        """Take each source's path and side file, or those of each side of a parallel corpus."""
        self._groups = groups
        self._firsts = [
            drops.first if group and (drops := group[0][1].drops) else 0 for group in groups
        ]

    def __iter__(self) -> Iterator[Reason]:
        for number in range(len(self._groups)):
            yield from self.of_group(number)

    def of_group(self, number: int) -> Iterator[Reason]:
        """Return a reason for each dropped line, in order."""
        line = attrgetter("line")
        sides = (self._of_side(*side) for side in self._groups[number])
        return (next(same) for _, same in groupby(heapq.merge(*sides, key=line), line))

    def _of_side(self, source: str, side_file: SideFile) -> Iterator[Reason]:
        if not (drops := side_file.drops):
            return
        names, filters = list(drops.counts), side_file.manifest.filters
        for index, first_line in enumerate(side_file.first_lines[:-1]):
            reasons = np.frombuffer(side_file.dropped(index), np.uint8)
            if not (filters and reasons.any()):
                continue
            with side_file.fields(index) as fields:
                stored = load_checks(fields).items()
            checks = {name: Checks.unpack(packed) for name, packed in stored if packed}
            similarities = side_file.manifest.similarities
            for row in np.flatnonzero(reasons).tolist():
                name, line = names[reasons[row] - 1], first_line + row
                if name in similarities:
                    position = drops.first + line - 1
                    similarity = int(drops.copies.percent[position]) / 100
                    earlier = self._locate(int(drops.copies.earlier[position]))
                    yield Reason(source, line, name, "similarity", similarity, earlier)
                elif name in checks and (failure := checks[name].failure(row, len(reasons))):
                    item = _test_item(side_file, name, checks[name], row, len(reasons))
                    yield Reason(source, line, name, *failure, item)

    def _locate(self, position: int) -> tuple[str, int]:
        group = bisect_right(self._firsts, position) - 1
        return self._groups[group][0][0], position - self._firsts[group] + 1


def _test_item(
    file: SideFile, name: str, checks: Checks, row: int, rows: int
) -> tuple[str, int] | None:
    """Return the file and number of the item that a filter has found in one of a block's rows."""
    info = file.manifest.active[file.manifest.filters[name]].filter
    if not (info and info.against and "item" in checks.values):
        return None
    return info.against, int(checks.values["item"].reshape(rows, -1)[row].max())
