"""The quantiles of counted numbers."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any


def spread(counts: Mapping[Any, int], percents: Sequence[int] = (50, 95)) -> dict[str, float]:
    """Describe numbers, given how often each occurs. A quantile is the nearest rank's."""
    ordered = sorted(counts) or [0]
    ranks = list(accumulate(counts.get(value, 0) for value in ordered))
    mean = sum(value * count for value, count in counts.items()) / max(1, ranks[-1])
    figures = {"min": ordered[0]}
    for percent in percents:
        quantile = ordered[bisect_left(ranks, -(-ranks[-1] * percent // 100))]
        is_median = percent == 50
        figures |= (
            {"median": quantile, "mean": round(mean, 2)} if is_median else {f"p{percent}": quantile}
        )
    return figures | {"max": ordered[-1]}
