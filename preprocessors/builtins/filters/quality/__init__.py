"""The `quality` filter. Cache hits import this module, so it must not import numpy."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

from preprocessors.builtins.filters.quality.checks import CHECKS, COLUMNS, NOT_FRACTIONS, STOP_WORDS
from preprocessors.contract import Check, Filter
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from preprocessors.block import Block, Scores
    from preprocessors.device import ArrayModule

# The number comes last, so that the advice for a mistyped value is to give a number.
Count = Literal["off"] | int
Ratio = Literal["off"] | float


class Quality(Filter):
    """Keep documents that pass the Gopher and C4 heuristics, adapted to other languages.

    Each option is a bound on one check, with the published value as its default. A value at the
    bound passes, and `off` removes the bound. Single sentences are too short to pass.
    """

    version = 2
    thread_safe = True
    score_type = "<u4"

    def __init__(
        self,
        *,
        min_words: Count = 50,
        max_words: Count = 100_000,
        min_mean_word_length: Ratio = 3,
        max_mean_word_length: Ratio = 10,
        max_hashes_per_word: Ratio = 0.1,
        max_ellipses_per_word: Ratio = 0.1,
        max_bullet_lines: Ratio = 0.9,
        max_ellipsis_lines: Ratio = 0.3,
        min_alphabetic_words: Ratio = 0.8,
        min_stop_words: Count = 2,
        max_duplicate_lines: Ratio = 0.3,
        max_duplicate_paragraphs: Ratio = 0.3,
        max_duplicate_line_characters: Ratio = 0.2,
        max_duplicate_paragraph_characters: Ratio = 0.2,
        max_top_2gram: Ratio = 0.2,
        max_top_3gram: Ratio = 0.18,
        max_top_4gram: Ratio = 0.16,
        max_duplicate_5grams: Ratio = 0.15,
        max_duplicate_6grams: Ratio = 0.14,
        max_duplicate_7grams: Ratio = 0.13,
        max_duplicate_8grams: Ratio = 0.12,
        max_duplicate_9grams: Ratio = 0.11,
        max_duplicate_10grams: Ratio = 0.1,
        max_lorem_ipsum: Count = 0,
        max_curly_brackets: Count = 0,
        min_sentences: Count = 3,
    ) -> None:
        options = dict(locals())
        self.bounds = {name: _bounds(name, options) for name in CHECKS}

    thresholds = tuple(__init__.__kwdefaults__ or ())

    def score_block(self, block: Block, xp: ArrayModule) -> Scores:
        from preprocessors.builtins.filters.quality.counts import count_block

        return count_block(block)

    def check_block(self, scores: Scores) -> dict[str, Check]:
        counts = dict(zip(COLUMNS, scores.T, strict=True))
        checks = {}
        for name, divisor in CHECKS.items():
            values = counts[name] / counts[divisor].clip(min=1) if divisor else counts[name]
            low, high = self.bounds[name]
            checks[name] = Check(values, (low <= values) & (values <= high))
        return checks


def _bounds(check: str, options: dict[str, Any]) -> tuple[float, float]:
    """Return the lowest and highest value that pass a check, or raise if they make no sense."""
    is_fraction = CHECKS[check] and check not in NOT_FRACTIONS
    most = 1 if is_fraction else len(STOP_WORDS) if check == "stop_words" else math.inf
    bounds = {f"min_{check}": 0.0, f"max_{check}": math.inf}
    for option in bounds:
        if (value := options.get(option, "off")) == "off":
            continue
        if not (isinstance(value, int | float) and 0 <= value <= most):
            valid = "of 0 or more" if most == math.inf else f"from 0 to {most}"
            advice = f"Give a number {valid}, or off."
            raise UsageError(f"quality: {option}={value} is not valid", advice)
        bounds[option] = value
    low, high = bounds.values()
    if low > high:
        problem = f"quality: min_{check}={low} is above max_{check}={high}"
        raise UsageError(problem, "No record could pass. Change one of them, or set it to off.")
    return low, high
