#!/usr/bin/env python3
"""Time prep beside the hand-written recipe, as whole processes, and print the ratios.

Each figure is the median wall time of several runs. The recipe's cold run, which takes minutes,
runs once. Everything happens on copies in a temporary folder.
"""

import argparse
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PREP = str(Path(sys.executable).with_name("prep"))
RECIPE = [sys.executable, str(Path(__file__).resolve().with_name("recipe.py"))]
SAMPLE = Path(__file__).resolve().parents[1] / "sample_data" / "corpus.txt"
MB = 1_000_000


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def watch_memory(process: subprocess.Popen, peaks: dict[str, int]) -> None:
    """Note the peak resident size of the process and of each of its workers. Linux only."""
    while time.sleep(0.25) or process.returncode is None:
        with suppress(OSError):
            lists = Path(f"/proc/{process.pid}/task").glob("*/children")
            for member in [
                str(process.pid),
                *(c for path in lists for c in path.read_text().split()),
            ]:
                if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{member}/status").read_text()):
                    peaks[member] = int(peak[1]) * 1024


def measure(command: list[str], runs: int = 5, before: Callable[[], object] = tuple) -> Cost:
    costs = []
    for _ in range(runs):
        before()
        began = time.perf_counter()
        process, peaks = subprocess.Popen(command, stdout=subprocess.DEVNULL), {}
        threading.Thread(target=watch_memory, args=(process, peaks)).start()
        if process.wait():
            sys.exit(f"failed: {command}")
        costs.append(Cost(time.perf_counter() - began, sum(peaks.values()) / MB))
    return typical(costs)


def typical(costs: Sequence[Cost]) -> Cost:
    return Cost(statistics.median(c.seconds for c in costs), max(c.peak_mb for c in costs))


def in_turns(
    commands: list[list[str]], rounds: int, before: Callable[[], object] = tuple
) -> list[Cost]:
    """Alternate, so that a machine whose speed drifts treats all the commands alike."""
    table = [[measure(command, 1, before) for command in commands] for _ in range(rounds)]
    return [typical(column) for column in zip(*table, strict=True)]


def cold(source: str, runs: int = 5, *options: str) -> Cost:
    def clean() -> None:
        subprocess.run([PREP, "clean", "-q", source], check=True)

    return measure([PREP, "run", "-q", source, *options], runs, clean)


def show(what: str, figure: str, ratio: str = "") -> None:
    print(f"{what:38}{figure:30}{ratio}", flush=True)


def rate(source: str, cost: Cost) -> str:
    return f"{cost.seconds:.2f} s, {os.path.getsize(source) / MB / cost.seconds:.1f} MB/s"


def copy_lines(source: str, target: str, size: float, insert_at: float = -1) -> None:
    """Copy the lines within `size` bytes, with a new one after `insert_at` bytes."""
    with open(source, "rb") as lines, open(target, "wb") as copy:
        for line in lines:
            if copy.tell() <= insert_at < copy.tell() + len(line):
                copy.write(f"A new line, written at {time.time()}.\n".encode())
            copy.write(line)
            if copy.tell() >= size:
                break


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


def throughput() -> float:
    """Return the recipe's MB/s."""
    earlier = [cold("text", runs=1) for _ in range(3)]
    recipe = measure([*RECIPE, "run", "text"], runs=1)
    ours = typical(earlier + [cold("text", runs=1) for _ in range(3)])
    show("recipe, cold", rate("text", recipe), f"peak memory {recipe.peak_mb:.0f} MB")
    show("prep run, cold", rate("text", ours), f"{recipe.seconds / ours.seconds:.1f}x the recipe")
    show("  peak memory", f"{ours.peak_mb:.0f} MB")
    share = os.path.getsize("text_preprocessed.msgpack") / os.path.getsize("text")
    show("  side file", f"{share:.2f} of the source")

    streams = [[PREP, "stream", "text", "--cached", "--to", to] for to in ("text", "jsonl")]
    theirs, *costs = in_turns([[*RECIPE, "stream", "text"], *streams], rounds=5)
    show("recipe, stream", rate("text", theirs))
    for to, ours in zip(("text", "jsonl"), costs, strict=True):
        ratio = f"{theirs.seconds / ours.seconds:.1f}x the recipe"
        show(f"prep stream --cached, {to}", rate("text", ours), ratio)
    return os.path.getsize("text") / MB / recipe.seconds


def after_an_edit(recipe_rate: float) -> None:
    def insert() -> None:
        copy_lines("text", "edited", float("inf"), insert_at=os.path.getsize("text") / 2)
        os.replace("edited", "text")
        os.sync()  # Or prep's own fsync would wait for this copy too.

    cost = measure([PREP, "run", "-q", "text"], before=insert)
    ratio = f"the recipe does {cost.seconds * recipe_rate:.2f} MB in that time"
    show("prep run, one line inserted", f"{cost.seconds:.2f} s", ratio)


def start_up() -> None:
    copy_lines("text", "part", 34 * MB)
    cold("part", runs=1)
    commands = [
        [sys.executable, "-c", "import click"],
        [PREP, "--help"],
        [PREP, "run", "-q", "part"],
    ]
    # A touch spoils the stat hint, so that the source is read each time.
    click, *costs = (cost.seconds for cost in in_turns(commands, 21, Path("part").touch))
    show("python -c 'import click'", f"{click * 1000:.0f} ms")
    hit = f"prep run, {os.path.getsize('part') / MB:.0f} MB already cached"
    for what, seconds in zip(("prep --help", hit), costs, strict=True):
        show(what, f"{seconds * 1000:.0f} ms", f"{seconds / click:.2f}x importing click")
    shutil.copy(SAMPLE, "sample")
    show("prep run, cold, on the sample", f"{cold('sample').seconds:.2f} s")


def other_inputs(scale: int) -> None:
    write_log("log", 34 * MB)
    cost = cold("log", runs=3)
    show("prep run, cold, on a dense log", rate("log", cost), f"peak memory {cost.peak_mb:.0f} MB")
    cost = cold("text", 1, "--format", "pickle")
    show("prep run, cold, to pickle", rate("text", cost), f"peak memory {cost.peak_mb:.0f} MB")
    with open("large", "wb") as large:
        for _ in range(scale):
            with open("text", "rb") as text:
                shutil.copyfileobj(text, large)
    cost = cold("large", runs=1)
    peak = f"peak memory {cost.peak_mb:.0f} MB"
    show(f"prep run, cold, {scale} times the text", rate("large", cost), peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8, one sentence a line, 100 MB or so")
    parser.add_argument("--scale", type=int, default=10, help="copies in the largest run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(arguments.text, Path(folder, "text"))
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = folder
        os.environ.pop("PYTHONUNBUFFERED", None)  # It would slow the recipe's stream by half.
        print(f"{os.path.getsize('text') / MB:.0f} MB of text, {os.cpu_count()} cores")
        after_an_edit(throughput())
        start_up()
        other_inputs(arguments.scale)


if __name__ == "__main__":
    main()
