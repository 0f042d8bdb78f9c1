#!/usr/bin/env python3
"""Translate English into German with t5-small under each choice of masks, restore, and score.

    translation.py FOLDER ENGLISH [GERMAN]

Only lines with an entity count, since masks change no other. BLEU needs GERMAN, the reference.
FOLDER keeps the model's outputs, so that no text is translated twice.
"""

import json
import re
import sys
from collections.abc import Callable
from functools import cache
from itertools import chain, islice
from pathlib import Path

import sacrebleu

from prep_cli import Pipeline

MODEL = "google-t5/t5-small"
CODES = ("URL", "EMAIL", "IP", "PHONE", "IBAN", "CREDIT_CARD", "MENTION", "HASHTAG")
SETTINGS = {
    "nothing": ("rules", "none"),
    "all labels": ("rules", "<{label}_{n}>"),
    "addresses and codes": (f"rules labels={','.join(CODES)}", "<{label}_{n}>"),
}
BATCH = 16
SENTENCE_BREAK = re.compile(r"(?<=[.!?…])(?<![A-Z]\.)(?<![A-Z][a-z]\.)\s+")

Translate = Callable[[list[str], Path], list[str]]


@cache
def load_model():
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL), AutoModelForSeq2SeqLM.from_pretrained(MODEL)


def by_line(texts: list[str], folder: Path) -> list[str]:
    """Return greedy translations, and add the new ones to the folder's."""
    path = folder / "translations.jsonl"
    path.touch()
    known = dict(map(json.loads, path.read_bytes().splitlines()))
    new = sorted(set(texts) - known.keys(), key=lambda text: (len(text), text))
    for start in range(0, len(new), BATCH):
        tokenizer, model = load_model()
        batch = new[start : start + BATCH]
        prompts = [f"translate English to German: {text}" for text in batch]
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        ids = model.generate(**inputs, num_beams=1, max_new_tokens=2 * inputs.input_ids.shape[1])
        pairs = list(zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True))
        known.update(pairs)
        with path.open("a") as file:
            file.writelines(f"{json.dumps(pair)}\n" for pair in pairs)
    return [known[text] for text in texts]


def by_sentence(texts: list[str], folder: Path) -> list[str]:
    """Translate each sentence on its own, because the model often stops after the first."""
    lines = [SENTENCE_BREAK.split(text.strip()) for text in texts]
    outputs = iter(by_line(list(chain.from_iterable(lines)), folder))
    return [" ".join(islice(outputs, len(sentences))) for sentences in lines]


def score(english: list[str], german: list[str], translate: Translate, folder: Path) -> None:
    """Print the scores of each setting. A value is intact if the restored line has it."""
    find = Pipeline("rules").mask
    rows = [row for row, line in enumerate(english) if find(line).entities]
    lines = [english[row] for row in rows]
    for name, (stage, template) in SETTINGS.items():
        records = list(map(Pipeline(stage, placeholder=template).mask, lines))
        outputs = translate([record.text for record in records], folder)
        restored = [record.restore(text) for record, text in zip(records, outputs, strict=True)]
        print(f"\n{len(lines)} lines, {translate.__name__}, masking {name}")
        if german:
            bleu = sacrebleu.corpus_bleu(restored, [[german[row] for row in rows]])
            print(f"  BLEU {bleu.score:.1f}")
        masked = sum(
            len({e["placeholder"] for e in record.entities} - {None}) for record in records
        )
        report("placeholders restored", masked - sum(len(r.missing) for r in restored), masked)
        for title, labels in ("URLs", ["URL"]), ("addresses and codes", CODES):
            intact = [
                entity["text"] in translation
                for line, translation in zip(lines, restored, strict=True)
                for entity in find(line).entities
                if entity["label"] in labels
            ]
            report(f"{title} intact", sum(intact), len(intact))


def report(title: str, count: int, total: int) -> None:
    if total:
        print(f"  {title}: {count} of {total}, {count / total:.1%}")


def read_lines(path: str) -> list[str]:
    return Path(path).read_text("utf-8").split("\n")[:-1]


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    folder, source, *reference = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    german = read_lines(*reference) if reference else []
    for translate in by_line, by_sentence:
        score(read_lines(source), german, translate, Path(folder))
