"""A filter's verdicts on some records, with the measures that led to them."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import msgpack
import numpy as np
from numpy.typing import NDArray

from preprocessors.contract import Check


class Checks(NamedTuple):
    """The outcome of a filter's checks, for each record or each of its aligned fields."""

    failed: NDArray[np.uint8]
    """0, or the number from 1 of the first check that it fails."""
    values: dict[str, NDArray[np.float64]]
    """What each check has measured, by its name."""

    @classmethod
    def of(cls, checks: Mapping[str, Check]) -> Self:
        fails = ~np.array([check.passes for check in checks.values()], bool)
        failed = np.where(fails.any(axis=0), fails.argmax(axis=0) + 1, 0).astype(np.uint8)
        return cls(failed, {name: check.values.astype("<f8") for name, check in checks.items()})

    def failure(self, row: int, row_count: int) -> tuple[str, float] | None:
        """Return the name and value of the check that one of a block's rows fails, if any."""
        fields = len(self.failed) // row_count
        for index in range(row * fields, (row + 1) * fields):
            if self.failed[index]:
                name = list(self.values)[self.failed[index] - 1]
                return name, float(self.values[name][index])
        return None

    def pack(self) -> bytes:
        values = {name: values.tobytes() for name, values in self.values.items()}
        return bytes(msgpack.packb({"failed": self.failed.tobytes(), "values": values}))

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        fields = msgpack.unpackb(data)
        values = {name: np.frombuffer(values, "<f8") for name, values in fields["values"].items()}
        return cls(np.frombuffer(fields["failed"], np.uint8), values)
