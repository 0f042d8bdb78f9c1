"""Names by a BERT or DistilBERT token classifier, on numpy or CuPy, without torch.

`extractor`, `checkpoint`, `architecture`, `labels` and `words` are all that a cache hit imports, so
they keep to the standard library. `recognizer` joins the rest: `tokenizer` cuts lines into pieces,
`batches` packs them, `network` scores them with `cpu_steps` or `gpu_steps`, and `tags` turns scores
into spans.
"""

from preprocessors.bert.extractor import Ner

__all__ = ["Ner"]
