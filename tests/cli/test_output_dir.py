"""`--output-dir` and `--cache-dir`, and outputs that are not written again."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest
import zstandard
from harness import prep, records, run, sentences, texts, write, write_lines

pytestmark = pytest.mark.usefixtures("shards")

JOB = "in", "--field", "text", "--output-dir", "out"
OUTPUTS = ["a.jsonl.zst", "b.json.gz", "deep/c.jsonl"]
ROW, MASKED = b'{"text": "pay $5"}\n', b'{"text": "pay <MONEY_1>"}\n'


@pytest.fixture
def shards(folder, monkeypatch):
    monkeypatch.delenv("MAKELEVEL", raising=False)
    write("in/deep/c.jsonl", ROW.decode())
    Path("in/a.jsonl.zst").write_bytes(zstandard.compress(ROW))
    Path("in/b.json.gz").write_bytes(gzip.compress(ROW))
    for name in "README.md", "dataset_info.json", "_SUCCESS":
        write(f"in/{name}", "about 5 things")


def files(folder):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*") if p.is_file())


def rewritten(*command):
    """Run a command, and return the outputs that it wrote."""
    before = {name: os.stat(f"out/{name}") for name in files("out")}
    prep(*command)
    return [
        name
        for name in files("out")
        if name not in before or os.stat(f"out/{name}").st_ctime_ns != before[name].st_ctime_ns
    ]


@pytest.mark.parametrize("command", ["run", "stream"])
def test_each_source_keeps_its_name_and_compression(command):
    write("in/notes.txt", "no table")
    result = prep(command, *JOB)
    assert (files("out"), result.stdout) == (OUTPUTS, "")
    assert "in/notes.txt: skipped" in result.stderr
    assert zstandard.decompress(Path("out/a.jsonl.zst").read_bytes(), 99) == MASKED
    assert gzip.decompress(Path("out/b.json.gz").read_bytes()) == MASKED
    assert Path("out/deep/c.jsonl").read_bytes() == MASKED


@pytest.mark.parametrize(
    ("sources", "options", "expected"),
    [
        (["in/**/c.*l"], [], ["deep/c.jsonl"]),
        (["in/deep/c.jsonl"], [], ["c.jsonl"]),
        (["in/deep/c.jsonl", "in/b.json.gz"], ["--to", "text"], ["b.txt.gz", "deep/c.txt"]),
    ],
)
def test_names(sources, options, expected):
    prep("run", *sources, *JOB[1:], *options)
    assert files("out") == expected


@pytest.mark.parametrize("command", ["run", "stream"])
def test_only_what_has_changed_is_written_again(command):
    assert rewritten(command, *JOB) == OUTPUTS
    assert rewritten(command, *JOB) == []
    write("in/deep/c.jsonl", '{"text": "pay $5", "more": 1}')
    assert rewritten(command, *JOB) == ["deep/c.jsonl"]
    os.unlink("out/a.jsonl.zst")
    write("out/deep/c.jsonl", "edited")
    assert rewritten(command, *JOB) == ["a.jsonl.zst", "deep/c.jsonl"]
    for change in ["--force"], ["-p", "rules labels=URL"], ["-p", "rules", "--placeholder", "X"]:
        assert rewritten(command, *JOB, *change) == OUTPUTS
    assert Path("out/deep/c.jsonl").read_text() == '{"text": "pay X", "more": 1}\n'


def test_one_output_follows_its_options_and_sources():
    os.mkdir("out")
    job = "stream", *JOB[:3], "-o", "out/all.jsonl"
    for options in [], ["--to", "jsonl"], ["--shard", "0/2"], ["--shard", "1/2"], []:
        assert rewritten(*job, *options) == ["all.jsonl"]
        assert rewritten(*job, *options) == []
    os.unlink("in/b.json.gz")
    assert rewritten(*job) == ["all.jsonl"]
    assert Path("out/all.jsonl").read_bytes() == MASKED * 2


def test_make_sees_an_unchanged_output_as_up_to_date(monkeypatch):
    job = "run", "in/deep/c.jsonl", "--field", "text", "-o", "o.jsonl"
    prep(*job)
    os.utime("o.jsonl", (1, 1))
    prep(*job)
    assert os.path.getmtime("o.jsonl") >= os.path.getmtime("in/deep/c.jsonl")
    write("Makefile", "")
    monkeypatch.setenv("MAKELEVEL", "1")
    prep(*job)
    assert os.stat("o.jsonl").st_mtime_ns >= os.stat("Makefile").st_mtime_ns


def test_a_broken_shard_has_no_output_and_stops_no_other():
    write("in/broken.jsonl", '{"text": "5"}\n{"text"\n')
    assert "in/broken.jsonl:2:" in prep("run", *JOB, status=1).stderr
    assert files("out") == OUTPUTS


def test_the_output_of_a_source_that_has_left_is_pointed_out():
    prep("run", *JOB)
    os.unlink("in/b.json.gz")
    assert "out/b.json.gz: not from these sources" in prep("run", *JOB).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in", "--output-dir", "in"], "inside a source folder"),
        (["in", "--output-dir", "in/out"], "inside a source folder"),
        (["in", "--cache-dir", "in/cache"], "inside a source folder"),
        (["in/deep/c.jsonl", "--output-dir", "in/deep"], "would destroy in/deep/c.jsonl"),
        (["in/deep", "other", "--output-dir", "out"], "would destroy the output of in/deep/c"),
        (["in", "--output-dir", "out", "-o", "x"], "-o excludes --output-dir"),
        (["-", "--from", "jsonl", "--output-dir", "out"], "has no name"),
    ],
)
def test_outputs_that_will_not_do(arguments, message):
    write("other/c.jsonl", ROW.decode())
    before = files(".")
    assert message in prep("run", *arguments, "--field", "text", status=2).stderr
    assert files(".") == before


def test_the_cache_dir_has_every_side_file_and_moves_with_the_sources():
    write("in/c.jsonl", '{"text": "another 6"}')
    before, job = files("in"), ("--field", "text", "--cache-dir")
    prep("run", "in", *job, "cache/side")
    assert (files("in"), len(files("cache/side"))) == (before, 4)
    assert "--cache-dir x" in prep("stream", "in", "--cached", *job, "x", status=3).stderr

    os.mkdir("moved")
    for name in "in", "cache":
        shutil.move(name, "moved")
    write(
        "moved/prep.toml",
        'sources = ["in"]\nfields = ["text"]\ncache_dir = "cache/side"\noutput_dir = "out"',
    )
    assert len(texts("--config", "moved/prep.toml", "--cached")) == 4
    assert "0 processed" not in prep("run", "--config", "moved/prep.toml").stderr
    assert len(files("moved/out")) == 4
    prep("clean", "--config", "moved/prep.toml")
    assert files("moved/cache") == []


def test_stats_gives_totals():
    write("in/deep/c.jsonl", '{"text": "$5 or 6"}')
    assert "All 3 sources: 3 lines, 4 entities" in prep("stats", *JOB[:3]).stdout
    assert len(prep("stats", *JOB[:3], "--json").stdout.splitlines()) == 3
    total = json.loads(prep("stats", *JOB[:3], "--json", "--total").stdout)
    assert (total["source"], total["lines"], total["lines_with_entities"]) == (None, 3, 3)
    assert total["labels"]["MONEY"] == {"count": 3, "distinct": 1, "commonest": [["$5", 3]]}


@pytest.mark.parametrize("by", ["hash", "position"])
def test_test_lines_come_out_of_the_training_lines(by):
    write_lines("c.txt", sentences(1000))

    def lines(split, *more):
        chosen = records(
            "c.txt", "--split", split, "--split-by", by, "--valid-fraction", "0.1", *more
        )
        return [record["line"] for record in chosen]

    train, valid, test = (
        lines(name, "--test-fraction", "0.2") for name in ("train", "valid", "test")
    )
    assert (valid, sorted(train + test)) == (lines("valid"), lines("train", "--test-fraction", 0))
    assert 160 < len(test) < 240
    write("d.txt", "a\n")
    assert "--test-fraction" in prep("stream", "d.txt", "--split", "test", status=2).stderr


@pytest.mark.parametrize(
    "chosen",
    [
        ["--split", "valid", "--valid-fraction", "0.2"],
        ["--skip-empty", "--max-length", "6", "--limit", "30"],
        ["--shuffle", "--seed", "3", "--epochs", "2", "--shard", "1/3"],
    ],
    ids=" ".join,
)
@pytest.mark.usefixtures("small_blocks")
def test_restore_takes_the_selection_of_stream(chosen):
    os.mkdir("text")
    for seed in range(2):
        write_lines(f"text/{seed}", ["", *sentences(100, seed)])
    prep("run", "text")
    masked = prep("stream", "text", *chosen).stdout
    restored = prep("restore", "text", *chosen, "--strict", stdin=masked).stdout
    assert restored.splitlines() == [record["original"] for record in records("text", *chosen)]
    assert "the selection from" in prep("restore", "text", *chosen, stdin="1\n", status=1).stderr


def test_restore_takes_a_selection_of_aligned_sources():
    write_lines("a.en", ["1", "2", "3"])
    write_lines("a.de", ["1", "zwei", "3"])
    prep("run", "a.en", "a.de", "--aligned", "--skip-mismatched", "--output-dir", "out")
    assert Path("out/a.de").read_text() == "<NUMBER_1>\n" * 2
    chosen = "--aligned-with", "a.de", "--skip-mismatched"
    assert prep("restore", "a.en", "out/a.en", *chosen).stdout == "1\n3\n"
    assert run("a.en")["rebuilt"] is False
