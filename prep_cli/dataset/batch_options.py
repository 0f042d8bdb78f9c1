"""The options of `Corpus.batches`, and their checks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from prep_cli.dataset.order import OrderOptions
from prep_cli.dataset.selection import SelectionOptions
from prep_cli.stages.settings import check_choice, check_number
from preprocessors.errors import UsageError


class BatchOptions(SelectionOptions, OrderOptions, total=False):
    """The keywords of `Corpus.batches`."""

    batch_size: int | None
    max_tokens: int | None
    bucket: bool
    drop_last: bool
    max_steps: int | None
    truncate: int | None
    ragged: bool
    pack: int | None
    end_id: int | None
    device: Literal["cpu", "gpu"]
    targets: Any
    weights: Any


@dataclass(frozen=True)
class BatchFormat:
    """The limit on the number of batches, and the shape and device of their arrays."""

    max_steps: int | None = None
    truncate: int | None = None
    ragged: bool = False
    pack: int | None = None
    """The length of a row, if the ids are packed end to end."""
    end_id: int | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        check_number("max_steps", self.max_steps, 0)
        check_number("truncate", self.truncate)
        check_number("pack", self.pack)
        if self.pack and self.ragged:
            raise UsageError("pack excludes ragged", "Keep one of them.")
        if self.end_id is not None and not self.pack:
            raise UsageError("end_id is for packing", "Give pack too.")
        check_choice("device", self.device, ("cpu", "gpu"))


def per_line_array(name: str, values: Any, lines: int, dtype: Any) -> Any:
    """Return `targets` or `weights` as an array with a row for each line."""
    try:
        array = np.asarray(list(values) if isinstance(values, Iterator) else values, dtype)
    except (TypeError, ValueError) as error:
        advice = "Give a row of one size for each line."
        raise UsageError(f"{name} is not an array: {error}", advice) from None
    if array.ndim == 0 or len(array) != lines:
        advice = "Give one for every line, also for those that are left out."
        rows = len(np.atleast_1d(array))
        raise UsageError(f"there are {rows:,} {name} for {lines:,} lines", advice)
    if dtype and not np.isfinite(array).all():
        raise UsageError(f"one of the {name} is not finite", "Give a finite number for each line.")
    return array
