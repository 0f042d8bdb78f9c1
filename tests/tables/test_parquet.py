"""`--field` on Parquet, and converting between the formats."""

import datetime
import gzip
import json
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import prep, run, write, write_lines

pytestmark = pytest.mark.usefixtures("folder")


def table(texts, type_="string"):
    count = len(texts)
    columns = {
        "id": pa.array(range(2**63, 2**63 + count), pa.uint64()),
        "text": pa.array(texts, pa.string()).cast(type_),
        "when": pa.array([datetime.datetime(2031, 1, 2)] * count, pa.timestamp("ns", "UTC")),
        "price": pa.array([Decimal("1.10")] * count),
        "tags": pa.array([["007"]] * count),
        "kind": pa.array(["null"] * count).dictionary_encode(),
    }
    schema = pa.table(columns).schema.with_metadata({"made by": "a test"})
    return pa.table(columns, schema.set(0, schema.field(0).with_nullable(False)))


@pytest.mark.parametrize(
    "type_", [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())], ids=str
)
@pytest.mark.usefixtures("small_blocks")
def test_the_schema_and_the_other_columns_stay(type_):
    pq.write_table(table(["7\r\n8 7", None, ""] * 50, type_), "t.parquet", row_group_size=40)
    assert run("t.parquet", "--field", "text", "-o", "out.parquet")["missing"] == 50
    output, expected = (
        pq.read_table("out.parquet"),
        ["<NUMBER_1>\r\n<NUMBER_2> <NUMBER_1>", None, ""],
    )
    assert output.schema.equals(pq.read_table("t.parquet").schema, check_metadata=True)
    assert output.to_pylist() == table(expected * 50, type_).to_pylist()
    assert pq.read_metadata("out.parquet").row_group(0).column(0).compression == "SNAPPY"

    prep("stream", "t.parquet", "--shuffle", "-o", "mixed.parquet")
    mixed = pq.read_table("mixed.parquet").to_pylist()
    assert mixed != output.to_pylist() == sorted(mixed, key=lambda row: row["id"])
    prep("restore", "t.parquet", "out.parquet", "-o", "back.parquet")
    assert pq.read_table("back.parquet").to_pylist() == pq.read_table("t.parquet").to_pylist()


def test_a_field_inside_a_struct():
    rows = [{"meta": {"title": "5", "n": 5}}, {"meta": None}, {"meta": {"title": None, "n": 6}}]
    pq.write_table(pa.Table.from_pylist(rows), "t.parquet")
    assert run("t.parquet", "--field", "meta.title", "-o", "out.parquet")["missing"] == 2
    rows[0]["meta"]["title"] = "<NUMBER_1>"
    assert pq.read_table("out.parquet").to_pylist() == rows


def test_a_compressed_pipe_and_an_empty_table():
    pq.write_table(table(["5"]), "t.parquet")
    data = gzip.compress(Path("t.parquet").read_bytes())
    output = prep("stream", "-", "--from", "parquet", "--field", "text", stdin=data).stdout_bytes
    assert pq.read_table(pa.BufferReader(output))["text"].to_pylist() == ["<NUMBER_1>"]

    pq.write_table(table(["5"])[:0], "t.parquet")
    prep("run", "t.parquet", "--field", "text", "-o", "out.parquet")
    assert pq.read_table("out.parquet").equals(pq.read_table("t.parquet"))


def test_an_edit_of_another_column_is_in_the_output_and_costs_nothing():
    for number in 1, 2:
        pq.write_table(pa.table({"text": ["5"], "n": [number]}), "t.parquet")
        assert run("t.parquet", "--field", "text", "-o", "out.parquet")["processed"] == 2 - number
        assert pq.read_table("out.parquet").to_pylist() == [{"text": "<NUMBER_1>", "n": number}]


def test_what_will_not_do():
    pq.write_table(table(["5"]), "t.parquet")
    assert "--field text" in prep("run", "t.parquet", status=2).stderr
    assert "fields are: id, text, when" in prep("run", "t.parquet", "--field", "x", status=2).stderr
    assert "id holds uint64" in prep("run", "t.parquet", "--field", "id", status=2).stderr
    Path("t.parquet").write_bytes(Path("t.parquet").read_bytes()[:-9])
    assert "not valid Parquet" in prep("run", "t.parquet", "--field", "text", status=1).stderr


def converted(source, output):
    prep("stream", source, "--field", "text", "-o", output)
    return (
        pq.read_table(output).to_pylist()
        if "parquet" in output
        else Path(output).read_bytes().decode()
    )


def test_cells_are_converted_as_strings():
    write("t.csv", 'id;text;id\n007;"5\n6";null\n')
    row = {"id": "007", "text": "<NUMBER_1>\n<NUMBER_2>", "id_3": "null"}
    assert json.loads(converted("t.csv", "out.jsonl")) == row
    assert converted("t.csv", "out.parquet") == [row]
    error = prep("stream", "t.csv", "-o", "out.tsv", status=1).stderr
    assert "has a tab or a line break" in error
    assert converted("t.csv", "out.txt") == "<NUMBER_1>\n<NUMBER_2>\n"


@pytest.mark.usefixtures("small_blocks")
def test_json_is_converted_with_every_key_and_no_formula():
    rows = [{"text": "5", "n": 1}] * 99 + [{"text": "=A1", "n": -1.5, "late": {"a": [True]}}]
    write_lines("d.jsonl", map(json.dumps, rows))
    header, first, *_, last = converted("d.jsonl", "out.csv").splitlines()
    assert (header, first, last) == ("text,n,late", "<NUMBER_1>,1,", '\'=A1,-1.5,"{""a"": [true]}"')
    first, *_, last = converted("d.jsonl", "out.parquet")
    assert (first, last) == ({"text": "<NUMBER_1>", "n": 1.0, "late": None}, rows[-1])


@pytest.mark.parametrize("values", [[1, "a"], [10**30], [2**60 + 1, 0.5]], ids=str)
def test_values_that_parquet_would_change_are_refused(values):
    write_lines("d.jsonl", (json.dumps({"text": "a", "n": value}) for value in values))
    error = prep("stream", "d.jsonl", "--field", "text", "-o", "out.parquet", status=1).stderr
    assert "no one Parquet type" in error


def test_parquet_is_converted_to_json_and_csv():
    pq.write_table(table(["5"]), "t.parquet")
    assert json.loads(converted("t.parquet", "out.jsonl")) == {
        "id": 2**63,
        "text": "<NUMBER_1>",
        "when": "2031-01-02T00:00:00Z",
        "price": "1.10",
        "tags": ["007"],
        "kind": "null",
    }
    assert converted("t.parquet", "out.tsv").split("\n")[1] == (
        f'{2**63}\t<NUMBER_1>\t2031-01-02T00:00:00Z\t1.10\t["007"]\tnull'
    )
