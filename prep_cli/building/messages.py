"""What the library reports to its caller: progress, notes, summaries, and some shared errors."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

from prep_cli.cache.manifest import Manifest, Totals
from prep_cli.masking.masked_block import MaskedBlock, needs_spans
from preprocessors.errors import PrepError, UsageError


@dataclass(frozen=True)
class Summary:
    """The result of a run on one source."""

    source: str
    side_file: str | None
    lines: int
    """Its records, which for a table are rows."""
    processed: int
    """Lines handed to any preprocessor."""
    seconds: float
    rebuilt: bool
    device: str
    """The GPU's name, or "cpu"."""
    entities: int = 0
    mismatched: int | None = None
    """For a later source of a parallel corpus, the lines whose placeholders are not the first's."""
    tokens: int | None = None
    """How many ids the encoder gave, if there is one."""
    unknown: int | None = None
    """How many of those are its id for the unknown, if it has one."""
    workers: int | None = None
    """The number of Dask workers, if a cluster did the work."""
    missing: int | None = None
    """For a table, how many fields were null or absent, and passed through."""
    dropped: Mapping[str, int] | None = field(default_factory=dict, hash=False)
    """How many records each filter drops. None if that depends on a source that has failed."""
    warnings: tuple[str, ...] = ()

    @property
    def kept(self) -> int | None:
        """How many records no filter drops."""
        return None if self.dropped is None else self.lines - sum(self.dropped.values())

    @classmethod
    def sum(cls, parts: Sequence["Summary"], source: str, seconds: float) -> "Summary":
        """Return the summary of several sources as one."""

        def total(name: str) -> Any:
            counts = [count for part in parts if (count := getattr(part, name)) is not None]
            return sum(counts) if counts else None

        dropped = Counter[str]()
        for part in parts:
            dropped.update(part.dropped)
        counts = "lines", "processed", "entities", "mismatched", "tokens", "unknown", "missing"
        return cls(
            source=source,
            side_file=None,
            seconds=seconds,
            rebuilt=any(part.rebuilt for part in parts),
            device=next((part.device for part in parts if part.device != "cpu"), "cpu"),
            workers=max((part.workers for part in parts if part.workers), default=None),
            dropped=dict(dropped),
            warnings=tuple(dict.fromkeys(warning for part in parts for warning in part.warnings)),
            **{name: total(name) for name in counts},
        )

    def with_totals(self, totals: Totals, manifest: Manifest) -> "Summary":
        """Return it with those of the totals that apply to the pipeline."""
        encoder = manifest.encoder
        has_unknown = encoder and encoder.ids.get("unknown_id") is not None
        return replace(
            self,
            entities=totals.entities,
            mismatched=totals.mismatched if manifest.alignment or manifest.side_count > 1 else None,
            missing=manifest.missing if manifest.header.config.table else None,
            tokens=totals.tokens if encoder else None,
            unknown=totals.unknown if has_unknown else None,
            dropped=dict(zip_longest(manifest.filters, totals.dropped, fillvalue=0)),  # type: ignore[arg-type]
        )


class Observer:
    """The receiver of notes and progress. This base class ignores them."""

    def note(self, message: str) -> None:
        """Receive a message that the user should see, unless they have asked for quiet."""

    def note_once(self, message: str, topic: str | None = None) -> None:
        """Pass on a note, unless there has been the same one, or one on the same topic."""
        if self._is_new(topic or message):
            self.note(message)

    def warn(self, message: str, source: str | None = None, topic: str | None = None) -> None:
        """Keep a message that must not be lost. Only the first on a topic is also shown."""
        self.warnings[message] = source
        if self._is_new(topic or message):
            self.show_warning(message)

    def show_warning(self, message: str) -> None:
        """Receive a message that the user must see."""

    @cached_property
    def warnings(self) -> dict[str, str | None]:
        """Each warning, with its source if it is about only one."""
        return {}

    def warnings_for(self, source: str | None) -> tuple[str, ...]:
        """Return the warnings that apply to a source, or for None, all of them."""
        found = self.warnings.copy().items()
        return tuple(message for message, about in found if not source or about in (None, source))

    def _is_new(self, topic: str) -> bool:
        is_new = topic not in self._topics
        self._topics.add(topic)
        return is_new

    @cached_property
    def _topics(self) -> set[str]:
        return set()

    def detail(self, message: str) -> None:
        """Receive a message that only `--verbose` shows."""

    def stdout(self, sources: Sequence[str]) -> Callable[[bytes], object]:
        """Return what writes these sources' records to the standard output."""
        return sys.stdout.buffer.write

    @contextmanager
    def spanning(self, sources: int, size: int) -> Iterator[None]:
        """Count the builds in this context as one piece of work. They may overlap."""
        yield

    def begin(self, name: str, size: int | None) -> None:
        """Start the progress of a source of this many bytes."""

    def advance(self, size: float) -> None:
        """Add this many bytes to the progress. It is called from any thread."""

    def summarise(self, summary: Summary) -> None:
        """Receive the summary of a run that was one step of a longer job."""

    def end(self) -> None:
        """End the progress, whether the work has finished or failed."""


def needs_text(what: str, store: str = "spans") -> UsageError:
    lacks = "text" if store == "spans" else "values"
    return UsageError(
        f"--store {store} keeps no {lacks}, and {what}", "Leave that out, or give --store text."
    )


def require_spans(manifest: Manifest, purpose: str) -> None:
    for fingerprint in manifest.active:
        if fingerprint.kind == "plain":
            raise needs_spans(purpose, fingerprint.name)


def with_spans(purpose: str, first_line: int, block: MaskedBlock) -> tuple[int, MaskedBlock]:
    """Pass a block on, unless its entities come from a plain `preprocess`."""
    if "plain" in block.outputs:
        raise needs_spans(purpose)
    return first_line, block


def line_counts_differ(counts: dict[str, int]) -> PrepError:
    listing = ", and ".join(f"{name} has {count:,}" for name, count in counts.items())
    advice = "Line N of each must go with line N of the other: find where one was lost or split."
    return PrepError(f"the numbers of lines differ: {listing}", advice)
