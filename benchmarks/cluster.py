#!/usr/bin/env python3
"""What each part of a run on a cluster costs, from which docs/cluster.md works out the limits.

A scheduler and two workers run on loopback. They share this machine's cores with the client, so
the figures are CPU time, less that of a run on a few one-line shards.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from timing import PREP

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
LARGE, MANY, SHARDS_IN_A_TB = 16, 1016, 4000


def start(stack: ExitStack, *arguments: str) -> psutil.Process:
    command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
    own_cache = os.environ | {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=os.getcwd())}
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL, env=own_cache)
    stack.enter_context(process)
    stack.callback(process.kill)
    return psutil.Process(process.pid)


def cost(arguments: list[str], parts: dict[str, list[psutil.Process]]) -> dict[str, float]:
    def seconds() -> dict[str, float]:
        used = {name: sum(sum(p.cpu_times()[:4]) for p in group) for name, group in parts.items()}
        return used | {"client": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])}

    before = seconds()
    subprocess.run([PREP, "run", "-q", "--force", *arguments], check=True)
    return {name: value - before[name] for name, value in seconds().items()}


def measure(stack: ExitStack, size: float) -> None:
    file = Path("scheduler.json")
    parts = {"scheduler": [start(stack, "scheduler", "--port=0", f"--scheduler-file={file}")]}
    while not (file.exists() and file.read_text().endswith("}")):
        time.sleep(0.1)
    cluster = ["--scheduler", json.loads(file.read_text())["address"]]
    options = "worker", cluster[1], "--no-nanny", "--nthreads=1", "--local-directory=."
    parts["workers"] = [start(stack, *options) for _ in range(2)]
    time.sleep(5)  # Until the workers have started, and the sources are old enough to be trusted.

    def beyond_the_least(source: str, *options: str) -> dict[str, float]:
        least, whole = (cost([name, *options, *cluster], parts) for name in ("few", source))
        return {name: whole[name] - least[name] for name in whole}

    shared = "--shared-storage", "--output-dir", "out"
    relayed = beyond_the_least("large/0")
    by_shard, by_size = beyond_the_least("many", *shared), beyond_the_least("large", *shared)
    print("| | Relayed, a GB | Shared, a GB | Shared, a shard | 1 TB, relayed | 1 TB, shared |")
    for name in relayed:
        gb, shard = by_size[name] / (LARGE * size), by_shard[name] / (MANY - LARGE)
        totals = 1000 * relayed[name] / size, 1000 * gb + SHARDS_IN_A_TB * shard
        minutes = (f"{total / 60 / (100 if name == 'workers' else 1):.1f} min" for total in totals)
        cells = f"{relayed[name] / size:.2f} s", f"{gb:.3f} s", f"{shard * 1000:.1f} ms", *minutes
        print(f"| {name} | {' | '.join(cells)} |")


def write_shards(folder: str, count: int, text: bytes) -> None:
    os.mkdir(folder)
    for number in range(count):
        Path(folder, str(number)).write_bytes(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8, one sentence a line, 100 MB or so")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        text = arguments.text.read_bytes()
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = folder
        write_shards("large", LARGE, text)
        write_shards("few", LARGE, b"One line.\n")
        write_shards("many", MANY, b"One line.\n")
        measure(stack, len(text) / 1e9)


if __name__ == "__main__":
    main()
