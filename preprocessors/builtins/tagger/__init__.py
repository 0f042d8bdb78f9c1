"""The `tagger` extractor. Cache hits import this module, so it loads neither numpy nor a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from preprocessors.contract import Extractor, Span
from preprocessors.labels import check_known, refuse_no_labels

if TYPE_CHECKING:
    from preprocessors.block import Block, SpanColumns
    from preprocessors.device import ArrayModule


class Tagger(Extractor):
    """Find entities with a small model from `prep train`."""

    gpu = "on request"
    thread_safe = True
    path_options = ("model",)

    def __init__(self, *, model: str, labels: Sequence[str] | None = None) -> None:
        refuse_no_labels("tagger", labels)
        self.model = model
        self.labels = labels

    def files(self) -> list[str]:
        return [self.model]

    def load(self) -> None:
        import numpy as np

        from preprocessors.builtins.tagger.model import read_model

        self._model = read_model(self.model).on(self.xp or np)
        check_known("tagger", self.labels or (), self._model.labels)
        self._wanted = np.isin(self._model.labels, self.labels or self._model.labels)

    def extract(self, text: str) -> list[Span]:
        from preprocessors.block import Block

        return self.extract_block(Block.of([text.replace("\n", " ")]), self.xp).by_line(1)[0]

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        from preprocessors.builtins.tagger.features import Tokens

        spans = self._model.tag(Tokens(block.text))
        return spans[self._wanted[spans.label]]
