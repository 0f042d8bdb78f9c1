"""The steps of `cpu_steps`, each as one launch of a kernel in kernels.cu."""

from math import ceil, gcd
from pathlib import Path
from typing import Any

import numpy as np

from preprocessors.builtins.ner.architecture import Architecture
from preprocessors.builtins.ner.weights import Norm
from preprocessors.device import Array, ArrayModule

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
    """The GPU's implementation of `CpuSteps`."""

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
