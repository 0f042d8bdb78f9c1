"""A title above the header is masked, by whichever route the rows come out."""

import json
from pathlib import Path

import pytest
from harness import TICKETS, prep, records, run, status_of, write

from prep_cli.cache import manifest

pytestmark = pytest.mark.usefixtures("folder")

TITLE = '\ufeff"Für %s, from %s",%s,\r\n\r\n'
TABLE = (
    TITLE % ("ann@example.org", "bob@example.org", "https://example.org/a")
    + "id,text,n\n1,hi 5,2\n"
)
MASKED = TITLE % ("<EMAIL_1>", "<EMAIL_2>", "<URL_1>") + "id,text,n\n1,hi <NUMBER_1>,2\n"


def output(*arguments):
    return prep(*arguments).stdout_bytes.decode()


@pytest.mark.parametrize(
    "options",
    [[], ["--store", "spans"], ["--no-cache"], ["--shuffle"], ["-p", "rules", "-p", "dedup"]],
)
def test_it_is_masked_and_is_no_record(options):
    Path("t.csv").write_bytes(TABLE.encode())
    for _ in "built", "cached":
        assert output("stream", "t.csv", "--field", "text", *options) == MASKED
    assert [record["original"] for record in records("t.csv", "--field", "text")] == ["hi 5"]
    Path("m.csv").write_bytes(MASKED.encode())
    assert output("restore", "t.csv", "m.csv") == TABLE


def test_plugins_and_allow_apply_to_it_and_field_does_not():
    write("t.py", TICKETS)
    write("t.tsv", "OPS-1 and OPS-2\nid\ttext\n1\tAnn\n")
    specs = "t.py:Tickets", "allow pattern=OPS-2", "field name=text label=PER"
    masked = output("stream", "t.tsv", "--field", "text", *(f"-p{spec}" for spec in specs))
    assert masked == "<TICKET_1> and OPS-2\nid\ttext\n1\t<PER_1>\n"


@pytest.mark.parametrize("table", ["a@example.org\nid,text\n", "a@example.org\nid,text\n1,x\n"])
def test_it_is_left_out_where_nothing_has_searched_it(table):
    write("t.csv", table)
    assert output("stream", "t.csv", "--field", "text", "--limit", "0") == "id,text\n"


def test_a_side_file_of_an_older_reader_is_served_until_it_is_rebuilt(monkeypatch):
    write("t.csv", "id,text\n1,pay 5\n")
    run("t.csv", "--field", "text")
    monkeypatch.setitem(manifest.READER_VERSIONS, "csv", 99)
    assert status_of("t.csv")["reasons"] == ["prep has a newer version"]
    assert "an older version of prep" in prep("stream", "t.csv", "--cached").stderr
    summary = run("t.csv", "--field", "text")
    assert (summary["rebuilt"], summary["processed"]) == (True, 0)


def test_quoted_tsv_is_converted_with_its_cells_whole():
    write("d/k=v/t.tsv", 'id\ttext\n1\t"a\tb\n""c"" 5"\n')
    prep("run", "d", "--field", "text", "-o", "o.jsonl")
    row = json.loads(Path("o.jsonl").read_text())
    assert row == {"id": "1", "text": 'a\tb\n"c" <NUMBER_1>', "k": "v"}
