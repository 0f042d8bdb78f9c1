#!/usr/bin/env python3
"""Time fitting and batching beside a Counter loop and `datasets`; measure padding and mixing."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import MB, PREP, in_turns, measure, show

from prep_cli import Corpus

PIPELINE = ["-p", "rules", "-p", "vocab state=vocab.json size=30000"]
BATCH_SIZE = 256

COUNTER = """
import collections
counts = collections.Counter()
for line in open("masked", encoding="utf-8", newline="\\n"):
    counts.update(line.split())
counts.most_common(30000)
"""
OURS = """
import sys
from prep_cli import Corpus
for batch in Corpus(sys.argv[1]).batches(**{sys.argv[2]: int(sys.argv[3])}):
    pass
"""
CONVERT = """
import datasets
datasets.disable_progress_bars()
datasets.Dataset.from_parquet("ids.parquet", columns=["ids"]).save_to_disk("arrow")
"""
THEIRS = f"""
import datasets, numpy as np
rows = datasets.load_from_disk("arrow").shuffle(seed=0, keep_in_memory=True)
for batch in rows.iter({BATCH_SIZE}):
    ids = np.zeros((len(batch["ids"]), max(map(len, batch["ids"]))), np.int32)
    for row, line in zip(ids, batch["ids"]):
        row[: len(line)] = line
"""


def prep(*arguments: str) -> None:
    subprocess.run([PREP, *arguments, "-q"], check=True)


def python(code: str, *arguments: object) -> list[str]:
    return [sys.executable, "-c", code, *map(str, arguments)]


def fitting() -> None:
    fit = [PREP, "fit", "-q", "text", *PIPELINE]
    cold = measure(fit, 3, lambda: prep("clean", "text"))
    prep("run", "text", "-o", "masked")
    theirs, ours = in_turns([python(COUNTER), fit], rounds=3)
    show("Counter loop over masked text", f"{theirs.seconds:.1f} s")
    for what, cost in ("spans cached", ours), ("from raw text", cold):
        ratio = f"{theirs.seconds / cost.seconds:.1f}x the loop"
        show(f"prep fit, {what}", f"{cost.seconds:.1f} s, {cost.peak_mb:.0f} MB", ratio)


def batching() -> None:
    show(
        "prep run, adding ids",
        f"{measure([PREP, 'run', '-q', 'text', *PIPELINE], 1).seconds:.1f} s",
    )
    prep("export", "text", "-o", "ids.parquet", "--masked-only")
    subprocess.run(python(CONVERT), check=True)
    ours = [
        python(OURS, "text", *limit) for limit in [("batch_size", BATCH_SIZE), ("max_tokens", 4096)]
    ]
    theirs, *costs = in_turns([python(THEIRS), *ours], rounds=3)
    show(
        f"datasets, {BATCH_SIZE} lines a batch", f"{theirs.seconds:.1f} s, {theirs.peak_mb:.0f} MB"
    )
    for what, cost in zip((f"{BATCH_SIZE} lines", "4,096 tokens"), costs, strict=True):
        ratio = f"{theirs.seconds / cost.seconds:.1f}x datasets"
        show(f"prep, {what} a batch", f"{cost.seconds:.2f} s, {cost.peak_mb:.0f} MB", ratio)
    sizes = [(b.lengths.sum(), b.ids.size) for b in Corpus("text").batches(max_tokens=4096)]
    real, padded = np.sum(sizes, axis=0)
    show("  padding", f"{1 - real / padded:.2%}")


def at_scale(scale: int) -> None:
    with open("large", "wb") as large:
        for _ in range(scale):
            with open("text", "rb") as text:
                shutil.copyfileobj(text, large)
    prep("run", "large", *PIPELINE)
    for source in "text", "large":
        commands = {
            "batches": python(OURS, source, "max_tokens", 4096),
            "stream --shuffle": [PREP, "stream", "--shuffle", source],
            "export .npz": [PREP, "export", "-q", source, "--ragged", "-o", "ids.npz"],
            "fit": [PREP, "fit", "-q", source, "-p", "rules", "-p", "vocab state=other.json"],
        }
        for what, command in commands.items():
            cost = measure(command, 1)
            size = f"{os.path.getsize(source) / MB:,.0f} MB"
            show(f"{what}, {size}", f"{cost.seconds:.1f} s", f"peak memory {cost.peak_mb:.0f} MB")

    # A line's number stands for its class in a corpus that is sorted into ten.
    batches = Corpus("large").batches(batch_size=BATCH_SIZE, bucket=False)
    order = np.concatenate([batch.lines for batch in batches]) - 1
    for what, lines in (
        ("prep", order),
        ("a perfect shuffle", np.random.default_rng(0).permutation(order)),
    ):
        classes = (10 * lines // len(lines))[: len(lines) // 1000 * 1000].reshape(-1, 1000)
        shares = np.array([(classes == label).mean(axis=1) for label in range(10)])
        apart = np.abs(shares - 0.1).sum(axis=0) / 2
        drift = np.corrcoef(np.arange(len(lines)), lines)[0, 1]
        show(
            f"mixing, {what}",
            f"distance {apart.mean():.3f}, worst {apart.max():.3f}",
            f"r = {drift:.4f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--scale", type=int, default=10, help="copies in the largest run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(arguments.text, Path(folder, "text"))
        os.chdir(folder)
        os.environ |= {"XDG_CACHE_HOME": folder, "HF_HOME": folder, "HF_HUB_OFFLINE": "1"}
        fitting()
        batching()
        if arguments.scale:
            at_scale(arguments.scale)


if __name__ == "__main__":
    main()
