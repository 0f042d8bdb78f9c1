"""Batches for a training loop, which resume exactly."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from operator import index
from typing import Any

import numpy as np

from prep_cli.cache.side_file import SideFile
from prep_cli.dataset.batch_state import (
    STATE_VERSION,
    SharedStart,
    corpus_digests,
    loader_counts_steps,
    step_to_resume,
)
from prep_cli.dataset.dataset import Dataset
from prep_cli.dataset.plan import Buckets, EndedIds, PackedPlan, Plan
from prep_cli.dataset.reading import Reading
from prep_cli.dataset.selection import Ragged, take_options
from prep_cli.stages.settings import check_choice, check_number
from preprocessors.device import open_gpu
from preprocessors.errors import PrepError, UsageError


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


class Batch(dict[str, Any]):
    """One step's `ids`, `lengths`, `lines`, `step`, `epoch` and more, by key or attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the batch has no {name}, only {', '.join(self)}")
        return self[name]


class Batches:
    """A resumable sequence of batches, from the start or from a loaded state to the end.

    It can be indexed too, which is how a DataLoader's workers share it without doubling a batch.
    """

    def __init__(
        self,
        open_side_files: Callable[[], list[list[SideFile]]],
        note: Callable[[str], None],
        *,
        targets: Any = None,
        weights: Any = None,
        shuffle: bool = True,
        **options: Any,
    ) -> None:
        self._buckets = Buckets(**take_options(Buckets, options))
        self._format = BatchFormat(**take_options(BatchFormat, options))
        self._reading = Reading.of(shuffle=shuffle, **options)
        self._xp = open_gpu() if self._format.device == "gpu" else np
        if self._format.pack and not (targets is None and weights is None):
            raise UsageError("a packed row has no one target or weight", "Leave them or pack out.")
        self._groups = open_side_files()
        """The side files of each source: one, or one for each side."""
        self._corpus = next(corpus_digests(self._groups))
        self._lines_before = np.cumsum([0, *(group[0].manifest.lines for group in self._groups)])
        lines = int(self._lines_before[-1])
        given = ("targets", targets, None), ("weights", weights, np.float32)
        self._per_line = {
            name: _per_line_array(name, values, lines, dtype)
            for name, values, dtype in given
            if values is not None
        }
        self._shared, self._next = SharedStart(), 0
        self._note, self._passes, self._process_id = note, 0, os.getpid()
        self._plan = self._make_plan()
        if self._reading.selection.max_length and self.lines < lines:
            note(f"the batches have {self.lines:,} of {lines:,} lines")
        if not self._plan.steps(1):
            note(f"there is no batch: {self.lines:,} of {lines:,} lines were chosen")
        longest = self._plan.longest if isinstance(self._plan, Plan) else 0
        if longest > (budget := self._buckets.max_tokens or np.inf):
            note(f"a line of {longest:,} ids is over max_tokens={budget}: see max_length")

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the side files, which the receiving process opens again."""
        paths = [[file.path for file in group] for group in self._groups]
        drops = [(d := group[0].drops) and d._replace(copies=None) for group in self._groups]
        return vars(self) | {"_groups": (paths, drops), "_plan": None, "_xp": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _process_id=os.getpid())
        paths, drops = state["_groups"]
        self._groups = [list(map(SideFile, group)) for group in paths]
        for group, group_drops in zip(self._groups, drops, strict=True):
            group[0].drops = group_drops
        if next(corpus_digests(self._groups)) != self._corpus:
            what = paths[0][0] if len(paths) == 1 else "a side file"
            raise PrepError(f"{what}: has changed", "Call batches() again.")
        self._xp = open_gpu() if self._format.device == "gpu" else np
        self._plan = self._make_plan()

    @property
    def lines(self) -> int:
        """How many lines an epoch has, over all shards and before `drop_last`."""
        return self._plan.lines

    @property
    def pad_id(self) -> int:
        return self._pad_ids[0]

    def __len__(self) -> int:
        if (steps := self._plan.steps(self._format.max_steps)) is None:
            raise TypeError("endless epochs have no length: give max_steps")
        return max(0, steps - self._start)

    def __iter__(self) -> Iterator[Batch]:
        self._passes += self._next > self._start
        if self._passes == 1 and self._reading.order.shuffle:
            self._note(f"repeating the batches from step {self._start}: for more, give epochs=")
        self._next = self._start
        for step in count(self._start):
            if (batch := self._batch(step)) is None:
                return
            yield batch

    def __getitem__(self, position: int) -> Batch:
        if self._shared.is_inherited:
            self._shared.mark_handed_out()
        offset = index(position) + (len(self) if position < 0 else 0)
        if offset < 0 or (batch := self._batch(self._start + offset)) is None:
            raise IndexError(f"there is no batch {position}")
        return batch

    def state_dict(self, after: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return where to go on: after the last batch that was handed out, or after this one.

        Name the batch where something reads ahead, as a DataLoader's workers do.
        """
        state = {"version": STATE_VERSION, "corpus": self._corpus, "settings": self._settings()}
        if after is not None:
            return state | {"step": int(after["step"]) + 1}
        if loader_counts_steps():
            return state | {"step": self._start, "loader_start": self._start}
        if self._shared.is_handed_out and self._next == self._start:
            advice = "Name the last one that was trained on: state_dict(after=batch)."
            raise UsageError("a loader or other processes hand out these batches", advice)
        return state | {"step": self._next}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Go on from a state. Unless `strict`, it may be another shard's, or a shorter run's."""
        step = step_to_resume(state, self._groups, self._settings(), strict)
        if not loader_counts_steps():
            self._shared.restart(step)
        elif (start := state.get("loader_start", 0)) == self._start:
            self._shared.mark_handed_out()
        else:
            raise UsageError(
                f"the loader's state counts from step {start}, and the batches start at "
                f"{self._start}",
                "Load only the loader's state, into batches that start where they did then.",
            )
        self._next = self._start

    @property
    def _start(self) -> int:
        return self._shared.start

    def _settings(self) -> dict[str, Any]:
        """Return the settings that decide which lines each step has, as plain values."""
        selection, order = self._reading.selection, self._reading.order
        shard = {"shard": order.shard[0], "shards": order.shard[1]}
        settings = vars(selection) | vars(selection.split) | vars(order) | shard
        settings |= vars(self._buckets) | vars(self._format)
        del settings["ragged"], settings["device"]  # These change only the arrays.
        return {name: np.asarray(value).item() for name, value in settings.items()}

    def _batch(self, step: int) -> Batch | None:
        if self._format.device == "gpu" and os.getpid() != self._process_id:
            raise UsageError(
                'batches(device="gpu") cannot use CUDA in a forked process, such as a worker',
                "Give the DataLoader num_workers=0, or leave device out and move each batch to "
                "the GPU in the training loop.",
            )
        plan, most = self._plan, self._format.max_steps
        if (most is not None and step >= most) or plan.steps(step + 1) != step + 1:
            return None
        if isinstance(plan, Plan):
            epoch, records = plan.batch(step)
            sides = list(map(self._side, records.sides, self._pad_ids))
        else:
            epoch, records, arrays = plan.rows(step)
            sides = [self._on_device(**arrays)]
        sources = {"sources": records.groups} if len(self._groups) > 1 else {}
        origins = self._on_device(lines=records.lines, **sources)
        batch = Batch(sides[0], **origins, step=step, epoch=epoch)
        for name, values in self._per_line.items():
            rows = self._lines_before[records.groups] + records.lines - 1
            batch[name] = self._xp.asarray(values[rows])
        if len(sides) > 1:
            batch["sides"] = sides
        self._next += step == self._next  # A look ahead or back is not progress.
        return batch

    def _side(self, rows: Ragged, pad_id: int) -> Batch:
        rows = rows.truncated(self._format.truncate)
        if not self._format.ragged:
            return self._on_device(lengths=rows.lengths, ids=rows.padded(pad_id))
        offsets = np.append([0], np.cumsum(rows.lengths))
        return self._on_device(lengths=rows.lengths, ids=rows.flat().copy(), offsets=offsets)

    def _on_device(self, **arrays: Any) -> Batch:
        return Batch({name: self._xp.asarray(array) for name, array in arrays.items()})

    def _make_plan(self) -> Plan | PackedPlan:
        buckets, format, reading = self._buckets, self._format, self._reading
        dataset = Dataset(self._groups, reading.selection)
        self._pad_ids = [manifest.pad_id for manifest in dataset.encoded_sides()]
        if not format.pack:
            return Plan(dataset, reading, buckets, format.truncate)
        if not (rows := buckets.batch_size or (buckets.max_tokens or 0) // format.pack):
            raise UsageError("max_tokens is less than one packed row", "Raise it, or lower pack.")
        ids = EndedIds(dataset, format.end_id, format.truncate)
        return PackedPlan(ids, reading, rows, format.pack, buckets.drop_last)


def _per_line_array(name: str, values: Any, lines: int, dtype: Any) -> Any:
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
