"""Time `prep -p ner` against the transformers pipeline on the CPU, and score both.

    python benchmarks/ner.py GOLD.iob2
    python benchmarks/ner.py GOLD.iob2 --case     # score with and without truecase instead

GOLD is a Universal NER file; its `# text` lines are the input. Each contender is a whole process
on the same cores, so imports and loading the model count. Needs the `reference` extra.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

Entity = tuple[int, int, int, str]
"""A line's index, a start, an end and a label."""

PREP = [str(Path(sys.executable).with_name("prep")), "stream", "--no-cache", "--to", "jsonl"]
PREP += ["-q", "--device", "cpu"]

# Arguments: model, source, batch size. A batch of 1 is the pipeline's default. Larger ones are
# sorted by length, which spares most of the padding and is the best that a user can do.
PIPELINE = """
import json, sys
from transformers import pipeline

model, source, batch_size = sys.argv[1], sys.argv[2], int(sys.argv[3])
lines = open(source, encoding="utf-8").read().split("\\n")[:-1]
ner = pipeline("token-classification", model, aggregation_strategy="first", device="cpu")
order = list(lines)
if batch_size > 1:
    order.sort(key=lambda line: len(ner.tokenizer.tokenize(line)))
found = dict(zip(order, ner(order, batch_size=batch_size)))
for line in lines:
    spans = [dict(start=e["start"], end=e["end"], label=e["entity_group"]) for e in found[line]]
    print(json.dumps({"entities": spans}))
"""


def read_gold(path: Path) -> tuple[list[str], set[Entity]]:
    lines: list[str] = []
    entities: list[Entity] = []
    end = 0
    for row in path.read_text(encoding="utf-8").split("\n"):
        if row.startswith("# text = "):
            lines.append(row.removeprefix("# text = "))
            end = 0
        elif row and not row.startswith("#"):
            _, word, tag, *_ = row.split("\t")
            start = lines[-1].index(word, end)
            end = start + len(word)
            if tag.startswith("I-"):
                start = entities.pop()[1]
            if tag != "O":
                entities.append((len(lines) - 1, start, end, tag[2:]))
    return lines, set(entities)


def run(command: list[str], stdin: bytes = b"") -> tuple[float, float, set[Entity]]:
    """Return a command's wall seconds, its CPU seconds and the entities that it printed."""

    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    offline = {**os.environ, "HF_HUB_OFFLINE": "1"}
    wall, cpu = time.perf_counter(), cpu_seconds()
    done = subprocess.run(command, input=stdin, capture_output=True, env=offline)
    wall, cpu = time.perf_counter() - wall, cpu_seconds() - cpu
    if done.returncode:
        sys.exit(done.stderr.decode())
    found = {
        (index, entity["start"], entity["end"], entity["label"])
        for index, record in enumerate(done.stdout.splitlines())
        for entity in json.loads(record)["entities"]
    }
    return wall, cpu, found


def f1(found: set[Entity], gold: set[Entity]) -> float:
    """Return the exact-span F1, in percent, over the labels that the gold has."""
    labels = {entity[3] for entity in gold}
    found = {entity for entity in found if entity[3] in labels}
    return 200 * len(found & gold) / (len(found) + len(gold))


def score_case(model: str, lines: list[str], gold: set[Entity]) -> None:
    """Print exact-span recall and precision in each case, and the names that are wholly masked."""
    labels = {entity[3] for entity in gold}
    print(f"{len(lines)} sentences, {len(gold)} names")
    print(f"{'':24}{'recall':>8}{'precision':>11}{'masked':>8}{'characters':>12}")
    runs = product((str, str.lower, str.upper), ("false", "true"))
    for case, truecase in runs:
        text = "".join(c if len(case(c)) > 1 else case(c) for c in "\n".join([*lines, ""]))
        spec = f'ner model="{model}" truecase={truecase}'
        found = run([*PREP, "-j", "1", "-p", spec, "-"], text.encode())[2]
        hidden = {(line, n) for line, start, end, _ in found for n in range(start, end)}
        masked = sum(
            all((line, n) in hidden or lines[line][n] == " " for n in range(start, end))
            for line, start, end, _ in gold
        )
        right, guessed = len(found & gold), sum(entity[3] in labels for entity in found)
        name = f"{'as is' if case is str else case.__name__}, truecase={truecase}"
        print(
            f"{name:24}{right / len(gold):8.1%}{right / max(guessed, 1):11.1%}"
            f"{masked / len(gold):8.1%}{len(hidden) / len(text):12.1%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("gold", type=Path)
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--lines", type=int, help="use only the first so many sentences")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 16, 32, 64])
    parser.add_argument("--case", action="store_true", help="score lower and upper case")
    options = parser.parse_args()

    lines, gold = read_gold(options.gold)
    lines = lines[: options.lines]
    gold = {entity for entity in gold if entity[0] < len(lines)}
    prep = [*PREP, "-p", f'ner model="{options.model}"']
    # Not timed: downloads the model, and puts it in the page cache for every contender.
    subprocess.run([*prep, "-"], input=b"Warm up.\n", stdout=subprocess.DEVNULL, check=True)
    if options.case:
        score_case(options.model, lines, gold)
        return

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "lines.txt")
        source.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        pipeline = [sys.executable, "-c", PIPELINE, options.model, str(source)]
        commands = {"prep": [*prep, str(source)], "transformers, default": [*pipeline, "1"]}
        quantised = [*PREP, "-p", f'ner model="{options.model}" dtype=int8', str(source)]
        for size in options.batch_sizes:
            commands[f"transformers, sorted, {size}"] = [*pipeline, str(size)]

        print(f"{len(lines)} sentences, {options.model}, {os.cpu_count()} cores")
        print(f"{'':26}{'wall s':>8}{'CPU s':>8}{'lines/s':>9}{'F1':>7}")
        seconds, found = {}, {}
        for name, command in (commands | {"prep, int8": quantised}).items():
            seconds[name], cpu, found[name] = run(command)
            rate, score = len(lines) / seconds[name], f1(found[name], gold)
            print(f"{name:26}{seconds[name]:8.1f}{cpu:8.1f}{rate:9.1f}{score:7.2f}", flush=True)

    ours, default, *batched, int8 = seconds.values()
    agreement = f1(found["prep, int8"], found["prep"])
    print(f"int8: {ours / int8:.2f} times float32's speed, and agrees at an F1 of {agreement:.1f}")
    print(f"prep's speed: {default / ours:.2f} times the default's,", end=" ")
    print(f"{min(default, *batched) / ours:.2f} times the best setting's")


if __name__ == "__main__":
    main()
