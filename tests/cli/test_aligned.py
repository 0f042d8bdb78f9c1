import json
import random
from pathlib import Path

import pytest
from harness import (
    TICKETS,
    prep,
    records,
    sentences,
    status_of,
    take_calls,
    texts,
    write,
    write_lines,
)

from prep_cli import AlignedCorpus, Corpus

pytestmark = pytest.mark.usefixtures("folder")

BOTH = "a.en", "b.de", "--aligned"


def pair(first, second):
    write_lines("a.en", first)
    write_lines("b.de", second)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("from 3 to 7", "auf 7 von 3", "auf <NUMBER_2> von <NUMBER_1>"),
        ("1,250.5 or 12", "12 oder 1.250,50", "<NUMBER_2> oder <NUMBER_1>"),
        ("12.5 or 125", "١٢٥ / 12,5", "<NUMBER_2> / <NUMBER_1>"),
        ("2 or 40,000", "40 000 ou 2", "<NUMBER_2> ou <NUMBER_1>"),
        ("-3 or 3", "3,0 ou -3,0", "<NUMBER_2> ou <NUMBER_1>"),
        ("on March 5", "am 6.3.2031", "am <DATE_1>"),
        ("May 5, 2031 to June 9", "9. Juni ab 5. Mai 2031", "<DATE_2> ab <DATE_1>"),
        ("2 p.m. to 5:30pm", "bis 17.30 Uhr ab 14:00 Uhr", "bis <TIME_2> ab <TIME_1>"),
        ("8 p.m. or 8 a.m.", "8 Uhr oder 20 Uhr", "<TIME_2> oder <TIME_1>"),
        ("12 am or 12 pm", "12h00 ou 0h00", "<TIME_2> ou <TIME_1>"),
        ("9 pm or 7 pm", "7 h du soir ou 9 h du soir", "<TIME_2> ou <TIME_1>"),
        ("$1.5 million", "150万美元", "<MONEY_1>"),
        ("$1.5 million", "15 Millionen $", "<MONEY_2>"),
        ("$5", "5 €", "<MONEY_2>"),
        ("$5 or €5", "5 € oder 5 $", "<MONEY_2> oder <MONEY_1>"),
        ("5 March 2031 to 5 June 2031", "5. Juni 2031 ab 5. März 2031", "<DATE_2> ab <DATE_1>"),
        ("15", "150", "<NUMBER_2>"),
        ("k@example.org", "m@example.org", "<EMAIL_2>"),
        ("1,000", "1.000 und 1000", "<NUMBER_2> und <NUMBER_3>"),
        ("3", "3 <NUMBER_1>", "<NUMBER_2> <NUMBER_1>"),
        ("<NUMBER_1> 3", "3 und 4", "<NUMBER_2> und <NUMBER_1>"),
    ],
)
def test_a_later_source_takes_the_firsts_numbers(first, second, expected):
    pair([first], [second])
    assert texts(*BOTH)[0].split("\t")[1] == expected
    assert prep("restore", "b.de", "--strict", stdin=f"{expected} !").stdout == f"{second} !\n"


def test_mismatches_are_counted_and_can_be_left_out():
    pair(["a\t1", "two", "3", "4 4", ""], ["b 1", "2", "drei", "4", ""])
    summaries = list(map(json.loads, prep("run", *BOTH, "--json").stdout.splitlines()))
    assert [summary["mismatched"] for summary in summaries] == [None, 3]
    assert "3 mismatched lines" in prep("run", *BOTH).stderr
    kept = prep("stream", *BOTH, "--skip-mismatched", "--cached")
    assert kept.stdout == "a <NUMBER_1>\tb <NUMBER_1>\n\t\n"
    assert "b.de: 3 mismatched lines" in kept.stderr
    prep("run", *BOTH, "--skip-mismatched", "-o", "out.tsv")
    assert Path("out.tsv").read_text() == kept.stdout
    first, second, *_ = records(*BOTH)
    assert (first["line"], first["mismatched"], second["mismatched"]) == (1, False, True)
    assert [(r["source"], r["text"]) for r in first["records"]] == [
        ("a.en", "a\t<NUMBER_1>"),
        ("b.de", "b <NUMBER_1>"),
    ]


@pytest.mark.parametrize("command", [["run"], ["stream"], ["stream", "--no-cache"]])
def test_unequal_counts_are_refused_before_any_work(command, folder):
    pair(["1", "2"], ["1", "2", "3"])
    result = prep(*command, *BOTH, status=1)
    assert "a.en has 2, and b.de has 3" in result.stderr
    assert (result.stdout, len(list(folder.iterdir()))) == ("", 2)


