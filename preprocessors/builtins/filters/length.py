"""The `length` filter. Cache hits import this module, so it must not import numpy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from preprocessors.contract import Check, Filter
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from preprocessors.block import Block
    from preprocessors.device import ArrayModule

_UNITS = ("words", "characters")


class Length(Filter):
    """Keep the records whose length is from `min` to `max`.

    A word is two characters of Chinese or Japanese, or four of Thai, Lao, Khmer or Burmese.
    """

    thread_safe = True
    thresholds = ("min", "max", "unit")
    score_type = "<u4"

    def __init__(
        self,
        *,
        min: int = 0,
        max: int | None = None,
        unit: Literal["words", "characters"] = "words",
    ) -> None:
        if max is not None and max < min:
            raise UsageError(f"length: max={max} is below min={min}", "No record would be kept.")
        self.min = min
        self.max = max
        self.unit = unit

    def score_block(self, block: Block, xp: ArrayModule) -> NDArray[Any]:
        import numpy as np

        from preprocessors.builtins.filters.words import count_words

        return np.column_stack((count_words(block), np.diff(block.starts) - 1))

    def check_block(self, scores: NDArray[Any]) -> dict[str, Check]:
        lengths = scores[:, _UNITS.index(self.unit)]
        most = float("inf") if self.max is None else self.max
        return {self.unit: Check(lengths, (self.min <= lengths) & (lengths <= most))}
