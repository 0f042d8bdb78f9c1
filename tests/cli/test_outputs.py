"""The files that prep writes: their names, their permissions, and what they must not replace."""

import bz2
import gzip
import lzma
import os
import stat
from pathlib import Path

import pytest
import zstandard
from harness import prep, spawn, texts, write

from prep_cli.training.loop import Checkpoint, Progress

pytestmark = pytest.mark.usefixtures("folder")

WRITERS = [
    ["run", "c.txt", "-o"],
    ["run", "c.txt", "--depfile"],
    ["run", "c.txt", "--side-file"],
    ["stream", "c.txt", "-o"],
    ["restore", "c.txt", "-o"],
    ["restore", "c.txt", "--report"],
    ["show", "c.txt", "--html"],
    ["eval", "gold", "--mistakes"],
    ["train", "gold", "-o"],
]


@pytest.fixture(autouse=True)
def corpus(folder):
    write("c.txt", "mail k@example.org\n")
    write("gold", "Ana B-PER\nleft O\n")
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("command", ["run", "stream"])
@pytest.mark.parametrize(
    ("name", "module"),
    [("x.gz", gzip), ("x.GZ", gzip), ("x.bz2", bz2), ("x.txt.xz", lzma), ("x.zst", zstandard)],
)
def test_an_output_is_compressed_as_its_suffix_says(command, name, module):
    prep(command, "c.txt", "-o", name)
    with module.open(name) as file:
        assert file.read() == b"mail <EMAIL_1>\n"
    assert texts(name) == ["mail <EMAIL_1>"]


def test_a_compression_that_prep_lacks_is_refused():
    assert ".zst" in prep("run", "c.txt", "-o", "x.zip", status=2).stderr
    assert sorted(os.listdir()) == ["c.txt", "gold"]


@pytest.mark.parametrize("command", WRITERS)
def test_a_folders_name_makes_no_file(command):
    assert "new/: is a folder" in prep(*command, "new/", status=2).stderr
    assert not os.path.exists("new")


@pytest.mark.parametrize("command", [*WRITERS, ["export", "c.txt", "-o"]])
def test_a_second_output_is_refused(command):
    message = prep(*command, "a.npy", command[-1], "b.npy", status=2).stderr
    assert "given twice, as a.npy and as b.npy" in message


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("config", [["prep.toml"], ["mine", "--config", "mine"]])
def test_the_configuration_in_use_is_not_overwritten(command, config):
    write(config[0], "jobs = 1\n")
    assert "the configuration in use" in prep(*command, *config, status=2).stderr
    assert Path(config[0]).read_text() == "jobs = 1\n"


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        ["run", "open.txt", "c.txt", "--to", "jsonl", "-o"],
        ["stream", "open.txt", "c.txt", "--aligned", "--to", "jsonl", "-o"],
        ["stream", "c.txt", "--placeholder", "none", "-o"],
        ["run", "c.txt", "-p", "normalize", "-o"],
        ["restore", "c.txt", "open.txt", "-o"],
        ["show", "c.txt", "--html"],
        ["export", "open.txt", "c.txt", "--with-originals", "-o"],
    ],
)
def test_originals_are_as_private_as_the_most_private_source(command, exists):
    write("open.txt", "<EMAIL_1>\n")
    os.chmod("c.txt", 0o600)
    prep("run", "c.txt")
    name = "out.parquet" if command[0] == "export" else "out"
    if exists:
        write(name, "")
    prep(*command, name)
    assert mode(name) == 0o600


def test_so_are_those_of_a_recorded_pipeline_a_lost_source_or_stdin_and_a_vocabulary():
    os.chmod("c.txt", 0o600)
    prep("fit", "c.txt", "-p", "vocab state=words")
    with open("c.txt") as stdin, spawn("stream", "-", "--to", "jsonl", "-o", "piped", stdin=stdin):
        pass
    prep("run", "c.txt", "--placeholder", "none")
    prep("stream", "c.txt", "-o", "recorded")
    os.unlink("c.txt")
    prep("stream", "c.txt", "--cached", "--to", "jsonl", "-o", "lost")
    assert list(map(mode, ["words", "piped", "recorded", "lost"])) == [0o600] * 4


def test_masked_text_is_for_sharing():
    os.chmod("c.txt", 0o600)
    prep("run", "c.txt", "-o", "masked")
    prep("export", "c.txt", "--masked-only", "-o", "masked.parquet")
    assert (mode("masked"), mode("masked.parquet")) == (0o644, 0o644)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("ending", ["journal", "lock"])
def test_a_working_file_is_not_written_through_a_link(ending, link):
    write("precious", "keep me")
    link("precious", f".c.txt_preprocessed.{ending}")
    prep("run", "c.txt")
    assert Path("precious").read_text() == "keep me"
    assert texts("--cached") == ["mail <EMAIL_1>"]


@pytest.mark.parametrize("ending", ["journal", "lock"])
def test_a_broken_link_does_not_make_its_target(ending):
    os.symlink("target", f".c.txt_preprocessed.{ending}")
    prep("run", "c.txt")
    assert not os.path.exists("target")


def test_a_side_file_is_written_through_a_link_only_if_it_is_named():
    write("empty", "")
    os.symlink("empty", "c.txt_preprocessed.msgpack")
    for force in [], ["--force"]:
        assert "is a symbolic link" in prep("run", "c.txt", *force, status=1).stderr
    assert texts("c.txt") == ["mail <EMAIL_1>"]
    assert Path("empty").read_text() == ""
    prep("run", "c.txt", "--side-file", "c.txt_preprocessed.msgpack")
    assert texts("c.txt", "--cached", "--side-file", "empty") == ["mail <EMAIL_1>"]


def test_a_checkpoint_is_not_written_through_a_link():
    write("precious", "keep me")
    checkpoint = Checkpoint("model.npz", {})
    os.symlink("precious", checkpoint.path)
    checkpoint.save(Progress(step=3), {})
    assert Path("precious").read_text() == "keep me"
    assert checkpoint.load()[0].step == 3
