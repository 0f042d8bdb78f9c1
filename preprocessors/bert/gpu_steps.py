"""The steps of `cpu_steps`, each as one launch of a kernel in kernels.cu."""

from __future__ import annotations

from math import gcd
from pathlib import Path
from typing import Any

import numpy as np

from preprocessors.bert.architecture import Architecture
from preprocessors.bert.weights import Norm
from preprocessors.device import Array, ArrayModule

WARP = 32
BLOCK = 128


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
    def __init__(self, architecture: Architecture, dtype: np.dtype[Any], xp: ArrayModule) -> None:
        self.architecture = architecture
        self.xp = xp
        self.pack = _pack(architecture, dtype)
        source = kernel_source(architecture, dtype)
        self.kernels = {
            name: xp.RawKernel(source, name) for name in ("attend", "add_norm", "add_gelu")
        }

    def attend(self, qkv: Array, query_bias: Array, start: Array, end: Array) -> Array:
        context = self.xp.empty((len(qkv), self.architecture.width), qkv.dtype)
        threads = (len(qkv), self.architecture.heads)
        self._launch("attend", threads, qkv, query_bias, start, end, context)
        return context

    def add_norm(self, x: Array, residual: Array, norm: Norm) -> Array:
        self._launch("add_norm", (len(x) * WARP, 1), x, residual, *norm)
        return x

    def add_gelu(self, x: Array, bias: Array) -> Array:
        self._launch("add_gelu", (x.size // self.pack, 1), x, bias)
        return x

    def _launch(self, name: str, threads: tuple[int, int], *arrays: Array) -> None:
        """Run a kernel on at least so many threads. It is told the first array's rows."""
        grid = (-(-threads[0] // BLOCK), threads[1])
        self.kernels[name](grid, (BLOCK,), (np.int32(len(arrays[0])), *arrays))
