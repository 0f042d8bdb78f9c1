"""Runs CUDA source on the CPU, so that the double tests the kernels themselves and not a copy."""

import ctypes
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest


def launch_on_host(source, name, grid, block, args):
    arrays = [np.asarray(arg) for arg in args]
    pointers = (ctypes.c_void_p * len(args))(*(array.ctypes.data for array in arrays))
    shape = (ctypes.c_int * 4)(*(*grid, 1, 1)[:3], *block)
    getattr(_build(source), f"launch_{name}")(shape, pointers)


@cache
def _build(source):
    if sys.platform != "linux" or not (compiler := shutil.which("g++")):
        pytest.skip("running CUDA kernels on the CPU needs Linux and g++")
    probe = [compiler, "-fsyntax-only", "-xc++", "-"]
    if "= __half" in source and subprocess.run(probe, input=b"_Float16 x;").returncode:
        pytest.skip("running float16 kernels on the CPU needs a g++ that has _Float16")
    names = [part.split("(")[0].split()[-1] for part in source.split("__global__")[1:]]
    header = Path(__file__).with_suffix(".h")
    program = source.replace("#include <cuda_fp16.h>", "") + "".join(
        f"LAUNCHER({n})" for n in names
    )
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        flags = ["-std=c++17", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC", "-xc++"]
        command = [compiler, *flags, "-include", header, "-o", library, "-"]
        subprocess.run(command, input=program.encode(), check=True)
        return ctypes.PyDLL(library)  # Holds the GIL: the threads' state is global.
