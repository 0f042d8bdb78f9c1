"""`--field` on Parquet, and converting between the formats."""

import datetime
import gzip
import json
import os
import random
import re
import subprocess
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import PREP, prep, run, write, write_lines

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
    assert "as lines" in prep("run", "t.parquet", "--from", "lines", status=2).stderr
    assert "fields are: id, text, when" in prep("run", "t.parquet", "--field", "x", status=2).stderr
    assert "holds timestamp" in prep("run", "t.parquet", "--field", "when", status=2).stderr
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


def in_every_container(values, ordered=False):
    """Return columns that have these values in a dictionary."""
    flat = pa.array(values).dictionary_encode()
    flat = pa.DictionaryArray.from_arrays(flat.indices, flat.dictionary, ordered=ordered)
    offsets = pa.array(range(len(values) + 1), pa.int32())
    lists = pa.ListArray.from_arrays(offsets, flat)
    return {
        "flat": flat,
        "list": lists,
        "large": pa.LargeListArray.from_arrays(offsets.cast(pa.int64()), flat),
        "fixed": pa.FixedSizeListArray.from_arrays(flat, 1),
        "map": pa.MapArray.from_arrays(offsets, ["key"] * len(values), flat),
        "struct": pa.StructArray.from_arrays([flat], ["a"], mask=flat.is_null()),
        "deep": pa.StructArray.from_arrays([lists], ["a"]),
    }


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        ["-p", "rules", "-p", "dedup"],
        ["--limit", "3"],
        ["--shuffle", "--limit", "90"],
        ["--split", "test", "--test-fraction", "0.3"],
    ],
    ids=" ".join,
)
@pytest.mark.usefixtures("small_blocks")
def test_a_dictionary_has_no_value_of_a_row_that_is_left_out(options, ordered):
    users = [None if n % 7 == 1 else f"user-{n:03}" for n in range(300)]
    texts = pa.array(["abcdefg"[n % 7] * (n % 11 + 1) for n in range(300)]).dictionary_encode()
    source = pa.table({"n": range(300), "text": texts, **in_every_container(users, ordered)})
    pq.write_table(source, "t.parquet", compression="none")
    prep("stream", "t.parquet", "--field", "text", *options, "-o", "out.parquet")
    output = pq.read_table("out.parquet")
    kept = output["n"].to_pylist()
    assert 0 < len(kept) < 300
    assert output.schema == pq.read_schema("t.parquet")
    assert output.to_pylist() == source.take(kept).to_pylist()
    found = set(re.findall(rb"user-\d{3}", Path("out.parquet").read_bytes()))
    assert found == {users[n].encode() for n in kept if users[n]}
    assert set(output["text"].chunk(0).dictionary.to_pylist()) == set(output["text"].to_pylist())


@pytest.mark.usefixtures("small_blocks")
def test_an_ordered_dictionary_keeps_its_order_across_row_groups(monkeypatch):
    monkeypatch.setattr("prep_cli.output.parquet._GROUP_BYTES", 1)
    sizes = pa.DictionaryArray.from_arrays([3] * 200 + [0, 2], ["S", "M", "L", "XL"], ordered=True)
    pq.write_table(pa.table({"text": [f"row {n}" for n in range(202)], "size": sizes}), "t.parquet")
    prep("stream", "t.parquet", "--field", "text", "-o", "out.parquet")
    assert pq.read_metadata("out.parquet").num_row_groups > 1
    output = pq.read_table("out.parquet")["size"].combine_chunks()
    assert output.dictionary.to_pylist() == ["S", "L", "XL"]
    assert output.to_pylist() == sizes.to_pylist()


def test_a_dictionary_is_not_repeated_for_each_block(monkeypatch):
    monkeypatch.setattr("prep_cli.sources.parquet._MAX_BLOCK_ROWS", 100)
    users = [random.Random(n).randbytes(16).hex() for n in range(3000)]
    pq.write_table(pa.table({"text": ["5"] * 3000, **in_every_container(users)}), "t.parquet")
    prep("run", "t.parquet", "--field", "text", "-o", "out.parquet")
    for path in "out.parquet", "t.parquet_preprocessed.msgpack":
        assert os.path.getsize(path) < 2 * os.path.getsize("t.parquet")


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="Parquet has no string views")
@pytest.mark.usefixtures("small_blocks")
def test_string_views_are_shuffled():
    names = pa.array([f"name {n:03}" for n in range(200)], pa.string_view())
    pq.write_table(pa.table({"text": ["5"] * 200, "name": names}), "t.parquet")
    prep("stream", "t.parquet", "--field", "text", "--shuffle", "-o", "out.parquet")
    prep("stream", "t.parquet", "--shuffle", "-o", "out.jsonl")
    mixed = pq.read_table("out.parquet")["name"].to_pylist()
    assert mixed != sorted(mixed) == names.to_pylist()
    assert [json.loads(row)["name"] for row in Path("out.jsonl").read_bytes().splitlines()] == mixed


