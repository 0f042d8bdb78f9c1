"""`AlignedCorpus`: a parallel corpus, in several files or in the fields of a table."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from prep_cli.api.base import BaseCorpus, Form, Path
from prep_cli.api.corpus import Corpus
from prep_cli.build.configured import ConfiguredSource
from prep_cli.build.observer import Summary
from prep_cli.cache.records import Record
from prep_cli.job.sources import SourceSet
from prep_cli.sources.table import checked_fields
from prep_cli.stages.settings import Policy
from prep_cli.system import urls
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from prep_cli.dataset.reading import ReadingOptions


class AlignedCorpus(BaseCorpus):
    """A parallel corpus: translations, all numbered as the first. It yields tuples of records.

    A source is a path, which gets `preprocessors` and `Corpus`'s keywords, or a `Corpus` with
    settings of its own. With two `fields` or more, those are the sides, and `sources` is what
    `Corpus` takes. `skip_mismatched` leaves out the lines whose placeholders differ.
    """

    sides: tuple[Corpus, ...]
    """Each source as a `Corpus`, with the shared numbers and mismatched lines. Fields share one."""

    def __init__(
        self,
        sources: Path | Sequence[Path | Corpus],
        preprocessors: Sequence[object] | object | None = None,
        *,
        skip_mismatched: bool = False,
        **options: Any,
    ) -> None:
        if len(checked_fields(options.get("fields") or ())) > 1:
            table = Corpus(sources, preprocessors, **options)  # type: ignore[arg-type]
            table._given["aligned_fields"] = True
            table._shards = table._find()
            self.sides = (table,)
        elif isinstance(sources, str | os.PathLike | Corpus) or len(sources) < 2:
            advice = "Pass them as a list, or give a table's fields."
            raise UsageError("aligning needs two sources or more", advice)
        else:
            self.sides = _aligned(
                copy.copy(side)
                if isinstance(side, Corpus)
                else Corpus(side, preprocessors, **options)
                for side in sources
            )
        self._logger = self.sides[0]._logger
        self._options = {"skip_mismatched": skip_mismatched, **self.sides[0]._options}

    def run(
        self,
        force: bool = False,
        *,
        output: Path | None = None,
        output_dir: Path | None = None,
        to: Form | None = None,
    ) -> list[Summary]:
        """Do as `Corpus.run`, with a summary for each source. Later sides count `mismatched`."""
        return self._run(force, output, output_dir, to)

    def stream(
        self,
        *,
        cached: bool = False,
        cache: bool = True,
        force: bool = False,
        **reading: "Unpack[ReadingOptions]",
    ) -> Iterator[tuple[Record, ...]]:
        """Yield tuples of records as `Corpus.stream` does, once every side is up to date."""
        policy = Policy(cached=cached, cache=cache, force=force)
        return self._read(policy, reading, split_fields=True)

    def __iter__(self) -> Iterator[tuple[Record, ...]]:
        return self.stream()

    def _sources(self) -> SourceSet:
        if len(self.sides) == 1:
            return self.sides[0]._sources()
        urls.forget()
        group = [side._first for side in self.sides]
        return SourceSet([group], [source.path for source in group], self.sides[0]._config)


def _aligned(corpora: Iterable[Corpus]) -> tuple[Corpus, ...]:
    """Return the corpora, changed so that each takes its numbers from the first."""
    sides = tuple(corpora)
    if any(side._is_many for side in sides):
        raise UsageError("each side must be one file", "Join a side's shards, or use a table.")
    for side in sides:
        (alone,) = side._shards
        settings = replace(alone.settings, sides=tuple(side._first.path for side in sides))
        reference = None if side is sides[0] else sides[0]._first
        side._shards = [ConfiguredSource(alone.path, settings, reference)]
        side._first.check()
        side._records = copy.copy(side._records)
    return sides
