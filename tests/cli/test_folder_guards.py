"""An output folder never mixes results, and a source folder stays fit for other tools."""

import os
import shutil
from pathlib import Path

import pytest
from harness import prep, run, texts, write

from prep_cli import Corpus, PrepError

pytestmark = pytest.mark.usefixtures("folder")

OUT = "--output-dir", "out"


@pytest.fixture
def renamed(folder):
    write("s/a.txt", "password: hunter2x9\n")
    prep("run", "s", *OUT)
    os.rename("s/a.txt", "s/b.txt")
    write("out/notes.txt", "mine\n")


@pytest.mark.usefixtures("renamed")
@pytest.mark.parametrize("command", [["run", "s"], ["stream", "s"], ["run", "s/b.txt"]])
def test_another_pipelines_output_fails_until_it_is_pruned(command):
    error = prep(*command, "-p", "pii", *OUT, status=1).stderr
    assert "out/a.txt: no source accounts for this output, and another pipeline" in error
    assert sorted(os.listdir("out")) == ["a.txt", "notes.txt"]
    prep(*command, "-p", "pii", *OUT, "--prune")
    assert sorted(os.listdir("out")) == ["b.txt", "notes.txt"]


@pytest.mark.usefixtures("renamed")
def test_python_has_the_same_guard():
    with pytest.raises(PrepError, match="--prune"):
        Corpus("s", ["pii"]).run(output_dir="out")
    warnings = Corpus("s", ["pii"]).run(output_dir="out", prune=True).warnings
    assert "out/notes.txt: not from these sources, and left as it is" in warnings
    assert not Path("out/a.txt").exists()


@pytest.mark.usefixtures("renamed")
def test_the_same_pipelines_output_stays_and_an_edited_one_is_never_deleted():
    prep("run", "s", *OUT)
    assert sorted(os.listdir("out")) == ["a.txt", "b.txt", "notes.txt"]
    write("out/a.txt", "edited by hand\n")
    prep("run", "s", "-p", "pii", *OUT, "--prune")
    assert Path("out/a.txt").read_text() == "edited by hand\n"


def test_dedup_must_have_seen_every_output():
    write("s/a.txt", "same\n")
    flags = "s", "-p", "dedup", *OUT
    prep("run", *flags)
    prep("run", *flags, "--to", "jsonl", "--prune")
    assert sorted(os.listdir("out")) == ["a.jsonl", "a.txt"]
    os.rename("s/a.txt", "s/b.txt")
    assert "dedup has not seen it" in prep("run", *flags, status=1).stderr


def test_what_a_listing_leaves_out_is_counted():
    for name in "a.txt", "README.md", ".notes", "_temporary/x.txt":
        write(f"s/{name}", "7\n")
    for _ in range(2):
        assert "prep: s: left out 3 files, such as README.md" in prep("run", "s").stderr


def test_side_files_are_hidden_and_old_ones_are_moved():
    write("s/a.jsonl", '{"t": "pay 7"}\n')
    assert run("s/a.jsonl", "--field", "t")["side_file"] == "s/a.jsonl_preprocessed.msgpack"
    masked = prep("stream", "s", "--cached").stdout
    assert not run("s")["rebuilt"]
    assert sorted(os.listdir("s")) == [".prep-side-files", "a.jsonl"]
    assert prep("restore", "s/a.jsonl", stdin=masked).stdout == '{"t": "pay 7"}\n'
    assert prep("stream", "--cached").stdout == masked
    prep("run", "s/a.jsonl", "--field", "t", "-p", "pii")
    assert sorted(os.listdir("s")) == [".prep-side-files", "a.jsonl"]
    prep("clean", "s")
    assert os.listdir("s") == ["a.jsonl"]


