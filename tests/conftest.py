import os
from pathlib import Path

import numpy as np
import pytest
from cupy_double import Cupy

from preprocessors import kernel
from preprocessors.device import NoGpuError, open_gpu

os.environ["PYTHONWARNINGS"] = "error"  # For subprocesses, as pyproject.toml has it for this one.


@pytest.fixture(scope="session")
def shared_data():
    """The public corpora and gold labels, which are not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def cupy():
    """Real CuPy on a real GPU."""
    try:
        return open_gpu()
    except NoGpuError as error:
        pytest.skip(error.message)


@pytest.fixture
def double():
    """A fresh CuPy test double, with its counts at zero."""
    return Cupy()


@pytest.fixture(params=["numpy", "double", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    """Each array module in turn."""
    return np if request.param == "numpy" else request.getfixturevalue(request.param)


@pytest.fixture
def with_kernel(monkeypatch):
    monkeypatch.delenv("PREP_ENGINE", raising=False)
    if not kernel.library():
        pytest.skip("the kernel is not compiled")


@pytest.fixture(params=["kernel", "numpy"])
def engine(request, monkeypatch):
    """Each engine in turn."""
    if request.param == "kernel":
        request.getfixturevalue("with_kernel")
    monkeypatch.setenv("PREP_ENGINE", request.param)
    return request.param
