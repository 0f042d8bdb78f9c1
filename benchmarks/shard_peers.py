#!/usr/bin/env python3
"""Mask the documents in `in` into `out`: `shard_peers.py datatrove|datasets plain|guarded|pii`.

Each uses two cores. `plain` and `guarded` are the recipe's patterns, and `pii` is datatrove's own
formatter, which finds only emails and IP addresses.
"""

import os
import sys
from functools import cache, partial
from glob import glob

from recipe import compiled, preprocess

pattern = cache(compiled)


def mask_documents(guarded: bool, documents, rank: int = 0, world_size: int = 1):
    for document in documents:
        document.text = preprocess(pattern(guarded), document.text)[0]
        yield document


def with_datatrove(masker: str) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.formatters import PIIFormatter
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    step = PIIFormatter() if masker == "pii" else partial(mask_documents, masker == "guarded")
    steps = [JsonlReader("in", add_file_path=False), step, JsonlWriter("out", compression="zstd")]
    tasks = len(os.listdir("in"))
    LocalPipelineExecutor(steps, tasks=tasks, workers=2, logging_dir="cache").run()


def mask_batch(guarded: bool, batch: dict) -> dict:
    return {"text": [preprocess(pattern(guarded), text)[0] for text in batch["text"]]}


def with_datasets(masker: str) -> None:
    import datasets
    import zstandard

    datasets.disable_progress_bars()
    shards = sorted(glob("in/*"))
    documents = datasets.Dataset.from_json(shards, cache_dir="cache", num_proc=2)
    masked = documents.map(partial(mask_batch, masker == "guarded"), batched=True, num_proc=2)
    os.mkdir("out")
    for number, shard in enumerate(shards):
        with zstandard.open(f"out/{os.path.basename(shard)}", "wb") as file:
            masked.shard(len(shards), number).to_json(file, force_ascii=False)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["datatrove", "plain" | "guarded" | "pii" as masker]:
            os.dup2(
                os.open("stderr.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2
            )  # It logs pages.
            with_datatrove(masker)
        case ["datasets", "plain" | "guarded" as masker]:
            with_datasets(masker)
        case _:
            sys.exit(__doc__)
