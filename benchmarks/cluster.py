#!/usr/bin/env python3
"""What each part of a run on a cluster costs, from which docs/cluster.md works out the limits.

A scheduler and two workers run on loopback. They share this machine's cores with the client, so
the figures are CPU time, less that of a run on one line.
"""

import argparse
import gzip
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from timing import MB, PREP, show

from prep_cli.cache.side_file import SideFile
from prep_cli.sources.source import Source
from prep_cli.system.atomic import AtomicFile

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


def start(stack: ExitStack, *arguments: str) -> psutil.Process:
    command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
    process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    stack.callback(process.kill)
    return psutil.Process(process.pid)


def cost(source: str, address: str, parts: dict[str, list[psutil.Process]]) -> dict[str, float]:
    def seconds() -> dict[str, float]:
        used = {name: sum(sum(p.cpu_times()[:4]) for p in group) for name, group in parts.items()}
        client = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return used | {"client": client, "wall time": time.perf_counter()}

    before = seconds()
    subprocess.run([PREP, "run", "-q", "--force", source, "--scheduler", address], check=True)
    return {name: value - before[name] for name, value in seconds().items()}


def on_the_cluster(size: float) -> None:
    with ExitStack() as stack:
        file = Path("scheduler.json")
        parts = {"scheduler": [start(stack, "scheduler", "--port=0", f"--scheduler-file={file}")]}
        while not (file.exists() and file.read_text().endswith("}")):
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        options = "worker", address, "--no-nanny", "--nthreads=1", "--local-directory=."
        parts["workers"] = [start(stack, *options) for _ in range(2)]
        Path("line").write_text("One line.\n")
        _, _, least, whole = (cost(name, address, parts) for name in ("line", "text") * 2)
    show("a run on one line", f"{least['wall time']:.1f} s")
    for name in whole:
        show(name, f"{size / (whole[name] - least[name]):.0f} MB/s")


def reader_and_writer(size: float) -> None:
    Path("text.gz").write_bytes(gzip.compress(Path("text").read_bytes(), 6))
    for source in "text", "text.gz":
        began = time.process_time()
        blocks = sum(1 for _ in Source(source).reader())
        show(f"reader, {source}", f"{size / (time.process_time() - began):.0f} MB/s")
    side_file = SideFile("text_preprocessed.msgpack")
    frames, began = [side_file.frame(index) for index in range(blocks)], time.perf_counter()
    with AtomicFile("copy") as file:
        for frame in frames:
            file.write(frame)
        file.commit()
    show("writer, wall time with fsync", f"{size / (time.perf_counter() - began):.0f} MB/s")
    index = os.path.getsize(side_file.path) - sum(map(len, frames))
    show("index", f"{index / size:.0f} bytes for each MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8, one sentence a line, 100 MB or so")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(arguments.text, Path(folder, "text"))
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = folder
        size = os.path.getsize("text") / MB
        print(f"{size:.0f} MB of text. Rates are of the source's bytes, on one core.")
        on_the_cluster(size)
        reader_and_writer(size)


if __name__ == "__main__":
    main()