def test_datasets_loads_a_folder_that_prep_has_run_on(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    datasets = pytest.importorskip("datasets")
    write("s/a.jsonl", '{"t": "pay 7"}\n')
    prep("run", "s", "--field", "t")
    loaded = datasets.load_dataset("json", data_dir="s", cache_dir=str(tmp_path / "datasets"))
    assert loaded["train"].to_list() == [{"t": "pay 7"}]


@pytest.fixture
def lines(folder):
    write("c.txt", "".join(f"line {'x' * n}\n" for n in range(200)))
    prep("run", "c.txt", "-p", "rules", "-p", "normalize")


@pytest.mark.usefixtures("lines")
@pytest.mark.parametrize(
    "flags",
    [
        ["test", "--test-fraction", 0.2],
        ["valid", "--valid-fraction", 0.2],
        ["test", "--test-fraction", 0.2, "--split-by", "position"],
    ],
)
def test_train_leaves_out_what_was_held_out_for_any_user(flags):
    held_out = set(texts("c.txt", "--split", *flags))
    shutil.rmtree(os.environ["XDG_CACHE_HOME"])
    train = texts("c.txt", "--split", "train")
    assert held_out
    assert len(train) > 100
    assert held_out.isdisjoint(train)
    assert [record.text for record in Corpus("c.txt").stream(split="train")] == train
    assert set(texts("c.txt", "--split", flags[0])) == held_out
    assert (
        prep("restore", "c.txt", "--split", "train", stdin="\n".join(train)).stdout.splitlines()
        == train
    )


@pytest.mark.usefixtures("lines")
def test_a_test_set_is_refused_while_train_has_its_lines():
    texts("c.txt", "--split", "train")
    test = "stream", "c.txt", "--split", "test", "--test-fraction", 0.2
    assert "Read --split train --test-fraction 0.2 first" in prep(*test, status=2).stderr
    texts("c.txt", "--split", "train", "--test-fraction", 0.2)
    assert prep(*test, "-q").stderr == ""
    result = prep("stream", "c.txt", "-q", "--split", "train", "--test-fraction", 0)
    assert "has lines of --split test" in result.stderr


def test_a_pipe_has_no_memory_so_train_needs_the_fraction():
    assert "or 0" in prep("stream", "-", "--split", "train", stdin="a\n", status=2).stderr
    assert (
        prep("stream", "-", "--split", "train", "--test-fraction", 0, stdin="a\n").stdout == "a\n"
    )


@pytest.mark.parametrize("change", ["renamed", "valid", "unequal", "cache moved"])
def test_train_still_leaves_the_test_lines_out(change, folder, monkeypatch):
    for name in "ab":
        write(f"s/{name}.txt", "".join(f"{name} {'x' * n}\n" for n in range(200)))
    flags = ["--cache-dir", "cache"] if change == "cache moved" else []
    sources = "s/a.txt" if change == "unequal" else "s"
    test = texts(sources, "--split", "test", "--test-fraction", 0.2, *flags)
    if change == "renamed":
        for name in "ab":
            os.rename(f"s/{name}.txt", f"s/{name}2.txt")
    elif change == "valid":
        texts("s", "--split", "valid", "--valid-fraction", 0.05, "--test-fraction", 0)
    elif change == "unequal":
        texts("s/b.txt", "--split", "test", "--test-fraction", 0.05)
    else:
        monkeypatch.chdir(folder.rename(folder.parent / "moved"))
    assert set(test).isdisjoint(texts("s", "--split", "train", *flags))


def test_train_is_refused_if_other_fields_would_move_the_test_rows():
    write("t.csv", "a,b\nx,y\n")
    texts("t.csv", "--field", "a", "--split", "test", "--test-fraction", 0.2)
    train = "stream", "t.csv", "-p", "rules", "--field", "b", "--split", "train"
    assert "has lines of --split test" in prep(*train, status=2).stderr


def test_prune_spares_the_outputs_of_shards_that_were_not_named():
    for name in "ab":
        write(f"s/{name}.txt", "7\n")
    prep("run", "s", *OUT)
    prep("run", "s/a.txt", *OUT, "--prune")
    assert sorted(os.listdir("out")) == ["a.txt", "b.txt"]


def test_shards_of_which_only_some_are_de_identified_are_refused():
    for name, spec in ("a", "pii"), ("b", "length"):
        write(f"s/{name}.txt", "a@example.org\n")
        prep("run", f"s/{name}.txt", "-p", spec)
    for command in "run", "stream":
        assert "s/a.txt was run with -p pii" in prep(command, "s", *OUT, status=3).stderr


def test_the_old_output_of_a_shard_that_fails_is_pointed_out():
    for name in "ab":
        write(f"s/{name}.txt", "7\n")
    prep("run", "s", *OUT)
    Path("s/b.txt").write_bytes(b"\xff\n")
    assert "out/b.txt: it is from an earlier run" in prep("run", "s", "-q", *OUT, status=1).stderr
