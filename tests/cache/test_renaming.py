"""prep closes a side file before it replaces it, as Windows requires."""

import os

import psutil
import pytest
from harness import flip, prep, run, sentences, write_lines

from prep_cli import Corpus

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")


@pytest.fixture
def side():
    write_lines("c.txt", sentences(300))
    return os.path.realpath(run("c.txt")["side_file"])


@pytest.fixture
def was_open(side, monkeypatch):
    """For each time that the side file is replaced."""
    seen, replace = [], os.replace

    def watched(source, target):
        if target == side:
            seen.append(side in {file.path for file in psutil.Process().open_files()})
        replace(source, target)

    monkeypatch.setattr(os, "replace", watched)
    return seen


def damage(side):
    flip(side, os.path.getsize(side) // 2)


def edit(_):
    write_lines("c.txt", sentences(301))


@pytest.mark.parametrize("change", [damage, edit])
@pytest.mark.parametrize("command", ["run", "stream", "stream --shuffle"])
def test_a_command_that_rebuilds(side, was_open, command, change):
    change(side)
    prep(*command.split(), "c.txt")
    assert was_open == [False]


@pytest.mark.parametrize("command", ["run", "stream", "stream --shuffle"])
def test_force(was_open, command):
    prep(*command.split(), "c.txt", "--force")
    assert was_open == [False]


@pytest.mark.parametrize("change", [damage, edit])
@pytest.mark.parametrize("use", [Corpus.run, list, lambda corpus: corpus[:]])
def test_a_corpus_that_has_been_indexed(side, was_open, use, change):
    corpus = Corpus("c.txt")
    assert corpus[0].line == 1
    change(side)
    use(corpus)
    assert was_open == [False]
