"""`tagger` and `names`. Cache hits import this module, so it loads neither numpy nor a model."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from preprocessors.contract import Extractor, Heading, Span
from preprocessors.errors import UsageError
from preprocessors.helpers.scripts import screen_scripts
from preprocessors.labels import check_known, refuse_no_labels

if TYPE_CHECKING:
    from preprocessors.block import Block, SpanColumns
    from preprocessors.device import ArrayModule

NAMES_MODEL = os.path.join(os.path.dirname(__file__), "names.npz")

_BYTES_AT_ONCE = 600_000
"""Tagging on a CPU takes about a hundred times this much memory."""

_ABBREVIATIONS = {"IBAN", "MRN"}
"""Cues for identifiers, which the model takes for names."""


class Tagger(Extractor):
    """Find entities with a small model from `prep train`."""

    gpu = "on request"
    thread_safe = True
    path_options = ("model",)

    _margin, _trims = 0.0, False

    def __init__(self, *, model: str, labels: Sequence[str] | None = None) -> None:
        refuse_no_labels("tagger", labels)
        self.model = model
        self.labels = labels

    def files(self) -> list[str]:
        # `Names.version` stands for the shipped model.
        return [] if self.model == NAMES_MODEL else [self.model]

    def load(self) -> None:
        import numpy as np

        from preprocessors.builtins.tagger.model import read_model

        self._model = read_model(self.model).on(self.xp or np)
        check_known("tagger", self.labels or (), self._model.labels)

    def extract(self, text: str) -> list[Span]:
        from preprocessors.block import Block

        return self.extract_block(Block.of([text.replace("\n", " ")]), self.xp).by_line(1)[0]

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        import numpy as np

        from preprocessors.block import SpanColumns
        from preprocessors.builtins.tagger.features import Tokens

        count = 1 + len(block.data) // _BYTES_AT_ONCE if self._model.xp is np else 1
        parts = []
        for lines in np.array_split(np.arange(len(block)), min(count, len(block))):
            tokens = Tokens(block.take(lines).text)
            spans = self._model.tag(tokens, self.labels, self._margin, trim=self._trims)
            parts.append(spans.on_lines(lines[spans.line]))
        return SpanColumns.join(parts)


class Names(Tagger):
    """Find people's names, in most languages of the Latin and Cyrillic scripts, and in any case.

    Its model ships with prep. A lower `min_score` misses fewer names and masks more other words.
    A column that is mostly names, or is called `last_name` or the like, is masked whole. Text in a
    script that the model cannot read is an error, unless `any_script` is set.
    """

    version = 2
    de_identifies = reads_escapes = _trims = True

    def __init__(
        self, *, min_score: float = 0.2, model: str | None = None, any_script: bool = False
    ) -> None:
        if not 0 < min_score < 1:
            raise UsageError(f"names: min_score is {min_score}", "Give a number between 0 and 1.")
        super().__init__(model=model or NAMES_MODEL, labels=["PER"])
        self._margin = round(16 * math.log(min_score / (1 - min_score))) / 16
        self.any_script = any_script

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        import numpy as np

        spans, lines = super().extract_block(block, xp), block.lines
        places = zip(spans.line.tolist(), spans.start.tolist(), spans.end.tolist(), strict=True)
        is_name = [lines[line][start:end] not in _ABBREVIATIONS for line, start, end in places]
        return spans[np.array(is_name, bool)]

    def headings(self) -> Sequence[Heading]:
        from preprocessors.builtins.pii.words import NAME_HEADING

        return [NAME_HEADING]

    def screen(self, texts: Sequence[str]) -> str | None:
        remedy = "Give -p 'names any_script=true' to go on, and add `ner` with a model that can."
        return None if self.any_script else screen_scripts(texts, ("Latin", "Cyrillic"), remedy)
