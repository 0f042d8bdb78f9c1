"""A token classifier that transformers loads and torch runs, for the `transformers` extractor."""

import sys
from pathlib import Path

import torch
import transformers

from preprocessors.block import Integers
from preprocessors.builtins.ner.tokenizer import LineTokenizer
from preprocessors.device import Array
from preprocessors.errors import PrepError, first_line

BATCH_TOKENS = 512
"""Small, so that the windows of a batch are of much the same length and need little padding."""
ADVICE = (
    "prep runs no code that comes with a model. It needs a trained token classifier "
    "that transformers knows, and a tokenizer that gives offsets."
)


class TorchModel:
    """A model and its tokenizer, on one core of the CPU."""

    def __init__(self, folder: Path, name: str) -> None:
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
            message = f"transformers cannot load {name}: {first_line(error)}"
            raise PrepError(message, ADVICE) from error
        if missing := report["missing_keys"]:  # transformers has filled them with random numbers.
            raise PrepError(f"the weights of {name} lack {min(missing)}", ADVICE)

        # Which special tokens enclose a text differs: [CLS] and [SEP], only a last one, or none.
        sample = native.encode("a")
        inner = [n for n, sequence in enumerate(sample.sequence_ids) if sequence is not None]
        self.tokenizer = LineTokenizer(native, sample.ids[: inner[0]], sample.ids[inner[-1] + 1 :])
        self._pad_id = tokenizer.pad_token_id or 0
        # RoBERTa and its kin never use their first two positions. XLNet's -1 means no limit.
        positions = getattr(self._model.config, "max_position_embeddings", -1) - 2
        self.window = min(tokenizer.model_max_length, positions if positions > 0 else sys.maxsize)

    def logits(self, ids: Integers, lengths: Integers) -> Array:
        """Return a row per token, given sequences laid end to end without padding."""
        rows = list(torch.tensor(ids).split(lengths.tolist()))
        pad = torch.nn.utils.rnn.pad_sequence
        padded = pad(rows, batch_first=True, padding_value=self._pad_id)
        mask = pad([torch.ones_like(row) for row in rows], batch_first=True)
        with torch.inference_mode():
            logits = self._model(input_ids=padded, attention_mask=mask).logits
        return logits[torch.where(mask)].numpy()
