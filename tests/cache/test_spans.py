"""`--store spans` gives the same records as a side file with text, and keeps none."""

import io
import json
import os
import random
import tempfile
from contextlib import suppress
from pathlib import Path

import msgpack
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from harness import TICKETS, prep, records, run, sentences, take_calls, texts, write, write_lines

from prep_cli import Corpus, PrepError
from prep_cli.cache import side_file
from prep_cli.dataset import reading
from prep_cli.sources import lines as chunker

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")

SPANS = ["--store", "spans"]
LINES = [f"{line} confidential" for line in sentences(150)]


@pytest.fixture(autouse=True)
def few_recent_blocks(monkeypatch):
    monkeypatch.setattr(side_file, "RECENT_BLOCKS", 2)
    side_file._recent.clear()


def contents(value):
    """Return all the bytes in a side file's value, with whatever is compressed expanded."""
    if isinstance(value, dict | list):
        return b"".join(map(contents, value.values() if isinstance(value, dict) else value))
    if isinstance(value, bytes):
        with suppress(zstandard.ZstdError):
            return zstandard.decompress(value)
    return value if isinstance(value, bytes) else str(value).encode()


def has_text(path):
    data = Path(path).read_bytes()
    if not str(path).endswith((".journal", ".lock")):
        data = contents(list(msgpack.Unpacker(io.BytesIO(data))))
    return b"confidential" in data or b"example.org" in data


@pytest.fixture(params=["txt", "csv", "jsonl", "parquet", "fields", "files"])
def source(request, folder):
    """The arguments that name a corpus of each kind."""
    kind, pairs = request.param, list(zip(LINES, LINES[::-1], strict=True))
    rows = [{"a": f"{a}\r\n{b}", "confidential": b} for a, b in pairs]
    write_lines("c.txt", LINES)
    write_lines("d.txt", (f"{line} {line}" for line in LINES[::-1]))
    write_lines("c.csv", ["a;confidential", *(f'"{a}\r\n{b}";{b}' for a, b in pairs)])
    write_lines("c.jsonl", map(json.dumps, rows))
    write_lines("c.tsv", map("\t".join, pairs))
    pq.write_table(pa.Table.from_pylist(rows), "c.parquet")
    return {
        "txt": ["c.txt"],
        "fields": ["c.tsv", "--field", "1", "--field", "2", "--aligned"],
        "files": ["c.txt", "d.txt", "--aligned"],
    }.get(kind, [f"c.{kind}", "--field", "a"])


@pytest.mark.parametrize("more", [[], ["-p", "length max=14", "-p", "dedup on=masked"]])
def test_every_reader_gets_the_same(source, more):
    def read():
        commands = ["stream"], ["stream", "--to", "jsonl", "--shuffle"], ["show"], ["stats"]
        return [prep(*command, *source).stdout_bytes for command in commands]

    run_all = ["run", *source, "-p", "rules", *more]
    prep(*run_all)
    expected = read()
    assert all(map(has_text, Path().glob("*_preprocessed.*")))
    summaries = prep(*run_all, *SPANS, "--json").stdout.splitlines()
    assert {json.loads(summary)["processed"] for summary in summaries} == {0}
    assert not any(map(has_text, Path().glob("*_preprocessed.*")))
    assert read() == expected


def test_any_record_can_be_read_and_restored():
    write_lines("c.txt", LINES)
    corpus = Corpus("c.txt", "rules", store="spans")
    order = random.Random(0).sample(range(150), 150)
    assert [corpus[index].original for index in order] == [LINES[index] for index in order]
    assert list(corpus.restore([f"{record.text}!" for record in corpus])) == [
        f"{x}!" for x in LINES
    ]


@pytest.mark.parametrize("in_table", [False, True])
def test_an_edit_processes_only_its_line_and_brings_no_text_back(in_table):
    def save(lines):
        rows = (json.dumps({"t": f"{line}\nthe end"}) for line in lines)
        write_lines("c", rows if in_table else lines)

    write("t.py", TICKETS)
    options = ["c", "-p", "t.py:Tickets", "-p", "length min=5"]
    options += ["--from", "jsonl", "--field", "t"] * in_table
    save(LINES)
    run(*options, *SPANS)
    take_calls()
    save([*LINES[:70], "OPS-1 is new", *LINES[71:]])
    streamed = records(*options)
    assert take_calls() == ["OPS-1 is new"]
    assert streamed == records("c", "--cached") == records(*options, "--no-cache")
    assert not has_text("c_preprocessed.msgpack")
    run(*options, "--force")
    assert not has_text("c_preprocessed.msgpack")
    run(*options, "--store", "text")
    assert has_text("c_preprocessed.msgpack")


