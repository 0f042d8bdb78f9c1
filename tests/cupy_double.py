"""A strict stand-in for CuPy, so that GPU code paths run where there is no GPU.

It computes with numpy behind opaque arrays and offers a subset of CuPy's names and keywords. It
is stricter than CuPy: what CuPy would get wrong in silence raises `SilentlyWrongError`, and a
host array or list gets to the device through `asarray` or `array` alone.
"""

import operator
import re
from collections import Counter
from functools import partial, partialmethod
from types import SimpleNamespace

import numpy as np
from neural.host_cuda import launch_on_host


def table(text):
    """Read `name(keyword keyword) name ...` as {name: the keywords it may be given}."""
    return {name: set(words.split()) for name, words in re.findall(r"(\w+)(?:\((.*?)\))?", text)}


FUNCTIONS = table("""
    arange(dtype) empty(dtype) zeros(dtype) ones(dtype) full(dtype)
    empty_like(dtype shape) zeros_like(dtype shape) ones_like(dtype shape) full_like(dtype shape)
    ascontiguousarray(dtype) copy copyto(casting where) broadcast_to reshape ravel transpose(axes)
    concatenate(axis out dtype) stack(axis) column_stack hstack vstack append(axis) tile
    roll(axis) flip(axis) repeat(axis) take(axis out) take_along_axis(axis) compress(axis)
    where clip(out) nonzero flatnonzero count_nonzero(axis) searchsorted(side) isin(invert)
    sort(axis) argsort(axis) lexsort unique(return_index return_inverse return_counts)
    bincount(weights minlength) diff(axis prepend append) cumsum(axis dtype out) array_equal
    sum(axis dtype out keepdims) mean(axis dtype out keepdims) max(axis out keepdims)
    min(axis out keepdims) argmax(axis) argmin(axis) any(axis keepdims) all(axis keepdims)
    matmul(out) dot(out) packbits(bitorder) unpackbits(bitorder)
""")
METHODS = table("""
    astype(copy) view(dtype) copy reshape ravel flatten transpose swapaxes squeeze(axis) fill
    take(axis out) repeat(axis) nonzero searchsorted(side) sort(axis) argsort(axis)
    clip(min max out) cumsum(axis dtype out) sum(axis dtype out keepdims)
    mean(axis dtype out keepdims) max(axis out keepdims) min(axis out keepdims) argmax(axis)
    argmin(axis) any(axis keepdims) all(axis keepdims)
""")
UFUNCS = table("""
    add subtract multiply divide floor_divide remainder divmod negative abs sign copysign square
    sqrt rint reciprocal exp log tanh maximum minimum equal not_equal less less_equal greater
    greater_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor invert left_shift right_shift isfinite isnan
""")
TYPES = table("""
    bool_ int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 float16 float32 float64
    dtype iinfo finfo inf newaxis
""")
UFUNC_METHODS = {
    "add": ("at", "reduce", "accumulate", "reduceat"),
    "maximum": ("at",),
    "minimum": ("at",),
    "bitwise_or": ("at",),
}
# The size of their result depends on the data, so the host has to wait for it.
WAITING = {"nonzero", "flatnonzero", "unique", "bincount", "compress"}


class SilentlyWrongError(AssertionError):
    """CuPy would raise nothing here, and return something other than numpy does."""


class OutOfMemoryError(MemoryError):
    pass


