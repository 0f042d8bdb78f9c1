"""What `Corpus` and `AlignedCorpus` share. It imports numpy only when it is called."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from prep_cli.build.aligned import open_side_files
from prep_cli.build.cached_source import CachedSource
from prep_cli.cache.records import Record
from prep_cli.cache.side_file import SideFile

if TYPE_CHECKING:
    from prep_cli.dataset.batches import Batches
    from prep_cli.dataset.fitting import Fitted


def fit_sources(
    sources: Sequence[CachedSource], keep_state: bool, split: Mapping[str, Any]
) -> "list[Fitted]":
    from prep_cli.dataset.fitting import fit
    from prep_cli.dataset.selection import Split, SplitOptions, refuse_others

    refuse_others(split, SplitOptions)
    return list(fit(sources, Split(**split), keep_state=keep_state))


def read_sources(
    sides: Sequence[CachedSource], how: Mapping[str, bool], options: Mapping[str, Any]
) -> Iterator[tuple[Record, ...]]:
    """Bad options are reported at once, not at the first record."""
    from prep_cli.dataset.reading import Reading, ReadingOptions, feed
    from prep_cli.dataset.selection import refuse_others
    from prep_cli.output.lines import to_pointers, to_records

    refuse_others(options.keys() - {"in_memory", "skip_mismatched"}, ReadingOptions)
    reading = Reading.of(**options)

    def rows() -> Iterator[tuple[Record, ...]]:
        with closing(feed([sides], reading, to_pointers, **how)) as chunks:
            for chunk in chunks:
                yield from to_records(chunk)

    return rows()


def batch_sources(sides: Sequence[CachedSource], options: Mapping[str, Any]) -> "Batches":
    from prep_cli.dataset.batches import Batches

    def open_sides() -> list[SideFile]:
        # A run that began before an upgrade of prep must resume on the same ids.
        sources = [side.changed(needs_ids=True) for side in sides]
        with open_side_files(sources, older_versions=True) as opened:
            return opened

    return Batches(open_sides, sides[0].observer.note, **options)
