import json
import os
import subprocess
import unicodedata
from html.parser import HTMLParser
from pathlib import Path

import pytest
import xxhash
from harness import PREP, prep, write, write_lines

from prep_cli.output import statistics

pytestmark = pytest.mark.usefixtures("folder")

LINES = ["Pay $5 or $6", "", "7 and 7 and 8 for $5"]
HOSTILE = "\x1b]0;title\x07\x9b2J\r\t\u202e</td><script>alert(1)</script><img src=x>&amp;\"'"


def test_show_labels_entities_and_chooses_lines():
    write_lines("c.txt", LINES)
    assert prep("show", "c.txt", "--lines", "-2").stdout == "1  Pay [$5 MONEY] or [$6 MONEY]\n2  \n"
    numbers = "3  [7 NUMBER] and [7 NUMBER] and [8 NUMBER] for $5\n"
    assert prep("show", "c.txt", "--label", "NUMBER").stdout == numbers
    assert prep("show", "c.txt", "--lines", "1,3-", "--limit", "1").stdout.count("\n") == 1
    assert "Did you mean 'MONEY'?" in prep("show", "c.txt", "--label", "money").stderr
    for wrong in "0", "3-2", "x", "":
        prep("show", "c.txt", "--lines", wrong, status=2)


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_is_for_a_terminal_that_wants_it(no_color, coloured):
    pty = pytest.importorskip("pty")
    write_lines("c.txt", LINES)
    screen, terminal = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color}
    subprocess.run([*PREP, "show", "c.txt"], stdout=terminal, env=environment, check=True)
    assert (b"\x1b[" in os.read(screen, 4096)) == coloured


def test_stats():
    write_lines("c.txt", LINES)
    report = json.loads(prep("stats", "c.txt", "--json", "--top", "1").stdout)
    assert report == report | {
        "kept": 3,
        "dropped": {},
        "source": "c.txt",
        "lines": 3,
        "lines_with_entities": 2,
        "entities": 6,
        "labels": {
            "MONEY": {"count": 3, "distinct": 2, "commonest": [["$5", 2]]},
            "NUMBER": {"count": 3, "distinct": 2, "commonest": [["7", 2]]},
        },
        "lengths": {
            "characters": {"min": 0, "median": 12, "mean": 10.67, "p95": 20, "max": 20},
            "words": {"min": 0, "median": 4, "mean": 3.67, "p95": 7, "max": 7},
        },
        "placeholders": ["<MONEY_1>", "<MONEY_2>", "<NUMBER_1>", "<NUMBER_2>"],
    }
    assert "$5 (2), $6 (1)" in prep("stats").stdout


def test_the_placeholders_of_all_sources_come_once_and_in_order():
    write("a", " or ".join(map(str, range(11))))
    write("b", "$5 or 6")
    expected = ["<MONEY_1>", *(f"<NUMBER_{n}>" for n in range(1, 12))]
    assert prep("stats", "a", "b", "--placeholders").stdout.split("\n") == [*expected, ""]


def test_too_many_values_are_not_passed_off_as_counted(monkeypatch):
    monkeypatch.setattr(statistics, "MAX_VALUES", 4)
    write_lines("c.txt", [*"777", *map(str, range(10, 30))])
    numbers = json.loads(prep("stats", "c.txt", "--json").stdout)["labels"]["NUMBER"]
    assert (numbers["count"], numbers["distinct"], numbers["commonest"][0]) == (23, None, ["7", 3])


def test_an_empty_corpus():
    write("c.txt", "")
    assert "0 lines" in prep("stats", "c.txt").stdout
    assert "Lines: 0" in prep("show", "c.txt", "--html", "-").stdout


@pytest.mark.parametrize("command", [["show"], ["stats"], ["stats", "--json"]])
def test_no_control_character_reaches_the_terminal(command):
    write_lines("c.txt", [f"{HOSTILE} X{HOSTILE}"])
    output = prep(*command, "c.txt", "-p", "regex label=A pattern=X.*").stdout_bytes.decode()
    assert "title" in output
    assert {c for c in output if unicodedata.category(c) in ("Cc", "Cf")} == {"\n"}


def test_corpus_text_stays_text_on_the_page():
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)

        def handle_data(self, data):
            text.append(data)

    tags, text = set(), []
    write_lines("<i>.txt", [f"{HOSTILE} X{HOSTILE}", "left out"])
    os.chmod("<i>.txt", 0o600)
    prep("show", "<i>.txt", "-p", "regex label=A pattern=X.*", "--html", "p.html", "--limit", "1")
    Page().feed(Path("p.html").read_text(encoding="utf-8"))
    assert tags.isdisjoint({"script", "img", "i", "link"})
    assert "".join(text).count("<script>alert(1)</script><img src=x>&amp;") == 3
    assert "Lines: 2." in "".join(text)
    assert "left out" not in "".join(text)
    assert os.stat("p.html").st_mode & 0o077 == 0


def test_the_report_for_an_auditor_has_digests_and_no_values(monkeypatch):
    def audit(*options):
        arguments = "c.txt", "--top", "0", "--json", "--placeholder", "{hash}", "-p", "rules"
        return prep("stats", *arguments, *options).stdout

    monkeypatch.setenv("PREP_KEY", "a key for the tests alone")
    write("c.txt", "ask ann@example.org\n")
    write("ours.txt", "help@example.org\n")
    text, report = audit(), json.loads(audit("--no-cache"))
    assert json.loads(text) == report
    assert "ann@" not in text
    assert (report["labels"]["EMAIL"]["count"], report["placeholders"]) == (1, [])
    assert report["source_digest"] == xxhash.xxh3_128_hexdigest(b"ask ann@example.org\n")
    digests = [report["pipeline_digest"]]
    for change in "ours.txt", "ours.txt", None:
        if change:
            write(change, f"{len(digests)}\n")
        else:
            monkeypatch.setenv("PREP_KEY", "another key, just as long")
        digests.append(json.loads(audit("-p", "allow file=ours.txt"))["pipeline_digest"])
    assert len(set(digests)) == 4
