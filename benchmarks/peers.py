#!/usr/bin/env python3
"""The recipe's work, done with the libraries that a user might pick: `peers.py NAME run|stream`.

Each reads the file `text`, keeps its results in this folder, and uses two cores. `datasets` and
datatrove get the guarded pattern, which is the quickest that Python has.
"""

import os
import sys

from recipe import PATTERNS, compiled, preprocess

PATTERN = compiled(guarded=True)


def record(line: str) -> dict:
    text, entities, original = preprocess(PATTERN, line)
    keys = "start", "end", "label", "text"
    entities = [dict(zip(keys, entity, strict=True)) for entity in entities]
    return {"text": text, "entities": entities, "original": original}


def mask_batch(batch: dict) -> dict:
    records = list(map(record, batch["text"]))
    return {key: [record[key] for record in records] for key in records[0]}


def with_datasets(stream: bool) -> None:
    import datasets
    from datasets import Features, Value

    datasets.disable_progress_bars()
    number, string = Value("int32"), Value("string")
    entity = {"start": number, "end": number, "label": string, "text": string}
    features = Features({"text": string, "entities": [entity], "original": string})
    lines = datasets.Dataset.from_text("text", cache_dir="cache")
    masked = lines.map(mask_batch, batched=True, num_proc=2, features=features)
    if stream:
        for batch in masked.select_columns("text").iter(10_000):
            print("\n".join(batch["text"]))


def mask_share(_: object, rank: int, world_size: int):
    """datatrove shares out whole files. This gives each task a part of the one file."""
    from datatrove.data import Document

    begin, end = (os.path.getsize("text") * n // world_size for n in (rank, rank + 1))
    with open("text", "rb") as lines:
        lines.seek(max(0, begin - 1))
        at = begin and begin - 1 + len(lines.readline())
        for line in lines:
            if at >= end:
                break
            fields = record(line.decode().rstrip("\n"))
            yield Document(fields.pop("text"), str(at), metadata=fields)
            at += len(line)


def with_datatrove(stream: bool) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    if stream:
        sys.stdout.writelines(f"{document.text}\n" for document in JsonlReader("masked")())
    else:
        steps = [mask_share, JsonlWriter("masked", compression=None)]
        LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir="logs").run()


def with_polars(stream: bool) -> None:
    """One pass, which is its quickest: so no spans, no numbers and no labels either."""
    import polars

    if stream:
        texts = polars.scan_parquet("masked.parquet")
        texts.sink_csv(sys.stdout.buffer, include_header=False, quote_style="never")
        return
    polars.scan_lines("text").select(polars_mask("line")).sink_parquet("masked.parquet")


def polars_mask(column):
    """Return the expression that masks a column, given by name or as an expression."""
    import polars

    pattern = "|".join(PATTERNS.values())
    for escape in r"\b", r"\B", r"\d", r"\w":  # As re.ASCII. Unicode's \b would stop its DFA.
        in_ascii = {r"\d": "[0-9]", r"\w": "[[:word:]]"}.get(escape, f"(?-u:{escape})")
        pattern = pattern.replace(escape, in_ascii)
    return (polars.col(column) if type(column) is str else column).str.replace_all(
        pattern, "<ENTITY>"
    )


if __name__ == "__main__":
    tools = {"datasets": with_datasets, "datatrove": with_datatrove, "polars": with_polars}
    match sys.argv[1:]:
        case [name, "run" | "stream" as action] if name in tools:
            if name == "datatrove":  # It logs pages, from each of its processes.
                os.dup2(os.open("stderr.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            tools[name](stream=action == "stream")
        case _:
            sys.exit(__doc__)
