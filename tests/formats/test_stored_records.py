"""The folder `3` holds version 3 of the side file, which has nested rows and may have no values.

Its files are never written again. They were made as follows, each with `-o rows/SOURCE`:

    prep run chats.jsonl --field messages.content -p pii -p 'where field=score min=1'
    prep run chats.parquet -p pii
    prep run array.json -p rules --format pickle
    prep run notes.csv -p pii
    prep run letter.txt --from documents -p pii --store spans
    prep stream SOURCE --cached --to jsonl -o records/SOURCE.jsonl
"""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from harness import prep, records


def content(path):
    return pq.read_table(path) if path.endswith(".parquet") else Path(path).read_bytes()


@pytest.mark.parametrize(
    "source", ["chats.jsonl", "chats.parquet", "array.json", "notes.csv", "letter.txt"]
)
def test_a_side_file_gives_its_records_and_rows_and_restores(source, folder):
    shutil.copytree(Path(__file__).with_name("3"), folder, dirs_exist_ok=True)
    expected = list(map(json.loads, Path(f"records/{source}.jsonl").read_bytes().splitlines()))
    assert records(source, "--cached") == expected
    prep("stream", source, "--cached", "-o", f"masked.{source}")
    assert content(f"masked.{source}") == content(f"rows/{source}")
    prep("restore", source, f"rows/{source}", "--strict", "-o", f"back.{source}")
    assert content(f"back.{source}") == content(source)