class Cupy:
    """Pass an instance as `xp`. `counts` has "uploads", "downloads", "syncs" and "launches".

    A download is a sync too. An array of more than `largest_allocation` bytes runs out of memory.
    A raw kernel is compiled for the CPU and runs there.
    """

    __name__ = "cupy"

    def __init__(self):
        self.counts = Counter()
        self.largest_allocation = float("inf")
        self.ndarray = DeviceArray
        stream = SimpleNamespace(synchronize=lambda: self.counts.update(syncs=1))
        self.cuda = SimpleNamespace(
            get_current_stream=lambda: stream,
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(getDeviceProperties=lambda device: {"name": b"Test double"}),
        )
        for name in TYPES:
            setattr(self, name, getattr(np, name))
        for name, keywords in FUNCTIONS.items():
            setattr(self, name, partial(self._call, getattr(np, name), keywords))
        for name in UFUNCS:
            ufunc = partial(self._call, getattr(np, name), {"out", "dtype", "casting"})
            for method in UFUNC_METHODS.get(name, ()):
                bound = getattr(getattr(np, name), method)
                setattr(ufunc, method, partial(self._call, bound, {"axis", "dtype"}))
            setattr(self, name, ufunc)

    def asarray(self, a, dtype=None):
        if isinstance(a, DeviceArray):
            return a.astype(dtype or a.dtype, copy=False)
        self.counts["uploads"] += 1
        return self._wrap(np.array(a, dtype))

    def array(self, obj, dtype=None):
        return self.asarray(obj, dtype).copy()

    def asnumpy(self, a):
        return a.get() if isinstance(a, DeviceArray) else np.asarray(a)

    def RawKernel(self, code, name):  # noqa: N802
        """Return a launcher that checks arguments against the source, which CuPy never does."""
        parameters = re.search(rf"void\s+{name}\s*\((.*?)\)", code, re.DOTALL)[1].split(",")
        aliases = dict(re.findall(r"using (\w+) = (\w+);", code))
        dtypes = {"float": np.float32, "__half": np.float16, "int": np.int32}

        def launch(grid, block, args):
            if not all(grid) or not 0 < np.prod(block) <= 1024 or max(grid[1:], default=1) > 65535:
                raise ValueError(f"invalid launch of {name}: {grid}, {block}")
            for parameter, arg in zip(parameters, args, strict=True):
                ctype = parameter.replace("const ", "").replace("*", " ").split()[0]
                kind = DeviceArray if "*" in parameter else np.generic
                if not isinstance(arg, kind) or arg.dtype != dtypes[aliases.get(ctype, ctype)]:
                    raise SilentlyWrongError(f"{name} would misread {arg!r} as {parameter.strip()}")
                if not arg.flags.c_contiguous:
                    raise SilentlyWrongError(f"{name} would ignore the strides of {arg!r}")
            self.counts["launches"] += 1
            launch_on_host(code, name, grid, block, _unwrap(args))

        return launch

    def _call(self, function, keywords, /, *args, **kwargs):
        name = function.__name__
        if unknown := kwargs.keys() - keywords:
            raise TypeError(f"{name}() takes no keyword {unknown.pop()!r} here")
        _check_operands(name, args)
        waits = name in WAITING or (name == "where" and len(args) == 1)
        self.counts["syncs"] += waits or (name == "repeat" and isinstance(args[1], DeviceArray))
        self.counts["launches"] += 1
        try:
            with np.errstate(all="ignore"):
                result = function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()})
        except IndexError as error:
            raise SilentlyWrongError(f"CuPy wraps around: {error}") from error
        if name in ("empty", "empty_like"):  # A memory pool hands out what others left behind.
            result.fill(np.nan if result.dtype.kind == "f" else 113)
        return self._wrap(result)

    def _wrap(self, result):
        if result is None:
            return None
        if isinstance(result, tuple):
            return tuple(map(self._wrap, result))
        result = np.asarray(result)
        if result.dtype.kind not in "biuf":
            raise TypeError(f"Unsupported dtype {result.dtype}")
        if result.base is None and result.nbytes > self.largest_allocation:
            raise OutOfMemoryError(f"Out of memory allocating {result.nbytes:,} bytes")
        return DeviceArray(result, self)


