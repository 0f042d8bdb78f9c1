"""Batches for a training loop, which resume exactly."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from itertools import count
from operator import index
from typing import Any

import numpy as np

from prep_cli.cache.side_file import SideFile
from prep_cli.dataset.batch_state import (
    STATE_VERSION,
    BatchFormat,
    BatchOptions,
    SharedStart,
    corpus_digests,
    loader_counts_steps,
    per_line_array,
    state_settings,
    step_to_resume,
)
from prep_cli.dataset.dataset import Dataset, Encoded
from prep_cli.dataset.plan import Buckets, EndedIds, PackedPlan, Plan, Window
from prep_cli.dataset.reading import Order
from prep_cli.dataset.selection import Ragged, Selection, refuse_others, take_options
from preprocessors.block import Integers
from preprocessors.device import open_gpu
from preprocessors.errors import PrepError, UsageError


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
        in_memory: bool,
        targets: Any = None,
        weights: Any = None,
        **options: Any,
    ) -> None:
        self._selection = Selection.take_from(options)
        options.setdefault("shuffle", True)
        self._order = Order(**take_options(Order, options))
        self._buckets = Buckets(**take_options(Buckets, options))
        self._format = BatchFormat(**take_options(BatchFormat, options))
        refuse_others(options, BatchOptions)
        self._xp = open_gpu() if self._format.device == "gpu" else np
        self._in_memory = in_memory
        if self._format.pack and not (targets is None and weights is None):
            raise UsageError("a packed row has no one target or weight", "Leave them or pack out.")
        self._groups = open_side_files()
        """The side files of each source: one, or one for each side."""
        self._dataset.encoded_sides()
        self._corpus = next(corpus_digests(self._groups))
        self._lines_before = np.cumsum([0, *(group[0].manifest.lines for group in self._groups)])
        lines = int(self._lines_before[-1])
        given = ("targets", targets, None), ("weights", weights, np.float32)
        self._per_line = {
            name: per_line_array(name, values, lines, dtype)
            for name, values, dtype in given
            if values is not None
        }
        self._shared, self._next = SharedStart(), 0
        self._loaded: tuple[Window, Encoded, list[Integers]] | None = None
        self._note, self._passes, self._process_id = note, 0, os.getpid()
        if self._selection.max_length and self.lines < lines:
            note(f"the batches have {self.lines:,} of {lines:,} lines")
        if not self._plan.steps(1):
            note(f"there is no batch: {self.lines:,} of {lines:,} lines were chosen")
        longest = self._plan.longest if isinstance(self._plan, Plan) else 0
        if longest > (budget := self._buckets.max_tokens or np.inf):
            note(f"a line of {longest:,} ids is over max_tokens={budget}: see max_length")

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the side files, which the receiving process opens again."""
        dropped = "_dataset", "_plan", "_read", "_groups", "_xp"
        state = {name: value for name, value in vars(self).items() if name not in dropped}
        paths = [[file.path for file in group] for group in self._groups]
        drops = [(d := group[0].drops) and d._replace(copies=None) for group in self._groups]
        return state | {"_loaded": None, "_paths": paths, "_drops": drops}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._groups = [list(map(SideFile, group)) for group in state.pop("_paths")]
        for group, drops in zip(self._groups, state.pop("_drops"), strict=True):
            group[0].drops = drops
        vars(self).update(state, _process_id=os.getpid())
        self._xp = open_gpu() if self._format.device == "gpu" else np
        if next(corpus_digests(self._groups)) != self._corpus:
            what = self._groups[0][0].path if len(self._groups) == 1 else "a side file"
            raise PrepError(f"{what}: has changed", "Call batches() again.")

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
        if self._passes == 1 and self._order.shuffle:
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
        return state_settings(self._selection, self._order, self._buckets, self._format)

    def _batch(self, step: int) -> Batch | None:
        if self._format.device == "gpu" and os.getpid() != self._process_id:
            raise UsageError(
                'batches(device="gpu") cannot use CUDA in a forked process, such as a worker',
                "Give the DataLoader num_workers=0, or leave device out and move each batch to "
                "the GPU in the training loop.",
            )
        if self._format.max_steps is not None and step >= self._format.max_steps:
            return None
        plan = self._plan
        batch = self._padded(plan, step) if isinstance(plan, Plan) else self._packed(plan, step)
        # A look ahead or back is not progress.
        self._next += batch is not None and step == self._next
        return batch

    def _padded(self, plan: Plan, step: int) -> Batch | None:
        if (found := plan.locate(step)) is None:
            return None
        window, position = found
        if self._loaded is None or self._loaded[0][:2] != window[:2]:
            self._loaded = None  # Or two windows would be in memory at once.
            parts = [self._read(block).take(slice(*rows)) for block, *rows in window.ranges]
            lines = Encoded.join(parts)
            self._loaded = window, lines, plan.cut(window, lines)
        chosen = self._loaded[1].take(self._loaded[2][position])
        sides = list(map(self._side, chosen.sides, self._pad_ids))
        batch = Batch(sides[0], **self._origins(chosen), step=step, epoch=window.epoch)
        for name, values in self._per_line.items():
            rows = self._lines_before[chosen.groups] + chosen.lines - 1
            batch[name] = self._xp.asarray(values[rows])
        if len(sides) > 1:
            batch["sides"] = sides
        return batch

    def _packed(self, plan: PackedPlan, step: int) -> Batch | None:
        if (rows := plan.rows(step)) is None:
            return None
        epoch, records, arrays = rows
        return Batch(self._on_device(**arrays), **self._origins(records), step=step, epoch=epoch)

    def _origins(self, records: Encoded) -> Batch:
        """Return the records' `lines`, and if there are several sources, their `sources`."""
        sources = {"sources": records.groups} if len(self._groups) > 1 else {}
        return self._on_device(lines=records.lines, **sources)

    def _side(self, rows: Ragged, pad_id: int) -> Batch:
        rows = rows.truncated(self._format.truncate)
        if not self._format.ragged:
            return self._on_device(lengths=rows.lengths, ids=rows.padded(pad_id))
        offsets = np.append([0], np.cumsum(rows.lengths))
        return self._on_device(lengths=rows.lengths, ids=rows.flat().copy(), offsets=offsets)

    def _on_device(self, **arrays: Any) -> Batch:
        return Batch({name: self._xp.asarray(array) for name, array in arrays.items()})

    @cached_property
    def _pad_ids(self) -> list[int]:
        return [manifest.pad_id for manifest in self._dataset.encoded_sides()]

    @cached_property
    def _dataset(self) -> Dataset:
        return Dataset(self._groups, self._selection)

    @cached_property
    def _plan(self) -> Plan | PackedPlan:
        dataset, buckets, format = self._dataset, self._buckets, self._format
        if not format.pack:
            return Plan(dataset, self._order, buckets, format.truncate)
        if not (rows := buckets.batch_size or (buckets.max_tokens or 0) // format.pack):
            raise UsageError("max_tokens is less than one packed row", "Raise it, or lower pack.")
        ids = EndedIds(dataset, format.end_id, format.truncate, self._in_memory)
        return PackedPlan(ids, self._order, rows, format.pack, buckets.drop_last)

    @cached_property
    def _read(self) -> Callable[[int], Encoded]:
        return cache(self._dataset.encoded) if self._in_memory else self._dataset.encoded
