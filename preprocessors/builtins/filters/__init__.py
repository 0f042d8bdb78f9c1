"""`length`, `where` and `dedup`. Cache hits import this module, so it must not import numpy."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from preprocessors.breaks import FIELD_BREAK, cut, decode_lines
from preprocessors.builtins.regex import compile_pattern
from preprocessors.contract import Check, ComparingFilter, Filter, RowFilter
from preprocessors.errors import PrepError, UsageError, counted

if TYPE_CHECKING:
    from preprocessors.block import Block, Scores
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

    def score_block(self, block: Block, xp: ArrayModule) -> Scores:
        import numpy as np

        from preprocessors.builtins.filters.hashing import count_words

        return np.column_stack((count_words(block), np.diff(block.starts) - 1))

    def check_block(self, scores: Scores) -> dict[str, Check]:
        lengths = scores[:, _UNITS.index(self.unit)]
        most = float("inf") if self.max is None else self.max
        return {self.unit: Check(lengths, (self.min <= lengths) & (lengths <= most))}


class Where(RowFilter):
    """Keep the rows whose `field`, masked or not, meets every condition that is given.

    `min` and `max` bound a number. `is` and `not` list values, in any case, and `pattern` must be
    found in the value. A null or absent value meets only `not`. If the field is a list, one item
    must meet the conditions, and no item may be in `not`.
    """

    thread_safe = True

    def __init__(
        self,
        *,
        field: str,
        min: float | None = None,
        max: float | None = None,
        is_: Sequence[str] | None = None,
        not_: Sequence[str] = (),
        pattern: str | None = None,
    ) -> None:
        if min is None and max is None and not (is_ or not_ or pattern):
            raise UsageError("where has no condition", "Give min=, max=, is=, not= or pattern=.")
        self.fields = (field,)
        self.bounds = None
        if min is not None or max is not None:
            self.bounds = -math.inf if min is None else min, math.inf if max is None else max
            if not self.bounds[0] <= self.bounds[1]:
                raise UsageError(f"where: max={max} is below min={min}", "No row would be kept.")
        self.wanted, self.unwanted = is_ and set(map(_folded, is_)), set(map(_folded, not_))
        self.pattern = compile_pattern("where", pattern) if pattern else None

    def score_block(self, block: Block, xp: ArrayModule) -> Scores:
        import numpy as np

        rows = block.data.split(b"\n")[:-1]
        scores = {row: self._judge(row) for row in dict.fromkeys(rows)}
        return np.array(list(map(scores.__getitem__, rows)), float)

    def check_block(self, scores: Scores) -> dict[str, Check]:
        return {self.fields[0]: Check(scores[:, 1], scores[:, 0] == 1)}

    def _judge(self, row: bytes) -> tuple[bool, float]:
        """Return whether a row stays, and its number if there are bounds, or else the verdict."""
        values = [row.decode()] if row.isascii() else decode_lines(cut(row, FIELD_BREAK) + b"\n")
        is_unwanted = self.unwanted and not self.unwanted.isdisjoint(map(_folded, values))
        is_kept = not is_unwanted and any(map(self._fits, values))
        number = self._number(values[0]) if self.bounds else is_kept
        return is_kept, number if math.isfinite(number) else 0

    def _fits(self, value: str) -> bool:
        return (
            (not self.bounds or self.bounds[0] <= self._number(value) <= self.bounds[1])
            and (not self.wanted or _folded(value) in self.wanted)
            and (not self.pattern or bool(value and self.pattern.search(value)))
        )

    def _number(self, value: str) -> float:
        if isinstance(number := _folded(value), float):
            return number
        if number in ("", "na", "n/a", "nan", "null", "none"):
            return math.nan
        advice = "min= and max= need numbers such as 2.5. For text, give is=, not= or pattern=."
        raise PrepError(f"{self.fields[0]} has a value that is not a number", advice)


_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")


def _folded(value: str) -> str | float:
    """Return a value in a form that is the same in any format, so that 3 is 3.0."""
    value = value.strip().casefold()
    return float(value) if _NUMBER.fullmatch(value) else value


class Dedup(ComparingFilter, RowFilter):
    """Keep the first of each set of duplicates, across all the sources.

    `near` is the Jaccard similarity of word n-grams from which records count as duplicates. It
    leaves out a conversation's system prompt. `fields` are compared in place of the record.

    `against` instead drops what shares an n-gram with a test set, or has a whole item of five words
    or more. An item is a line, or a table's `against_field`. `ngram` is 5 for `near`, and 8 for
    `against`.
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
        against_field: str | None = None,
        ngram: int | None = None,
        fields: Sequence[str] = (),
    ) -> None:
        if against_field and against is None:
            raise UsageError("dedup: against_field= needs against=", "Name the test set.")
        if fields and on == "masked":
            raise UsageError("dedup: fields= excludes on=masked", "Keep one of them.")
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
        self.against_field = against_field
        self.fields = tuple(fields)
        self.ngram = ngram or (5 if near else 8)
        self.similarity = (near or 1.0) if against is None else None

    def files(self) -> list[str]:
        return [] if self.against is None else [self.against]

    def revision(self) -> str:
        # `near` is a threshold, so only this tells its cached MinHashes from exact hashes.
        return "MinHash" if self.near else ""

    def load(self) -> None:
        from preprocessors.builtins.filters.hashing import TestSet

        if self.against is None:
            return
        items, is_table = self.read_items(self.against, self.against_field)
        if is_table and not self.against_field:
            advice = "Name the field with the items, as in against_field=question."
            raise UsageError(f"dedup: {self.against} is a table", advice)
        if not items.data.strip(b" \t\n"):
            raise PrepError(f"dedup: {self.against}: the file has no text", "Name the test set.")
        self._test_set = TestSet(items, self.ngram, across_items=not is_table)
        if short := self._test_set.short_items:
            what = f"{counted(short, 'item')} of under {self._test_set.shortest} words"
            self.warning = f"the test set has {what}, for which only whole records are compared"

    def score_block(self, block: Block, xp: ArrayModule) -> Scores:
        from preprocessors.builtins.filters.hashing import minhashes, text_hashes

        if self.against is not None:
            return self._test_set.find(block).astype("<u4", order="C").view("u1")
        return minhashes(block, self.ngram) if self.near else text_hashes(block)

    def check_block(self, scores: Scores) -> dict[str, Check]:
        shared, item = scores.view("<u4").T
        return {"shared_ngrams": Check(shared, shared == 0), "item": Check(item, shared == 0)}
