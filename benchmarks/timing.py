"""Time whole processes, and watch their memory."""

import os
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PREP = str(Path(sys.executable).with_name("prep"))
MB = 1_000_000


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def family(process: int | str) -> list[str]:
    """Return a process and all below it. Linux only."""
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [child for path in lists for child in path.read_text().split()]
    return [str(process), *(member for child in children for member in family(child))]


def watch_memory(process: subprocess.Popen, peaks: dict[str, int]) -> None:
    """Note the peak resident size of the process and of each of its workers."""
    while time.sleep(0.1) or process.returncode is None:
        with suppress(OSError):
            for member in family(process.pid):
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


def show(what: str, figure: str, ratio: str = "") -> None:
    print(f"{what:38}{figure:30}{ratio}", flush=True)


def rate(source: str, cost: Cost) -> str:
    return f"{cost.seconds:.2f} s, {os.path.getsize(source) / MB / cost.seconds:.1f} MB/s"
