#!/usr/bin/env python3
"""Compare `names` with spaCy's small English model and Presidio: `names.py GOLD_FOLDER TEXT`.

Needs spacy, en_core_web_sm and presidio-analyzer, but no network. GOLD_FOLDER has JSONL files of
`text` and `entities`, and the names of the English ones start with en. TEXT is many MB of prose.
"""

import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import spacy
import tldextract
from presidio_analyzer import AnalyzerEngine
from presidio_analyzer.nlp_engine import SpacyNlpEngine
from timing import MB, PREP, measure

from prep_cli import Pipeline

Ranges = list[tuple[int, int]]
Tool = Callable[[list[str]], list[Ranges]]

TITLE = re.compile(r"(?i)\b(mrs?|ms|miss|sir|dr|prof|med|mme|mlle|mm?|sra?|herrn?|frau)\b")


def people(entities: list[dict]) -> Ranges:
    return [(entity["start"], entity["end"]) for entity in entities if entity["label"] == "PER"]


def names() -> Tool:
    pipeline = Pipeline("names")
    return lambda lines: [people(record.entities) for record in pipeline.mask_many(lines)]


def small_spacy() -> Tool:
    model = spacy.load("en_core_web_sm", enable="ner")
    return lambda lines: [
        [(entity.start_char, entity.end_char) for entity in doc.ents if entity.label_ == "PERSON"]
        for doc in model.pipe(lines)
    ]


def presidio() -> Tool:
    """All its English recognizers run, as `pii` does beside `names`."""
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)  # stay offline
    models = [{"lang_code": "en", "model_name": "en_core_web_sm"}]
    analyze = AnalyzerEngine(nlp_engine=SpacyNlpEngine(models)).analyze
    return lambda lines: [
        [(hit.start, hit.end) for hit in analyze(line, "en") if hit.entity_type == "PERSON"]
        for line in lines
    ]


def letters(text: str, ranges: Ranges) -> set[int]:
    text = TITLE.sub(lambda title: " " * len(title[0]), text)
    return {at for start, end in ranges for at in range(start, end) if text[at].isalpha()}


def score(tool: Tool, path: Path, *, lower: bool) -> tuple[float, float]:
    cases = list(map(json.loads, path.read_bytes().splitlines()))
    texts = [case["text"].replace("İ", "I").lower() if lower else case["text"] for case in cases]
    gold = [
        letters(text, people(case["entities"])) for text, case in zip(texts, cases, strict=True)
    ]
    found = list(map(letters, texts, tool(texts)))
    right = 100 * sum(map(len, map(set.intersection, gold, found)))
    return right / sum(map(len, gold)), right / max(1, sum(map(len, found)))


def speed(tool: Tool, text: Path) -> float:
    lines = text.read_text("utf-8").split("\n")
    sample, began = lines[:: 1 + len(lines) // 2000], time.process_time()
    tool(sample)
    return len("\n".join(sample).encode()) / MB / (time.process_time() - began)


def whole_run(text: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        before, copy = os.times(), shutil.copy(text, folder)
        cost = measure([PREP, "run", "-q", copy, "-p", "pii", "-p", "names"], runs=1)
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    return f"{text.stat().st_size / MB / seconds:.1f}, in {cost.peak_mb:.0f} MB"


def main(gold: Path, text: Path) -> None:
    print("recall / precision | English | others | English, lower case | MB a CPU-second")
    files = sorted(gold.glob("*.jsonl"))
    english = [path for path in files if path.name.startswith("en")]
    columns = (
        (english, False),
        ([path for path in files if path not in english], False),
        (english, True),
    )
    for make in names, small_spacy, presidio:
        tool, cells = make(), []
        for paths, lower in columns:
            scores = [score(tool, path, lower=lower) for path in paths]
            cells.append("{:.1f} / {:.1f}".format(*map(mean, zip(*scores, strict=True))))
        rate = whole_run(text) if make is names else f"{speed(tool, text):.3f}"
        print(make.__name__, *cells, rate, sep=" | ", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
