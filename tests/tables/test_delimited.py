"""`--field` on CSV and TSV."""

import csv
import io
import pickle
import random
from pathlib import Path

import pytest
import zstandard
from harness import prep, records, write

from prep_cli.output.tables import fill_rows, tsv_cells
from prep_cli.sources.source import Source, Table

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
        "body\nid,body\n1,%s\n",
        "Body,,\nid,body,note\n1,%s,\n",
        "body\n,type,body\n0,body,%s\n",
        ",type,body\n0,body,%s\n",
        ",,body\nfirst,body,%s\n",
        "body,,type\n%s,a,body\n",
        "id,body\n1,a;body;b;c\n2,%s\n",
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


@pytest.mark.parametrize(
    "table", ["body,\na@example.org,body\n", "id,body,\nname,kind,body\n", "type,body\n0,body,a\n"]
)
def test_an_uncertain_header_is_refused(table):
    write("t.csv", table)
    result = prep("stream", "t.csv", "--field", "body", status=2)
    assert "t.csv: its header may be line 1 or line 2\n  Delete any title" in result.stderr


def cells_of(table, field):
    """Return the text of a TSV file's field in each row, and check that all is written back."""
    assert masked(table, "--field", field, "--placeholder", "none", name="t.tsv") == table
    return [record["original"] for record in records("t.tsv", "--cached")]


@pytest.mark.parametrize(
    "table",
    [
        '"open\tquote" 2\n"a"\t"Hello"\n',
        '"open\tclose"\tV\na\tb\tc\n',
        'a\tb\tc\nd\te\t"open\nclose"\tf\tg\n',
        'a\t5" disk\nb\t"open\nc\tclose"\nd\t"a ""b"""\n',
        '"Hello"\t"Hallo"\n""\t"a"\n"b"\tsaid "c"\n',
        'a\t"never closed\nb\tc\n',
        'x"\t"y\n' * 5000,
    ],
    ids=range(7),
)
def test_stray_quotes_in_tsv_are_text(table):
    assert cells_of(table, "2") == [line.split("\t")[1] for line in table.splitlines()]


@pytest.mark.usefixtures("small_blocks")
def test_a_stray_quote_moves_no_cut_and_is_no_long_row():
    write("t.tsv", 'a\t"open\n' + "".join(f"{n}\ttext\n" for n in range(2000)))
    table = Source("t.tsv", max_line_bytes=5000, table=Table(("2",), "tsv"))
    counts = [[block.line_count for block in s.reader()] for s in (table, Source("t.tsv"))]
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    "cell", ["a\nb", "a\n\nb\r\nc\n", "a\tb", 'a "b"', '"a"\n\t"b"', "a\n" * 900]
)
@pytest.mark.parametrize(("width", "column"), [(1, 0), (2, 0), (2, 1), (3, 1)])
@pytest.mark.parametrize(("header", "before"), [(True, 0), (False, 0), (False, 400)])
@pytest.mark.usefixtures("small_blocks")
def test_quoted_tsv_is_read_wherever_its_first_quote_is(cell, width, column, header, before):
    cells = ["plain"] * before + [cell, "last"]
    rows = [[text if n == column else "x" for n in range(width)] for text in cells]
    csv.writer(table := io.StringIO(), delimiter="\t").writerows(["abc"[:width]] * header + rows)
    assert cells_of(table.getvalue(), "abc"[column] if header else str(column + 1)) == cells


def test_a_quoted_header_shows_that_tsv_is_quoted():
    assert cells_of('"id"\t"body"\n1\t"a"\n2\t"b\n3\tc"\n', "body") == ["a", "b\n3\tc"]
    assert cells_of('"May" tickets\nid\tbody\n1\t"a"\n', "body") == ['"a"']


@pytest.mark.parametrize("table", ['1\t"Hi\nann@example.org\tbye"\n', '1\t"Hi\tann@example.org"\n'])
def test_tsv_with_two_readings_is_refused(table):
    write("t.tsv", table)
    error = prep("stream", "t.tsv", "--field", "2", status=1).stderr
    assert "t.tsv:1: a quote here may enclose a cell" in error
    assert "pass --from csv. If not, put a space before" in error
    output = prep("stream", "t.tsv", "--field", "2", "--from", "csv").stdout
    assert output == table.replace("ann@example.org", "<EMAIL_1>")
    assert len(cells_of(table.replace('\t"', '\t "'), "2")) == table.count("\n")


