"""`dedup`: exact, near, and against a test set."""

import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
from harness import prep, records, run, texts, write, write_lines

from prep_cli import filtering

pytestmark = pytest.mark.usefixtures("folder")


def summaries(*arguments):
    return list(map(json.loads, prep("run", "--json", *arguments).stdout.splitlines()))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("small_blocks")
def test_exact_keeps_the_first_of_each(seed, monkeypatch):
    monkeypatch.setattr(filtering, "_CHUNK", 64)
    rng = random.Random(seed)
    shards = [[" a" * rng.randrange(200) for _ in range(size)] for size in (150, 0, 90)]
    for number, shard in enumerate(shards):
        write_lines(f"{number}.txt", shard)
    expected = list(dict.fromkeys(line for shard in shards for line in shard))
    assert texts("0.txt", "1.txt", "2.txt", "-p", "dedup") == expected


def test_hashes_with_the_same_start_are_told_apart():
    signatures = np.zeros((5, 16), np.uint8)
    signatures[:, -1] = 1, 2, 3, 2, 3
    copies = filtering.Copies.empty(5)
    found = filtering.find_duplicates(signatures, np.ones(5, bool), 1, copies)
    assert (np.concatenate(list(found)).tolist(), copies.earlier[3:].tolist()) == ([3, 4], [1, 2])


def test_on_masked_text():
    write_lines("c.txt", ["order 1", "order 2", "Order 3"])
    pipeline = "c.txt", "-p", "dedup on=masked", "-p"
    assert texts(*pipeline, "rules") == ["order <NUMBER_1>", "Order <NUMBER_1>"]
    assert texts(*pipeline, "rules", "-p", "normalize lower=true") == ["order <NUMBER_1>"]
    assert len(texts(*pipeline, "rules labels=URL")) == 3


def test_a_shard_costs_only_itself_and_outputs_follow():
    write("d/b.txt", "x\ny\n")
    write("d/c.txt", "z\n")
    pipeline = "d", "-p", "dedup", "--output-dir", "o"
    prep("run", *pipeline)
    untouched = os.stat("o/c.txt").st_ino
    write("d/a.txt", "y\n")
    assert [(s["processed"], s["kept"]) for s in summaries(*pipeline)] == [(1, 1), (0, 1), (0, 1)]
    assert (Path("o/b.txt").read_text(), os.stat("o/c.txt").st_ino) == ("x\n", untouched)
    write("d/a.txt", "")
    assert sum(summary["processed"] for summary in summaries(*pipeline)) == 0
    assert Path("o/b.txt").read_text() == "x\ny\n"


def test_no_output_is_written_while_a_shard_fails():
    write("d/b.txt", "x\n")
    Path("d/a.txt").write_bytes(b"x\n\xff\n")
    result = prep("run", "d", "-p", "dedup", "--output-dir", "o", "--json", status=1)
    assert json.loads(result.stdout.splitlines()[1])["kept"] is None
    assert not Path("o").exists()


def test_sources_with_other_settings_are_refused():
    for name, spec in ("a.txt", "dedup"), ("b.txt", "dedup near=0.8"):
        write(name, "x\n")
        prep("run", name, "-p", spec)
    assert "not made with the same dedup" in prep("stream", "a.txt", "b.txt", status=2).stderr


def jaccard(one, other):
    a, b = ({tuple(words[n : n + 5]) for n in range(len(words) - 4)} for words in (one, other))
    return len(a & b) / len(a | b)


