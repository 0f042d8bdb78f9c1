#!/usr/bin/env python3
"""Mask a folder of .jsonl.zst documents into another: prep beside datatrove and `datasets.map`.

The documents are made of a text's lines. Everything happens offline, in a temporary folder.
"""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path

import zstandard
from timing import MB, PREP, Cost, measure, typical

SHARDS = 16
OURS = [PREP, "run", "-q", "in", "--field", "text", "--output-dir", "out", "--cache-dir", "cache"]
PEERS = [sys.executable, str(Path(__file__).resolve().with_name("shard_peers.py"))]
COMMANDS = {
    "prep": OURS,
    "datatrove, the recipe": [*PEERS, "datatrove", "plain"],
    "datatrove, the recipe guarded": [*PEERS, "datatrove", "guarded"],
    "datatrove, its own PIIFormatter": [*PEERS, "datatrove", "pii"],
    "`datasets.map`, the recipe guarded": [*PEERS, "datasets", "guarded"],
}


def write_shards(lines: list[str], copies: int) -> int:
    """Write documents of 5 to 60 lines, and return their size. No copy repeats a line."""
    shutil.rmtree("in", ignore_errors=True)
    os.mkdir("in")
    rng, size = random.Random(0), 0
    for shard in range(SHARDS):
        with zstandard.open(f"in/{shard:02}.jsonl.zst", "wb") as file:
            for copy in range(copies):
                share = (f"{line}{'x' * copy}" for line in lines[shard::SHARDS])
                while document := list(islice(share, rng.randint(5, 60))):
                    metadata = {"url": f"https://example.org/{size}", "score": rng.random()}
                    row = {"id": str(size), "text": "\n".join(document), "metadata": metadata}
                    data = f"{json.dumps(row, ensure_ascii=False)}\n".encode()
                    file.write(data)
                    size += len(data)
    return size


def cold(command: list[str]) -> Cost:
    for folder in "out", "cache":
        shutil.rmtree(folder, ignore_errors=True)
    os.sync()
    cost = measure(command, runs=1)
    if len(os.listdir("out")) < SHARDS - 1:  # datatrove writes none for a shard of duplicates.
        sys.exit(f"an output is missing: {command}")
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8, one sentence a line, 100 MB or so")
    parser.add_argument("--scale", type=int, default=10, help="copies in the largest run")
    arguments = parser.parse_args()
    lines = arguments.text.read_bytes().decode().split("\n")[:-1]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"XDG_CACHE_HOME": folder, "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
        print(f"{write_shards(lines, 1) / MB:.0f} MB in {SHARDS} shards, {os.cpu_count()} cores")
        print("| | Cold | prep is | Memory |")
        for name, command in list(COMMANDS.items())[1:]:
            # prep runs before and after each peer, as the machine's speed drifts.
            before, theirs, after = map(cold, (OURS, command, OURS))
            ours = typical([before, after])
            ratio = f"{theirs.seconds / ours.seconds:.1f}x ({ours.seconds:.1f} s)"
            print(f"| {name} | {theirs.seconds:.1f} s | {ratio} | {theirs.peak_mb:,.0f} MB |")
        print(f"| prep | {ours.seconds:.1f} s | | {ours.peak_mb:,.0f} MB |")
        print(f"| prep, unchanged | {measure(OURS, 3).seconds:.2f} s | | |", flush=True)
        size, large = write_shards(lines, arguments.scale), cold(OURS)
        print(f"| prep, {size / MB:,.0f} MB | {large.seconds:.1f} s | | {large.peak_mb:,.0f} MB |")


if __name__ == "__main__":
    main()
