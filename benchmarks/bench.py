#!/usr/bin/env python3
"""Time prep beside its peers, as whole processes, and print the table of docs/benchmarks.md.

Everything happens offline, on copies in a temporary folder.
"""

import argparse
import os
import random
import shutil
import string
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import chdir
from itertools import product
from pathlib import Path
from typing import NamedTuple

from timing import MB, PREP, Cost, in_turns, measure, rate, show, typical

from preprocessors import kernel

HERE = Path(__file__).resolve().parent
SAMPLE = HERE.parent / "sample_data" / "corpus.txt"
NEW_LINE = b"This line was inserted"


class Tool(NamedTuple):
    """Its commands work on the file `text`, in a folder of its own."""

    name: str
    run: list[str]
    stream: list[str]
    caches: bool
    """Whether it skips work that it has done. If not, every run is a cold one."""


def peer(name: str, caches: bool) -> Tool:
    command = [sys.executable, str(HERE / "peers.py"), name]
    return Tool(name, [*command, "run"], [*command, "stream"], caches)


RECIPE = [sys.executable, str(HERE / "recipe.py")]
OURS = Tool("prep", [PREP, "run", "-q", "text"], [PREP, "stream", "--cached", "text"], True)
PEERS = [
    Tool("recipe", [*RECIPE, "run", "text"], [*RECIPE, "stream", "text"], False),
    Tool("guarded", [*RECIPE, "run", "text", "--guarded"], [*RECIPE, "stream", "text"], False),
    peer("datasets", caches=True),
    peer("datatrove", caches=True),
    peer("polars", caches=False),
]


ENGINES = "kernel", "numpy"
CASES = {
    "The prose": ["text", "--store", "text"],
    "The prose, --store spans": ["text", "--store", "spans"],
    "A log with eight entities a line": ["log"],
    "The prose in 1,000 shards": ["shards"],
}


def with_engine(engine: str) -> list[str]:
    return ["env", f"PREP_ENGINE={engine}"]


def size_of(source: str) -> int:
    shards = Path(source).glob("[0-9][0-9][0-9][0-9]")
    return sum(map(os.path.getsize, shards)) or os.path.getsize(source)


def write_part(megabytes: float) -> None:
    with open("text", "rb") as text:
        Path("part").write_bytes(text.read(int(megabytes * MB)).rpartition(b"\n")[0])


