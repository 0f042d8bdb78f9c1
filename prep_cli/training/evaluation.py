"""Run a pipeline over gold sentences, and score what it finds."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

from prep_cli.build.configured import ConfiguredSource
from prep_cli.build.messages import with_spans
from prep_cli.build.opener import Opener
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.sources.source import LocatedError
from prep_cli.stages.settings import Policy
from prep_cli.system.atomic import writing
from prep_cli.training.example import Example
from prep_cli.training.gold import Labelling
from prep_cli.training.scoring import Scores, score
from preprocessors.contract import Span


def evaluate_pipeline(opener: Opener, labelling: Labelling) -> Scores:
    """Score a pipeline on gold data, without caching. The time includes loading the stages."""
    note = opener.runtime.observer.note
    examples = labelling.read(opener.sources[0], note)
    began = time.perf_counter()
    found = _run(examples, opener)
    seconds = time.perf_counter() - began
    scores = score(examples, list(map(labelling.apply, found)), seconds, hidden=found)
    labelling.check(note)
    return scores


def spans_by_line(block: MaskedBlock) -> list[list[Span]]:
    spans: list[list[Span]] = [[] for _ in range(block.line_count)]
    for line, start, end, placeholder_id, _ in zip(*block.entities, strict=True):
        spans[line].append(Span(start, end, block.placeholders[placeholder_id][0]))
    return spans


def _run(examples: Sequence[Example], opener: Opener) -> list[list[Span]]:
    (gold,) = opener.sources
    with TemporaryDirectory(prefix="prep-") as folder:
        path = os.path.join(folder, "sentences")
        # With a BOM and CRLF of its own, the file loses neither from a sentence that has one.
        with writing(path), open(path, "w", encoding="utf-8-sig", newline="") as file:
            file.writelines(f"{example.text}\r\n" for example in examples)
        settings = replace(gold.settings.for_lines(), encoding=None, side_file=None)
        sentences = ConfiguredSource(path, settings)
        uncached = replace(opener, policy=Policy(cache=False))
        try:
            blocks = uncached.blocks(sentences, partial(with_spans, "eval"))
            found = [spans for _, block in blocks for spans in spans_by_line(block)]
        except LocatedError as error:
            line = examples[error.line - 1].line
            raise LocatedError(gold.path, line, error.problem, error.advice) from error
    opener.opened[gold] = opener.opened[sentences]  # So no output replaces a stage's file.
    return found