class DeviceArray:
    __slots__ = ("_data", "_xp")
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, data, xp):
        self._data, self._xp = data, xp

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"):
            return getattr(self._data, name)
        if name == "T":
            return self.transpose()
        if name in METHODS:
            return partial(self._xp._call, getattr(np.ndarray, name), METHODS[name], self)
        raise AttributeError(f"a device array has no {name!r} here")

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_function__(self, *args):
        return NotImplemented

    def __iter__(self):
        if self.ndim < 2:
            raise TypeError("a loop over a device array costs a launch per element")
        return (self[row] for row in range(len(self)))

    def __len__(self):
        return len(self._data)

    def __repr__(self):
        return f"<device array of {self.dtype}, shape {self.shape}>"

    def get(self):
        self._xp.counts.update(downloads=1, syncs=1)
        return self._data.copy()

    def __getitem__(self, key):
        self._check_index(key)
        return self._xp._call(operator.getitem, (), self, key)

    def __setitem__(self, key, value):
        self._check_index(key)
        source = _unwrap(value)
        in_place = isinstance(value, DeviceArray) and value._data is self._data
        before = None if in_place or not np.ndim(source) else np.array(source)
        self._xp._call(operator.setitem, (), self, key, value)
        if before is not None:
            kept = self._data[_unwrap(key)]
            if not np.array_equal(
                kept, np.broadcast_to(before, kept.shape).astype(kept.dtype), True
            ):
                raise SilentlyWrongError("which of two writes to one index wins is undefined")

    def _check_index(self, key):
        for part in key if isinstance(key, tuple) else (key,):
            if isinstance(part, list):
                raise TypeError("a list as an index is a hidden upload: use xp.asarray")
            if isinstance(part, DeviceArray) and part.dtype == bool:
                self._xp.counts["syncs"] += 1

    def _convert(self, convert):
        return convert(self.get())

    def _operate(self, name, *other):
        if other and isinstance(other[0], list | tuple):
            raise TypeError(f"Unsupported type {type(other[0])}")
        return self._xp._call(getattr(np.ndarray, name), (), self, *other)

    item = partialmethod(_convert, np.ndarray.item)
    tolist = partialmethod(_convert, np.ndarray.tolist)
    __bool__ = partialmethod(_convert, bool)
    __int__ = partialmethod(_convert, int)
    __float__ = partialmethod(_convert, float)


_BINARY = table("add sub mul truediv floordiv mod pow and or xor lshift rshift matmul")
for _name in [
    *(side + name for name in _BINARY for side in ("", "r", "i")),
    *table("eq ne lt le gt ge neg abs invert divmod"),
]:
    setattr(DeviceArray, f"__{_name}__", partialmethod(DeviceArray._operate, f"__{_name}__"))


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {np.ndarray}: a host array needs xp.asarray")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value._data if isinstance(value, DeviceArray) else value


def _check_operands(name, args):
    """Refuse what numpy accepts but CuPy does not."""
    arrays = args[:1]
    if name in ("arange", "empty", "zeros", "ones", "full"):
        if any(isinstance(arg, DeviceArray) for arg in args[: 3 if name == "arange" else 1]):
            raise TypeError(f"{name}() needs its size on the host: use int()")
        return
    if name in UFUNCS or name == "where":
        if any(isinstance(arg, list | tuple) for arg in args):
            raise TypeError(f"Unsupported type in {name}(): a sequence needs xp.asarray")
        arrays = args[:1] if name == "where" else ()
    elif name in ("concatenate", "stack", "column_stack", "hstack", "vstack"):
        arrays = args[0]
    elif name in ("searchsorted", "isin", "matmul", "dot", "take_along_axis"):
        arrays = args[:2]
    if not all(isinstance(array, DeviceArray) for array in arrays):
        raise TypeError(f"{name}() takes device arrays only")
    if name == "at" and args[0].itemsize < 4:
        raise TypeError(f"ufunc.at does not support {args[0].dtype}")
    if name == "reduceat" and args[0].dtype.kind == "f":
        raise SilentlyWrongError("reduceat is a difference of cumsums, so floats lose precision")
