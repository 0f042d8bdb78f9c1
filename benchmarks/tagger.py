#!/usr/bin/env python3
"""Compare `tagger` with python-crfsuite on the same splits, and time both and `ner`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import crf
from timing import PREP, measure, show

from prep_cli import evaluate, train

LAST_FIFTH = (
    "wikigold.conll",
    "uner_de_pud_test.iob2.gz",
    "uner_ru_pud_test.iob2.gz",
    "uner_zh_pud_test.iob2",
)


def splits(folder: Path) -> dict[str, tuple[list[str], list[str]]]:
    parts = ("wnut17_train.conll", "wnut17_test.conll")
    found = {"wnut17": tuple(crf.read_sentences(folder / name) for name in parts)}
    for name in LAST_FIFTH:
        sentences = crf.read_sentences(folder / name)
        found[name] = sentences[: len(sentences) * 4 // 5], sentences[len(sentences) * 4 // 5 :]
    return found


def accuracy(folder: Path) -> None:
    rows = []
    for name, parts in splits(folder).items():
        for file, sentences in zip(("train", "test"), parts, strict=True):
            Path(file).write_text("\n\n".join(sentences), encoding="utf-8")
        trained = train("train", f"{name}.npz")
        crf.train(list(map(crf.tagged, parts[0])), f"{name}.crf")
        ours = evaluate("test", [f"tagger model={name}.npz"]).f1
        rows.append((ours, crf.f1(list(map(crf.tagged, parts[1])), f"{name}.crf")))
        show(
            name,
            "tagger {:.1f}, crfsuite {:.1f}".format(*rows[-1]),
            f"trained in {trained.seconds:.0f} s",
        )
    means = map(statistics.mean, zip(*rows, strict=True))
    show("mean F1", "tagger {:.1f}, crfsuite {:.1f}".format(*means))


def speed(text: Path) -> None:
    """The slower two get every n-th line, enough that loading is a small part of their time."""
    run = [PREP, "run", "-q", "--force", "--device", "cpu", "sample", "-p"]
    commands = {
        "tagger": (1, [*run, "tagger model=wikigold.conll.npz"]),
        "crfsuite, one core": (40, [sys.executable, crf.__file__, "wikigold.conll.crf", "sample"]),
        "ner": (1500, [*run, "ner"]),
    }
    subprocess.run([PREP, "stream", "-q", "-", "-p", "ner"], input=b"", check=True)  # Downloads it.
    rates = []
    for name, (every, command) in commands.items():
        with text.open("rb") as lines:
            Path("sample").write_bytes(b"".join(islice(lines, 0, None, every)))
        cost = measure(command, runs=1)
        rates.append(len(Path("sample").read_bytes().split()) / cost.seconds)
        speedup = f"tagger is {rates[0] / rates[-1]:,.0f}x"
        ratio = speedup if len(rates) > 1 else f"{cost.peak_mb:.0f} MB"
        show(name, f"{rates[-1]:,.0f} words/s", ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("gold", type=Path, help=f"a folder with WNUT-17, {', '.join(LAST_FIFTH)}")
    arguments = parser.parse_args()
    text, gold = arguments.text.resolve(), arguments.gold.resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        accuracy(gold)
        speed(text)


if __name__ == "__main__":
    main()
