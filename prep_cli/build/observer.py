"""How the library tells of its work without printing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from prep_cli.cache.manifest import Manifest, Totals


@dataclass(frozen=True)
class Summary:
    """What a run found or did."""

    source: str
    side_file: str | None
    lines: int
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
    """How many a cluster had, if one did the work."""

    def with_totals(self, totals: Totals, manifest: Manifest) -> "Summary":
        """Return it with those of the totals that apply to the pipeline."""
        encoder = manifest.encoder
        has_unknown = encoder and encoder.ids.get("unknown_id") is not None
        return replace(
            self,
            entities=totals.entities,
            mismatched=totals.mismatched if manifest.alignment else None,
            tokens=totals.tokens if encoder else None,
            unknown=totals.unknown if has_unknown else None,
        )


class Observer:
    """The receiver of notes and progress. This base class ignores them."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def note_once(self, message: str, topic: str | None = None) -> None:
        """A note, unless there has been the same one, or one on the same topic."""
        if (topic := topic or message) not in self._topics:
            self._topics.add(topic)
            self.note(message)

    @cached_property
    def _topics(self) -> set[str]:
        return set()

    def detail(self, message: str) -> None:
        """Why something is being done."""

    def prepare(self) -> None:
        """There may be a build, for which numpy is imported."""

    @contextmanager
    def spanning(self, sources: int, size: int) -> Iterator[None]:
        """Meanwhile, the builds of these sources are one piece of work, and may overlap."""
        yield

    def begin(self, name: str, size: int | None) -> None:
        """A build of a source of this many bytes is about to start."""

    def advance(self, size: float) -> None:
        """This many more bytes are done. Called from any thread."""

    def summarise(self, summary: Summary) -> None:
        """A side file has been brought up to date on the way to something else."""

    def end(self) -> None:
        """The build has finished or failed."""
