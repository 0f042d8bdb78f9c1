"""The spread of the filters' scores, from which a user chooses thresholds."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from prep_cli.output.spread import spread

_PERCENTS = (1, 5, 25, 50, 75, 95, 99)
_DIGITS = 4
"""Scores are rounded to this many significant digits, so that memory stays flat."""


class ScoreStats:
    """Running counts of each value of each filter's checks, over kept and dropped records."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], Counter[float]] = defaultdict(Counter)

    def add_block(self, checks: Mapping[str, bytes]) -> None:
        import numpy as np  # Statistics without filters do not need it.

        from prep_cli.stages.checks import Checks

        for name, packed in checks.items():
            for check, values in Checks.unpack(packed).values.items() if packed else ():
                distinct, counts = np.unique(values, return_counts=True)
                for value, count in zip(distinct.tolist(), counts.tolist(), strict=True):
                    self._counts[name, check][_rounded(value)] += count

    def update(self, other: "ScoreStats") -> None:
        """Add the counts of another source."""
        for key, counts in other._counts.items():
            self._counts[key].update(counts)

    def summary(self) -> dict[str, dict[str, dict[str, float]]]:
        """Return the spreads, by filter and check."""
        spreads: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
        for (name, check), counts in self._counts.items():
            spreads[name][check] = spread(counts, _PERCENTS)
        return dict(spreads)


def _rounded(value: float) -> float:
    rounded = float(f"{value:.{_DIGITS}g}")
    return int(rounded) if rounded.is_integer() else rounded
