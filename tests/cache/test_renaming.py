"""prep closes a side_file file before it replaces it, as Windows requires."""

import os

import psutil
import pytest
from harness import flip, prep, run, sentences, write_lines

from prep_cli import Corpus

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")


@pytest.fixture
def side_file():
    write_lines("c.txt", sentences(300))
    return os.path.realpath(run("c.txt")["side_file"])


@pytest.fixture
def was_open(side_file, monkeypatch):
    """For each time that the side_file file is replaced."""
    seen, replace = [], os.replace

    def checked_replace(source, target):
        if target == side_file:
            seen.append(side_file in {file.path for file in psutil.Process().open_files()})
        replace(source, target)

    monkeypatch.setattr(os, "replace", checked_replace)
    return seen


def damage(side_file):
    flip(side_file, os.path.getsize(side_file) // 2)


def edit(_):
    write_lines("c.txt", sentences(301))


@pytest.mark.parametrize("change", [damage, edit])
@pytest.mark.parametrize("command", ["run", "stream", "stream --shuffle"])
def test_a_command_that_rebuilds(side_file, was_open, command, change):
    change(side_file)
    prep(*command.split(), "c.txt")
    assert was_open == [False]


@pytest.mark.parametrize("command", ["run", "stream", "stream --shuffle"])
def test_force(was_open, command):
    prep(*command.split(), "c.txt", "--force")
    assert was_open == [False]


@pytest.mark.parametrize("change", [damage, edit])
@pytest.mark.parametrize("use", [Corpus.run, list, lambda corpus: corpus[:]])
def test_a_corpus_that_has_been_indexed(side_file, was_open, use, change):
    corpus = Corpus("c.txt")
    assert corpus[0].line == 1
    change(side_file)
    use(corpus)
    assert was_open == [False]
