import os
import random
import shutil
from pathlib import Path

import pytest
from harness import TICKETS, prep, records, run, sentences, take_calls, texts, write, write_lines

PLUGIN = ("-p", "t.py:Tickets")


@pytest.fixture(autouse=True)
def lines(folder, small_blocks):
    write("t.py", TICKETS)
    write_lines("c.txt", sentences(600))
    return sentences(600)


NEW = sentences(40, seed=1)
EDITS = {
    "edit the first": lambda old: NEW[:1] + old[1:],
    "edit one": lambda old: old[:300] + NEW[:1] + old[301:],
    "insert many": lambda old: old[:300] + NEW + old[300:],
    "delete many": lambda old: old[:105] + old[495:],
    "keep a few": lambda old: old[333:340],
    "keep a fifth": lambda old: old[::5],
    "append": lambda old: old + NEW[:3],
    "edit all over": lambda old: [f"{line}!" if i % 7 == 0 else line for i, line in enumerate(old)],
    "swap halves": lambda old: old[300:] + old[:300],
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_plugin_is_called_for_the_new_lines_only(lines, format, edit):
    prep("run", "c.txt", *PLUGIN, "--format", format)
    assert sorted(take_calls()) == sorted(lines)
    edited = EDITS[edit](lines)
    write_lines("c.txt", edited)
    new = sorted(set(edited) - set(lines))
    assert run("c.txt", *PLUGIN)["processed"] == len(new)
    assert sorted(take_calls()) == new
    assert records("--cached") == records("c.txt", *PLUGIN, "--no-cache")


@pytest.mark.parametrize(
    "change",
    [
        ["-p", "rules"],
        ["--placeholder", "none"],
        ["--format", "pickle"],
        ["-j", "1"],
        ["--errors", "replace"],
    ],
)
def test_other_changes_call_no_extractor(change):
    prep("run", "c.txt", *PLUGIN, "-j", "2")
    take_calls()
    served = records("c.txt", *PLUGIN, *change)
    assert take_calls() == []
    assert served == records("c.txt", *PLUGIN, *change, "--no-cache")


def test_going_back_calls_only_for_lines_that_are_new_since(lines, format):
    prep("run", "c.txt", *PLUGIN, "--format", format)
    take_calls()
    write_lines("c.txt", EDITS["edit one"](lines))
    prep("run", "c.txt", "-p", "rules")
    prep("run", "c.txt", "-p", "rules labels=URL")
    served = records("c.txt", *PLUGIN)
    assert take_calls() == NEW[:1]
    assert served == records("c.txt", *PLUGIN, "--no-cache")


def test_the_costliest_extractor_is_carried_until_force():
    costly = ("-p", "t.py:Tickets pause=0.002")
    prep("run", "c.txt", *costly)
    write("cheap.py", TICKETS.replace("for match in", "return []\n        for match in"))
    for project in "ABCD":
        prep("run", "c.txt", "-p", f"cheap.py:Tickets project={project} log={os.devnull}")
    assert run("c.txt", *costly)["processed"] == 0
    prep("run", "c.txt", "--force", "-p", "rules")
    assert run("c.txt", *costly)["processed"] == 600


def test_undoing_an_edit_to_a_plugin_calls_nothing():
    before = texts("c.txt", *PLUGIN)
    write("t.py", TICKETS.replace('"TICKET"', '"ISSUE"'))
    assert texts("c.txt", *PLUGIN) != before
    take_calls()
    write("t.py", TICKETS)
    assert (texts("c.txt", *PLUGIN), take_calls()) == (before, [])


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_a_touched_moved_or_copied_folder_is_fresh(folder, format, transfer):
    write("data", "")
    write("t.py", TICKETS + "open(os.path.join(os.path.dirname(__file__), 'data')).close()\n")
    prep("run", "c.txt", *PLUGIN, "--format", format)
    os.chdir(transfer(folder, folder.with_name("elsewhere")))
    for name in "c.txt", "t.py", "data":
        Path(name).touch()
    assert run("c.txt", *PLUGIN)["rebuilt"] is False
    assert len(texts("--cached")) == 600


@pytest.mark.parametrize("seed", range(4))
def test_any_history_gives_the_records_of_a_cold_run(lines, seed):
    rng = random.Random(seed)
    for step in range(12):
        for _ in range(rng.randrange(4)):
            start = rng.randrange(len(lines) + 1)
            spot = slice(start, start + rng.choice([0, 1, 1, 60]))
            lines[spot] = rng.choice(
                [[], [""], sentences(rng.randrange(30), step), lines[spot][::-1], lines[:25]]
            )
        write_lines("c.txt", lines)
        specs = ["rules", "rules labels=EMAIL", "rules labels=NUMBER,DATE", "t.py:Tickets"]
        options = [word for spec in rng.sample(specs, rng.randint(1, 2)) for word in ("-p", spec)]
        options += ["--placeholder", rng.choice(["<{label}_{n}>"] * 3 + ["none", "«{label}»"])]
        options += ["--format", rng.choice(["msgpack", "pickle"]), "-j", rng.choice("123")]
        prep(rng.choice(["run", "stream"]), "c.txt", *options)
        assert records("c.txt", "--cached", *options) == records("c.txt", "--no-cache", *options)


def test_twenty_edits_leave_one_side_file_of_the_same_size(lines, format):
    side_file = run("c.txt", "--format", format)["side_file"]
    size = os.path.getsize(side_file)
    for number in range(20):
        lines[number * 29] = NEW[number]
        write_lines("c.txt", lines)
        assert run("c.txt")["processed"] == 1
    assert os.path.getsize(side_file) == pytest.approx(size, rel=0.1)
    assert sorted(os.listdir()) == ["c.txt", side_file, "t.py"]
