"""Run a pipeline over gold sentences, and score what it finds."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.errors import with_spans
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.sources.files import LocatedError
from prep_cli.system.atomic import writing
from prep_cli.training.example import Example
from prep_cli.training.gold import Labelling
from prep_cli.training.scoring import Scores, score
from preprocessors.contract import Span


def evaluate_pipeline(gold: CachedSource, labelling: Labelling) -> Scores:
    """Score a pipeline on gold data, without caching. The time includes loading the stages."""
    examples = labelling.read(gold)
    began = time.perf_counter()
    found = _run(examples, gold)
    seconds = time.perf_counter() - began
    scores = score(examples, list(map(labelling.apply, found)), seconds, hidden=found)
    labelling.check(gold.observer.note)
    return scores


def spans_by_line(block: MaskedBlock) -> list[list[Span]]:
    spans: list[list[Span]] = [[] for _ in range(block.line_count)]
    for line, start, end, placeholder_id, _ in zip(*block.entities, strict=True):
        spans[line].append(Span(start, end, block.placeholders[placeholder_id][0]))
    return spans


def _run(examples: Sequence[Example], gold: CachedSource) -> list[list[Span]]:
    with TemporaryDirectory(prefix="prep-") as folder:
        path = os.path.join(folder, "sentences")
        # With a BOM and CRLF of its own, the file loses neither from a sentence that has one.
        with writing(path), open(path, "w", encoding="utf-8-sig", newline="") as file:
            file.writelines(f"{example.text}\r\n" for example in examples)
        settings = replace(gold.settings.for_lines(), encoding=None, side_file=None)
        sentences = CachedSource(path, settings, gold.observer)
        try:
            blocks = sentences.stream(partial(with_spans, "eval"), cache=False)
            found = [spans for _, block in blocks for spans in spans_by_line(block)]
        except LocatedError as error:
            line = examples[error.line - 1].line
            raise LocatedError(gold.path, line, error.problem, error.advice) from error
    gold.inputs = sentences.inputs
    return found
