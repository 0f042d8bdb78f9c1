"""What a preprocessor is. Cache hits import this module, so it must not import numpy."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:
    from preprocessors.block import Block, SpanColumns
    from preprocessors.device import ArrayModule


@dataclass(frozen=True, slots=True)
class Span:
    """Code points `start` to `end` (excluded) of a line are an entity of kind `label`."""

    start: int
    end: int
    label: str


class Extractor:
    """Finds spans. Overlaps, masking, caching and progress are solved outside it.

    Write `extract`, or `extract_batch` if many lines at once are cheaper. A line's spans must
    depend on that line alone. `__init__` takes the options as typed keyword arguments and is
    cheap; slow set-up belongs in `load`.
    """

    version: ClassVar[int] = 1
    """Raised whenever a built-in's results change. A plugin's code is tracked without it."""

    gpu: ClassVar[Literal["never", "on request", "preferred"]] = "never"
    """When `xp` is CuPy: never, under `--device gpu`, or under `--device auto` as well."""

    thread_safe: ClassVar[bool] = False
    """Provisional: one loaded built-in serves all cores from threads, as it releases the GIL."""

    neutral_options: ClassVar[tuple[str, ...]] = ()
    """Provisional: a built-in's options that cannot change its results, such as a batch size."""

    xp: ArrayModule = None
    """numpy or CuPy, set just before `load` so that it can upload what it needs once."""

    def files(self) -> Iterable[str | os.PathLike[str]]:
        """Name the data files that prep cannot see being read, such as by native code."""
        return ()

    def revision(self) -> str | None:
        """Provisional: identify what else decides a built-in's results, such as a model.

        Cache hits call this and `files`, so neither may use the network or fail. Return None if
        the model is not here: cached results then stand, and it is asked again after `load`.
        """
        return ""

    def load(self) -> None:
        """Get ready to extract. Runs once per worker, and not at all on a cache hit."""

    def extract(self, text: str) -> Iterable[Span]:
        """Return the spans of one line, in any order. They may overlap."""
        raise NotImplementedError(f"{type(self).__name__} defines no extract(text)")

    def extract_batch(self, texts: Sequence[str], xp: ArrayModule) -> Iterable[Iterable[Span]]:
        """Return the spans of each line, in order. `xp` is numpy or CuPy."""
        return map(self.extract, texts)

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        """Provisional: return the spans of megabytes of lines at once, as host arrays."""
        from preprocessors.block import SpanColumns

        return SpanColumns.of(self.extract_batch(block.lines, xp))
