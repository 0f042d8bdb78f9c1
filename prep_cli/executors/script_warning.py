"""The warning that a model barely knows the script of many of its lines."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from prep_cli.stages.results import StageResult

_SHARE = 0.1
_ENOUGH_LINES = 1000
"""A long run is warned once it has seen this many lines, and need not wait for its end."""


class ScriptWarning:
    """A count of one stage's lines over all its workers and sources. It warns at most once."""

    def __init__(self, name: str, note: Callable[[str], None]) -> None:
        self._name = name
        self._note = note
        self._lines = 0
        self._unknown = Counter[str]()
        self._warned = False
        self._mutex = threading.RLock()

    def add(self, result: StageResult[Any]) -> None:
        with self._mutex:
            self._lines += result.line_count
            self._unknown.update(result.unknown_scripts)
            if self._lines >= _ENOUGH_LINES:
                self.warn_if_due()

    def warn_if_due(self) -> None:
        with self._mutex:
            count = self._unknown.total()
            if count and count >= _SHARE * self._lines and not self._warned:
                self._warned = True
                scripts = ", ".join(script for script, _ in self._unknown.most_common())
                self._note(
                    f"{self._name}: {count:,} of {self._lines:,} lines are in a script that the "
                    f"model barely knows ({scripts}), so it will miss their names; "
                    "pass a multilingual one as model="
                )
