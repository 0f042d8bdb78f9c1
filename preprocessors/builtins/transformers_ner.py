"""The `transformers` extractor, for token classifiers that `ner` cannot run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from preprocessors.builtins.ner.architecture import read_tags
from preprocessors.builtins.ner.extractor import CONFIG, SETTINGS, WEIGHTS, WINDOW, TokenClassifier
from preprocessors.contract import Span
from preprocessors.errors import require_extra
from preprocessors.helpers import hub

if TYPE_CHECKING:
    from preprocessors.device import ArrayModule


ANY_VOCABULARY = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
TOKENIZER = (*SETTINGS, "special_tokens_map.json", *ANY_VOCABULARY)
SHARDS, SHARD_INDEX = "model-*.safetensors", f"{WEIGHTS}.index.json"
TRANSFORMERS_LAYOUT = hub.ModelLayout(
    extra="transformers",
    files=(CONFIG, *TOKENIZER, SHARDS, SHARD_INDEX, WEIGHTS),
    needed=((CONFIG,), (WEIGHTS, SHARD_INDEX), ANY_VOCABULARY),
    check=read_tags,
)


class Transformers(TokenClassifier):
    """Find entities with any token classifier that the transformers library can load."""

    layout = TRANSFORMERS_LAYOUT

    def __init__(
        self,
        *,
        model: str,
        labels: Sequence[str] | None = None,
        min_score: float = 0.0,
        window: int = WINDOW,
    ) -> None:
        super().__init__("transformers", model, labels, min_score, window)

    def revision(self) -> str | None:
        from importlib.metadata import distributions

        checkpoint = self._local_model()
        library = next(iter(distributions(name="transformers")), None)
        if not (checkpoint and library):
            return None
        return f"transformers {library.version} {checkpoint.commit}".rstrip()

    def load(self) -> None:
        require_extra("transformers", "torch", "transformers")
        from preprocessors.builtins.ner.scripts import ScriptCoverage
        from preprocessors.builtins.ner.tags import TagReader
        from preprocessors.builtins.ner.torch_model import TorchModel

        folder = self._fetch_folder()
        tags = read_tags(folder / CONFIG, self.model)
        self._tags = TagReader("transformers", tags, self.labels, self.min_score)
        self._model = TorchModel(folder, self.model, self.window)
        self._scripts = ScriptCoverage(self._model.tokenizer.native)

    def extract_batch(self, texts: Sequence[str], xp: ArrayModule) -> list[tuple[Span, ...]]:
        pieces = self._model.tokenizer.split(texts)
        return self._tags.spans(pieces, self._model.logits(pieces))
