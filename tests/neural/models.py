"""Model folders with seeded weights, as transformers would save them."""

import json
import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from preprocessors.builtins.gpu_checks import TAGS, seeded_tensors
from preprocessors.builtins.ner import Ner
from preprocessors.builtins.ner.architecture import NAMES, Architecture
from preprocessors.builtins.ner.network import make_network

WORDS = ["and", "so", "on", "said", "in", "Maria", "Var", "##ga", "Berlin", "maria", "jose"]
LETTERS = [*string.ascii_letters, "ë"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS, *string.punctuation, *LETTERS]
VOCABULARY += [f"##{letter}" for letter in LETTERS]
TINY = Architecture("bert", TAGS, 32, 64, heads=4, layers=2, vocabulary=len(VOCABULARY), window=48)
TINY_DISTILBERT = TINY._replace(model_type="distilbert")

ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
ROBERTA_WORDS = "and so on said in Maria Var ga Berlin 北京 マリア สมชาย"


def seeded_weights(architecture):
    source, tensors = seeded_tensors(), {}

    def record(name, shape):
        return tensors.setdefault(name, source(name, shape))

    make_network(record, architecture, np, "float32")
    return tensors


def lookup_weights(tags_by_piece, architecture=TINY, vocabulary=VOCABULARY):
    """Return weights that give a piece its tag (default O), whatever its context."""
    tensors = {name: np.zeros_like(tensor) for name, tensor in seeded_weights(architecture).items()}
    for name, tensor in tensors.items():
        tensor += name.endswith("LayerNorm.weight")
    rows = tensors[f"{NAMES[architecture.model_type].base}.embeddings.word_embeddings.weight"]
    for row, piece in zip(rows, vocabulary, strict=True):
        row[TAGS.index(tags_by_piece.get(piece, "O"))] = 1
    np.fill_diagonal(tensors["classifier.weight"], 1)
    return tensors


def save_model(folder, architecture=TINY, tensors=None, vocabulary=VOCABULARY, **config):
    sizes = architecture.width, architecture.inner_width, architecture.heads, architecture.layers
    config = {
        "model_type": architecture.model_type,
        **dict(zip(NAMES[architecture.model_type].sizes, sizes, strict=True)),
        "vocab_size": architecture.vocabulary,
        "max_position_embeddings": architecture.first_position + architecture.window,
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


def roberta_tokenizer(model_type):
    """Return a byte-level BPE as RoBERTa has, or a unigram model as XLM-R has."""
    words = ROBERTA_WORDS.split()
    if model_type == "roberta":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(
            special_tokens=ROBERTA_SPECIALS,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator([*words, *(f" {word}" for word in words)], trainer)
        return tokenizer
    pieces = [*ROBERTA_SPECIALS, "▁", *words, *(f"▁{word}" for word in words)]
    pieces += [*string.punctuation, *LETTERS, *"他在了ไป"]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.add_special_tokens(ROBERTA_SPECIALS)
    return tokenizer


def save_roberta(folder, model_type, tags_by_word=None, **settings):
    """Save a seeded model, or one that tags the piece of each word, with or without its space."""
    tokenizer = roberta_tokenizer(model_type)
    size = tokenizer.get_vocab_size()
    architecture = TINY._replace(model_type=model_type, vocabulary=size, first_position=2)
    tensors = None
    if tags_by_word:
        is_bpe = model_type == "roberta"
        tokenizer.decoder = decoders.ByteLevel() if is_bpe else decoders.Metaspace()
        words = [tokenizer.decode([n]).strip() for n in range(size)]
        tensors = lookup_weights(tags_by_word, architecture, words)
    save_model(folder, architecture, tensors)
    (folder / "vocab.txt").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def loaded(model, xp=np, **options):
    ner = Ner(model=str(model), **options)
    ner.xp = xp
    ner.load()
    return ner


def entities(ner, line):
    return [(line[span.start : span.end], span.label) for span in ner.extract(line)]
