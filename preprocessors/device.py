"""The one place that chooses between numpy and CuPy, and moves arrays between them."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from preprocessors.errors import PrepError, first_line, install_advice

ArrayModule: TypeAlias = Any
"""numpy or CuPy; `xp` by convention."""

Array: TypeAlias = Any
"""An array of whichever module `xp` is."""


class NoGpuError(PrepError):
    """The error for a machine without a GPU that CuPy can compute on."""


@dataclass(frozen=True, slots=True)
class GpuCheck:
    """The result of comparing one GPU path with the CPU on the same input."""

    name: str
    agrees: bool
    detail: str
    unit: str
    cpu_rate: float
    gpu_rate: float


def open_gpu() -> ArrayModule:
    """Return CuPy once it has computed something, or raise `NoGpuError` with the reason."""
    install = f"{install_advice('cuda13')} (or cuda12, as nvidia-smi shows)."
    if find_spec("cupy") is None:
        raise NoGpuError("no GPU: CuPy is not installed", install)
    # CuPy imports without a driver and counts devices without NVRTC, so try each step.
    problem, advice = "CuPy does not import", install
    try:
        import cupy

        problem, advice = "no NVIDIA driver or device", "See what nvidia-smi says."
        cupy.cuda.runtime.getDeviceProperties(0)
        problem, advice = "CuPy cannot compile kernels with NVRTC", install
        twos = cupy.ones((2, 2), cupy.float32) + 1
        problem = "CuPy cannot multiply matrices with cuBLAS"
        cupy.asnumpy(twos @ twos)
    except Exception as error:
        reason = first_line(error.__cause__ or error)  # CuPy wraps a failed import in advice.
        raise NoGpuError(f"no GPU: {problem} ({reason})", advice) from error
    return cupy


def gpu_name(xp: ArrayModule) -> str:
    return str(xp.cuda.runtime.getDeviceProperties(0)["name"].decode())


def to_host(array: Array) -> NDArray[Any]:
    """Return an array of either module as a numpy array. From a GPU, this waits for it."""
    return array if isinstance(array, np.ndarray) else array.get()
