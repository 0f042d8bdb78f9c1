"""Folders that Hive, Spark and their like write: columns in folders' names, and metadata."""

import json
from glob import glob
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from harness import prep, write

from prep_cli import Corpus

pytestmark = pytest.mark.usefixtures("folder")

FOLDERS = {
    "lang=__HIVE_DEFAULT_PARTITION__/n=007": {"lang": None, "n": "007"},
    "lang=a%2Fb%2C %22c%22+%C3%A9/n=1": {"lang": 'a/b, "c"+é', "n": "1"},
    "lang=en/more": {"lang": "en", "n": None},
}


def write_shard(path, **columns):
    write(path, "")
    table = pa.table({"text": ["5"], **columns})
    if path.endswith(".parquet"):
        pq.write_table(table, path)
    else:
        write(path, json.dumps({"text": "5"}) + "\n" if path.endswith(".jsonl") else "text\n5\n")


def read(path):
    if path.endswith(".parquet"):
        return pq.ParquetFile(path).read().to_pylist()
    if path.endswith(".jsonl"):
        return list(map(json.loads, Path(path).read_bytes().splitlines()))
    tabs = pyarrow.csv.ParseOptions("\t", quote_char=False) if path.endswith(".tsv") else None
    strings = pyarrow.csv.ConvertOptions(column_types={"n": pa.string()})
    return pyarrow.csv.read_csv(path, parse_options=tabs, convert_options=strings).to_pylist()


def merged(*names):
    return prep("stream", *names, "--field", "text").stdout_bytes.decode()


@pytest.mark.parametrize("output", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize("source", ["parquet", "jsonl", "csv", "tsv"])
def test_one_file_keeps_the_columns_of_the_folders(source, output):
    for folder in FOLDERS:
        write_shard(f"try=1/data/{folder}/part.{source}")
    expected = [{"text": "<NUMBER_1>", **columns} for columns in FOLDERS.values()]
    if {source, output} & {"csv", "tsv"}:
        expected = [{name: value or "" for name, value in row.items()} for row in expected]
    prep("run", "try=1/data", "--field", "text", "-o", f"out.{output}")
    assert read(f"out.{output}") == expected
    prep("stream", "try=1/data", "--shuffle", "-o", f"mixed.{output}")
    assert sorted(read(f"mixed.{output}"), key=expected.index) == expected


def test_however_the_sources_are_named_but_not_in_a_folder_of_outputs():
    write("data/lang=de/a.csv", "text\n5\n")
    write("data/lang=en/a.csv", "text\n5\n")
    for names in ["data"], ["data/*/*.csv"], sorted(glob("data/*")), sorted(glob("data/*/*.csv")):
        assert merged(*names) == "text,lang\n<NUMBER_1>,de\n<NUMBER_1>,en\n"
    assert merged("data", "--limit", "0") == "text,lang\n"
    assert merged("data/lang=en/a.csv") == merged("data/lang=en") == "text\n<NUMBER_1>\n"
    prep("run", "data", "--field", "text", "--output-dir", "out")
    assert Path("out/lang=en/a.csv").read_text() == "text\n<NUMBER_1>\n"


def test_the_rest_of_a_row_keeps_its_bytes_and_a_short_row_is_filled():
    write("data/k=a;b/t.csv", 'text;x\r\n5;"1\r\n"\r\n6\r\n')
    write("data/k=c/t.csv", "text;x\r\n7;\r\n")
    assert merged("data", "--field", "x") == (
        'text;x;k\r\n<NUMBER_2>;"<NUMBER_1>\r\n";"a;b"\r\n<NUMBER_1>;;"a;b"\r\n<NUMBER_1>;;c\r\n'
    )


def test_a_column_that_a_file_has_is_not_added():
    write("j/k=a/t.jsonl", '{"text": "5", "k": 1}\n{"x": NaN, "y": {"k": 1}} \r\n{ }\n')
    write("j/k=b/t.jsonl", '{"text": "5"}\n')
    assert merged("j") == (
        '{"text": "<NUMBER_1>", "k": 1}\n{"x": NaN, "y": {"k": 1},"k":"a"} \r\n{ "k":"a"}\n'
        '{"text": "<NUMBER_1>","k":"b"}\n'
    )
    for n in 1, 2:
        write_shard(f"p/text=5/n={n}/t.parquet", n=[n])
    prep("run", "p", "--field", "text", "-o", "out.parquet")
    assert read("out.parquet") == [{"text": "<NUMBER_1>", "n": n} for n in (1, 2)]


def test_pandas_reads_what_it_has_partitioned():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"text": ["a", "b"], "n": pandas.array([1, 2], "Int64")})
    frame.to_parquet("data", partition_cols=["n"])
    prep("run", "data", "--field", "text", "-o", "out.parquet")
    assert list(pandas.read_parquet("out.parquet")["n"]) == ["1", "2"]


def test_sparks_own_schema_gains_the_columns():
    key = b"org.apache.spark.sql.parquet.row.metadata"
    schema = {"type": "struct", "fields": [{"name": "text", "type": "string"}]}
    for path in "data/k=a/t.parquet", "data/k=b/t.parquet":
        write(path, "")
        pq.write_table(pa.table({"text": ["5"]}, metadata={key: json.dumps(schema)}), path)
    prep("run", "data", "--field", "text", "-o", "out.parquet")
    fields = json.loads(pq.read_metadata("out.parquet").metadata[key])["fields"]
    assert [(field["name"], field["type"]) for field in fields] == [
        ("text", "string"),
        ("k", "string"),
    ]


def test_a_column_with_one_value_is_kept():
    write("data/lang=en/a.csv", "text\n5\n")
    expected = "text,lang\n<NUMBER_1>,en\n"
    assert merged("data") == merged("data/*/*.csv") == expected
    prep("run", "data", "--field", "text", "-o", "out.csv")
    Corpus("data", fields=["text"]).run(output="api.csv")
    assert Path("out.csv").read_text() == Path("api.csv").read_text() == expected
