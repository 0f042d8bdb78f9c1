"""The `length` and `dedup` filters. Cache hits import this module, so it must not import numpy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from preprocessors.contract import Check, ComparingFilter, Filter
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

        from preprocessors.builtins.filters.hashing import count_words

        return np.column_stack((count_words(block), np.diff(block.starts) - 1))

    def check_block(self, scores: NDArray[Any]) -> dict[str, Check]:
        lengths = scores[:, _UNITS.index(self.unit)]
        most = float("inf") if self.max is None else self.max
        return {self.unit: Check(lengths, (self.min <= lengths) & (lengths <= most))}


class Dedup(ComparingFilter):
    """Keep the first of each set of duplicates, across all the sources.

    `near` is the Jaccard similarity of word n-grams from which records count as duplicates.
    `against` instead drops what shares an n-gram with a line of a test set. `ngram` is 5 for
    `near`, and 8 for `against`.
    """

    version = 2
    thread_safe = True
    path_options = ("against",)
    thresholds = ("near",)
    score_type = "u1"

    def __init__(
        self,
        *,
        on: Literal["original", "masked"] = "original",
        near: float | None = None,
        against: str | None = None,
        ngram: int | None = None,
    ) -> None:
        if near is not None and not 0.5 <= near <= 1:
            raise UsageError(f"dedup: near={near} is not valid", "Give 0.5 to 1, as in near=0.8.")
        if against is not None and (near or on == "masked"):
            advice = "For both, give dedup twice, each with its own -p."
            raise UsageError("dedup: against= excludes near= and on=masked", advice)
        if ngram is not None and not (1 <= ngram <= 100 and (near or against)):
            advice = "Give 1 to 100, with near= or against=."
            raise UsageError(f"dedup: ngram={ngram} is not valid", advice)
        self.sees = on
        self.near = near
        self.against = against
        self.ngram = ngram or (5 if near else 8)
        self.similarity = (near or 1.0) if against is None else None

    def files(self) -> list[str]:
        return [] if self.against is None else [self.against]

    def revision(self) -> str:
        # `near` is a threshold, so only this tells its cached MinHashes from exact hashes.
        return "MinHash" if self.near else ""

    def load(self) -> None:
        from preprocessors.builtins.filters.hashing import read_test_set

        if self.against is not None:
            self._test_set = read_test_set(self.against, self.ngram)

    def score_block(self, block: Block, xp: ArrayModule) -> NDArray[Any]:
        from preprocessors.builtins.filters.hashing import count_shared, minhashes, text_hashes

        if self.against is not None:
            return count_shared(block, self._test_set, self.ngram).astype("<u4").view("u1")
        return minhashes(block, self.ngram) if self.near else text_hashes(block)

    def check_block(self, scores: NDArray[Any]) -> dict[str, Check]:
        shared = scores.view("<u4")[:, 0]
        return {"shared_ngrams": Check(shared, shared == 0)}