def test_near_finds_planted_copies_and_no_distant_pair():
    rng, lines, similarities = random.Random(0), [], {}
    for edits in [2, 17] * 150:
        words = [f"w{rng.randrange(5000)}" for _ in range(200)]
        copy = [f"new{n}" if n % (200 // edits) == 7 else word for n, word in enumerate(words)]
        lines += " ".join(words), " ".join(copy)
        similarities[len(lines)] = jaccard(words, copy)
    close = {line for line, similarity in similarities.items() if 0.89 < similarity < 0.91}
    assert len(close) == sum(0.35 < similarity < 0.5 for similarity in similarities.values()) == 150
    write_lines("c.txt", lines)
    dropped = set(range(1, 601)) - {r["line"] for r in records("c.txt", "-p", "dedup near=0.8")}
    assert dropped <= close
    assert len(dropped) >= 0.98 * len(close)
    stricter = run("c.txt", "-p", "dedup near=0.99")
    assert (stricter["processed"], stricter["kept"]) == (0, 600)
    assert run("c.txt", "-p", "dedup")["processed"] == 600


def test_near_tells_short_texts_apart():
    distinct = ["", "!!!", "?", "yes", "no", "yes no", "no yes", "I 😀", "I 😢", "好", "का", "कि"]
    distinct += [f"item {number}" for number in range(20_000)]
    write_lines("c.txt", [*distinct, "Yes, NO!", "?"])
    assert texts("c.txt", "-p", "dedup near=0.5") == distinct


def test_near_tells_symbols_apart():
    distinct = [
        "C++",
        "C#",
        "C",
        "x > 1",
        "x < 1",
        "x = 1",
        "x != 1",
        "x ＞ 1",
        "-5",
        "5",
        ".5",
        "$5",
    ]
    distinct += [
        "5%",
        "2*3",
        "2/3",
        "2.3",
        "2-3",
        "A-",
        "A",
        "!a",
        "good :)",
        "good :(",
        "温度-5",
        "温度5",
    ]
    distinct += ["I like to write code in C++.", "I like to write code in C#.", "Hello, world!"]
    copies = ["hello world", "“Hello” - (world)...", "hello-world", "c++!", "(-5)", "5."]
    write_lines("c.txt", distinct + copies)
    assert texts("c.txt", "-p", "dedup near=0.8") == distinct


def test_against_ignores_symbols():
    write("test.txt", "What is 2+3 in C++?\n")
    write_lines("c.txt", ["**What is 2 + 3 in C**", "other"])
    assert texts("c.txt", "-p", "dedup against=test.txt") == ["other"]


@pytest.mark.parametrize("spec", ["dedup", "dedup near=0.5", "dedup on=masked"])
@pytest.mark.parametrize(
    "fields", ["--field a", "--field a --field b", "--field a --field b --aligned"]
)
@pytest.mark.parametrize("name", ["t.jsonl", "t.csv", "t.parquet"])
def test_rows_without_text_are_no_copies(name, fields, spec):
    rows = [{"a": None, "b": None}, {"n": 1}, {"a": ""}, {}, {"a": "x"}, {"a": "x"}]
    rows += [{"a": f"w{word}"} for word in "abcdefgh"]
    write_lines("rows.jsonl", map(json.dumps, rows))
    prep("stream", "rows.jsonl", "--field", "a", "-o", name)
    summary = run(name, *fields.split(), "-p", spec)
    assert (summary["kept"], summary["dropped"]) == (len(rows) - 1, {"dedup": 1})


def test_near_in_a_script_without_spaces():
    text = "".join(chr(0x4E00 + 7 * n) for n in range(300))
    write_lines("c.txt", [text, f"{text[:150]}，好{text[150:]}", text[::-1]])
    assert texts("c.txt", "-p", "dedup near=0.8") == [text, text[::-1]]


def test_against_a_test_set():
    question = "Which river runs through the old town of Varnholm in spring?"
    Path("test.txt").write_bytes(f"\ufeff{question}\r\n\r\nShort one\r\n".encode())
    kept = ["", "A short one is fine.", "Which river runs through the old town?", "x", "x"]
    write_lines("c.txt", [*kept, f"Quiz: {question.upper()} (a)", "short one."])
    assert texts("c.txt", "-p", "dedup against=test.txt") == kept
    assert len(texts("c.txt", "-p", "dedup against=test.txt ngram=7")) == 4
    write("test.txt", "x\n")
    assert run("c.txt", "-p", "dedup against=test.txt ngram=7")["dropped"] == {"dedup": 2}


@pytest.mark.parametrize(
    ("options", "message", "status"),
    [
        ("near=80", "Give 0.5 to 1", 2),
        ("near=0.8 against=c.txt", "give dedup twice", 2),
        ("ngram=3", "with near= or against=", 2),
        ("against=gone.txt", "gone.txt: no such file", 1),
        ("against=test.jsonl", "against_field=", 2),
        ("against=utf-16.txt", "UTF-8", 1),
    ],
)
def test_bad_options(options, message, status):
    write("c.txt", "x\n")
    write("test.jsonl", '{"q": "x"}\n')
    Path("utf-16.txt").write_text("x\n", "utf-16-le")
    assert message in prep("run", "c.txt", "-p", f"dedup {options}", status=status).stderr


def test_restoring_one_of_the_shards_names_the_cause():
    write("d/a.txt", "x\n")
    write("d/b.txt", "x\ny\n")
    prep("run", "d", "-p", "dedup", "--output-dir", "o")
    assert "all the sources" in prep("restore", "d/b.txt", "o/b.txt", status=1).stderr
