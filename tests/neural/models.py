"""Model folders with seeded weights, as transformers would save them."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

from preprocessors.bert import Ner
from preprocessors.bert.architecture import NAMES, Architecture
from preprocessors.bert.gpu_check import TAGS, seeded_tensors
from preprocessors.bert.weights import arrange_weights

WORDS = ["and", "so", "on", "said", "in", "Maria", "Var", "##ga", "Berlin", "maria", "jose"]
LETTERS = [*string.ascii_letters, "ë"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS, *string.punctuation, *LETTERS]
VOCABULARY += [f"##{letter}" for letter in LETTERS]
TINY = Architecture("bert", TAGS, 32, 64, heads=4, layers=2, vocabulary=len(VOCABULARY), window=48)
TINY_DISTILBERT = TINY._replace(model_type="distilbert")


def seeded_weights(architecture):
    source, tensors = seeded_tensors(), {}

    def record(name, shape):
        return tensors.setdefault(name, source(name, shape))

    arrange_weights(record, architecture, np, "float32")
    return tensors


def lookup_weights(tags_by_piece):
    """Return weights for TINY that give a piece its tag (default O), whatever its context."""
    tensors = {name: np.zeros_like(tensor) for name, tensor in seeded_weights(TINY).items()}
    for name, tensor in tensors.items():
        tensor += name.endswith("LayerNorm.weight")
    for row, piece in zip(
        tensors["bert.embeddings.word_embeddings.weight"], VOCABULARY, strict=True
    ):
        row[TAGS.index(tags_by_piece.get(piece, "O"))] = 1
    np.fill_diagonal(tensors["classifier.weight"], 1)
    return tensors


def save_model(folder, architecture=TINY, tensors=None, vocabulary=VOCABULARY, **config):
    sizes = architecture.width, architecture.inner_width, architecture.heads, architecture.layers
    config = {
        "model_type": architecture.model_type,
        **dict(zip(NAMES[architecture.model_type].sizes, sizes, strict=True)),
        "vocab_size": architecture.vocabulary,
        "max_position_embeddings": architecture.window,
        "type_vocab_size": 1,
        "id2label": dict(enumerate(architecture.tags)),
        **config,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")
    tensors = tensors or seeded_weights(architecture)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def loaded(model, xp=np, **options):
    ner = Ner(model=str(model), **options)
    ner.xp = xp
    ner.load()
    return ner


def entities(ner, line):
    return [(line[span.start : span.end], span.label) for span in ner.extract(line)]
