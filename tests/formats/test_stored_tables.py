"""The folder `2` holds version 2 of the side file, and of packed batches.

Its files are never written again. They were made as follows, with `FIRST_BLOCK_BYTES` at 96 but for
the last two lines:

    prep fit && prep run && prep run --format pickle
    prep run pairs.tsv --aligned                             # and with --format pickle
    prep stream SOURCE --cached --to jsonl -o records/SOURCE.jsonl
    prep stream SOURCE --cached -o rows/SOURCE
    cd filters && prep run --dropped dropped.jsonl && prep run --format pickle
    cd spans && PREP_KEY=0123456789abcdef prep stream --to text -o masked.txt.gz

`batches.json` has the state after one of `batches(pack=8, batch_size=1)` of `documents.jsonl`, and
the ids of the others.
"""

import gzip
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from harness import prep, records

from prep_cli import Corpus

every_source = pytest.mark.parametrize(
    "source", ["documents.jsonl", "tickets.csv", "pairs.tsv", "notes.parquet"]
)


@pytest.fixture(autouse=True)
def stored(folder):
    shutil.copytree(Path(__file__).with_name("2"), folder, dirs_exist_ok=True)


def content(path):
    return pq.read_table(path) if path.endswith(".parquet") else Path(path).read_bytes()


@every_source
def test_a_side_file_gives_its_records_and_rows_and_restores(source, format):
    options = ["--format", format, *["--aligned"] * (source == "pairs.tsv")]
    expected = list(map(json.loads, Path(f"records/{source}.jsonl").read_bytes().splitlines()))
    assert records(source, "--cached", *options) == expected
    prep("stream", source, "--cached", *options, "-o", f"masked.{source}")
    assert content(f"masked.{source}") == content(f"rows/{source}")
    prep("restore", source, f"rows/{source}", *options[:2], "--strict", "-o", f"back.{source}")
    assert content(f"back.{source}") == content(source)


def test_a_side_files_results_are_reused(format):
    with open("documents.jsonl", "a") as file:
        file.write('{"text": "One more line."}\n')
    summary = prep("run", "documents.jsonl", "--json", "--format", format).stdout
    assert json.loads(summary)["processed"] == 1


def test_filters_drop_the_same_records_and_their_hashes_are_reused(format, monkeypatch):
    monkeypatch.chdir("filters")
    prep("stream", "--cached", "--format", format, "--dropped", "now.jsonl")
    assert content("now.jsonl") == content("dropped.jsonl")
    Path("c.txt").write_text(Path("a.txt").read_text().upper())
    kept = records("a.txt", "c.txt", "--format", format)
    assert {record["source"] for record in kept} == {"a.txt"}


def test_spans_are_served_with_their_source_and_pseudonyms_stay_the_same(monkeypatch):
    monkeypatch.chdir("spans")
    monkeypatch.setenv("PREP_KEY", "0123456789abcdef")
    for how in "--cached", "--no-cache":
        masked = prep("stream", how, "--to", "text").stdout_bytes
        assert masked == gzip.decompress(content("masked.txt.gz"))


def test_packed_batches_resume():
    saved = json.loads(Path("batches.json").read_bytes())
    batches = Corpus("documents.jsonl").batches(pack=8, batch_size=1)
    batches.load_state_dict(saved["state"])
    assert [batch.ids.tolist() for batch in batches] == saved["ids"]
