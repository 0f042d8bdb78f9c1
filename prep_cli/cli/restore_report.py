"""What `prep restore` reports about the placeholders that did not come back as they went out."""

import json
from collections import Counter
from collections.abc import Callable

from prep_cli.masking.restore import PROBLEMS, Restored
from prep_cli.output.files import Write
from preprocessors.errors import PrepError


class RestoreReport:
    """The counts of each problem, and the writer of `--report`."""

    def __init__(self, name: str, write: Write | None, *, all_due: bool, localized: bool) -> None:
        """Unless `all_due`, a text need not use its placeholders, or use them only once."""
        self._problems = [*PROBLEMS] if all_due else ["unknown"]
        if localized:
            self._problems.append("unconverted")
        self._name = name
        self._write = write
        self._counts: Counter[str] = Counter()
        self._first_bad: str | None = None

    def add(self, lines: list[Restored]) -> None:
        for line in (line for line in lines if line.has_problems):
            problems = {name: getattr(line, name) for name in self._problems}
            if not any(problems.values()):
                continue
            self._counts.update({name: len(found) for name, found in problems.items()})
            if not self._first_bad and (bad := [*problems.get("missing", ()), *line.unknown]):
                what = "missing" if problems.get("missing") else "unknown"
                self._first_bad = f"{line.source or self._name}:{line.line}: {bad[0]} is {what}"
            if self._write:
                place = ({"source": line.source} if line.source else {}) | {"line": line.line}
                self._write(f"{json.dumps(place | problems)}\n".encode())

    def finish(self, note: Callable[[str], None], *, strict: bool, report: str | None) -> None:
        """Sum up, or if `strict`, raise for a placeholder that is missing or unknown."""
        first_bad = self._first_bad
        totals = ", ".join(f"{self._counts[name]:,} {name}" for name in self._problems)
        if strict and first_bad:
            advice = f"{report} lists them." if report else "--report FILE lists them by line."
            raise PrepError(f"{first_bad}; in all, {totals}", advice)
        if self._counts:
            summary = f"{first_bad}; in all," if first_bad else f"{self._name}: placeholders:"
            note(f"{summary} {totals}")
