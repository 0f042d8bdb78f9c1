"""Restoring a table that has been through a spreadsheet, a model or another format."""

import csv
import json
import random
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import prep, texts, write, write_lines

from prep_cli import Corpus, PrepError

pytestmark = pytest.mark.usefixtures("folder")

MISNAMED = "restore", "t.csv", "m.csv", "--id", "number"


@pytest.fixture
def tickets(folder):
    write_lines("t.csv", ["id,Body,state", "1,a@example.org,open", "2,b@example.org,shut"])
    prep("run", "t.csv", "--field", "body")


def test_sorted_rows_get_their_own_values(tickets):
    write_lines("m.csv", ["id,Body,state", '"2",<EMAIL_1>,shut', "1,<EMAIL_1>,open"])
    result = prep("restore", "t.csv", "m.csv", "--strict")
    assert result.stdout.split()[1:] == ['"2",b@example.org,shut', "1,a@example.org,open"]


def test_an_edited_column_needs_an_id(tickets):
    write_lines("m.csv", ["id,Body,state", "1,<EMAIL_1>,shut", "2,<EMAIL_1>,shut"])
    refused = prep("restore", "t.csv", "m.csv", status=1)
    assert "m.csv: row 1 matches no row of the source in id, state" in refused.stderr
    assert ("--id" in refused.stderr, refused.stdout) == (True, "")
    result = prep("restore", "t.csv", "m.csv", "--strict", "--id", "ID")
    assert result.stdout.split()[1:] == ["1,a@example.org,shut", "2,b@example.org,shut"]
    assert result.stderr == ""
    write("prep.toml", 'id = "id"')
    assert prep("restore", "t.csv", "m.csv").stdout == result.stdout
    assert "It has id, body, state, and its source" in prep(*MISNAMED, status=2).stderr


def test_empty_rows_pass_and_an_empty_file_does_not(tickets):
    result = prep("restore", "t.csv", "--strict", stdin="id,Body\n,\n2,<EMAIL_1>\n,\n")
    assert result.stdout == "id,Body\n,\n2,b@example.org\n,\n"
    assert "t.csv has 2, and <stdin> has 0" in prep("restore", "t.csv", status=1).stderr
    respelt = prep("restore", "t.csv", stdin="id,Body,state\n1,x,OPEN\n", status=1)
    assert "No source row has its state" in respelt.stderr


def test_force_leaves_a_row_that_matches_none(tickets):
    write_lines("m.csv", ["id,Body", "9,<EMAIL_1>", "1,<EMAIL_1>"])
    result = prep("restore", "t.csv", "m.csv", "--force")
    assert result.stdout.split()[1:] == ["9,<EMAIL_1>", "1,a@example.org"]
    assert "1 unknown" in result.stderr


