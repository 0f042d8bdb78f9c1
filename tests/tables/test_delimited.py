"""`--field` on CSV and TSV."""

import csv
import io
import random
from pathlib import Path

import pytest
from harness import prep, records, run, write

pytestmark = pytest.mark.usefixtures("folder")


def masked(text, *options, name="t.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return prep("stream", name, *(options or ["--field", "body"])).stdout_bytes.decode()


@pytest.mark.parametrize(
    "table",
    [
        "id,body,note\n007,%s,null\n",
        '\ufeffid;body;note\r\n"007";"Dear Zoë,\r\n""%s""; thanks\nbye";1,5\r\n',
        '"id","body","note"\n"",%s,"a\nb"\n',
        "Tickets of May,,\n\n,,\nID, Body ,Note\n1,%s,\n,,\n",
        "sep=;\nid;body\n1;%s\n",
        'id\tbody\n1\t"%s"\n',
        "id|body\n1|a, b; %s\n",
        "body\n%s\n\nlast\n",
        "id,body\n1,%s,,\n",
        'id,body\r1,"a\nb"\r2,%s\r\n',
    ],
)
def test_all_else_keeps_its_bytes(table):
    assert masked(table % "see https://example.org/a") == table % "see <URL_1>"


def test_an_entity_ends_with_its_cell():
    assert masked("body,n\nhttps://example.org/a,5\n") == "body,n\n<URL_1>,5\n"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_becomes_utf8_that_excel_recognises(encoding):
    output = masked(
        "body;n\nZoë 5;é\n", "--field", "body", "--encoding", encoding, encoding=encoding
    )
    assert output == "\ufeffbody;n\nZoë <NUMBER_1>;é\n"


def test_blank_lines_are_not_rows():
    assert masked("id,body\n\n1,a\r\n\r\n2,b\n\n") == "id,body\n1,a\r\n2,b\n"
    assert [record["line"] for record in records("t.csv")] == [1, 2]


def test_a_table_with_no_rows_keeps_its_header():
    assert masked("id,body\n") == prep("stream", "t.csv", "--cached").stdout == "id,body\n"
    assert masked("id,body\n1,a\n", "--field", "body", "--limit", "0") == "id,body\n"
    assert masked("") == ""


def test_tsv_has_no_quoting_unless_asked():
    table = '"open 1\tquote" 2\n"a\tb 3"\tc 4\n'
    assert masked(table, "--field", "2", name="t.tsv") == (
        '"open 1\tquote" <NUMBER_1>\n"a\tb <NUMBER_1>"\tc 4\n'
    )
    quoted = masked('"a\tb 3"\tc 4\n', "--field", "2", "--from", "csv", name="t.tsv")
    assert quoted == '"a\tb 3"\tc <NUMBER_1>\n'


def test_an_uncertain_delimiter_is_asked_for():
    write("t.csv", "a 1;2,5\nb 3;4,5\n")
    assert "--delimiter" in prep("stream", "t.csv", "--field", "1", status=2).stderr
    output = prep("stream", "t.csv", "--field", "1", "--delimiter", ";").stdout
    assert output == "a <NUMBER_1>;2,5\nb <NUMBER_1>;4,5\n"


@pytest.mark.parametrize(
    ("table", "field", "message"),
    [
        ("id;text\n1;body\n", "body", "lacks the field 'body'\n  Its fields are: id, text."),
        ("body,Body,body\n", "body", "t.csv:1: each field must name one column"),
        ("a,b\nc,d\n", "3", "no row has the field '3'\n  Its fields are: 1, 2."),
        ("a,b\n", "0", "counted from 1"),
    ],
)
def test_a_field_that_is_not_there(table, field, message):
    write("t.csv", table)
    result = prep("stream", "t.csv", "--field", field, status=2)
    assert (message in result.stderr, result.stdout) == (True, "")


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("3,call, a@example.org", "3 cells, and the header has 2"),
        ('3,"never closed\n4,d', "not valid CSV"),
        ('3,"a "quote" inside"', "not valid CSV"),
    ],
)
def test_a_broken_row_is_located_and_leaves_no_output(row, problem):
    write("t.csv", f'id,body\n1,"two\nlines"\n{row}\n')
    error = prep("stream", "t.csv", "--field", "body", "-o", "out.csv", status=1).stderr
    assert "t.csv:4: " in error
    assert problem in error
    assert not Path("out.csv").exists()


def test_a_short_row_passes_through_with_a_warning():
    write("t.tsv", "id\tbody\n1\tfirst\nsecond 5\n")
    for _ in "built", "cached":
        result = prep("stream", "t.tsv", "--field", "body")
        assert result.stdout == Path("t.tsv").read_text()
        assert "t.tsv:3: more or fewer cells" in result.stderr
    assert run("t.tsv", "--field", "body")["missing"] == 1


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_no_cell_becomes_a_formula(name):
    table = "body\n5 pears\n-5\n=A1+5\n+49 30 123456\nplain\n"
    output = masked(table, "--field", "body", "--placeholder", "={label}()", name=name)
    assert output == "body\n'=NUMBER() pears\n'=NUMBER()\n=A1+=NUMBER()\n=PHONE()\nplain\n"
    assert prep("restore", name, stdin=output).stdout == table
    rewritten = masked("body\n＝cmd\n", "--field", "body", "-p", "normalize form=NFKC", name=name)
    assert rewritten == "body\n'=cmd\n"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("small_blocks")
def test_the_csv_module_reads_back_what_was_masked(seed):
    rng = random.Random(seed)
    words = ["a", "é", "7", '"', ",", ";", "\n", "\r\n", " ", "\t", "欠"]
    rows = [["".join(rng.choices(words, k=rng.randrange(9))) for _ in "abc"] for _ in range(300)]
    dialect = {
        "delimiter": ",;"[seed % 2],
        "quoting": [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][seed // 2],
    }
    csv.writer(table := io.StringIO(), **dialect).writerows(["abc", *rows])
    options = "--field", "c", "--field", "a", "-p", "regex label=N pattern=7"
    output = masked(table.getvalue(), *options, "--placeholder", '["x,;"]')
    assert list(csv.reader(io.StringIO(output, newline=""), **dialect))[1:] == [
        [a.replace("7", '["x,;"]'), b, c.replace("7", '["x,;"]')] for a, b, c in rows
    ]
    assert masked(table.getvalue(), *options, "--placeholder", "none") == table.getvalue()
