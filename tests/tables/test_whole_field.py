"""The `field` extractor masks one field whole, whatever the others hold."""

import pytest
from harness import prep, run, write

pytestmark = pytest.mark.usefixtures("folder")

TABLE = 'id,who,body\n1, li wei ,"jdoe\r\npaid $5"\n2,,li wei\n3,"jdoe\nZoë",\n'
MASKED = 'id,who,body\n1, <PER_1> ,"jdoe\r\npaid <MONEY_1>"\n2,,li wei\n3,"<PER_1>\n<PER_2>",\n'
PIPELINE = "-p", "field name=who label=PER", "-p", "rules"


@pytest.mark.parametrize("store", ["text", "spans"])
@pytest.mark.parametrize("fields", [("who", "body"), ("body", "who")])
def test_only_that_field_is_masked_whole_and_it_is_restored(fields, store, small_blocks):
    write("t.csv", TABLE)
    run("t.csv", "--field", fields[0], "--field", fields[1], *PIPELINE, "--store", store)
    prep("stream", "t.csv", "--cached", "-o", "masked.csv")
    prep("restore", "t.csv", "masked.csv", "-o", "restored.csv")
    with open("masked.csv", "rb") as masked, open("restored.csv", "rb") as restored:
        assert (masked.read().decode(), restored.read().decode()) == (MASKED, TABLE)


def test_a_cached_line_that_moves_to_another_field_is_not_stale():
    job = "t.jsonl", "--field", "who", "--field", "body", *PIPELINE
    write("t.jsonl", '{"who": "ana", "body": "bo"}\n{"body": "cy"}\n')
    run(*job)
    write("t.jsonl", '{"who": "bo", "body": "ana"}\n{"who": "cy"}\n')
    assert run(*job)["processed"] == 0
    assert prep("stream", *job).stdout == '{"who": "<PER_1>", "body": "ana"}\n{"who": "<PER_1>"}\n'


@pytest.mark.parametrize("fields", [["--skip-field", "who"], ["--field", "body"]])
def test_a_field_that_is_not_read_is_an_error(fields):
    write("t.csv", TABLE)
    assert "Add --field who" in prep("run", "t.csv", *fields, *PIPELINE, status=2).stderr


def test_the_names_case_does_not_matter():
    write("t.csv", "Who\nli wei\n")
    assert prep("stream", "t.csv", "--field", "Who", *PIPELINE).stdout == "Who\n<PER_1>\n"


def test_an_exact_name_wins_over_one_in_another_case():
    write("t.csv", "Who,who\nana,bo\n")
    job = "t.csv", "--field", "Who", "--field", "who", *PIPELINE
    assert prep("stream", *job).stdout == "Who,who\nana,<PER_1>\n"
