"""`allow` leaves listed entities alone, and nothing else."""

from pathlib import Path

import pytest
from harness import TICKETS, prep, run, sentences, take_calls, texts, write, write_lines

from prep_cli import Pipeline

pytestmark = pytest.mark.usefixtures("folder")


def mask(text, *specs):
    return Pipeline(specs).mask(text).text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_listed_entity_stays_and_takes_no_number(encoding):
    Path("ours.txt").write_bytes(" Help@example.org\r\n\r\n+44 20 7946 0958\r\n".encode(encoding))
    text = "help@EXAMPLE.org, xhelp@example.org or +442079460958"
    assert mask(text, "allow file=ours.txt", "rules") == text.replace(
        "xhelp@example.org", "<EMAIL_1>"
    )


def test_a_pattern_must_match_the_whole_entity():
    text = "a@ours.org, b@ours.org.example.net"
    assert mask(text, "rules", r"allow pattern=.*@ours\.org") == "a@ours.org, <EMAIL_1>"


def test_it_uncovers_no_other_entity():
    write("ours.txt", "Varga\nVarga Bank\n")
    banks = "regex label=ORG pattern='Varga Bank'"
    people = "regex label=PER pattern='(Maria )?Varga'"
    masked = mask("Maria Varga Bank, Varga Bank", banks, people, "allow file=ours.txt")
    assert masked == "<PER_1> Bank, Varga Bank"


def test_an_allowed_url_uncovers_no_address_in_it():
    text = "https://ours.org/faq/2031 https://ours.org/?to=ann@example.org"
    masked = mask(text, "rules", r"allow pattern=https://ours\.org/.*")
    assert masked == "https://ours.org/faq/2031 <URL_1>"


def test_rows_with_many_lines():
    write("c.csv", 'body\n"é 5\r\nand 6, 5"\n')
    assert texts(
        "c.csv", "--field", "body", "-p", "rules", "-p", "allow pattern=5", "--to", "text"
    ) == [
        "é 5\r",
        "and <NUMBER_1>, 5",
    ]


@pytest.mark.usefixtures("small_blocks")
def test_editing_the_list_changes_the_records_and_calls_no_extractor():
    write("t.py", TICKETS)
    write_lines("c.txt", [*sentences(60), "OPS-1000 OPS-2000"])
    options = ["c.txt", "-p", "t.py:Tickets", "-p", "allow file=ours.txt"]
    write("ours.txt", "OPS-1000\n")
    assert texts(*options)[-1] == "OPS-1000 <TICKET_1>"
    take_calls()
    write("ours.txt", "OPS-2000\n")
    assert run(*options)["processed"] == 0
    assert texts("c.txt", "--cached")[-1] == "<TICKET_1> OPS-2000"
    write_lines("c.txt", [*sentences(60), "OPS-2000 OPS-3"])
    assert texts(*options)[-1] == "OPS-2000 <TICKET_1>"
    assert take_calls() == ["OPS-2000 OPS-3"]


@pytest.mark.parametrize(
    ("spec", "words", "status"),
    [
        ("allow", "needs file= or pattern=", 2),
        ("allow pattern=(", "allow: the pattern ( is not valid", 2),
        ("allow file=gone.txt", "allow: gone.txt: cannot read", 1),
    ],
)
def test_errors(spec, words, status):
    write("c.txt", "x\n")
    assert words in prep("run", "c.txt", "-p", "rules", "-p", spec, status=status).stderr