def test_the_first_source_is_a_dependency_of_masking_only(format):
    write("t.py", TICKETS)
    pair(["OPS-1 OPS-2"], ["OPS-2 OPS-1"])
    pipeline = "-p", "t.py:Tickets", "--format", format
    prep("run", *BOTH, *pipeline, "--depfile", "d")
    assert f"b.de_preprocessed.{format}: b.de a.en" in Path("d").read_text()
    assert texts("b.de") == ["<TICKET_2> <TICKET_1>"]
    take_calls()

    write_lines("a.en", ["OPS-2 and OPS-1"])
    assert status_of("b.de")["reasons"] == ["a.en, to which it is aligned, has changed"]
    assert "prep run a.en b.de --aligned -p" in prep("stream", "b.de", status=3).stderr
    assert prep("restore", "b.de", stdin="<TICKET_1>").stdout == "OPS-1\n"
    prep("run", *BOTH, *pipeline)
    assert take_calls() == ["OPS-2 and OPS-1"]
    assert texts("b.de") == ["<TICKET_1> <TICKET_2>"]
    assert "is no longer aligned to a.en" in prep("run", "b.de", *pipeline).stderr
    assert take_calls() == []


def test_a_change_of_the_firsts_pipeline_realigns():
    pair(["3 or 7"], ["7 oder 3"])
    for pipeline, expected in (
        ("rules", "<NUMBER_2>"),
        ("regex label=NUMBER pattern=7", "<NUMBER_1>"),
    ):
        ((_, second),) = AlignedCorpus([Corpus("a.en", [pipeline]), "b.de"], ["rules"])
        assert second.text.startswith(expected)


def test_blocks_that_end_at_different_lines_and_a_third_side(small_blocks, folder):
    rng = random.Random(0)
    numbers = [rng.sample(range(100), 2) for _ in range(400)]
    pair(
        [f"{a} {line} {b}" for (a, b), line in zip(numbers, ["x " * 30, "y"] * 200, strict=True)],
        [f"{b} und {a}" for a, b in numbers],
    )
    write_lines("c.fr", [f"{b} et encore plus {a}" for a, b in numbers])
    corpus = AlignedCorpus(["a.en", "b.de", "c.fr"], skip_mismatched=True)
    uncached = list(corpus.stream(cache=False))
    assert len(list(folder.iterdir())) == 3
    assert uncached == list(corpus)
    assert {(de.text, fr.text[:10]) for _, de, fr in corpus} == {
        ("<NUMBER_2> und <NUMBER_1>", "<NUMBER_2>")
    }
    assert len(uncached) == len(corpus.sides[2]) == 400
    assert [(summary.rebuilt, summary.mismatched) for summary in corpus.run()][1:] == [
        (False, 0)
    ] * 2


def test_wrong_uses():
    pair(sentences(1), sentences(1))
    assert "two sources" in prep("run", "a.en", "--aligned", status=2).stderr
    assert "itself" in prep("run", "a.en", "./a.en", "--aligned", status=2).stderr
    assert "needs --aligned" in prep("stream", "a.en", "--skip-mismatched", status=2).stderr
    prep("stream", *BOTH, "--cached", status=3)


def test_no_reader_drops_an_alignment():
    pair(["3 or 7"], ["7 oder 3"])
    prep("run", *BOTH)
    assert texts("b.de", "-p", "rules") == ["<NUMBER_2> oder <NUMBER_1>"]
    for reader in ["stats", "-p", "rules labels=NUMBER"], ["stream", "--force"]:
        assert "prep run a.en b.de --aligned" in prep(*reader, "b.de", status=3).stderr
    prep("run", "a.en", "-p", "rules", "-p", "normalize", "--format", "msgpack")
    assert status_of("b.de")["status"] == "fresh"
    prep("run", "a.en", "-p", "rules labels=URL")
    assert status_of("b.de")["reasons"] == [
        "a.en, to which it is aligned, now has other placeholders"
    ]


@pytest.mark.parametrize(
    ("first", "second", "differs"),
    [
        ("see it", "siehe <URL_1>", True),
        ("see <URL_1>", "siehe es", True),
        ("see 5", "siehe 5 &lt; url _ 1 &gt;", True),
        ("see <URL_1>", "siehe <URL_2>", True),
        ("see example.org", "siehe <URL_1>", True),
        ("see example.org", "siehe example.org <URL_1>", True),
        ("see <URL_1> 5", "5 siehe <URL_1>", False),
        ("see <b>it</b>", "siehe <h1>es</h1>", False),
    ],
)
@pytest.mark.usefixtures("small_blocks")
def test_a_literal_placeholder_counts_in_a_mismatch(first, second, differs):
    write_lines("a.en", [*["a line that is long enough to move the cuts"] * 90, first])
    write_lines("b.de", [*["eine Zeile"] * 90, second])
    assert [row["mismatched"] for row in records(*BOTH)] == [False] * 90 + [differs]
