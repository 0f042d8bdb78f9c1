#!/usr/bin/env python3
"""Filter the documents in `in` into `out` with datatrove: `filter_peers.py minhash|quality`.

It uses two cores and its default settings.
"""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import dedup, filters
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


def run(name: str, steps: list, tasks: int) -> None:
    LocalPipelineExecutor(
        steps, tasks=tasks, workers=min(2, tasks), logging_dir=f"cache/{name}"
    ).run()


def main() -> None:
    os.dup2(os.open("stderr.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)  # It logs pages.
    reader, writer = JsonlReader("in", add_file_path=False), JsonlWriter("out", compression="zstd")
    shards = len(os.listdir("in"))
    if sys.argv[1] == "quality":
        gopher = filters.GopherQualityFilter(), filters.GopherRepetitionFilter()
        run("quality", [reader, *gopher, filters.C4QualityFilter(), writer], shards)
        return
    buckets = dedup.MinhashConfig().num_buckets
    run("1", [reader, dedup.MinhashDedupSignature("cache/signatures")], shards)
    run("2", [dedup.MinhashDedupBuckets("cache/signatures", "cache/buckets")], buckets)
    run("3", [dedup.MinhashDedupCluster("cache/buckets", "cache/remove")], 1)
    run("4", [reader, dedup.MinhashDedupFilter("cache/remove"), writer], shards)


if __name__ == "__main__":
    if sys.argv[1:] not in (["minhash"], ["quality"]):
        sys.exit(__doc__)
    main()