def write_int96(columns):
    texts = ["5"] * len(next(iter(columns.values())))
    source = pa.table({"text": texts, **columns})
    pq.write_table(source, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)


def test_sparks_times_keep_their_years_and_become_microseconds():
    times = [datetime.datetime.max, datetime.datetime.min, datetime.datetime(2031, 1, 2), None]
    maps = pa.array([[("k", t)] for t in times], pa.map_(pa.string(), pa.timestamp("us")))
    write_int96({"when": times, "inner": [{"n": 1, "all": [t]} for t in times], "map": maps})
    rows = converted("t.parquet", "out.parquet")
    assert [(row["when"], *row["inner"]["all"], row["map"][0][1]) for row in rows] == [
        (time, time, time) for time in times
    ]
    assert pq.read_schema("out.parquet").field("when").type == pa.timestamp("us")
    assert '"when":"9999-12-31T23:59:59.999999"' in converted("t.parquet", "out.jsonl")


def test_int96_times_keep_their_nanoseconds_or_are_refused():
    times = pa.array([1, 1_900_000_000_123_456_789], pa.timestamp("ns"))
    write_int96({"when": times})
    prep("run", "t.parquet", "--field", "text", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["when"].chunk(0) == times
    assert pq.read_metadata("out.parquet").schema.column(1).physical_type == "INT96"

    write_int96({"when": times, "until": [datetime.datetime.max] * 2})
    error = prep("run", "t.parquet", "--field", "text", status=1).stderr
    assert "t.parquet: its INT96 times have both" in error
    assert "in microseconds" in error


@pytest.mark.parametrize(
    "long",
    [
        {"text": "a" * 2000},
        {"other": b"a" * 2000},
        {"text": "a" * 600, "other": b"a" * 600},
        {"list": ["a" * 100] * 20},
        {"kind": "a" * 2000},
    ],
    ids=lambda row: "+".join(row),
)
@pytest.mark.parametrize("number", [1, 71])
def test_the_line_limit_holds_for_a_whole_row(long, number):
    rows = [{"text": "5", "other": b"", "list": ["a"], "kind": f"{n:050}"} for n in range(99)]
    rows[number - 1] |= long
    source = pa.Table.from_pylist(rows)
    pq.write_table(source.set_column(3, "kind", source["kind"].dictionary_encode()), "t.parquet")
    command = "run", "t.parquet", "--field", "text", "--max-line-bytes"
    error = prep(*command, 1000, status=1).stderr
    assert f"t.parquet: row {number}: the row is over 1,000 bytes long" in error
    assert "Raise --max-line-bytes" in error
    prep(*command, 3000)


def test_columns_of_one_name_are_all_kept_and_cannot_be_a_field():
    inner = pa.StructArray.from_arrays([["a"], ["b"]], ["x", "x"])
    names = ["text", "n", "n", "n_3", "s"]
    pq.write_table(pa.table([["5"], ["1"], ["2"], ["3"], inner], names), "t.parquet")
    row = {"text": "<NUMBER_1>", "n": "1", "n_3_3": "2", "n_3": "3", "s": {"x": "a", "x_2": "b"}}
    assert json.loads(converted("t.parquet", "out.jsonl")) == row
    assert converted("t.parquet", "out.csv").startswith("text,n,n_3_3,n_3,s\r\n<NUMBER_1>,1,2,3,")
    prep("stream", "t.parquet", "--shuffle", "-o", "out.parquet")
    assert (
        pq.ParquetFile("out.parquet").read().columns[1:]
        == (pq.ParquetFile("t.parquet").read().columns[1:])
    )
    for field in "n", "s.x":
        error = prep("run", "t.parquet", "--field", field, status=2).stderr
        assert f"t.parquet: 2 columns are named {field!r}" in error
        assert "Rename" in error


def test_a_numbered_heading_takes_no_other_columns_name():
    write("t.csv", "text,a,a,a_3,,5\nx,1,2,3,4,5\n")
    assert list(json.loads(converted("t.csv", "out.jsonl")).values()) == list("x12345")


def test_a_long_cell_is_converted_from_the_side_file():
    write("t.csv", f"text,other\n5,{'a' * 200_000}\n")
    prep("run", "t.csv", "--field", "text")
    subprocess.run([*PREP, "stream", "t.csv", "-o", "out.jsonl"], check=True)
    assert len(json.loads(Path("out.jsonl").read_bytes())["other"]) == 200_000


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.parquet"])
@pytest.mark.parametrize("depth", [48, 150, 900])
@pytest.mark.parametrize("brackets", [("[", "]"), ('{"a": ', "}")], ids=["lists", "objects"])
def test_deep_json_is_converted_or_refused(brackets, depth, output):
    deep = f"{brackets[0] * depth}1{brackets[1] * depth}"
    write("d.jsonl", f'{{"text": "5", "deep": {deep}}}\n')
    command = [*PREP, "stream", "d.jsonl", "--field", "text", "-o", output]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:  # How deep is too deep depends on the versions of Python and Arrow.
        assert (
            "nested too deeply" if depth < 200 else "d.jsonl:1: a value is nested"
        ) in result.stderr
        assert not os.path.exists(output)
    elif output == "out.parquet":
        assert len(pq.read_table(output)) == 1
    else:
        assert deep in Path(output).read_text().replace('""', '"')


@pytest.mark.parametrize("has_pandas", [True, False])
def test_nanoseconds_become_the_same_text_with_and_without_pandas(has_pandas):
    counts = [1, 86_399_000_001_000, None]
    spelt = {
        pa.timestamp("ns"): ["1970-01-01T00:00:00.000000001", "1970-01-01T23:59:59.000001"],
        pa.timestamp("ns", "UTC"): [
            "1970-01-01T00:00:00.000000001Z",
            "1970-01-01T23:59:59.000001Z",
        ],
        pa.timestamp("ns", "+01:00"): [
            "1970-01-01T01:00:00.000000001+01:00",
            "1970-01-02T00:59:59.000001+01:00",
        ],
        pa.time64("ns"): ["00:00:00.000000001", "23:59:59.000001"],
        pa.duration("ns"): ["PT0.000000001S", "PT86399.000001S"],
    }
    columns = {str(type_): pa.array(counts, type_) for type_ in spelt}
    expected = {str(type_): [*texts, None] for type_, texts in spelt.items()}
    columns["early"] = pa.array([-1] * 3, pa.timestamp("ns"))
    expected["early"] = ["1969-12-31T23:59:59.999999999"] * 3
    columns["ago"] = pa.array([-86_401_000_000_001] * 3, pa.duration("ns"))
    expected["ago"] = ["-P1DT1.000000001S"] * 3
    inner = pa.struct({"all": pa.list_(pa.map_(pa.string(), pa.time64("ns")))})
    rows = [{"all": [[("k", 1)], None, []]}, {"all": None}, None]
    columns["inner"] = pa.array(rows, inner)
    expected["inner"] = [{"all": [[["k", "00:00:00.000000001"]], None, []]}, *rows[1:]]
    pq.write_table(pa.table({"text": ["5"] * 3, **columns}), "t.parquet")

    if not has_pandas:  # `python -m` looks in the current folder first.
        write("pandas.py", "raise ImportError")
    for output in "out.jsonl", "out.csv":
        subprocess.run([*PREP, "stream", "t.parquet", "--field", "text", "-o", output], check=True)
    rows = list(map(json.loads, Path("out.jsonl").read_bytes().splitlines()))
    assert {name: [row[name] for row in rows] for name in expected} == expected
    assert ",".join(texts[0] for texts in spelt.values()) in Path("out.csv").read_text()


def test_a_year_that_python_lacks_is_refused_in_a_conversion():
    pq.write_table(pa.table({"text": ["5"], "t": pa.array([2**62], "timestamp[us]")}), "t.parquet")
    error = prep("stream", "t.parquet", "--field", "text", "-o", "out.jsonl", status=1).stderr
    assert "cannot be written as jsonl" in error


def test_a_column_whose_type_cannot_take_masked_text_is_refused():
    tensors = pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.int8(), [1]), pa.array([[1]], pa.list_(pa.int8(), 1))
    )
    pq.write_table(pa.table({"a": tensors}), "a.parquet")
    refused = prep("run", "a.parquet", "--field", "a", status=1).stderr
    assert ("column a has the type" in refused, "--skip-field" in refused) == (True, True)
