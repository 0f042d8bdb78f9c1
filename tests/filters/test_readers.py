"""Everything that reads records sees the same kept ones."""

import json
import pickle
import shlex
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from harness import prep, records, run, sentences, texts, write, write_lines

from prep_cli import AlignedCorpus, Corpus

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")

FILTERS = {"length": ["length max=6"], "dedup": ["length max=6", "dedup"]}


def flags(specs):
    return [word for spec in specs for word in ("-p", spec)]


def json_lines(text):
    return list(map(json.loads, text.splitlines()))


@pytest.fixture(params=FILTERS)
def shards(request, folder):
    """The pipeline of two shards, and the source, line and text of the records that it keeps."""
    lines, seen, kept = sentences(150), set(), []
    for name, shard in ("d/a.txt", lines[:100] + lines[:9]), ("d/b.txt", lines[60:]):
        write(name, "".join(f"{line}\n" for line in shard))
        for number, line in enumerate(shard, 1):
            if len(line.split()) <= 6 and (request.param != "dedup" or line not in seen):
                kept.append((name, number, line))
            seen.add(line)
    specs = ["rules", *FILTERS[request.param], "vocab state=v.json"]
    assert json.loads(prep("fit", "d", *flags(specs), "--json").stdout)["lines"] == len(kept)
    return specs, kept


def test_commands_agree(shards):
    specs, kept = shards
    for how in [["--no-cache"], [], ["--cached"], ["--skip-empty"]]:
        found = records("d", *flags(specs), *how)
        assert [(r["source"], r["line"], r["original"]) for r in found] == kept
    masked = [record["text"] for record in found]
    assert texts("d") == masked
    assert sorted(texts("d", "--shuffle")) == sorted(masked)
    assert len(texts("d", "--to", "ids")) == len(prep("show", "d").stdout.splitlines()) == len(kept)
    assert json.loads(prep("stats", "d", "--total", "--json").stdout)["kept"] == len(kept)
    assert texts("d", "--limit", "3") == masked[:3]
    restored = prep("restore", "d", "--strict", stdin=prep("stream", "d").stdout)
    assert restored.stdout.splitlines() == [line for _, _, line in kept]

    summaries = json_lines(prep("run", "d", *flags(specs), "--output-dir", "o", "--json").stdout)
    assert sum(summary["kept"] for summary in summaries) == len(kept)
    assert (Path("o/a.txt").read_text() + Path("o/b.txt").read_text()).splitlines() == masked
    prep("export", "d", "-o", "x.parquet")
    prep("export", "d", "-o", "x.npz")
    assert pq.read_table("x.parquet")["text"].to_pylist() == masked
    assert np.load("x.npz")["lines"].tolist() == [line for _, line, _ in kept]
    prep("export", "d", "-o", "x.bin")
    ids = [number for record in found for number in (*record["ids"], 3)]
    assert np.fromfile("x.bin", "<u2").tolist() == ids


@pytest.mark.parametrize("in_memory", [False, True])
def test_python_agrees(shards, in_memory):
    specs, kept = shards
    corpus, originals = Corpus("d", specs, in_memory=in_memory), [line for _, _, line in kept]
    for _ in range(2):
        assert [record.original for record in corpus] == originals
        assert [corpus[n].original for n in range(len(corpus))] == originals
    assert corpus.run().kept == len(kept)
    assert list(corpus.restore(record.text for record in corpus)) == originals
    batches = corpus.batches(batch_size=7)
    for each in batches, pickle.loads(pickle.dumps(batches)):
        read = [pair for b in each for pair in zip(b.sources, b.lines, strict=True)]
        assert sorted(read) == [(int("b" in name), line) for name, line, _ in kept]
    Path("d/a.txt").unlink()
    assert corpus[0].original == next(iter(Corpus("d/b.txt", specs))).original


def test_the_vocabulary_has_no_dropped_word():
    write_lines("c.txt", ["kept here", "junk", "kept here"])
    prep("fit", "c.txt", *flags(["length min=2", "dedup", "vocab state=v.json"]))
    assert "kept" in (state := Path("v.json").read_text())
    assert "junk" not in state
    assert run("c.txt", *flags(["length min=1", "dedup"]))["processed"] == 0


