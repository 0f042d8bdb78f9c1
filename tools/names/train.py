#!/usr/bin/env python3
"""Train the model of `names`: make its lexicon and its gold, and give both to `prep train`."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import gold
import lexicon
import numpy as np

from preprocessors.builtins.tagger import NAMES_MODEL
from preprocessors.builtins.tagger.crf import tag_count
from preprocessors.builtins.tagger.model import BLANK_ROWS, Model, dump_model, read_model
from preprocessors.builtins.tagger.network import OFFSETS, Lexicon, WindowNetwork

WORD_SIZE, CONTEXT_SIZE = 48, 128
LINE_SIZE = 16
VARIANTS = 18
"""The gold is drawn this many times, each time with other names and in other cases."""


def untrained(known: Lexicon) -> Model:
    rng, tags = np.random.default_rng(0), tag_count(len(lexicon.LABELS))
    shapes = {
        "word": (known.width, WORD_SIZE),
        "gate": (WORD_SIZE, len(lexicon.LABELS)),
        "line": (LINE_SIZE, CONTEXT_SIZE),
        "context": (len(OFFSETS) * WORD_SIZE, CONTEXT_SIZE),
        "output": (CONTEXT_SIZE, tags),
    }
    layers = {name: rng.normal(0, shape[0] ** -0.5, shape) for name, shape in shapes.items()}
    nothing, weights = np.zeros(0, np.uint64), np.zeros((BLANK_ROWS, tags))
    network = WindowNetwork(known, layers)
    return Model(lexicon.LABELS, nothing, nothing, weights, np.zeros((tags, tags)), network)


def train(start: Model, sentences: Path, output: Path, epochs: int) -> Model:
    (init := sentences.with_name("start.npz")).write_bytes(dump_model(start))
    options = ["--init", init, "--network-only", "--batch-size", 64, "--epochs", epochs]
    command = ["-m", "prep_cli", "train", sentences, *options, "-o", output, "--force"]
    subprocess.run([sys.executable, *map(str, command)], check=True)
    return read_model(str(output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder of .jsonl.gz files with text and entities"
    )
    parser.add_argument("-o", "--output", default=NAMES_MODEL)
    parser.add_argument("--leave-out", nargs="*", default=[], metavar="SET", help="to validate on")
    arguments = parser.parse_args()
    sets = gold.read(sorted(arguments.data.glob("*.jsonl.gz")))
    for name in arguments.leave_out:
        del sets[name]
    if not sets:
        parser.error(f"{arguments.data} has no .jsonl.gz files")
    with tempfile.TemporaryDirectory() as folder:
        generator, sentences = gold.Generator(sets, seed=0), Path(folder, "gold.jsonl")
        with sentences.open("w", encoding="utf-8") as file:
            for _ in range(VARIANTS):
                file.writelines(f"{gold.as_json(sentence)}\n" for sentence in generator.epoch())
        wide = lexicon.build([sentence for name in sets for sentence in sets[name]])
        first = train(untrained(wide), sentences, Path(folder, "wide.npz"), epochs=2)
        train(lexicon.condensed(first), sentences, arguments.output, epochs=1)


if __name__ == "__main__":
    main()