def test_a_new_shard_keeps_no_text_either():
    write("d/b.txt", "confidential\n")
    prep("run", "d", "--cache-dir", "cache", *SPANS)
    write("d/a.txt", "confidential too\n")
    prep("run", "d", "--cache-dir", "cache")
    assert list(map(has_text, Path("cache").iterdir())) == [False, False]


def test_no_other_file_has_text(monkeypatch):
    monkeypatch.setenv("PREP_ENGINE", "numpy")  # The kernel keeps no journal.
    os.mkdir("temp")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("temp"))
    os.mkdir("d")
    write_lines("d/c.txt", LINES)
    prep("run", "d/c.txt", *SPANS)
    prep("diff", "d/c.txt", "-p", "rules labels=URL")
    seen = {}

    def look():
        files = [*Path("d").glob(".*"), *Path("temp").rglob("*.*")]
        seen.update({path: has_text(path) for path in files})

    for _ in Corpus("d/c.txt", "rules labels=EMAIL").stream(force=True):
        look()
    remove = tempfile.TemporaryDirectory.cleanup
    monkeypatch.setattr(tempfile.TemporaryDirectory, "cleanup", lambda own: (look(), remove(own)))
    list(Corpus("d/c.txt", "rules").stream(cache=False, shuffle=True, limit=1))
    assert {path.suffix for path in seen} >= {".trial", ".journal", ".msgpack"}
    assert not any(seen.values())


def test_it_is_small(shared_data, monkeypatch):
    monkeypatch.setattr(chunker, "BLOCK_BYTES", 1 << 20)
    corpus = Corpus(shared_data / "corpora/en_news_wikinews.txt.gz", cache_dir=".", store="spans")
    size = os.path.getsize(corpus.run().side_file)
    assert size < 0.15 * sum(len(record.original.encode()) + 1 for record in corpus)


def test_a_missing_source_is_an_error():
    write("c.txt", "pay 5\n")
    run("c.txt", *SPANS)
    os.remove("c.txt")
    for command in ["stream", "--cached"], ["restore"]:
        assert "c.txt is gone, and under --store spans" in prep(*command, "c.txt", status=3).stderr


def test_a_source_that_changes_while_it_is_served_gives_no_wrong_record():
    write_lines("c.txt", [f"{n} {'x' * 999}" for n in range(3000)])
    corpus = Corpus("c.txt", "rules", store="spans", jobs=1)
    corpus.run()
    served = corpus.stream(cached=True)
    next(served)
    write_lines("c.txt", [f"x{n}{'x' * 999}" for n in range(3000)])
    with pytest.raises(PrepError, match="changed while it was being read"):
        list(served)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["c.txt", "-p", "normalize"], "the results of normalize are text"),
        (["c.txt", "--format", "pickle"], "a pickle holds the records"),
        (["-", "-p", "dedup"], "<stdin> must be copied"),
        (["c.txt", "--shuffle"], "--shuffle needs it"),
    ],
)
def test_what_needs_text_is_refused(options, reason, monkeypatch):
    monkeypatch.setattr(reading, "RECENT_BLOCKS", 2)
    write_lines("c.txt", LINES)
    assert reason in prep("stream", *options, *SPANS, status=2).stderr
    assert not any(map(has_text, Path().glob("*_preprocessed.*")))


def test_another_side_file_with_text_is_pointed_out():
    write("c.txt", "pay 5\n")
    run("c.txt", "--format", "pickle")
    said = prep("run", "c.txt", "--cache-dir", "cache", *SPANS).stderr
    assert "c.txt_preprocessed.pickle still has the text" in said


@pytest.mark.parametrize("command", ["stats", "show"])
@pytest.mark.parametrize("filters", [[], ["-p", "dedup"]])
def test_looking_needs_no_side_file(command, filters):
    write("c.txt", "pay 5\n")
    assert "NUMBER" in prep(command, "c.txt", "--no-cache", "-p", "rules", *filters).stdout
    assert os.listdir() == ["c.txt"]
    assert texts("c.txt") == ["pay <NUMBER_1>"]
