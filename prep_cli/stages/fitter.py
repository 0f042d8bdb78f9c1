"""A stage that is loaded for `prep fit`."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prep_cli.stages.loaded import LoadedStage, StageInfo
from prep_cli.stages.plugins import describe_failure
from prep_cli.stages.results import StageResult
from prep_cli.stages.state_file import dump_state, read_state, state_path
from preprocessors.contract import Stateful
from preprocessors.errors import PrepError
from preprocessors.marked import MarkedBlock


class Fitter(LoadedStage):
    """A loaded stage that learns its state: `count` blocks, `merge` the counts, `finish`."""

    _preprocessor: Any
    _counts: Any = None

    def load(self, device: str) -> None:
        """Get ready to count. The preprocessor's own `load` would need the state."""
        self._trace_declared_files()
        self.info = StageInfo(self._adapter.kind.name)

    def state_file(self) -> str | None:
        """Return the absolute path of the state file, if the preprocessor is stateful."""
        if not isinstance(self._preprocessor, Stateful):
            return None
        return os.path.abspath(state_path(self._preprocessor))

    def check_state(self, needed: bool) -> None:
        """Raise now if the state file is someone else's, or is needed and missing."""
        if needed or os.path.exists(state_path(self._preprocessor)):
            read_state(self._preprocessor, self._name)

    def count(self, block: MarkedBlock) -> StageResult[bytes]:
        """Return a block's counts, pickled, as their classes may be a plugin's own."""
        return self._call_once(lambda part: _pickled(self._preprocessor.count_block(part)), block)

    def merge(self, counts: bytes) -> None:
        """Add what `count` has returned, in any process, to the counts so far."""
        more = pickle.loads(counts)
        with self._reporting_failure():
            first = self._counts is None
            self._counts = more if first else self._preprocessor.merge(self._counts, more)

    def merged(self) -> bytes:
        """Return the counts so far, for another `Fitter` to merge."""
        return _pickled(self._counts)

    def finish(self, keep: bool) -> tuple[bytes, str]:
        """Return the state file's content, and a short description of it."""
        instance = self._preprocessor
        kept = read_state(instance, self._name) if keep else None
        with self._reporting_failure():
            state = instance.finish(self._counts, kept)
            return dump_state(instance, state), str(instance.describe(state))

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            what, advice = describe_failure(error)
            raise PrepError(f"{self._name} failed: {what}", advice) from error


def _pickled(counts: object) -> bytes:
    return pickle.dumps(counts, pickle.HIGHEST_PROTOCOL)
