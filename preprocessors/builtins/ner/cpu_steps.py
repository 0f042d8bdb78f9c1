"""The forward pass's steps between the matrix products, in numpy."""

from itertools import pairwise

import numpy as np

from preprocessors.block import Integers
from preprocessors.builtins.ner.architecture import Architecture
from preprocessors.builtins.ner.weights import Floats, Norm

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
