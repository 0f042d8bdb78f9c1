"""The contract that every preprocessor must keep, as a check for its author's own tests.

from prep_cli.testing import check_contract

def test_contract():
    check_contract(Tickets(project="DEV"), ["DEV-7 is fixed."])
"""

import copy
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from prep_cli import Corpus, PrepError
from prep_cli.executors.executor import Executor
from prep_cli.executors.stage_runner import StageRunner, open_runner
from prep_cli.stages.adapters import adapter_for
from prep_cli.stages.loaded import LoadedStage
from prep_cli.stages.stage import KINDS, Kind, LineError, Stage, make_stage
from preprocessors.block import Block, SpanColumns
from preprocessors.marked import MarkedBlock

__all__ = ["AWKWARD_LINES", "check_contract"]

AWKWARD_LINES = (
    "",
    " ",
    "\tTabs,  runs of spaces and a no-break\xa0space ",
    "Mail zoë@example.org $1,250.50 by 14 March 2031.",
    "Zoe\u0308 in NFD, İstanbul, Straße, ﬁ and ǅ change their length with their case.",
    "😀👩\u200d🚀 are outside the BMP: 7 offsets count code points.",
    "北京に3月14日、没有空格。",
    "مرحبا ٣ \u202eright to left",
    "A literal <NUMBER_1>, then 8.",
    "Controls \0\x1b[31m and breaks \r \x0b \x0c \x85 \u2028 stay inside their line.",
    "\\ \" ' %s {0} (?P< [",
    "and so on " * 100,
)


def check_contract(preprocessor: object, examples: Iterable[str] = ()) -> None:
    """Raise AssertionError unless a preprocessor, given as a spec or an object, keeps the contract.

    `examples` are lines in which it has something to do. They are tried on their own, and joined
    to `AWKWARD_LINES`. A stateful preprocessor must have been fitted.
    """
    examples = list(examples)
    joined = [f"{line} {example}" for example in examples[:3] for line in AWKWARD_LINES]
    lines = [*examples, *AWKWARD_LINES, *joined]
    try:
        stage = make_stage(preprocessor, os.getcwd())
        _require(stage.key, "it cannot be cached: open locks, files and connections in load()")
        kind = _check_lines_are_independent(stage, lines, len(examples))
        _check_in_a_corpus(preprocessor, kind, lines)
    except PrepError as error:
        raise AssertionError(str(error)) from error


def _check_lines_are_independent(stage: Stage, lines: list[str], examples: int) -> Kind:
    """Check that a line's result is the same in any company, and return the stage's kind."""
    unloaded = copy.deepcopy(stage.instance)
    with closing(Executor(1, print)) as executor, open_runner(executor, stage, "cpu", 1) as runner:
        kind = KINDS[runner.start().kind]
        together = _results(runner, kind, lines)
        backwards = _results(runner, kind, lines[::-1])[::-1]
        alone = [_results(runner, kind, [line])[0] for line in lines]
    if examples and kind.name != "filter":
        _require(any(together[:examples]), "it finds nothing in the examples")
    _compare(lines, together, backwards, "when the lines come in another order")
    _compare(lines, together, alone, "when it comes alone")
    if unloaded is not None and kind.is_implemented_by(unloaded):
        LoadedStage(unloaded, stage.name).load("cpu")
        adapter = adapter_for(unloaded)
        # A one-line method has no way to tell a literal from a placeholder.
        pairs = zip(lines, together, strict=True)
        plain = {line: result for line, result in pairs if "<NUMBER" not in line}
        rows = adapter.collect(Block.of(plain), list(adapter.call_lines(plain)))
        single = _by_line(rows, len(plain), kind)
        _compare(list(plain), list(plain.values()), single, f"from {kind.method}() itself")
    return kind


def _check_in_a_corpus(preprocessor: object, kind: Kind, lines: list[str]) -> None:
    with TemporaryDirectory() as folder:
        source = os.path.join(folder, "lines.txt")
        with open(source, "wb") as file:
            file.write(Block.of(["The first line.", *lines]).data)
        pipeline = [preprocessor] if kind.sees_original else ["rules", preprocessor]
        corpus = Corpus(source, pipeline, jobs=2)
        records = list(corpus)
        _require(corpus.run().processed == 0, "its own results make it stale: it is never cached")
        again = list(corpus.stream(force=True))
        by_line = ({r.line: (*r, r.ids) for r in run} for run in (records, again))
        first, second = (
            [kept.get(n, "no record") for n in range(2, len(lines) + 2)] for kept in by_line
        )
        _compare(lines, first, second, "in a second run")
        if not kind.hides_spans:
            for record in records:
                restored = record.restore(record.text)
                _require(not restored.has_problems, f"{record.text!r} cannot be restored")


def _results(runner: StageRunner, kind: Kind, lines: Sequence[str]) -> list[Any]:
    try:
        parts = list(runner.run(MarkedBlock.of(lines), np.arange(len(lines))))
    except LineError as error:
        raise PrepError(f"on {lines[error.index]!r}: {error.message}", error.advice) from error
    return [
        line for _, result in parts for line in _by_line(result.output, result.line_count, kind)
    ]


def _by_line(rows: Any, count: int, kind: Kind) -> list[Any]:
    if isinstance(rows, SpanColumns):
        return [sorted((s.start, s.end, s.label) for s in spans) for spans in rows.by_line(count)]
    values = [rows[np.array([row])].data for row in range(count)]
    if kind.name == "encoder":
        return [np.frombuffer(value, "<i4").tolist() for value in values]
    if kind.name == "filter":  # A plugin's score is one number, and a built-in's any bytes.
        return [np.frombuffer(v, "<f8").item() if len(v) == 8 else v for v in values]
    return [value.decode() for value in values]


def _compare(lines: list[str], first: list[Any], second: list[Any], how: str) -> None:
    for line, one, other in zip(lines, first, second, strict=True):
        _require(one == other, f"{line!r} gives {one!r}, but {other!r} {how}")


def _require(condition: object, problem: str) -> None:
    if not condition:  # Not `assert`, which -O removes.
        raise AssertionError(problem)
