"""The `language` filter. Cache hits import this module, so libraries load late."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from preprocessors.builtins.filters import language_identifier as identifier
from preprocessors.contract import Check
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from preprocessors.block import Block
    from preprocessors.device import ArrayModule

STORED_LANGUAGES = 5
SCALE = 10_000
"""Probabilities are stored as whole numbers, multiplied by this."""

_INDICES = {code: index for index, code in enumerate(identifier.CODES)}


class Language(identifier.LanguageFilter):
    """Keep the records that are in one of the languages `is`, given as codes such as en,de.

    The score, from 0 to 1, is the probability of those languages together. For a long record it is
    about the share of the text that is in them. A record needs `min_score` to stay.
    """

    thresholds = ("is_", "min_score")
    score_type = "<u2"

    def __init__(self, *, is_: Sequence[str], min_score: float = 0.3) -> None:
        if not is_:
            raise UsageError("language: is= names no language", "Give codes, as in is=en,de.")
        super().__init__("language", min_score)
        self.codes = [
            code for word in is_ for code in identifier.parse_language(word, "language: is=")
        ]

    def score_block(self, block: Block, xp: ArrayModule) -> NDArray[Any]:
        """Return each record's likeliest languages: indices into `CODES`, with probabilities."""
        import numpy as np

        rows = [
            (_INDICES[code], round(probability * SCALE))
            for text in block.lines
            for code, probability in islice(identifier.identify(text).items(), STORED_LANGUAGES)
        ]
        return np.array(rows, self.score_type).reshape(-1, 2 * STORED_LANGUAGES)

    def check_block(self, scores: NDArray[Any]) -> dict[str, Check]:
        import numpy as np

        is_wanted = np.isin(scores[:, ::2], [_INDICES[code] for code in self.codes])
        # Rounded probabilities can add up to a little over 1.
        score = np.minimum((scores[:, 1::2] * is_wanted).sum(axis=1) / SCALE, 1)
        return {"score": Check(score, score >= self.min_score)}
