import sys
from importlib.machinery import ModuleSpec

import numpy as np
import pytest

from preprocessors.device import NoGpuError, gpu_name, open_gpu, to_host


@pytest.fixture
def installed(double, monkeypatch):
    """The double, importable as `cupy`."""
    double.__spec__ = ModuleSpec("cupy", None)
    monkeypatch.setitem(sys.modules, "cupy", double)
    return double


def failing(message):
    def fail(*args):
        raise RuntimeError(f"{message}\nand a page of details")

    return fail


def refusal():
    with pytest.raises(NoGpuError) as caught:
        open_gpu()
    return caught.value


def test_a_gpu_that_computes_is_opened(installed):
    assert open_gpu() is installed
    assert gpu_name(installed) == "Test double"


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert refusal().message == "no GPU: CuPy is not installed"
    assert "pip install '.[cuda13]'" in refusal().advice


def test_cupy_that_does_not_import(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('=====') from OSError('no libcudart')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert refusal().message == "no GPU: CuPy does not import (no libcudart)"


def test_no_driver(installed):
    installed.cuda.runtime.getDeviceProperties = failing("cudaErrorInsufficientDriver")
    assert refusal().message == "no GPU: no NVIDIA driver or device (cudaErrorInsufficientDriver)"
    assert "nvidia-smi" in refusal().advice


def test_no_nvrtc(installed):
    installed.ones = failing("libnvrtc.so.13")
    assert refusal().message == "no GPU: CuPy cannot compile kernels with NVRTC (libnvrtc.so.13)"
    assert "pip install '.[cuda13]'" in refusal().advice


def test_no_cublas(installed, monkeypatch):
    monkeypatch.setattr(installed.ndarray, "__matmul__", failing("libcublas.so.13"))
    assert "cannot multiply matrices with cuBLAS (libcublas.so.13)" in refusal().message


def test_to_host_takes_an_array_of_either_module(xp):
    np.testing.assert_array_equal(to_host(xp.arange(3)), np.arange(3), strict=True)
