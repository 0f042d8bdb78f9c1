#!/usr/bin/env python3
"""Time `dedup` and `quality` beside awk and datatrove, and measure the memory of deduplication.

Everything happens offline, in a temporary folder.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import zstandard
from shards import cold, write_shards
from timing import MB, PREP, in_turns, measure, show, typical

PEERS = [sys.executable, str(Path(__file__).resolve().with_name("filter_peers.py"))]
SHARDS = [PREP, "run", "-q", "in", "--field", "text", "--output-dir", "out", "--cache-dir", "cache"]
STREAM = [PREP, "stream", "-q", "--cached", "lines.txt"]
AWK = ["awk", "!seen[$0]++", "lines.txt"]
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""A small parent for the command to measure, as a child's peak starts at its parent's size."""


def write_lines(lines: list[str], copies: int) -> int:
    """Write lines of which every fifth repeats an earlier one, and return how many."""
    rng = random.Random(0)
    with open("lines.txt", "w", encoding="utf-8") as file:
        for copy in range(copies):
            for number in range(len(lines)):
                line = lines[rng.randint(0, number) if number % 5 == 4 else number]
                file.write(f"{line}{'x' * copy}\n")
    return len(lines) * copies


def exact(lines: list[str]) -> None:
    count = write_lines(lines, 1)
    first = measure([PREP, "run", "-q", "--force", "lines.txt", "-p", "dedup"], runs=1)
    if subprocess.check_output(STREAM) != subprocess.check_output(AWK):
        sys.exit("prep and awk keep different lines")
    ours, theirs = in_turns([STREAM, AWK], 5)
    name = Path(shutil.which("awk") or "").resolve().name
    show(f"{name}, {count:,} lines", f"{theirs.seconds:.2f} s, {theirs.peak_mb:,.0f} MB")
    ratio = f"{theirs.seconds / ours.seconds:.1f}x"
    show("dedup, hashes cached", f"{ours.seconds:.2f} s, {ours.peak_mb:,.0f} MB", ratio)
    show("dedup, the first run", f"{first.seconds:.2f} s")


def kept() -> int:
    return sum(len(zstandard.open(path).read().splitlines()) for path in Path("out").iterdir())


def beside_datatrove(spec: str, peer: str) -> None:
    command = [*SHARDS, "-p", spec]
    before, theirs, their_count = cold(command), cold([*PEERS, peer]), kept()
    ours = typical([before, cold(command)])
    show(f"datatrove's {peer}", f"{theirs.seconds:.1f} s, keeps {their_count:,}")
    show(spec, f"{ours.seconds:.1f} s, keeps {kept():,}", f"{theirs.seconds / ours.seconds:.1f}x")


def memory(lines: list[str], spec: str, scale: int) -> None:
    peaks = {}
    for copies in 1, scale:
        count = write_lines(lines, copies)
        subprocess.run([PREP, "run", "-q", "--force", "lines.txt", "-p", spec], check=True)
        command = [sys.executable, "-c", PEAK, PREP, "run", "-q", "lines.txt", "-p", spec]
        peaks[count] = int(subprocess.check_output(command)) * 1024
        show(f"{spec}, {count:,} lines", f"{peaks[count] / MB:,.0f} MB")
    (few, least), (many, most) = peaks.items()
    show("", f"{(most - least) / (many - few):.1f} bytes a record")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8, one sentence a line, 100 MB or so")
    parser.add_argument("--scale", type=int, default=10, help="copies in the largest run")
    parser.add_argument("--share", type=int, default=4, help="datatrove gets 1/SHARE of the text")
    parser.add_argument("--only", choices=["exact", "datatrove", "memory"])
    arguments = parser.parse_args()
    lines = arguments.text.read_bytes().decode().split("\n")[:-1]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"XDG_CACHE_HOME": folder, "HF_HUB_OFFLINE": "1"}
        if arguments.only in (None, "exact"):
            exact(lines)
        if arguments.only in (None, "datatrove"):
            # C4 drops a line with no final stop, so each is made to end in one.
            sentences = [f"{line}." for line in lines[: len(lines) // arguments.share]]
            size = write_shards(sentences, 1)
            shutil.copy("in/00.jsonl.zst", "in/15.jsonl.zst")
            show("Documents, one shard a copy", f"{size / MB:.0f} MB")
            beside_datatrove("dedup near=0.8", "minhash")
            beside_datatrove("quality", "quality")
        if arguments.only in (None, "memory"):
            for spec in "dedup", "dedup near=0.8":
                memory(lines, spec, arguments.scale)


if __name__ == "__main__":
    main()
