"""The error that ties a failure to one line of a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from preprocessors.errors import PrepError

if TYPE_CHECKING:
    from preprocessors.block import Integers


class LineError(PrepError):
    """A preprocessor's failure on the line at `index` of the block that it was given."""

    def __init__(self, message: str, advice: str, index: int = 0) -> None:
        super().__init__(message, advice)
        self.index = index

    @staticmethod
    @contextmanager
    def among(lines: "Integers") -> Iterator[None]:
        """Convert an error's index among these lines of a block to its index in the block."""
        try:
            yield
        except LineError as error:
            error.index = int(lines[error.index])
            raise
