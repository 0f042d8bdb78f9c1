import inspect

import cupy_double
import numpy as np
import pytest
from cupy_double import SilentlyWrongError

from preprocessors.device import to_host

HOST = np.array([3, 0, 2, 0])


@pytest.mark.parametrize(
    "compute",
    [
        lambda xp, a: xp.flatnonzero(a),
        lambda xp, a: xp.cumsum(a > 0, dtype=xp.int32),
        lambda xp, a: xp.repeat(xp.arange(4), a),
        lambda xp, a: xp.searchsorted(xp.sort(a), a, side="right"),
        lambda xp, a: xp.where(a == 0, -1, a << 2),
        lambda xp, a: xp.concatenate([a.take(a), a[a > 0], a[::-1]]),
        lambda xp, a: xp.add.reduceat(a, xp.asarray([0, 2])),
        lambda xp, a: a.astype(xp.uint8).view(xp.uint16) + np.uint16(1),
        lambda xp, a: np.int64(2) * a.reshape(2, 2).T @ (5 - a[:2]),
        lambda xp, a: xp.unique(a, return_inverse=True)[1],
        lambda xp, a: xp.count_nonzero(a) + a.max(),
    ],
)
def test_results_are_numpys(xp, compute):
    np.testing.assert_array_equal(
        to_host(xp.asarray(compute(xp, xp.asarray(HOST)))), compute(np, HOST), strict=True
    )


def test_writes_show_through_views(xp):
    a = xp.asarray(HOST.copy())
    a[1:3] += 10
    a[xp.asarray([0, 0])] = 7
    assert to_host(a).tolist() == [7, 10, 12, 0]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda xp, a: a + HOST,
        lambda xp, a: HOST + a,
        lambda xp, a: HOST[a],
        lambda xp, a: a[HOST],
        lambda xp, a: a[[0, 1]],
        lambda xp, a: a[: a.max()],
        lambda xp, a: a.__setitem__(slice(None), HOST),
        lambda xp, a: np.asarray(a),
        lambda xp, a: np.cumsum(a),
        lambda xp, a: list(a),
        lambda xp, a: xp.cumsum(HOST),
        lambda xp, a: xp.concatenate([[0], a]),
        lambda xp, a: xp.searchsorted(a, 2),
        lambda xp, a: xp.zeros(a.sum()),
        lambda xp, a: xp.take(a, a, mode="clip"),
        lambda xp, a: xp.add(a, a, where=a > 0),
        lambda xp, a: xp.add.at(a.astype(xp.uint8), a, 1),
        lambda xp, a: xp.maximum.accumulate(a),
        lambda xp, a: xp.insert(a, 0, 1),
        lambda xp, a: a.tobytes(),
    ],
)
def test_host_and_device_do_not_mix(double, mistake):
    with pytest.raises((TypeError, AttributeError)):
        mistake(double, double.asarray(HOST))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda xp, a: a[a + 1],
        lambda xp, a: a.take(a + 1),
        lambda xp, a: a.__setitem__(a, xp.arange(4)),
        lambda xp, a: xp.add.reduceat(a / 2, a),
    ],
)
def test_what_cupy_gets_wrong_in_silence_is_flagged(double, mistake):
    with pytest.raises(SilentlyWrongError):
        mistake(double, double.asarray(HOST))


@pytest.mark.parametrize(
    ("compute", "syncs"),
    [
        (lambda xp, a: (a + 1).cumsum()[a].max(), 0),
        (lambda xp, a: a[a > 0], 1),
        (lambda xp, a: xp.flatnonzero(a), 1),
        (lambda xp, a: xp.repeat(a, 2), 0),
        (lambda xp, a: xp.repeat(a, a), 1),
        (lambda xp, a: int(a.sum()) and bool(a.any()), 2),
        (lambda xp, a: xp.asnumpy(a), 1),
    ],
)
def test_hidden_synchronisations_are_counted(double, compute, syncs):
    compute(double, double.asarray(HOST))
    assert (double.counts["uploads"], double.counts["syncs"]) == (1, syncs)


def test_memory_can_run_out(double):
    double.largest_allocation = 80
    a = double.zeros(10)
    with pytest.raises(double.cuda.memory.OutOfMemoryError):
        double.concatenate([a, a])


def test_kernel_arguments_must_match_the_source(double):
    source = "__global__ void twice(float* x, int n) { if (threadIdx.x < n) x[threadIdx.x] *= 2; }"
    twice = double.RawKernel(source, "twice")
    x, n = double.ones(4, np.float32), np.int32(3)
    twice((1,), (32,), (x, n))
    assert x.tolist() == [2, 2, 2, 1]
    for args in [(x, 4), (x[::2], n), (x.astype(float), n), (x.get(), n)]:
        with pytest.raises(SilentlyWrongError):
            twice((1,), (32,), args)


def test_cupy_has_every_name_and_keyword_of_the_double(double):
    real = pytest.importorskip("cupy")
    ours = {name for name in dir(double) if not name.startswith("_")}
    assert ours - set(dir(real)) == {"counts", "largest_allocation"}
    for owner, names in [(real, cupy_double.FUNCTIONS), (real.ndarray, cupy_double.METHODS)]:
        for name, keywords in names.items():
            function = getattr(owner, name)
            try:
                signature = str(inspect.signature(function))
            except ValueError:  # Compiled: the signature is in the docstring.
                signature = function.__doc__
            assert not [word for word in keywords if word not in signature], name


@pytest.mark.gpu
def test_cupy_has_every_ufunc_method_of_the_double(cupy):
    for name, methods in cupy_double.UFUNC_METHODS.items():
        for method in methods:
            args = {"at": [HOST, HOST], "reduceat": [np.array([0, 2])]}.get(method, [])
            getattr(getattr(cupy, name), method)(
                cupy.asarray(HOST, cupy.int32), *map(cupy.asarray, args)
            )