@pytest.mark.parametrize("spec", ["rules", "regex label=X pattern=.+"])
@pytest.mark.parametrize("cell", ['"Ann ""5"" Lee"', '"a\t5"', '"5\n""6"""'])
def test_quoted_tsv_is_restored(cell, spec):
    table = f"id\tbody\n1\t{cell}\n2\tb\n"
    output = masked(table, "--field", "body", "-p", spec, name="t.tsv")
    assert prep("restore", "t.tsv", "--strict", stdin=output).stdout == table


def test_the_cells_of_a_tsv_row_are_those_that_were_read():
    write("t.tsv", 'a\tb\n"raw"\tc\n"d\t""e"""\t"f\ng"\n')
    (block,) = Source("t.tsv", table=Table(("b",), "tsv")).reader()
    rows = pickle.loads(pickle.dumps(fill_rows(block.table, block.data, lambda: block.data)))
    assert [tsv_cells(row, "\t") for row in rows] == [['"raw"', "c"], ['d\t"e"', "f\ng"]]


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
        (",type,text\n0,body,a\n", "body", "lacks the field 'body'"),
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


@pytest.mark.parametrize(
    ("table", "field", "message"),
    [
        (
            "id,body,n\n1,Hi, to ann@example.org,\n",
            "body",
            "2: the row has 4 cells, and the header",
        ),
        ("id,body\n1,Hi\nann@example.org\n", "body", "3: the row has 1 cell, and the header has 2"),
        ("id,body,a,b\n1,Hi, ann@example.org\nbye,a,b\n", "body", "2: the row has 3 cells"),
        ("1,a\n2,Hi, ann@example.org\n", "2", "2: the row has 3 cells, and the first row has 2"),
        (
            "1,Hi, ann@example.org,n\n2,a,n\n",
            "2",
            "2: the row has 3 cells, and the first row has 4",
        ),
    ],
)
@pytest.mark.parametrize(("name", "delimiter"), [("t.csv", ","), ("t.tsv", "\t")])
def test_a_row_whose_text_may_have_left_its_field_is_refused(
    table, field, message, name, delimiter
):
    write(name, table.replace(",", delimiter))
    result = prep("stream", name, "--field", field, status=1)
    assert (f"{name}:{message}" in result.stderr, result.stdout) == (True, "")
    assert "Give every row as many cells" in result.stderr


def test_an_uneven_row_passes_if_no_text_can_have_left_the_fields():
    assert masked("id,body,n\n1,5,,\n,\n") == "id,body,n\n1,<NUMBER_1>,,\n,\n"
    output = masked("5\ta\n6\nb\t7\t\n", "--field", "1", "--field", "2", name="t.tsv")
    assert output == "<NUMBER_1>\ta\n<NUMBER_1>\nb\t<NUMBER_1>\t\n"


@pytest.mark.parametrize(("name", "delimiter"), [("t.csv.zst", ","), ("t.tsv.zst", "\t")])
def test_the_line_limit_holds_for_a_row(name, delimiter):
    row = delimiter.join(['"' + "long line\n" * 50 + '"'] * 3)
    Path(name).write_bytes(zstandard.compress(f"a{delimiter}b{delimiter}c\n{row}\n".encode()))
    arguments = "stream", name, "--field", "a", "--no-cache", "--max-line-bytes"
    error = prep(*arguments, str(len(row) - 1), status=1).stderr
    assert f"{name}:2: the row is over {len(row) - 1:,} bytes long" in error
    assert "raise --max-line-bytes" in error
    assert row in prep(*arguments, str(len(row))).stdout


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_no_cell_becomes_a_formula(name):
    table = "body\n5 pears\n-5\n=A1+5\n+49 30 123456\nplain\n"
    output = masked(table, "--field", "body", "--placeholder", "={label}()", name=name)
    assert output == "body\n'=NUMBER() pears\n'=NUMBER()\n=A1+=NUMBER()\n'=PHONE()\nplain\n"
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


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("small_blocks")
def test_the_csv_module_reads_back_masked_tsv(seed):
    rng = random.Random(seed)
    words = ["a", "é", "7", '"', "\n", "\r\n", " ", "\t"]
    rows = [
        ["".join(rng.choices(words, k=rng.randrange(9))) + "." for _ in "abc"] for _ in range(300)
    ]
    rows = ["abc"] * (seed % 2) + rows
    csv.writer(table := io.StringIO(), delimiter="\t").writerows(rows)
    options = "--field", "2b"[seed % 2], "-p", "regex label=N pattern=7", "--placeholder", "<N>"
    output = masked(table.getvalue(), *options, name="t.tsv")
    read = list(csv.reader(io.StringIO(output, newline=""), delimiter="\t", strict=True))
    assert read == [[a, b.replace("7", "<N>"), c] for a, b, c in rows]
