"""The `language` filter, and the base class that `pairs` shares. Libraries load late."""

from __future__ import annotations

import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from preprocessors.contract import Check, Filter
from preprocessors.errors import UsageError, require_extra, suggest

if TYPE_CHECKING:
    from preprocessors.block import Block, Scores
    from preprocessors.device import ArrayModule


CODES = tuple("""
    ace af am an ar ary arz as az ba bcl be bg bn br bs ca crh cs cy da de dz el en eo es et eu ext
    fa fi fo fr fuv fy ga gcf gcr gd gl gom grc gu gug guw ha hbo he hi hr ht hu hy id ig is it ja
    jv ka kab kik kk km kn ko ku ky la lb lg lij ln lo lt ltg lv mg mk ml mn mr ms mt my ne nl nn no
    nso oc om or pa pcm pl ps pt qu ro ru rw sa sdh se si sk sl sn so sq sr st sv sw ta te tg th tk
    tl tr tt ug uk ur uz uzs vec vi vo wa wuu xh yo yue zh zu zxx
""".split())  # noqa: SIM905  # fmt: skip
"""The model's languages, listed so that options are checked without loading it. zxx is none."""

_VARIETIES = {"ar": ("ary", "arz"), "he": ("hbo",), "zh": ("wuu", "yue")}
"""What else a code stands for. The model often takes the standard language for one of these."""

_SYNONYMS = {"nb": "no", "iw": "he", "fil": "tl", "arb": "ar", "cmn": "zh"}
_MISTAKES = {
    "cn": "zh", "cz": "cs", "dk": "da", "gr": "el", "jp": "ja", "kr": "ko", "ua": "uk", "vn": "vi",
    "ara": "ar", "chi": "zh", "dut": "nl", "eng": "en", "fre": "fr", "ger": "de", "ita": "it",
    "jap": "ja", "jpn": "ja", "pol": "pl", "por": "pt", "rus": "ru", "spa": "es", "swe": "sv",
}  # fmt: skip
"""Country codes, and the first three letters of names, with the code that is probably meant."""


def parse_language(word: str, option: str) -> tuple[str, ...]:
    """Return the model's codes for a tag such as `de` or `zh-CN`. An error starts with `option`."""
    code = re.split("[-_]", word.lower())[0]
    code = _SYNONYMS.get(code, code)
    if code not in CODES:
        hint = suggest(_MISTAKES.get(code[:3], code), CODES)
        message = f"{option} has an unknown language code, {word!r}"
        raise UsageError(message, f"{hint}The codes are {', '.join(CODES)}.")
    return (code, *_VARIETIES.get(code, ()))


class LanguageFilter(Filter):
    """A filter that runs the identifier, and keeps the records that reach `min_score`."""

    version = 2
    thread_safe = True

    def __init__(self, name: str, min_score: float) -> None:
        if not 0 <= min_score <= 1:
            advice = "Give a number from 0 to 1."
            raise UsageError(f"{name}: min_score={min_score} is not valid", advice)
        self.min_score = min_score

    def revision(self) -> str | None:
        spec = find_spec("py3langid")
        if spec is None or spec.origin is None:
            return None
        # Not importlib.metadata: importing it would slow every cache hit down.
        source = Path(spec.origin).read_text("utf-8")
        version = re.search(r"__version__ = ['\"](.+)['\"]", source)
        return f"py3langid {version[1]}" if version else None

    def load(self) -> None:
        require_extra("language", "py3langid")
        from preprocessors.builtins.filters.identifier import load_identifier

        load_identifier(CODES)


STORED_LANGUAGES = 5
SCALE = 10_000
"""Probabilities are stored as whole numbers, multiplied by this."""


class Language(LanguageFilter):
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
        self.codes = [code for word in is_ for code in parse_language(word, "language: is=")]

    def score_block(self, block: Block, xp: ArrayModule) -> Scores:
        """Return each record's likeliest languages: indices into `CODES`, with probabilities."""
        import numpy as np

        from preprocessors.builtins.filters.identifier import load_identifier

        found, rows = load_identifier(CODES).identify(block.lines), np.arange(len(block))
        scores = np.empty((len(block), 2 * STORED_LANGUAGES), self.score_type)
        for column in range(0, scores.shape[1], 2):
            scores[:, column] = best = found.argmax(axis=1)
            scores[:, column + 1] = np.rint(found[rows, best].astype(float) * SCALE)
            found[rows, best] = -1
        return scores

    def check_block(self, scores: Scores) -> dict[str, Check]:
        import numpy as np

        is_wanted = np.isin(scores[:, ::2], [CODES.index(code) for code in self.codes])
        # Rounded probabilities can add up to a little over 1.
        score = np.minimum((scores[:, 1::2] * is_wanted).sum(axis=1) / SCALE, 1)
        return {"score": Check(score, score >= self.min_score)}
