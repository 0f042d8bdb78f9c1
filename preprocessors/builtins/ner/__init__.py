"""The `ner` and `transformers` extractors: their options, and their identity in the cache.

They run token classifiers: `ner` a BERT-like one on numpy or CuPy, without torch. A cache hit
imports only this module and `architecture`, so they use only the standard library. `recognizer`
runs the rest: `tokenizer` splits lines into pieces, `network` scores them, and the scores become
spans. `transformers` is for the models that `ner` cannot run, and alone imports `torch_model`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

from preprocessors.builtins.ner.architecture import read_architecture, read_tags
from preprocessors.contract import Extractor, Span
from preprocessors.errors import UsageError, require_extra
from preprocessors.helpers import hub
from preprocessors.helpers.scripts import screen_scripts
from preprocessors.labels import PEOPLE, refuse_no_labels

if TYPE_CHECKING:
    from preprocessors.builtins.ner.recognizer import Recognizer
    from preprocessors.device import ArrayModule


CONFIG, WEIGHTS = "config.json", "model.safetensors"
VOCABULARIES = ("vocab.txt", "tokenizer.json", "vocab.json")
SETTINGS = ("tokenizer_config.json", "added_tokens.json", "merges.txt")
LAYOUT = hub.ModelLayout(
    extra="ner",
    files=(CONFIG, *SETTINGS, *VOCABULARIES, WEIGHTS),
    needed=((CONFIG,), (WEIGHTS,), VOCABULARIES),
    check=read_architecture,
)

# Half of what BERT accepts. Taggers are trained on sentences, and miss names far into an input.
WINDOW = 256
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 2048, 65536
MEMO_BYTES = 64 << 20
BYTES_PER_ENTRY = 300


class TokenClassifier(hub.UsesHubModel, Extractor):
    """The options and methods that `ner` and `transformers` share."""

    reads_escapes = True
    _name: ClassVar[str]
    _recognizer: Recognizer

    def __init__(
        self,
        *,
        model: str,
        labels: Sequence[str] | None = None,
        min_score: float = 0.0,
        window: int = WINDOW,
        any_script: bool = False,
    ) -> None:
        if not 0 <= min_score <= 1:
            advice = "Give a probability, from 0 to 1."
            raise UsageError(f"{self._name}: min_score is {min_score}", advice)
        if window < 8:
            raise UsageError(f"{self._name}: window is {window}", "Give 8 tokens or more.")
        refuse_no_labels(self._name, labels)
        self.model = model
        self.labels = labels
        self.min_score = min_score
        self.window = window
        self.any_script = any_script

    def extract(self, text: str) -> Iterable[Span]:
        (spans,) = self.extract_batch([text], self.xp)
        return spans

    def screen(self, texts: Sequence[str]) -> str | None:
        if self.any_script or all(map(str.isascii, texts)):
            return None
        remedy = "Name a multilingual one as model=, or give any_script=true to go on."
        return screen_scripts(texts, self._recognizer.scripts, remedy)


class Ner(TokenClassifier):
    """Find people, places and organisations with a BERT, RoBERTa or XLM-R token classifier.

    With `truecase`, the model sees a guess at the capitals of a line that has few, or nothing else.
    `dtype=int8` is quicker on the CPU, and needs the extra [int8]. `float16` is quicker on a GPU.
    Text in a script that the model cannot read is an error, unless `any_script` is set.
    """

    version = 3
    gpu = "preferred"
    thread_safe = True
    neutral_options = ("batch_tokens",)
    layout = LAYOUT
    _name = "ner"

    def __init__(
        self,
        *,
        model: str = "dslim/bert-base-NER",
        labels: Sequence[str] | None = None,
        min_score: float = 0.0,
        window: int = WINDOW,
        batch_tokens: int | None = None,
        dtype: Literal["float32", "float16", "int8"] = "float32",
        truecase: bool = True,
        any_script: bool = False,
    ) -> None:
        super().__init__(
            model=model, labels=labels, min_score=min_score, window=window, any_script=any_script
        )
        if batch_tokens is not None and batch_tokens < 1:
            raise UsageError(f"ner: batch_tokens is {batch_tokens}", "Give a positive number.")
        self.batch_tokens = batch_tokens
        self.dtype = dtype
        self.needs_cpu = dtype == "int8"
        self.truecase = truecase

    def load(self) -> None:
        require_extra("ner", "safetensors", "threadpoolctl", "tokenizers")
        import numpy as np

        from preprocessors.builtins.ner.network import read_network
        from preprocessors.builtins.ner.recognizer import Recognizer, TagReader
        from preprocessors.builtins.ner.tokenizer import CaseRestorer, read_tokenizer

        xp = self.xp or np
        if self.dtype == "float16" and xp is np:
            raise UsageError(
                "ner: dtype=float16 needs a GPU, and this run is on the CPU",
                "Leave dtype out, or pass --device gpu.",
            )
        if self.dtype == "int8":
            require_extra("int8", "onnx", "onnxruntime")
        folder = self._fetch_folder()
        architecture = read_architecture(folder / CONFIG, self.model)
        tags = TagReader("ner", architecture.tags, self.labels, self.min_score)
        tokenizer = read_tokenizer(folder, architecture)
        self._case = CaseRestorer(tokenizer.native) if self.truecase else None
        network = read_network(folder / WEIGHTS, architecture, xp, self.dtype)
        window = min(self.window, architecture.window)
        batch_tokens = self.batch_tokens or (CPU_BATCH_TOKENS if xp is np else GPU_BATCH_TOKENS)
        self._recognizer = Recognizer(tokenizer, network, tags, window, batch_tokens)
        if xp is not np:
            self._recognizer.compile_kernels()
        self._memo: dict[str, tuple[Span, ...]] = {}
        self._memo_bytes = 0

    def extract_batch(self, texts: Sequence[str], xp: ArrayModule) -> list[tuple[Span, ...]]:
        from preprocessors.builtins.ner.network import one_blas_thread

        # No lock: a full memo is replaced, never emptied, so other threads only add to this one.
        memo = self._memo
        new = [text for text in dict.fromkeys(texts) if text not in memo]
        with one_blas_thread():
            memo.update(zip(new, self._find(new), strict=True))
        self._memo_bytes += sum(map(len, new)) + BYTES_PER_ENTRY * len(new)
        if self._memo_bytes > MEMO_BYTES:
            self._memo, self._memo_bytes = {}, 0
        return [memo[text] for text in texts]

    def _find(self, texts: list[str]) -> list[tuple[Span, ...]]:
        if not self._case:
            return self._recognizer.find(texts)
        guesses = dict(zip(texts, map(self._case.restore, texts), strict=True))
        mixed = [text for text in texts if not (text.islower() or text.isupper())]
        wanted = list(dict.fromkeys([*guesses.values(), *mixed]))
        found = dict(zip(wanted, self._recognizer.find(wanted), strict=True))
        spans = {text: found[guess] for text, guess in guesses.items()}
        # Where the writer has capitals, those count, and a guess only adds people.
        for text in mixed:
            people = (span for span in spans[text] if span.label in PEOPLE)
            spans[text] = (*found[text], *(s for s in people if not _is_covered(s, found[text])))
        return [spans[text] for text in texts]


def _is_covered(span: Span, others: Iterable[Span]) -> bool:
    return any(other.start <= span.start and span.end <= other.end for other in others)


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

    version = 2
    layout = TRANSFORMERS_LAYOUT
    _name = "transformers"

    def revision(self) -> str | None:
        from importlib.metadata import distributions

        checkpoint = self._local_model()
        library = next(iter(distributions(name="transformers")), None)
        if not (checkpoint and library):
            return None
        return f"transformers {library.version} {checkpoint.commit}".rstrip()

    def load(self) -> None:
        require_extra("transformers", "torch", "transformers")
        from preprocessors.builtins.ner.recognizer import Recognizer, TagReader
        from preprocessors.builtins.ner.torch_model import BATCH_TOKENS, TorchModel

        folder = self._fetch_folder()
        names = read_tags(folder / CONFIG, self.model)
        tags = TagReader("transformers", names, self.labels, self.min_score)
        model = TorchModel(folder, self.model)
        window = min(self.window, model.window)
        self._recognizer = Recognizer(model.tokenizer, model, tags, window, BATCH_TOKENS)

    def extract_batch(self, texts: Sequence[str], xp: ArrayModule) -> list[tuple[Span, ...]]:
        return self._recognizer.find(texts)
