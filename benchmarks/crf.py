#!/usr/bin/env python3
"""The peer of `tagger`: python-crfsuite with ordinary features, given the gold's own tokens.

As a command, it tags a text split at spaces: crf.py MODEL TEXT
"""

import gzip
import re
import sys
from pathlib import Path

import pycrfsuite

Sentence = list[tuple[str, str]]


def read_sentences(path: Path) -> list[str]:
    """Return each sentence's lines, comments and all."""
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    parts = re.split(r"\n\s*\n", data.decode())
    return [part for part in parts if part.strip() and not part.startswith("-DOCSTART-")]


def tagged(sentence: str) -> Sentence:
    """Return the tokens, with their tags in IOB2."""
    rows = [
        line.split()
        for line in sentence.splitlines()
        if not line.startswith("# ") or line[2:] == "O"
    ]
    pairs, before = [], "O"
    for token, tag in ((row[1], row[2]) if len(row) > 2 else row for row in rows if len(row) > 1):
        before = f"B{tag[1:]}" if tag[0] == "I" and tag[2:] != before[2:] else tag
        pairs.append((token, before))
    return pairs


def features(words: list[str]) -> list[list[str]]:
    shapes = [re.sub(r"(.)\1+", r"\1", "".join(map(kind, word))) for word in words]
    rows = []
    for at, word in enumerate(words):
        row = ["bias", f"p2={word[:2]}", f"p3={word[:3]}", f"s2={word[-2:]}", f"s3={word[-3:]}"]
        row += [f"p1={word[:1]}", f"s1={word[-1:]}"]
        for step in range(-2, 3):
            if 0 <= at + step < len(words):
                row += [f"w{step}={words[at + step].lower()}", f"x{step}={shapes[at + step]}"]
            else:
                row.append(f"edge{step}")
        rows.append(row)
    return rows


def kind(letter: str) -> str:
    return (
        "X"
        if letter.isupper()
        else "x"
        if letter.isalpha()
        else "9"
        if letter.isdigit()
        else letter
    )


def train(sentences: list[Sentence], model: str) -> None:
    trainer = pycrfsuite.Trainer(verbose=False)
    trainer.set_params(
        {"c1": 0.1, "c2": 0.1, "max_iterations": 100, "feature.possible_transitions": True}
    )
    for sentence in sentences:
        words, tags = zip(*sentence, strict=True)
        trainer.append(features(words), tags)
    trainer.train(model)


def f1(sentences: list[Sentence], model: str) -> float:
    def entities(tags: list[str]) -> set[tuple[int, int, str]]:
        found = []
        for at, tag in enumerate(tags):
            goes_on = tag[0] == "I" and at and tags[at - 1][2:] == tag[2:]
            if tag != "O":
                found.append((found.pop()[0] if goes_on else at, at, tag[2:]))
        return set(found)

    tagger, right, both = pycrfsuite.Tagger(), 0, 0
    tagger.open(model)
    for words, tags in (zip(*sentence, strict=True) for sentence in sentences):
        gold, found = entities(tags), entities(tagger.tag(features(words)))
        right, both = right + len(gold & found), both + len(gold) + len(found)
    return 200 * right / both


if __name__ == "__main__":
    tagger = pycrfsuite.Tagger()
    tagger.open(sys.argv[1])
    with open(sys.argv[2], encoding="utf-8", newline="\n") as lines:
        for line in lines:
            print(*tagger.tag(features(line.split())))
