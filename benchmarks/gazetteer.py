#!/usr/bin/env python3
"""Time `gazetteer` beside ahocorasick_rs, on 100,000 capitalised names and phrases of the text."""

import argparse
import os
import random
import re
import tempfile
import time
from pathlib import Path

import ahocorasick_rs
from timing import MB, PREP, measure, show

from prep_cli.system.process import keep_freed_memory
from preprocessors.builtins.gazetteer.matcher import Matcher

TERMS = 100_000


def choose_terms(text: str) -> list[str]:
    found = sorted(set(re.findall(r"(?<= )[A-Z][a-z]{2,}(?: [A-Z][a-z]+){0,2}\b", text)))
    rng = random.Random(0)
    terms = set(rng.sample(found, min(len(found), TERMS // 2)))
    while len(terms) < TERMS:  # Most of a real list never occurs.
        terms.add(f"{rng.choice(found)} {rng.choice(found).split()[0]}")
    return sorted(terms)


def with_peer(automaton: ahocorasick_rs.AhoCorasick, text: str) -> list[tuple[int, int]]:
    """Overlapping, since its leftmost-longest mode loses hits once word boundaries are checked."""
    hits = [
        (start, -end)
        for _, start, end in automaton.find_matches_as_indexes(text, overlapping=True)
        if not (
            text[start - 1].isalnum() or text[end].isalnum() or "_" in (text[start - 1], text[end])
        )
    ]
    found, reach = [], 0
    for start, end in sorted(hits):
        if start >= reach:
            found.append((start, reach := -end))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    source = parser.parse_args().text
    with source.open(encoding="utf-8", newline="\n") as file:
        blocks = ["".join(file.readlines(MB)) for _ in range(32)]
    terms, size = choose_terms("".join(blocks)), len("".join(blocks).encode()) / MB
    keep_freed_memory()

    began = time.process_time()
    matcher = Matcher(dict.fromkeys(terms, "NAME"), ignore_case=False)
    between = time.process_time()
    automaton = ahocorasick_rs.AhoCorasick(terms)
    loads = between - began, time.process_time() - between
    finders = {
        "prep": lambda block: len(matcher.find(block)[0]),
        "ahocorasick_rs": lambda block: len(with_peer(automaton, block.decode())),
    }
    seconds, hits = dict.fromkeys(finders, 0.0), dict.fromkeys(finders, 0)
    for block in map(str.encode, blocks):
        for name, find in finders.items():
            began = time.process_time()
            hits[name] += find(block)
            seconds[name] += time.process_time() - began
    for name, load in zip(finders, loads, strict=True):
        rate = f"{size / seconds[name]:.0f} MB/s"
        show(f"{name}, one core", rate, f"loads in {load:.2f} s; {hits[name]:,} hits")

    with tempfile.TemporaryDirectory() as folder:
        listing, side_file = Path(folder, "terms.txt"), Path(folder, "side")
        listing.write_text("\n".join(terms), encoding="utf-8")
        command = [PREP, "run", "-q", "--force", str(source), "--side-file", str(side_file)]
        cost = measure([*command, "-p", f'gazetteer file="{listing}" label=NAME'], runs=3)
    show("prep run, whole process", f"{os.path.getsize(source) / MB / cost.seconds:.0f} MB/s")


if __name__ == "__main__":
    main()
