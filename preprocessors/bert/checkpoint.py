"""The files of a BERT token classifier."""

from functools import partial

from preprocessors import hub
from preprocessors.bert.architecture import read_architecture

CONFIG, WEIGHTS = "config.json", "model.safetensors"
VOCABULARIES = ("vocab.txt", "tokenizer.json")

LAYOUT = hub.Layout(
    extra="ner",
    files=(CONFIG, "tokenizer_config.json", "added_tokens.json", *VOCABULARIES, WEIGHTS),
    needed=((CONFIG,), (WEIGHTS,), VOCABULARIES),
    check=read_architecture,
)

find_checkpoint = partial(hub.find, layout=LAYOUT)
fetch_checkpoint = partial(hub.fetch, layout=LAYOUT)
