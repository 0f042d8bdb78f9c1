"""The `pairs` filter. Cache hits import this module, so libraries load late."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from preprocessors.breaks import SIDE_BREAK, with_newlines
from preprocessors.builtins.filters import language
from preprocessors.contract import Check, ComparingFilter
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from preprocessors.block import Block, Scores
    from preprocessors.device import ArrayModule


class TranslationPairs(language.LanguageFilter, ComparingFilter):
    """Keep the aligned pairs that look like translations. `languages` has a code for each side.

    The score, from 0 to 1, weighs the sides' languages, lengths, digits and symbols. It is 0 if a
    side has no word, or is a copy of the other. A pair needs `min_score` to stay.
    """

    sees = "pair"
    thresholds = ("min_score",)
    score_type = "<f2"

    def __init__(self, *, languages: Sequence[str], min_score: float = 0.5) -> None:
        if len(languages) != 2:
            advice = "Give a code for each of the two sides, as in languages=en,de."
            raise UsageError(f"pairs: languages={','.join(languages)} is not valid", advice)
        super().__init__("pairs", min_score)
        self.languages = [language.parse_language(word, "pairs: languages=") for word in languages]

    def score_block(self, block: Block, xp: ArrayModule) -> Scores:
        from preprocessors.builtins.filters.pair_features import measure_pairs, score_pairs

        lines = block.data.split(b"\n")[:-1]
        features = measure_pairs([side for line in lines for side in _sides(line)], self.languages)
        return score_pairs(features).astype(self.score_type).reshape(-1, 1)

    def check_block(self, scores: Scores) -> dict[str, Check]:
        score = scores[:, 0].astype(float).round(3)
        return {"score": Check(score, score >= self.min_score)}


def _sides(line: bytes) -> list[str]:
    first, _, second = line.partition(SIDE_BREAK)
    return [with_newlines(side).decode(errors="surrogateescape") for side in (first, second)]
