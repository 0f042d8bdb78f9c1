"""The Python API for parallel corpora."""

import os
from collections.abc import Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Unpack

from prep_cli.build.aligned import run_aligned
from prep_cli.build.cached_source import CachedSource
from prep_cli.build.observer import Summary
from prep_cli.cache.records import Record
from prep_cli.corpus import Corpus
from prep_cli.feeding import batch_sources, fit_sources, read_sources
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from prep_cli.dataset.batches import Batches, BatchOptions
    from prep_cli.dataset.fitting import Fitted
    from prep_cli.dataset.reading import ReadingOptions
    from prep_cli.dataset.selection import SplitOptions


class AlignedCorpus:
    """Translations, line by line, all numbered as the first. Yields tuples of records.

    A source is a path, which gets `preprocessors` and `Corpus`'s keywords, or a `Corpus` with
    settings of its own. `skip_mismatched` leaves out the lines whose placeholders differ.
    """

    def __init__(
        self,
        sources: Sequence[str | os.PathLike[str] | Corpus],
        preprocessors: Sequence[object] | object | None = None,
        *,
        skip_mismatched: bool = False,
        **options: Any,
    ) -> None:
        if isinstance(sources, str | os.PathLike | Corpus) or len(sources) < 2:
            raise UsageError("aligning needs two sources or more", "Pass them as a list.")
        self.sides = tuple(
            copy(each) if isinstance(each, Corpus) else Corpus(each, preprocessors, **options)
            for each in sources
        )
        """Each source as a `Corpus`, with every line and the shared numbers."""
        self._options = {"skip_mismatched": skip_mismatched, "in_memory": self.sides[0]._in_memory}
        first = self.sides[0]._cached
        for side in self.sides[1:]:
            own = side._cached
            side._cached = CachedSource(own.source, own.settings, own.observer, first)
        self._sources = [side._cached for side in self.sides]

    def run(self, force: bool = False) -> list[Summary]:
        """Bring every side file up to date. A later side's summary counts `mismatched` lines."""
        return run_aligned(self._sources, force=force)

    def fit(self, *, keep_state: bool = False, **split: "Unpack[SplitOptions]") -> "list[Fitted]":
        """Fit each state file on all the sides whose pipelines name it."""
        return fit_sources(self._sources, keep_state, split)

    def stream(
        self,
        *,
        cached: bool = False,
        cache: bool = True,
        force: bool = False,
        **reading: "Unpack[ReadingOptions]",
    ) -> Iterator[tuple[Record, ...]]:
        """As `Corpus.stream`, but that it yields nothing until every side is up to date."""
        how = {"cached": cached, "cache": cache, "force": force}
        return read_sources(self._sources, how, {**self._options, **reading})

    def batches(self, **options: "Unpack[BatchOptions]") -> "Batches":
        """As `Corpus.batches`. A batch's `sides` has the `ids` and `lengths` of each source."""
        return batch_sources(self._sources, {**self._options, **options})

    def __iter__(self) -> Iterator[tuple[Record, ...]]:
        return self.stream()
