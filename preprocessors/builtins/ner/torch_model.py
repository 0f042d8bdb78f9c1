"""A token classifier that transformers loads and torch runs, for the `transformers` extractor."""

from pathlib import Path

import numpy as np
import torch
import transformers

from preprocessors.block import Integers
from preprocessors.builtins.ner.network import Floats
from preprocessors.builtins.ner.recognizer import SPECIAL_TOKENS, count_fitting, cut_windows
from preprocessors.builtins.ner.tokenizer import LineTokenizer, WordPieces
from preprocessors.errors import PrepError, first_line

BATCH_TOKENS = 512
"""Small, so that the windows of a batch are of much the same length and need little padding."""
ADVICE = (
    "prep runs no code that comes with a model. It needs a trained token classifier "
    "that transformers knows, and a tokenizer that gives offsets."
)


class TorchModel:
    """A model and its tokenizer, on one core of the CPU."""

    def __init__(self, folder: Path, name: str, window: int) -> None:
        torch.set_num_threads(1)  # There is a worker for each core.
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        local = {"local_files_only": True, "trust_remote_code": False}
        try:
            self._model, report = transformers.AutoModelForTokenClassification.from_pretrained(
                folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **local
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
            native = tokenizer.backend_tokenizer
        except Exception as error:  # Each architecture has errors of its own.
            raise PrepError(
                f"transformers cannot load {name}: {first_line(error)}", ADVICE
            ) from error
        if missing := report["missing_keys"]:  # transformers has filled them with random numbers.
            raise PrepError(f"the weights of {name} lack {min(missing)}", ADVICE)

        # Which special tokens enclose a text differs: [CLS] and [SEP], only a last one, or none.
        sample = native.encode("a")
        inner = [n for n, sequence in enumerate(sample.sequence_ids) if sequence is not None]
        self._before, self._after = sample.ids[: inner[0]], sample.ids[inner[-1] + 1 :]
        self.tokenizer = LineTokenizer(native)
        self._pad_id = tokenizer.pad_token_id or 0
        # RoBERTa and its kin never use their first two positions. XLNet's -1 means no limit.
        positions = getattr(self._model.config, "max_position_embeddings", -1) - 2
        window = min(window, tokenizer.model_max_length, positions if positions > 0 else window)
        self._window = window + SPECIAL_TOKENS - len(self._before) - len(self._after)

    def logits(self, pieces: WordPieces) -> Floats:
        """Return a row per piece. A long line is covered by windows."""
        logits = np.empty((len(pieces.ids), self._model.config.num_labels), np.float32)
        windows = cut_windows(pieces.bounds, self._window)
        while len(windows):
            batch, windows = np.split(windows, [count_fitting(windows, BATCH_TOKENS)])
            results = self._run([pieces.ids[start:end] for start, end in batch[:, :2]])
            for rows, (start, _, first, last) in zip(results, batch, strict=True):
                logits[first:last] = rows[first - start : last - start]
        if not np.isfinite(logits).all():  # NaN would read as the first tag, and hide no name.
            raise PrepError("the model's scores are not finite numbers", "Its weights are damaged.")
        return logits

    def _run(self, sequences: list[Integers]) -> Floats:
        rows = [torch.tensor([*self._before, *ids.tolist(), *self._after]) for ids in sequences]
        pad = torch.nn.utils.rnn.pad_sequence
        ids = pad(rows, batch_first=True, padding_value=self._pad_id)
        mask = pad([torch.ones_like(row) for row in rows], batch_first=True)
        with torch.inference_mode():
            output: Floats = self._model(input_ids=ids, attention_mask=mask).logits.numpy()
        return output[:, len(self._before) :]
