"""Products with a weight matrix in 8-bit integers, on ONNX Runtime.

Each token has a scale of its own, so its result does not depend on the rest of its batch.
"""

from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

_GRAPH = """
<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]>
product (float[tokens, inputs] x) => (float[tokens, outputs] y)
<float tiny = {1e-20}, float limit = {127}, uint8 zero = {128}, float one = {1}> {
    size = Abs(x)
    largest = ReduceMax <axes = [1]> (size)
    positive = Max(largest, tiny)
    step = Div(positive, limit)
    scaled = Div(x, step)
    small = QuantizeLinear(scaled, one, zero)
    sums = com.microsoft.MatMulIntegerToFloat(small, weights, one, steps, zero)
    y = Mul(sums, step)
}
"""

_LIMIT = 63
"""With larger weights, a processor that has only AVX2 would overflow its sums of 16 bits."""


class Int8Matrix:
    """A stand-in for a matrix of `(outputs, inputs)`, in `x @ matrix.T`."""

    __array_ufunc__ = None  # numpy then leaves the product to `__rmatmul__`.

    def __init__(self, matrix: NDArray[Any]) -> None:
        steps = np.abs(matrix).max(axis=1).clip(1e-20) / _LIMIT
        weights = np.rint(matrix / steps[:, None]).astype(np.int8).T
        model = onnx.parser.parse_model(_GRAPH)
        model.graph.initializer.extend(
            map(onnx.numpy_helper.from_array, (weights, steps), ("weights", "steps"))
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The callers already fill the cores.
        options.enable_cpu_mem_arena = False  # Or each matrix would keep its largest batch.
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )

    @property
    def T(self) -> Self:  # noqa: N802
        return self

    def __rmatmul__(self, x: NDArray[Any]) -> Any:
        return self._session.run(None, {"x": x})[0]