def test_dropped_says_which_and_why():
    write_lines("a.txt", ["one two", "x", "one two"])
    write_lines("b.txt", ["x", "three four", "one two"])
    pipeline = "a.txt", "b.txt", "-p", "dedup", "-p", "length min=2"
    note = prep("run", *pipeline, "--dropped", "why.jsonl").stderr
    assert "b.txt: 3 lines, 0 entities; 1 kept, dropped 1 by dedup, 1 by length" in note
    short = {"filter": "length", "check": "words", "score": 1}
    copy = {"filter": "dedup", "check": "similarity", "score": 1}
    copy["duplicate_of"] = {"source": "a.txt", "line": 1}
    assert json_lines(Path("why.jsonl").read_text()) == [
        {"source": "a.txt", "line": 2} | short,
        {"source": "a.txt", "line": 3} | copy,
        {"source": "b.txt", "line": 1} | short,
        {"source": "b.txt", "line": 3} | copy,
    ]
    assert prep("show", "a.txt", "b.txt", "--dropped", "--lines", "3").stdout.splitlines() == [
        f"{name}:3  (dedup: similarity 1 to a.txt:1)  one two" for name in ("a.txt", "b.txt")
    ]
    assert "6 records: 2 kept, dropped 2 by dedup" in prep("stream", "a.txt", "b.txt").stderr
    assert "would destroy" in prep("run", *pipeline, "--dropped", "a.txt", status=2).stderr


def test_a_pipe_is_filtered():
    result = prep("stream", "-", "-p", "dedup", "--dropped", "why.jsonl", stdin="a\nb\na\n")
    assert (result.stdout, "2 kept, dropped 1 by dedup" in result.stderr) == ("a\nb\n", True)
    assert json.loads(Path("why.jsonl").read_text())["source"] == "-"
    prep("run", "-", "-p", "dedup", "-o", "o.txt", stdin="a\na\n")
    assert Path("o.txt").read_text() == "a\n"


def test_stats_give_the_spread_of_all_scores():
    write_lines("c.txt", ["7 " * n for n in range(1, 101)])
    stats = json.loads(prep("stats", "c.txt", "-p", "rules", "-p", "length max=3", "--json").stdout)
    assert [stats[key] for key in ("lines", "kept", "entities")] == [100, 3, 6]
    assert stats["scores"]["length"]["words"] == {
        "min": 1,
        "median": 50,
        "mean": 50.5,
        "max": 100,
        **{f"p{percent}": percent for percent in (1, 5, 25, 75, 95, 99)},
    }
    assert "length words" in prep("stats", "c.txt").stdout


class TestSides:
    SPECS = "rules", "length min=2", "dedup"
    PIPELINE = "c.en", "c.de", "--aligned", *flags(SPECS)

    @pytest.fixture(autouse=True)
    def sides(self, folder):
        self.english = ["a 1", "short", "c c", "a 1", "a 1", *sentences(60)]
        self.german = ["x 1", "y y", "kurz", "x 1", "anders 1", *(f"z {n}" for n in range(60))]
        self.kept = [1, *range(5, 66)]
        write_lines("c.en", self.english)
        write_lines("c.de", self.german)

    def test_they_stay_together(self):
        assert [record["line"] for record in records(*self.PIPELINE)] == self.kept
        for name, lines in ("c.en", self.english), ("c.de", self.german):
            assert [record["line"] for record in records(name)] == self.kept
            assert [record.line for record in Corpus(name)[:]] == self.kept
            restored = prep("restore", name, stdin=prep("stream", name).stdout).stdout
            assert restored.splitlines() == [lines[line - 1] for line in self.kept]
        corpus = AlignedCorpus(["c.en", "c.de"], self.SPECS)
        assert [de.line for _, de in corpus] == [en.line for en in corpus.sides[0]] == self.kept

    def test_fields_are_sides_too(self):
        write_lines("c.tsv", map("\t".join, zip(self.english, self.german, strict=True)))
        table = "c.tsv", *shlex.split("--field 1 --field 2 --aligned"), *flags(self.SPECS)
        assert [record["line"] for record in records(*table)] == self.kept
        assert len(texts(*table)) == len(self.kept)

    def test_the_failing_side_is_named(self):
        prep("run", *self.PIPELINE, "--dropped", "why.jsonl", "--output-dir", "o")
        why = json_lines(Path("why.jsonl").read_text())
        assert [(r["source"], r["line"]) for r in why] == [("c.en", 2), ("c.de", 3), ("c.en", 4)]
        assert [len(Path("o", n).read_text().splitlines()) for n in ("c.en", "c.de")] == [62, 62]

    def test_an_edit_of_one_side_changes_the_other_s_output(self):
        prep("run", *self.PIPELINE, "--output-dir", "o")
        write_lines("c.de", ["x", *self.german[1:]])
        assert "c.de_preprocessed.msgpack is stale" in prep("stream", "c.en", status=3).stderr
        write_lines("c.de", [*self.german[:-1], "z"])
        prep("run", *self.PIPELINE, "--output-dir", "o")
        assert len(Path("o/c.en").read_text().splitlines()) == 61

    def test_a_run_on_its_own_forgets_them(self):
        prep("run", *self.PIPELINE)
        assert run("c.en", *flags(self.SPECS))["dropped"] == {"length": 1, "dedup": 2}
        assert 3 in [record["line"] for record in records("c.en")]

    def test_fitting_sees_the_kept_pairs(self):
        fitted = prep("fit", *self.PIPELINE, "-p", "vocab state=v.json", "--json").stdout
        assert json.loads(fitted)["lines"] == 2 * len(self.kept)
