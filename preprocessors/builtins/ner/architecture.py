"""A model's architecture as its config.json gives it, and the names of its tensors."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from preprocessors.errors import PrepError

USE_ANOTHER = (
    "ner runs BERT, DistilBERT, RoBERTa and XLM-R token classifiers. "
    "For any other, use -p 'transformers model=NAME'."
)
USE_A_CLASSIFIER = "Pass a token classifier, such as model=dslim/bert-base-NER."
ROBERTA_TYPES = ("roberta", "xlm-roberta")
BERT_SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers")


class TensorNames(NamedTuple):
    """The names that an architecture's checkpoints use. The defaults are BERT's."""

    base: str
    sizes: tuple[str, ...] = BERT_SIZES
    """The config's keys for width, inner width, heads and layers."""
    layer: str = "encoder.layer"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    attention_output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    intermediate: str = "intermediate.dense"
    output: str = "output.dense"
    output_norm: str = "output.LayerNorm"


NAMES = {
    "bert": TensorNames("bert"),
    **dict.fromkeys(ROBERTA_TYPES, TensorNames("roberta")),
    "distilbert": TensorNames(
        base="distilbert",
        sizes=("dim", "hidden_dim", "n_heads", "n_layers"),
        layer="transformer.layer",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        attention_output="attention.out_lin",
        attention_norm="sa_layer_norm",
        intermediate="ffn.lin1",
        output="ffn.lin2",
        output_norm="output_layer_norm",
    ),
}

# Settings that change the arithmetic, each with the one value that the forward pass implements.
IMPLEMENTED = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
}


class Architecture(NamedTuple):
    """The shape of a token classifier. The defaults are BERT-base's."""

    model_type: str
    tags: tuple[str, ...]
    width: int = 768
    inner_width: int = 3072
    heads: int = 12
    layers: int = 12
    vocabulary: int = 28996
    window: int = 512
    epsilon: float = 1e-12
    first_position: int = 0
    """RoBERTa numbers its positions from one past the id of its padding."""

    @property
    def head_width(self) -> int:
        return self.width // self.heads


def read_architecture(path: Path, model: str) -> Architecture:
    """Read a config.json, refusing any model whose forward pass is not the one implemented."""
    config = read_json(path)
    model_type = config.get("model_type")
    if model_type not in NAMES:
        raise PrepError(f"ner cannot run {model}: its architecture is {model_type!r}", USE_ANOTHER)
    for key, implemented in IMPLEMENTED.items():
        if config.get(key, implemented) != implemented:
            raise PrepError(f"ner cannot run {model}: its {key} is {config[key]!r}", USE_ANOTHER)
    try:
        width, inner_width, heads, layers = (config[key] for key in NAMES[model_type].sizes)
        vocabulary, positions = config["vocab_size"], config["max_position_embeddings"]
    except KeyError as error:
        raise PrepError(f"{path} lacks {error}", USE_ANOTHER) from error
    tags = read_tags(path, model)
    epsilon = 1e-12 if model_type == "distilbert" else config.get("layer_norm_eps", 1e-12)
    first = config.get("pad_token_id", 1) + 1 if model_type in ROBERTA_TYPES else 0
    window = positions - first
    return Architecture(
        model_type, tags, width, inner_width, heads, layers, vocabulary, window, epsilon, first
    )


def read_tags(path: Path, model: str) -> tuple[str, ...]:
    """Return the tags in a config.json, refusing a model that does not find entities."""
    config = read_json(path)
    for trained_as in config.get("architectures") or ():
        if not trained_as.endswith("ForTokenClassification"):
            raise PrepError(f"cannot run {model}: it is a {trained_as}", USE_A_CLASSIFIER)
    try:
        names = config.get("id2label", {})
        tags = tuple(names[str(index)] for index in range(len(names)))
    except KeyError as error:
        raise PrepError(f"{path} lacks {error}", USE_A_CLASSIFIER) from error
    if "O" not in tags:
        raise PrepError(
            f"cannot tell the entities of {model} from other words: it has no tag 'O'",
            f"Name the tags under id2label in {path}: O, B-PER, I-PER and so on.",
        )
    return tags


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise PrepError(f"cannot read {path}: {error}", "Fetch or save the model again.") from error
