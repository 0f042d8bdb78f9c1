"""Say why each dropped record was dropped."""

import heapq
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from prep_cli.cache.container import unpack_checks
from prep_cli.cache.side_file import SideFile
from prep_cli.stages.checks import Checks


class Reason(NamedTuple):
    """Why one record was dropped."""

    source: str
    """In a parallel corpus, the side that failed."""
    line: int
    filter: str
    check: str
    score: float
    duplicate_of: tuple[str, int] | None = None
    """The source and line of the earlier record that it repeats."""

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
            stored = side_file.unpack(index, unpack_checks).items()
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
                    yield Reason(source, line, name, *failure)

    def _locate(self, position: int) -> tuple[str, int]:
        group = bisect_right(self._firsts, position) - 1
        return self._groups[group][0][0], position - self._firsts[group] + 1
