"""How the library tells of its work without printing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Summary:
    """What a run found or did."""

    source: str
    side_file: str | None
    lines: int
    entities: int
    processed: int
    """Lines handed to any preprocessor."""
    seconds: float
    rebuilt: bool
    device: str
    """The GPU's name, or "cpu"."""
    mismatched: int | None = None
    """For a later source of a parallel corpus, the lines whose placeholders are not the first's."""


class Observer:
    """Ignores everything. The command line overrides it."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def detail(self, message: str) -> None:
        """Why something is being done."""

    def prepare(self) -> None:
        """There will be a build, and numpy is about to be imported."""

    def begin(self, name: str, size: int | None) -> None:
        """A build of a source of this many bytes is about to start."""

    def advance(self, size: float) -> None:
        """This many more bytes are done. Called from any thread."""

    def end(self) -> None:
        """The build has finished or failed."""
