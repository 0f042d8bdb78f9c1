"""Restoring a table that has been through a spreadsheet, a model or another format."""

import json
from pathlib import Path

import pytest
from harness import prep, write_lines

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def tickets(folder):
    write_lines("t.csv", ["id,Body,state", "1,a@example.org,open", "2,b@example.org,shut"])
    prep("run", "t.csv", "--field", "body")


def test_sorted_rows_are_noticed(tickets):
    write_lines("m.csv", ["id,Body,state", '"2",<EMAIL_1>,shut', "1,<EMAIL_1>,open"])
    assert (
        "m.csv: row 1 has the other fields of another row"
        in prep("restore", "t.csv", "m.csv").stderr
    )
    prep("restore", "t.csv", "m.csv", "--strict", "-o", "r.csv", status=1)
    assert not Path("r.csv").exists()


def test_an_edited_column_is_no_sorting(tickets):
    write_lines("m.csv", ["id,Body,state", "1,<EMAIL_1>,shut", "2,<EMAIL_1>,shut"])
    result = prep("restore", "t.csv", "m.csv", "--strict")
    assert result.stdout.split()[1:] == ["1,a@example.org,shut", "2,b@example.org,shut"]
    assert result.stderr == ""


def test_an_answer_in_a_new_column(tickets):
    write_lines("m.csv", ["id,Body,Reply", "1,<EMAIL_1>,Thanks", "2,<EMAIL_1>,Hi <EMAIL_1>"])
    result = prep("restore", "t.csv", "m.csv", "--into", "reply", "--strict")
    assert result.stdout.splitlines()[1:] == ["1,<EMAIL_1>,Thanks", "2,<EMAIL_1>,Hi b@example.org"]
    write_lines("m.csv", ["id,Body,Reply", "1,x,<EMAIL_2>", "2,x,"])
    error = prep("restore", "t.csv", "m.csv", "--into", "reply", "--strict", status=1).stderr
    assert "t.csv:1: <EMAIL_2> is unknown" in error


@pytest.mark.parametrize("name", ["m.jsonl", "m.parquet"])
def test_a_conversion_has_the_header_s_own_case(tickets, name):
    prep("stream", "t.csv", "-o", name)
    prep("restore", "t.csv", name, "-o", "r.csv")
    assert Path("r.csv").read_text() == Path("t.csv").read_text()


def test_an_apostrophe_stays_only_in_a_spreadsheet():
    write_lines("d.jsonl", ['{"text":"- item 5"}'])
    prep("stream", "d.jsonl", "--field", "text", "-o", "m.csv")
    assert prep("restore", "d.jsonl", "m.csv").stdout.splitlines() == ["text", "'- item 5"]
    prep("restore", "d.jsonl", "m.csv", "-o", "r.jsonl")
    assert json.loads(Path("r.jsonl").read_text()) == {"text": "- item 5"}


def test_a_later_side_on_its_own():
    write_lines("p.tsv", ["Pay 5 and 7\tZahl 7 und 9"])
    sides = "p.tsv", "--field", "1", "--field", "2", "--aligned"
    prep("stream", *sides, "--to", "text", "--output-dir", "o")
    assert prep("restore", "p.tsv", "o/p.2.txt", "--field", "2").stdout == "Zahl 7 und 9\n"
    restored = prep("restore", "p.tsv", "--field", "2", stdin=prep("stream", *sides).stdout)
    assert restored.stdout == "Pay <NUMBER_1> and <NUMBER_2>\tZahl 7 und 9\n"
