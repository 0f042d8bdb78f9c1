"""The saved state of `Batches`: the settings that it records, and whether it may be resumed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from prep_cli.cache.side_file import SideFile
from prep_cli.dataset.batch_options import BatchFormat
from prep_cli.dataset.buckets import Buckets
from prep_cli.dataset.digests import corpus_digests
from prep_cli.dataset.order import Order
from prep_cli.dataset.selection import Selection
from preprocessors.errors import PrepError, UsageError

STATE_VERSION = 1

_SELECTING = "skip_empty", "max_length", "skip_mismatched"


def state_settings(
    selection: Selection, order: Order, buckets: Buckets, format: BatchFormat
) -> dict[str, Any]:
    """Return the settings that decide which lines each step has, as plain values."""
    chosen = vars(selection.split) | {name: getattr(selection, name) for name in _SELECTING}
    shard = {"shard": order.shard[0], "shards": order.shard[1]}
    settings = chosen | vars(order) | shard | vars(buckets) | vars(format)
    del settings["ragged"], settings["device"]  # These change only the arrays.
    return {name: np.asarray(value).item() for name, value in settings.items()}


def step_to_resume(
    state: Mapping[str, Any],
    groups: list[list[SideFile]],
    settings: Mapping[str, Any],
    strict: bool,
) -> int:
    """Return a state's step. Raise unless it is of these side files and `state_settings`."""
    match state:
        case {"version": int(version)} if version > STATE_VERSION:
            raise PrepError("a newer prep saved this state", "Upgrade prep.")
        case {"step": int(step), "corpus": corpus, "settings": dict(saved)} if step >= 0:
            pass
        case _:
            raise UsageError("this is not a state of batches", "Pass what state_dict() gave.")
    if corpus not in corpus_digests(groups):
        advice = (
            "Use the same sources, preprocessors, state files and version of prep, "
            "or start from step 0."
        )
        raise UsageError("the state is of another corpus or pipeline", advice)
    harmless = ("epochs", "max_steps", "shard")
    for name, now in settings.items():
        if saved.get(name) != now and (strict or name not in harmless):
            advice = "Use the same" + (", or pass strict=False." if name in harmless else ".")
            message = f"the state has {name}={saved.get(name)}, and this is {now}"
            raise UsageError(message, advice)
    return step