def save(name, rows):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), name)
    elif name.endswith(".jsonl"):
        write_lines(name, map(json.dumps, rows))
    else:
        with open(name, "w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter="," if "csv" in name else "\t")
            writer.writeheader()
            writer.writerows(rows)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("source", ["s.jsonl", "s.csv", "s.parquet"])
@pytest.mark.parametrize("answers", ["a.jsonl", "a.tsv", "a.parquet"])
def test_answers_in_any_order_and_format_with_rows_missing_or_repeated(source, answers):
    save(source, [{"id": n, "ok": n % 2 > 0, "prompt": f"u{n}@a.com"} for n in range(300)])
    prep("run", source, "--field", "prompt")
    ids = random.Random(0).choices(range(300), k=200)
    save(answers, [{"new": "x", "ok": n % 2 > 0, "ID": n * 1.0, "reply": "<EMAIL_1>"} for n in ids])
    prep("restore", source, answers, "--into", "reply", "--strict", "-o", "r.jsonl")
    replies = [json.loads(line)["reply"] for line in Path("r.jsonl").read_text().splitlines()]
    assert replies == [f"u{n}@a.com" for n in ids]


def test_rows_from_python_pair_by_an_inner_key():
    save("s.jsonl", [{"meta": {"id": n, "seen": 0}, "text": f"u{n}@a.com"} for n in (1, 2)])
    corpus = Corpus("s.jsonl", fields="text")
    corpus.run()
    answers = [{"meta": {"id": n, "seen": 1}, "reply": "Hi <EMAIL_1>"} for n in (2, 1)]
    rows = corpus.restore(answers, into="reply", id="meta.id", strict=True)
    assert [row["reply"] for row in rows] == ["Hi u2@a.com", "Hi u1@a.com"]
    with pytest.raises(PrepError, match="row 1 matches no row"):
        corpus.restore(answers, into="reply")


def test_fields_that_do_not_tell_rows_apart_need_them_all_in_order():
    rows = ["en,Refund a@a.com", "de,Hallo b@b.com", "en,Close c@c.com", "fr,x", "fr,y"]
    write_lines("t.csv", ["lang,text", *rows])
    head, *masked = texts("t.csv", "--field", "text")
    assert (
        prep("restore", "t.csv", stdin="\n".join([head, *masked])).stdout.split("\n")[1:-1] == rows
    )
    for order, problem in [
        ([1, 0, 2, 3, 4], "row 2 has the lang of several rows"),
        ([2], "row 1 has the lang of several rows"),
        ([2, 1, 0, 3, 4], "out of step"),
    ]:
        given = "\n".join([head, *(masked[n] for n in order)])
        assert problem in prep("restore", "t.csv", stdin=given, status=1).stderr
    assert prep("restore", "t.csv", stdin=f"{head}\nfr,y\n{masked[1]}").stdout.endswith("b@b.com\n")


def test_a_renumbered_index_does_not_pass_for_an_id():
    write_lines("t.csv", ["n,text", "0,Refund a@a.com", "1,Close b@b.com"])
    prep("run", "t.csv", "--field", "text")
    sorted_ = "n,text,reply\n0,Close <EMAIL_1>,<EMAIL_1>\n1,Refund <EMAIL_1>,<EMAIL_1>\n"
    assert (
        "out of step" in prep("restore", "t.csv", "--into", "reply", stdin=sorted_, status=1).stderr
    )


def test_without_shared_fields_position_decides_and_no_row_may_be_missing(tickets):
    restore = partial(prep, "restore", "t.csv", "--into", "reply")
    assert restore(stdin="reply\nHi\n<EMAIL_1>\n").stdout == "reply\nHi\nb@example.org\n"
    assert "such as an id" in restore(stdin="reply\n<EMAIL_1>\n", status=1).stderr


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


def answers(*rows):
    write_lines("m.jsonl", map(json.dumps, rows))
    return "m.jsonl", "--into", "reply"


def replies(*arguments):
    return [json.loads(row)["reply"] for row in prep("restore", *arguments).stdout.splitlines()]


def test_a_renumbered_part_is_known_by_its_masked_text():
    write_lines("t.csv", ["n,body", "0,Refund a@example.org", "1,Close b@example.org"])
    prep("run", "t.csv", "--field", "body")
    given = "t.csv", *answers({"n": 0, "body": "Close <EMAIL_1>", "reply": "<EMAIL_1>"})
    assert "row 1 has another row's masked text" in prep("restore", *given, status=1).stderr
    assert replies(*given, "--id", "body") == ["b@example.org"]


def test_an_id_under_another_name(tickets):
    given = "t.csv", *answers(*({"custom_id": n, "reply": "<EMAIL_1>"} for n in "21"))
    assert "Pass --id custom_id=id" in prep("restore", *given, status=1).stderr
    assert replies(*given, "--id", "custom_id=id") == ["b@example.org", "a@example.org"]


def test_ids_that_differ_only_in_spelling_are_not_swapped():
    write_lines("t.csv", ["id,note,body", "1.1,NA,a@example.org", "1.10,NA,b@example.org"])
    prep("run", "t.csv", "--field", "body")
    rows = [{"id": n, "note": None, "reply": "<EMAIL_1>"} for n in ("1.1", "1.10")]
    assert replies("t.csv", *answers(*rows)) == ["a@example.org", "b@example.org"]
    assert "several rows" in prep("restore", "t.csv", *answers(*rows[::-1]), status=1).stderr


def test_partition_columns_pair_rows():
    for lang in "de", "en":
        Path(f"d/lang={lang}").mkdir(parents=True)
        write_lines(f"d/lang={lang}/t.csv", ["id,body", f"1,{lang}@example.org"])
    prep("run", "d", "--field", "body")
    rows = [{"id": 1, "lang": lang, "reply": "<EMAIL_1>"} for lang in ("en", "de")]
    assert replies("d", *answers(*rows)) == ["en@example.org", "de@example.org"]


@pytest.mark.parametrize(
    ("lines", "field", "cause", "status"),
    [
        (
            ["id,body,", "1,hello,", "2,hello, mail a@example.org"],
            "body",
            "t.csv:3: the row has",
            1,
        ),
        (["Report", "1;Hi, there;a@example.org", "2;Hi, you;b@example.org"], "2", "--delimiter", 2),
    ],
)
def test_text_beside_its_field_is_refused(lines, field, cause, status):
    write_lines("t.csv", lines)
    result = prep("stream", "t.csv", "--field", field, status=status)
    assert (cause in result.stderr, "example.org" in result.stdout) == (True, False)


@pytest.mark.parametrize("options", [(), ("--into", "phone")])
def test_a_phone_number_comes_back_exactly_beside_an_added_column(options):
    write_lines("t.csv", ["id,phone", "1,+1 415 555 0194"])
    write_lines("m.csv", [f"{row},x" for row in texts("t.csv", "-p", "pii")])
    assert prep("restore", "t.csv", "m.csv", *options).stdout.endswith("\n1,+1 415 555 0194,x\n")


def test_a_phone_number_in_an_answer_gains_no_apostrophe():
    write_lines("t.csv", ["id,body", "1,Call +1 415 555 0194"])
    write_lines("m.csv", ["id,body,reply", "1,Call <PHONE_1>,<PHONE_1>"])
    prep("run", "t.csv", "--field", "body")
    assert prep("restore", "t.csv", "m.csv", "--into", "reply").stdout.endswith(
        ",+1 415 555 0194\n"
    )


def test_edited_references_do_not_get_the_values_of_the_first_side():
    write("t.tsv", "Hi.\tHallo.\nPay 1,500.\tZahle 1.500.\nSee 2.\tSiehe 2.\n")
    prep("run", "t.tsv", "--field", 1, "--field", 2, "--aligned")
    edited = "Guten Tag.\nZahle <NUMBER_1>.\nSiehe <NUMBER_1>.\n"
    assert (
        "Pass --field 2 " in prep("restore", "t.tsv", "--to", "text", stdin=edited, status=2).stderr
    )


def test_references_do_not_get_the_values_of_the_first_side():
    write("t.tsv", "Pay 1,500.\tZahle 1.500.\nSee 2.\tSiehe 2.\n")
    prep(
        "run", "t.tsv", "--field", 1, "--field", 2, "--aligned", "--to", "text", "--output-dir", "m"
    )
    assert "Pass --field 2 " in prep("restore", "t.tsv", "m/t.2.txt", status=2).stderr
    assert prep("restore", "t.tsv", "m/t.2.txt", "--field", 2).stdout == "Zahle 1.500.\nSiehe 2.\n"
    assert prep("restore", "t.tsv", "m/t.2.txt", "--field", 1).stdout == "Zahle 1,500.\nSiehe 2.\n"
    assert prep("restore", "t.tsv", "m/t.1.txt").stdout == "Pay 1,500.\nSee 2.\n"


def test_answers_in_another_encoding_are_refused_with_advice_that_loses_nothing(tickets):
    Path("m.csv").write_bytes("id,Body\n1,Grüße <EMAIL_1>\n".encode("cp1252"))
    error = prep("restore", "t.csv", "m.csv", status=1).stderr
    assert ("m.csv:2" in error, "CSV UTF-8" in error, "replace" in error) == (True, True, False)
