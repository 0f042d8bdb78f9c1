"""The Python API for parallel corpora."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import copy
from typing import Any

from prep_cli.cache.pairs import side_by_side
from prep_cli.cache.records import Record, RecordBlock
from prep_cli.cached_source import CachedSource
from prep_cli.corpus import Corpus
from prep_cli.parallel import run_together, side_files
from prep_cli.pipeline.masked import MaskedBlock
from prep_cli.runner.observer import Summary
from preprocessors.errors import UsageError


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
        if isinstance(sources, str) or len(sources) < 2:
            raise UsageError("aligning needs two sources or more", "Pass them as a list.")
        self.sides = tuple(
            copy(each) if isinstance(each, Corpus) else Corpus(each, preprocessors, **options)
            for each in sources
        )
        """Each source as a `Corpus`, with every line and the shared numbers."""
        self._skip_mismatched = skip_mismatched
        first = self.sides[0]._cached
        for side in self.sides[1:]:
            own = side._cached
            side._cached = CachedSource(own.source, own.settings, own.observer, first)
        self._sources = [side._cached for side in self.sides]

    def run(self, force: bool = False) -> list[Summary]:
        """Bring every side file up to date. A later side's summary counts `mismatched` lines."""
        return [summary for summary, _ in run_together(self._sources, force=force)]

    def stream(
        self, *, cached: bool = False, cache: bool = True, force: bool = False
    ) -> Iterator[tuple[Record, ...]]:
        """As `Corpus.stream`, but that it yields nothing until every side is up to date."""
        with (
            side_files(self._sources, cached=cached, cache=cache, force=force) as sides,
            closing(side_by_side(sides, [_records] * len(sides))) as rows,
        ):
            for _, mismatched, records in rows:
                if not (mismatched and self._skip_mismatched):
                    yield records

    def __iter__(self) -> Iterator[tuple[Record, ...]]:
        return self.stream()


def _records(first_line: int, masked: MaskedBlock) -> list[Record]:
    block = RecordBlock(first_line, masked)
    return list(block.records(0, len(block)))
