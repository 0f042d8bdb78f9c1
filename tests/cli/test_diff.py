"""`prep diff`."""

import json
import os

import click
import pytest
from harness import TICKETS, prep, run, take_calls, texts, write, write_lines

from prep_cli.cli.terminal import side_by_side

LINES = ["OPS-1 costs $5", "same old line", "short", "same old line", "a\x1b[2J OPS-2"]
NEW = "-p", "t.py:Tickets", "-p", "length min=2"


@pytest.fixture(autouse=True)
def recorded(folder):
    write_lines("c.txt", LINES)
    write("t.py", TICKETS)
    prep("run", "c.txt", "-p", "rules labels=MONEY", "-p", "dedup")


def test_gains_and_losses():
    assert json.loads(prep("diff", "c.txt", *NEW, "--json").stdout) == {
        "source": "c.txt",
        "lines": 5,
        "changed": 4,
        "labels": {"MONEY": {"gained": 0, "lost": 1}, "TICKET": {"gained": 2, "lost": 0}},
        "filters": {"dedup": {"gained": 1, "lost": 0}, "length": {"gained": 0, "lost": 1}},
    }
    assert prep("diff", "c.txt", *NEW).stdout.splitlines()[:6] == [
        "1\tOPS-1 costs <MONEY_1>\t<TICKET_1> costs $5",
        "3\tshort\t(dropped by length)",
        "4\t(dropped by dedup)\tsame old line",
        "5\ta\\u001b[2J OPS-2\ta\\u001b[2J <TICKET_1>",
        "",
        "4 of 5 records would change",
    ]


def test_the_recorded_pipeline_stays_and_the_work_is_kept():
    before = texts("c.txt", "--cached")
    prep("diff", "c.txt", *NEW)
    assert (texts("c.txt", "--cached"), take_calls()) == (before, LINES)
    assert (run("c.txt", *NEW)["processed"], take_calls()) == (0, [])
    assert not [name for name in os.listdir() if name.startswith(".")]
    assert prep("diff", "c.txt", *NEW).stdout == "0 of 5 records would change\n"


def test_clean_removes_the_trial():
    prep("diff", "c.txt", "-p", "rules")
    prep("clean", "c.txt")
    assert sorted(os.listdir()) == ["c.txt", "t.py"]


def test_an_edited_term_list():
    spec = "gazetteer file=terms.txt label=T"
    write("terms.txt", "short\n")
    prep("run", "c.txt", "-p", spec)
    write("terms.txt", "short\nold\n")
    report = json.loads(prep("diff", "c.txt", "-p", spec, "--json").stdout)
    assert (report["changed"], report["labels"]) == (2, {"T": {"gained": 2, "lost": 0}})


def test_shards_and_sides():
    write_lines("d.txt", LINES)
    for how in [], ["--aligned"]:
        prep("run", "c.txt", "d.txt", *how, "-p", "length")
        output = prep("diff", "c.txt", "d.txt", *how, "-p", "dedup", "--json").stdout
        changed = [json.loads(line)["changed"] for line in output.splitlines()]
        assert changed == ([1, 1] if how else [1, 5])


def test_it_needs_a_run_of_the_same_source():
    write_lines("c.txt", ["other"])
    assert "has changed since it was last run" in prep("diff", "c.txt", status=3).stderr
    write("t.csv", "a\nb\n")
    assert "no recorded pipeline" in prep("diff", "t.csv", status=3).stderr
    prep("run", "t.csv", "--field", "a")
    assert "was run with --field a" in prep("diff", "t.csv", status=2).stderr


def test_columns_wrap_and_colour_what_differs():
    rows = list(side_by_side("北京 is far away", "<LOC_1> is far away", 12))
    assert list(map(click.unstyle, rows)) == [
        "北京 is far  | <LOC_1> is f",
        "away         | ar away",
    ]
    assert rows[0].startswith(click.style("北京", fg="red"))
    assert click.style("<LOC_1>", fg="green") in rows[0]
