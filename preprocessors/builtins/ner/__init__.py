"""The `ner` extractor: a BERT-like token classifier on numpy or CuPy, without torch.

A cache hit imports only `extractor` and `architecture`, so they use only the standard library.
`recognizer` runs the rest: `tokenizer` splits lines into WordPieces, `batches` packs them,
`network` scores them with `cpu_steps` or `gpu_steps`, and `tags` turns the scores into spans.
`line_tokenizer` splits lines for RoBERTa and XLM-R, `casing` restores capitals, and `scripts` knows
which scripts a vocabulary covers. Only the `transformers` extractor imports `torch_model`.
"""

from preprocessors.builtins.ner.extractor import Ner

__all__ = ["Ner"]
