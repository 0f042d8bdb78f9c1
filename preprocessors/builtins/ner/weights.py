"""A checkpoint's tensors, checked and arranged for the forward pass, on the device that runs it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from preprocessors.builtins.ner.architecture import NAMES, Architecture
from preprocessors.device import Array, ArrayModule
from preprocessors.errors import PrepError

Floats: TypeAlias = NDArray[np.floating[Any]]
TensorSource: TypeAlias = Callable[[str, tuple[int, ...]], Floats]
"""Returns the float32 tensor of a name and a shape. A first size of -1 matches any size."""


class Norm(NamedTuple):
    """A layer norm, with the bias of the product that precedes it."""

    input_bias: Array
    weight: Array
    bias: Array


class Layer(NamedTuple):
    """One encoder layer. Matrices are (outputs, inputs), as checkpoints store them."""

    qkv: Array
    query_bias: Array
    attention_output: Array
    attention_norm: Norm
    intermediate: Array
    intermediate_bias: Array
    output: Array
    output_norm: Norm


class Weights(NamedTuple):
    """All the tensors of a token classifier."""

    word_embeddings: Array
    position_embeddings: Array
    embedding_norm: Norm
    layers: list[Layer]
    classifier: Array
    classifier_bias: Array


def read_weights(path: Path, architecture: Architecture, xp: ArrayModule, dtype: str) -> Weights:
    from safetensors import SafetensorError, safe_open

    def tensor(name: str, shape: tuple[int, ...]) -> Floats:
        if name not in stored:  # Checkpoints converted from TensorFlow keep its names.
            name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        if (stored_as := file.get_slice(name).get_dtype()) not in ("F16", "F32", "F64"):
            raise ValueError(f"{name} is stored as {stored_as}")
        found = np.asarray(file.get_tensor(name), np.float32)
        if found.shape[1:] != shape[1:] or shape[0] not in (-1, len(found)):
            raise ValueError(f"{name} has the shape {found.shape}, but the config implies {shape}")
        return found

    try:
        with safe_open(path, "numpy") as file:
            stored = set(file.keys())
            return arrange_weights(tensor, architecture, xp, dtype)
    except (OSError, SafetensorError, ValueError) as error:
        raise PrepError(
            f"cannot use the weights in {path}: {error}",
            "Fetch the model again, or save it in float32 with its own config.json.",
        ) from error
    except MemoryError as error:
        raise PrepError(
            f"the weights in {path} do not fit in memory",
            "Free some memory, or pass --device cpu if the GPU ran out.",
        ) from error


def arrange_weights(
    tensor: TensorSource, architecture: Architecture, xp: ArrayModule, dtype: str
) -> Weights:
    """Fetch each tensor once and upload it at once, so that the host never holds two copies."""
    model_type, width, inner_width = (
        architecture.model_type,
        architecture.width,
        architecture.inner_width,
    )
    names = NAMES[model_type]

    def upload(array: Floats) -> Array:
        return xp.asarray(array).astype(dtype, copy=False)

    def linear(name: str, outputs: int = width, inputs: int = width) -> tuple[Floats, Floats]:
        return tensor(f"{name}.weight", (outputs, inputs)), tensor(f"{name}.bias", (outputs,))

    def norm(name: str, input_bias: Floats) -> Norm:
        weight, bias = tensor(f"{name}.weight", (width,)), tensor(f"{name}.bias", (width,))
        return Norm(upload(input_bias), upload(weight), upload(bias))

    def embedding(name: str, rows: int) -> Floats:
        return tensor(f"{names.base}.embeddings.{name}_embeddings.weight", (rows, width))

    def layer(prefix: str) -> Layer:
        # Only the query bias is added at run time. The key bias shifts all of a query's scores
        # equally, which softmax ignores. The value bias is folded into the attention output's.
        query, query_bias = linear(prefix + names.query)
        key, _ = linear(prefix + names.key)
        value, value_bias = linear(prefix + names.value)
        attention_output, attention_bias = linear(prefix + names.attention_output)
        intermediate, intermediate_bias = linear(prefix + names.intermediate, outputs=inner_width)
        output, output_bias = linear(prefix + names.output, inputs=inner_width)
        return Layer(
            qkv=upload(np.concatenate([query, key, value])),
            query_bias=upload(query_bias),
            attention_output=upload(attention_output),
            attention_norm=norm(
                prefix + names.attention_norm,
                attention_bias + np.vecdot(attention_output, value_bias),
            ),
            intermediate=upload(intermediate),
            intermediate_bias=upload(intermediate_bias),
            output=upload(output),
            output_norm=norm(prefix + names.output_norm, output_bias),
        )

    # Every line is a first segment, so BERT's segment embedding is just a bias.
    segment = (
        np.zeros(width, np.float32)
        if model_type == "distilbert"
        else embedding("token_type", -1)[0]
    )
    classifier, classifier_bias = linear("classifier", outputs=len(architecture.tags))
    first = architecture.first_position
    return Weights(
        word_embeddings=upload(embedding("word", architecture.vocabulary)),
        position_embeddings=upload(embedding("position", first + architecture.window)[first:]),
        embedding_norm=norm(f"{names.base}.embeddings.LayerNorm", segment),
        layers=[layer(f"{names.base}.{names.layer}.{n}.") for n in range(architecture.layers)],
        classifier=upload(classifier),
        classifier_bias=xp.asarray(classifier_bias),
    )
