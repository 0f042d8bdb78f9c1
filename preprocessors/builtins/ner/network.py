"""The forward pass of `ner`, for all architectures and both devices, and its weights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from math import ceil, gcd
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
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


@dataclass(frozen=True)
class Network:
    """A BERT encoder with a token classifier. Thread-safe."""

    xp: ArrayModule
    steps: "CpuSteps | GpuSteps"
    word_embeddings: Array
    position_embeddings: Array
    embedding_norm: Norm
    layers: list[Layer]
    classifier: Array
    classifier_bias: Array

    def logits(self, ids: Integers, lengths: Integers) -> Array:
        """Return a float32 row per token, given sequences laid end to end without padding.

        On a GPU this makes one upload, and returns without waiting for the result.
        """
        steps, count = self.steps, len(ids)
        bounds = np.append([0], np.cumsum(lengths))
        position = np.arange(count) - np.repeat(bounds[:-1], lengths)
        uploaded = self.xp.asarray(np.concatenate([ids, position, bounds], dtype=np.int32))
        ids, position, bounds = uploaded[:count], uploaded[count : 2 * count], uploaded[2 * count :]

        x = self.word_embeddings.take(ids, axis=0)
        x = steps.add_norm(x, self.position_embeddings.take(position, axis=0), self.embedding_norm)
        for layer in self.layers:
            context = steps.attend(x @ layer.qkv.T, layer.query_bias, bounds)
            x = steps.add_norm(context @ layer.attention_output.T, x, layer.attention_norm)
            inner = steps.add_gelu(x @ layer.intermediate.T, layer.intermediate_bias)
            x = steps.add_norm(inner @ layer.output.T, x, layer.output_norm)
        return x @ self.classifier.T + self.classifier_bias


def read_network(path: Path, architecture: Architecture, xp: ArrayModule, dtype: str) -> Network:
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
            return make_network(tensor, architecture, xp, dtype)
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


def make_network(
    tensor: TensorSource, architecture: Architecture, xp: ArrayModule, dtype: str
) -> Network:
    """Fetch each tensor once and upload it at once, so that the host never holds two copies."""
    width, inner_width = architecture.width, architecture.inner_width
    names = NAMES[architecture.model_type]
    float_type = np.dtype("float32" if dtype == "int8" else dtype)

    def upload(array: Floats) -> Array:
        return xp.asarray(array).astype(float_type, copy=False)

    def matrix(array: Floats) -> Array:
        if dtype != "int8":
            return upload(array)
        from preprocessors.builtins.ner.int8 import Int8Matrix

        return Int8Matrix(array)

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
        attention_bias = attention_bias + np.vecdot(attention_output, value_bias)
        intermediate, intermediate_bias = linear(prefix + names.intermediate, outputs=inner_width)
        output, output_bias = linear(prefix + names.output, inputs=inner_width)
        return Layer(
            qkv=matrix(np.concatenate([query, key, value])),
            query_bias=upload(query_bias),
            attention_output=matrix(attention_output),
            attention_norm=norm(prefix + names.attention_norm, attention_bias),
            intermediate=matrix(intermediate),
            intermediate_bias=upload(intermediate_bias),
            output=matrix(output),
            output_norm=norm(prefix + names.output_norm, output_bias),
        )

    # Every line is a first segment, so BERT's segment embedding is just a bias.
    has_segments = architecture.model_type != "distilbert"
    segment = embedding("token_type", -1)[0] if has_segments else np.zeros(width, np.float32)
    classifier, classifier_bias = linear("classifier", outputs=len(architecture.tags))
    first = architecture.first_position
    return Network(
        xp=xp,
        steps=CpuSteps(architecture) if xp is np else GpuSteps(architecture, float_type, xp),
        word_embeddings=upload(embedding("word", architecture.vocabulary)),
        position_embeddings=upload(embedding("position", first + architecture.window)[first:]),
        embedding_norm=norm(f"{names.base}.embeddings.LayerNorm", segment),
        layers=[layer(f"{names.base}.{names.layer}.{n}.") for n in range(architecture.layers)],
        classifier=upload(classifier),
        classifier_bias=xp.asarray(classifier_bias),
    )


# numpy has no erf. With this minimax polynomial P, highest power first, x / (1 + exp(x P(x²))) is
# within 7e-8 of the exact GELU for every x. The usual tanh formula is off by 5e-4.
GELU_POLYNOMIAL = (
    -3.61123396e-09,
    2.66892869e-07,
    -7.93821974e-06,
    1.10480323e-04,
    6.62599680e-05,
    -7.26685670e-02,
    -1.59576843e00,
)
# GELU makes 18 passes over its input, so it takes as much at a time as stays in a core's cache.
GELU_ELEMENTS = 96 * 1024


class CpuSteps:
    """Attention, layer norm and GELU on the CPU. Each may overwrite its first argument."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    def attend(self, qkv: Floats, query_bias: Floats, bounds: Integers) -> Floats:
        """Return the self-attention of sequences whose rows run from one bound to the next."""
        heads, head_width = self.architecture.heads, self.architecture.head_width
        context = np.empty((len(qkv), self.architecture.width), np.float32)
        lengths = np.diff(bounds)
        # Neighbouring sequences of one length form a stack of matrices, with no mask or padding.
        for first, last in pairwise(np.flatnonzero(np.diff(lengths, prepend=0, append=0))):
            rows = slice(bounds[first], bounds[last])
            stack = qkv[rows].reshape(-1, lengths[first], 3, heads, head_width)
            query, key, value = stack.transpose(2, 0, 3, 1, 4)
            query += query_bias.reshape(heads, 1, head_width)
            # Keys by queries, since numpy reduces across rows much faster than along them.
            scores = key @ query.mT
            scores -= scores.max(axis=-2, keepdims=True)
            scores *= head_width**-0.5
            np.exp(scores, out=scores)
            scores /= scores.sum(axis=-2, keepdims=True)
            out = context[rows].reshape(-1, lengths[first], heads, head_width)
            np.matmul(scores.mT, value, out=out.transpose(0, 2, 1, 3))
        return context

    def add_norm(self, x: Floats, residual: Floats, norm: Norm) -> Floats:
        """Return the layer norm of `x + residual + norm.input_bias`."""
        x += residual
        x += norm.input_bias
        x -= x.mean(axis=1, keepdims=True)
        variance = np.vecdot(x, x) / self.architecture.width
        x /= np.sqrt(variance + self.architecture.epsilon)[:, None]
        x *= norm.weight
        x += norm.bias
        return x

    def add_gelu(self, x: Floats, bias: Floats) -> Floats:
        """Return the GELU of `x + bias`."""
        rows = max(1, GELU_ELEMENTS // len(bias))
        with np.errstate(over="ignore"):  # Far below zero, x / inf is the right answer.
            for first in range(0, len(x), rows):
                part = x[first : first + rows]
                part += bias
                square = part * part
                y = square * GELU_POLYNOMIAL[0]
                for coefficient in GELU_POLYNOMIAL[1:-1]:
                    y += coefficient
                    y *= square
                y += GELU_POLYNOMIAL[-1]
                y *= part
                np.exp(y, out=y)
                y += 1
                part /= y
        return x


WARP = 32
BLOCK = 128
# Warps that share a sequence's queries, so that a batch does not wait long for its longest line.
WARPS_PER_HEAD = 3


def kernel_source(architecture: Architecture, dtype: np.dtype[Any]) -> str:
    """Return kernels.cu with a model's sizes as constants, which keeps rows in registers."""
    constants = {
        "WIDTH": architecture.width,
        "INNER_WIDTH": architecture.inner_width,
        "HEAD_WIDTH": architecture.head_width,
        "EPSILON": architecture.epsilon,
        "PACK": _pack(architecture, dtype),
    }
    return "\n".join(
        [
            "#include <cuda_fp16.h>",
            f"using real = {'__half' if dtype == np.float16 else 'float'};",
            *(f"constexpr auto {name} = {value};" for name, value in constants.items()),
            Path(__file__).with_name("kernels.cu").read_text(encoding="utf-8"),
        ]
    )


def _pack(architecture: Architecture, dtype: np.dtype[Any]) -> int:
    """Return how many numbers a thread moves at once: 16 bytes' worth, if the sizes allow."""
    return gcd(16 // dtype.itemsize, architecture.head_width, architecture.inner_width)


class GpuSteps:
    """The steps of `CpuSteps`, each as one launch of a kernel in kernels.cu."""

    def __init__(self, architecture: Architecture, dtype: np.dtype[Any], xp: ArrayModule) -> None:
        self.architecture = architecture
        self.xp = xp
        self._pack = _pack(architecture, dtype)
        source = kernel_source(architecture, dtype)
        self._attend = xp.RawKernel(source, "attend")
        self._add_norm = xp.RawKernel(source, "add_norm")
        self._add_gelu = xp.RawKernel(source, "add_gelu")

    def attend(self, qkv: Array, query_bias: Array, bounds: Array) -> Array:
        context = self.xp.empty((len(qkv), self.architecture.width), qkv.dtype)
        grid = (len(bounds) - 1, self.architecture.heads, WARPS_PER_HEAD)
        self._attend(grid, (WARP,), (qkv, query_bias, bounds, context))
        return context

    def add_norm(self, x: Array, residual: Array, norm: Norm) -> Array:
        self._add_norm(*_covering(len(x) * WARP), (np.int32(len(x)), x, residual, *norm))
        return x

    def add_gelu(self, x: Array, bias: Array) -> Array:
        self._add_gelu(*_covering(x.size // self._pack), (np.int32(len(x)), x, bias))
        return x


def _covering(threads: int) -> tuple[tuple[int], tuple[int]]:
    """Return a grid and a block with at least so many threads."""
    return (ceil(threads / BLOCK),), (BLOCK,)


_lock = Lock()
_limits: list[Any] = []
"""One for each caller of `one_blas_thread`. Only the first knows the original number of threads."""


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # `prep doctor --gpu` works without it.

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, since the callers already fill the cores.

    The limit is process-wide, so the last caller lifts it.
    """
    with _lock:
        _limits.append(_libraries().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()
