#!/usr/bin/env python3
"""Compare `quality` with datatrove's Gopher and C4 filters: the verdicts, and the CPU time.

The documents are runs of a text's consecutive lines. datatrove splits words with spaCy.
"""

import argparse
import random
import time
from collections import Counter
from pathlib import Path

import numpy as np
from datatrove.data import Document
from datatrove.pipeline.filters import C4QualityFilter, GopherQualityFilter, GopherRepetitionFilter
from datatrove.utils.word_tokenizers import SpaCyTokenizer
from timing import MB, show

from prep_cli.system.process import keep_freed_memory
from preprocessors.block import Block
from preprocessors.breaks import encode_line
from preprocessors.builtins.filters.quality import Quality

BATCH = 400
"""Documents in a block: about a megabyte."""

Reasons = list[str | None]
"""For each document, the first check that it fails, or None if it is kept."""


class WhitespaceWords(SpaCyTokenizer):
    """A tokenizer for datatrove with prep's words. Sentences are still spaCy's."""

    def word_tokenize(self, text: str) -> list[str]:
        return text.split()


def make_documents(lines: list[str], count: int) -> list[str]:
    """Return up to `count` documents of 5 to 60 lines, from all over the text."""
    rng, documents, start = random.Random(0), [], 0
    while start < len(lines):
        end = start + rng.randint(5, 60)
        documents.append("\n".join(lines[start:end]))
        start = end
    return rng.sample(documents, min(count, len(documents)))


def add_repeats(document: str, rng: random.Random) -> str:
    """Return a document in paragraphs, with copies of up to 30% of its lines put in."""
    lines = document.split("\n")
    for line in rng.choices(lines, k=round(rng.uniform(0, 0.3) * len(lines))):
        lines.insert(rng.randrange(len(lines)), line)
    return "".join(line + rng.choice(["\n", "\n\n"]) for line in lines).strip()


def with_prep(documents: list[str]) -> tuple[Reasons, float]:
    """Return the reasons, and the CPU time of scoring and checking."""
    block = Block(b"".join(encode_line(document) + b"\n" for document in documents))
    quality, began = Quality(), time.process_time()
    checks = quality.check_block(quality.score_block(block, np))
    seconds = time.process_time() - began
    return [
        next((name for name, check in checks.items() if not check.passes[row]), None)
        for row in range(len(block))
    ], seconds


def with_datatrove(filters: list, documents: list[str]) -> tuple[Reasons, float]:
    """Return the reasons and the CPU time. As in a pipeline, a dropped document goes no further."""
    reasons, began = [], time.process_time()
    for text in documents:
        document = Document(text, id="")
        verdicts = (each.filter(document) for each in filters)
        reasons.append(next((verdict[1] for verdict in verdicts if verdict is not True), None))
    return reasons, time.process_time() - began


def compare(title: str, filters: list, documents: list[str]) -> None:
    with_prep(documents[:20]), with_datatrove(filters, documents[:20])  # Loading is not timed.
    ours, theirs, our_time, their_time = [], [], 0.0, 0.0
    for start in range(0, len(documents), BATCH):  # In turns, as the machine's speed drifts.
        reasons, seconds = with_prep(documents[start : start + BATCH])
        ours, our_time = ours + reasons, our_time + seconds
        reasons, seconds = with_datatrove(filters, documents[start : start + BATCH])
        theirs, their_time = theirs + reasons, their_time + seconds
    differences = Counter(
        f"only prep drops: {our}" if our else f"only datatrove drops: {their}"
        for our, their in zip(ours, theirs, strict=True)
        if bool(our) != bool(their)
    )
    size = sum(len(document.encode()) for document in documents) / MB
    print(f"\n{title}: {len(documents):,} documents, {size:.1f} MB")
    for name, reasons, seconds in ("prep", ours, our_time), ("datatrove", theirs, their_time):
        kept = f"keeps {reasons.count(None) / len(documents):.1%}"
        show(name, kept, f"{seconds:.2f} s of CPU, {size / seconds:.2f} MB/s")
    agreement = f"{1 - differences.total() / len(documents):.1%}"
    show("same verdict", agreement, f"prep is {their_time / our_time:.0f}x as fast")
    for difference, count in differences.most_common():
        print(f"{count:7,}  {difference}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8 English, one sentence a line, not shuffled")
    parser.add_argument("--documents", type=int, default=2000, help="how many to compare")
    arguments = parser.parse_args()
    keep_freed_memory()
    lines = arguments.text.read_bytes().decode().split("\n")[:-1]
    documents = make_documents(lines, arguments.documents)
    defaults = [GopherQualityFilter(), GopherRepetitionFilter(), C4QualityFilter()]
    compare("datatrove's defaults", defaults, documents)
    words = WhitespaceWords("en")
    matched = [
        GopherQualityFilter(language=words),
        GopherRepetitionFilter(language=words),
        C4QualityFilter(min_num_sentences=3, min_words_per_line=5),
    ]
    compare("datatrove with prep's words and C4 thresholds", matched, documents)
    rng = random.Random(0)
    compare("The same, with repeated lines", matched, [add_repeats(d, rng) for d in documents])


if __name__ == "__main__":
    main()