def write_shards(count: int) -> None:
    os.mkdir("shards")
    with open("text", "rb") as text:
        lines = text.readlines()
    for number in range(count):
        shard = lines[number * len(lines) // count : (number + 1) * len(lines) // count]
        Path(f"shards/{number:04}").write_bytes(b"".join(shard))


def with_a_new_line(text: bytes) -> bytes:
    middle = text.index(b"\n", len(text) // 2) + 1
    return b"%b%b at %d.\n%b" % (text[:middle], NEW_LINE, time.time_ns(), text[middle:])


def write_log(path: str, size: int) -> None:
    number = random.Random(0).randint
    with open(path, "w") as log:
        while log.tell() < size:
            log.write(
                f"2031-{number(1, 12):02}-{number(1, 28):02} {number(0, 23):02}:{number(0, 59):02}"
                f":{number(0, 59):02} worker {number(1, 64)} from 10.{number(0, 255)}.0."
                f"{number(1, 254)} user u{number(1, 99999)}@example.org paid ${number(1, 999)}."
                f"{number(0, 99):02} in {number(1, 9999)} ms at {number(1, 99)}% load\n"
            )


def start_afresh(tool: Tool, text: str) -> None:
    shutil.rmtree(tool.name, ignore_errors=True)
    os.mkdir(tool.name)
    shutil.copyfile(text, f"{tool.name}/text")
    os.sync()  # Or a tool's own fsync would wait for this copy too.


def timed(tool: Tool, command: list[str], runs: int = 1) -> Cost:
    with chdir(tool.name):
        return measure(command, runs)


def cold_runs() -> dict[str, Cost]:
    """The slow peers run once. prep and polars run between them, as the machine's speed drifts."""
    costs, (*slow, polars) = defaultdict(list), PEERS
    for number, peer in enumerate([None, *slow]):
        for tool in filter(None, [peer, OURS, polars]):
            start_afresh(tool, "text")
            costs[tool.name].append(timed(tool, tool.run))
        for case, engine in product(CASES if number < 3 else (), ENGINES):
            costs[case, engine].append(cold(*CASES[case], runs=1, engine=engine))
    return {name: typical(runs) for name, runs in costs.items()}


def with_each_engine(cold_costs: dict) -> None:
    """Give rates as multiples of the recipe's on the prose."""
    recipe_rate = size_of("text") / cold_costs["recipe"].seconds
    print("| | With the kernel | Without |")
    for case, (source, *_) in CASES.items():
        cells = (
            f"{size_of(source) / seconds / recipe_rate:.1f}x, {seconds:.2f} s, {peak_mb:.0f} MB"
            for seconds, peak_mb in (cold_costs[case, engine] for engine in ENGINES)
        )
        print(f"| {case} | {' | '.join(cells)} |")
    cold("text", "--store", "text", runs=1)
    streams = [[*with_engine(engine), *OURS.stream, "--to", "jsonl"] for engine in ENGINES]
    theirs, *ours = in_turns([[*RECIPE, "stream", "recipe/text"], *streams], rounds=3)
    cells = (
        f"{theirs.seconds / seconds:.1f}x, {seconds:.2f} s, {mb:.0f} MB" for seconds, mb in ours
    )
    print(f"| stream --to jsonl, against the recipe's stream | {' | '.join(cells)} |")
    print(f"| The guarded recipe wins below | {' | '.join(map(break_even, ENGINES))} |\n")


def break_even(engine: str) -> str:
    """Return the size from which prep is quicker than the guarded recipe, between two measured."""
    ours = [*with_engine(engine), PREP, "run", "-q", "--force", "part"]
    earlier_size = earlier_lag = 0
    for size in (0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8):
        write_part(size)
        prep, guarded = in_turns([ours, [*RECIPE, "run", "part", "--guarded"]], rounds=7)
        if (lag := prep.seconds - guarded.seconds) < 0:
            return (
                f"{earlier_size + (size - earlier_size) * earlier_lag / (earlier_lag - lag):.1f} MB"
            )
        earlier_size, earlier_lag = size, lag
    return f"over {size} MB"


def cache_share(tool: Tool) -> float:
    files = (path for path in Path(tool.name).rglob("*") if path.is_file())
    return sum(path.stat().st_size for path in files) / os.path.getsize("text") - 1


def after_an_edit(tool: Tool) -> str:
    """Insert a line, run, and see whether the output has it."""
    costs = []
    for _ in range(5 if tool is OURS else 1):
        Path(tool.name, "text").write_bytes(with_a_new_line(Path("text").read_bytes()))
        os.sync()
        costs.append(timed(tool, tool.run))
    is_fresh = NEW_LINE in subprocess.check_output(tool.stream, cwd=tool.name)
    return f"{typical(costs).seconds:.1f} s" if is_fresh else "stale"


def beside_the_peers(cold: dict) -> None:
    tools = [OURS, *PEERS]
    shares = {tool.name: cache_share(tool) for tool in tools}
    rounds = [[timed(tool, tool.stream) for tool in tools] for _ in range(3)]
    print(
        "| | Cold | Against the recipe | Unchanged | One line inserted | Stream | Memory | Cache |"
    )
    for tool, streams in zip(tools, zip(*rounds, strict=True), strict=True):
        run, hit, edit = cold[tool.name], "as cold", "as cold"
        if tool.caches:
            hit, edit = f"{timed(tool, tool.run, 3).seconds:.2f} s", after_an_edit(tool)
        cells = [
            tool.name,
            f"{run.seconds:.1f} s",
            f"{cold['recipe'].seconds / run.seconds:.1f}",
            hit,
            edit,
            f"{typical(streams).seconds:.2f} s",
            f"{run.peak_mb:,.0f} MB",
            f"{shares[tool.name]:.2f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def at_scale(copies: int) -> None:
    """Each copy's lines are marked, so that no block repeats."""
    with open("large", "wb") as large:
        for mark in string.ascii_lowercase[:copies].encode():
            large.write(Path("text").read_bytes().replace(b"\n", b"%c\n" % mark))
    os.replace("text", "small")
    os.replace("large", "text")
    start_afresh(OURS, "text")
    run, share = timed(OURS, OURS.run), cache_share(OURS)
    time.sleep(2)  # Until the files are old enough for the stat cache.
    hit, stream = (timed(OURS, command, 3).seconds for command in (OURS.run, OURS.stream))
    print(
        f"| prep, {os.path.getsize('text') / MB:,.0f} MB | {run.seconds:.1f} s | | {hit:.2f} s "
        f"| {after_an_edit(OURS)} | {stream:.2f} s | {run.peak_mb:,.0f} MB | {share:.2f} |\n"
    )
    shutil.rmtree(OURS.name)
    os.replace("small", "text")


def cold(source: str, *options: str, runs: int = 5, engine: str = "kernel") -> Cost:
    def clean() -> None:
        subprocess.run([PREP, "clean", "-q", source], check=True)
        os.sync()

    return measure([*with_engine(engine), PREP, "run", "-q", source, *options], runs, clean)


def start_up() -> None:
    write_part(34)
    cold("part", runs=1)
    commands = [
        [sys.executable, "-c", "import click"],
        [PREP, "--help"],
        [PREP, "run", "-q", "part"],
    ]
    # A touch spoils the stat cache's entry, so that the source is read each time.
    click, *costs = (cost.seconds for cost in in_turns(commands, 21, Path("part").touch))
    show("python -c 'import click'", f"{click * 1000:.0f} ms")
    hit = f"prep run, {os.path.getsize('part') / MB:.0f} MB already cached"
    for what, seconds in zip(("prep --help", hit), costs, strict=True):
        show(what, f"{seconds * 1000:.0f} ms", f"{seconds / click:.2f}x importing click")
    shutil.copy(SAMPLE, "sample")
    show("prep run, cold, on the sample", f"{cold('sample').seconds:.2f} s")


def other_inputs() -> None:
    cost = cold("text", "--format", "pickle", runs=1)
    show("prep run, cold, to pickle", rate("text", cost), f"peak memory {cost.peak_mb:.0f} MB")
    hit = measure([PREP, "run", "-q", "shards"], 3)
    show("prep run, 1,000 unchanged shards", f"{hit.seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8, one sentence a line, 100 MB or so")
    parser.add_argument("--scale", type=int, default=10, help="copies in the largest run, up to 26")
    arguments = parser.parse_args()
    if kernel.engine() != "kernel":
        sys.exit("the kernel is not compiled: see `prep doctor`")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(arguments.text, Path(folder, "text"))
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = folder
        os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
        os.environ.pop("PYTHONUNBUFFERED", None)  # It would slow the recipe's stream by half.
        print(f"{os.path.getsize('text') / MB:.0f} MB of text, {os.cpu_count()} cores")
        write_log("log", 34 * MB)
        write_shards(1000)
        costs = cold_runs()
        with_each_engine(costs)
        beside_the_peers(costs)
        at_scale(arguments.scale)
        start_up()
        other_inputs()


if __name__ == "__main__":
    main()
