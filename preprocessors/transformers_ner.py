"""The `transformers` extractor, for token classifiers that `ner` cannot run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from preprocessors import hub
from preprocessors.bert.architecture import read_tags
from preprocessors.bert.extractor import CONFIG, SETTINGS, WEIGHTS, WINDOW, check_options
from preprocessors.contract import Extractor, Span
from preprocessors.errors import require_extra

if TYPE_CHECKING:
    from preprocessors.device import ArrayModule

VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
TOKENIZER = (*SETTINGS, "special_tokens_map.json", *VOCABULARIES)
SHARDS, SHARD_INDEX = "model-*.safetensors", f"{WEIGHTS}.index.json"
LAYOUT = hub.Layout(
    extra="transformers",
    files=(CONFIG, *TOKENIZER, SHARDS, SHARD_INDEX, WEIGHTS),
    needed=((CONFIG,), (WEIGHTS, SHARD_INDEX), VOCABULARIES),
    check=read_tags,
)


class Transformers(Extractor):
    """Find entities with any token classifier that the transformers library can load."""

    model_options = ("model",)

    def __init__(
        self,
        *,
        model: str,
        labels: Sequence[str] | None = None,
        min_score: float = 0.0,
        window: int = WINDOW,
    ) -> None:
        check_options("transformers", labels, min_score, window)
        self.model = model
        self.labels = labels
        self.min_score = min_score
        self.window = window
        self._loaded: hub.LocalModel | None = None

    def revision(self) -> str | None:
        from importlib.metadata import distributions

        checkpoint = self._loaded or hub.find(self.model, LAYOUT)
        library = next(iter(distributions(name="transformers")), None)
        if not (checkpoint and library):
            return None
        return f"transformers {library.version} {checkpoint.commit}".rstrip()

    def files(self) -> list[Path]:
        checkpoint = self._loaded or hub.find(self.model, LAYOUT)
        return checkpoint.files() if checkpoint and not checkpoint.commit else []

    def load(self) -> None:
        require_extra("transformers", "torch", "transformers")
        from preprocessors.bert.scripts import ScriptCoverage
        from preprocessors.bert.tags import TagReader
        from preprocessors.bert.torch_model import TorchModel

        self._loaded = hub.fetch(self.model, LAYOUT)
        tags = read_tags(self._loaded.folder / CONFIG, self.model)
        self._tags = TagReader("transformers", tags, self.labels, self.min_score)
        self._model = TorchModel(self._loaded.folder, self.model, self.window)
        self._scripts = ScriptCoverage(self._model.tokenizer.native)

    def extract(self, text: str) -> tuple[Span, ...]:
        return self.extract_batch([text], self.xp)[0]

    def extract_batch(self, texts: Sequence[str], xp: ArrayModule) -> list[tuple[Span, ...]]:
        pieces = self._model.tokenizer.split(texts)
        return self._tags.spans(pieces, self._model.logits(pieces))

    def count_unknown_scripts(self, texts: Sequence[str]) -> Counter[str]:
        return self._scripts.count_unknown(texts)
