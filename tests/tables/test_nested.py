"""Records as users have them: chats, nested values, arrays, and tables with no --field."""

import json
import random
from pathlib import Path

import pytest
from harness import TICKETS, prep, records, run, take_calls, write, write_lines

from prep_cli import Corpus
from prep_cli.sources import jsonl
from prep_cli.sources.rows import RowBlocks
from prep_cli.sources.source import Source, Table

pytestmark = pytest.mark.usefixtures("folder")

CHAT = {
    "id": 83810205,
    "messages": [
        {"role": "user", "content": "Mail k@example.org"},
        {"role": "assistant", "content": None, "tool_calls": [{"arguments": '{"to":"j@b.org"}'}]},
        {"role": "assistant", "content": "Sent to k@example.org"},
    ],
}


def save(name, rows):
    if name.endswith(".parquet"):
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(rows), name)
    elif name.endswith(".json"):
        write(name, json.dumps(rows, indent=2))
    else:
        write(name, "".join(f"{json.dumps(row)}\n" for row in rows))
    return name


def load(name):
    if name.endswith(".parquet"):
        import pyarrow.parquet as pq

        return pq.read_table(name).to_pylist()
    text = Path(name).read_text("utf-8")
    return json.loads(text) if name.endswith(".json") else list(map(json.loads, text.splitlines()))


def masked(name, rows, *options):
    prep("run", save(name, rows), "-p", "pii", "-o", f"out-{name}", *options)
    return load(f"out-{name}")


@pytest.fixture(params=["a.jsonl", "a.json", "a.parquet"])
def name(request):
    return request.param


@pytest.mark.parametrize("path", ["messages.content", "messages[].content"])
def test_a_path_goes_through_lists_and_a_chat_is_numbered_as_a_whole(name, path):
    (row,) = masked(name, [CHAT], "--field", path)
    assert [t["content"] for t in row["messages"]] == ["Mail <EMAIL_1>", None, "Sent to <EMAIL_1>"]
    assert row["messages"][1]["tool_calls"] == CHAT["messages"][1]["tool_calls"]


@pytest.mark.parametrize("options", [[], ["--field", "messages"]])
def test_every_string_below_is_masked_and_restored(name, options):
    (row,) = masked(name, [CHAT], *options)
    assert row["id"] == CHAT["id"]
    assert row["messages"][1]["tool_calls"] == [{"arguments": '{"to":"<EMAIL_2>"}'}]
    prep("restore", name, f"out-{name}", "-o", f"back-{name}")
    assert load(f"back-{name}") == load(name)


@pytest.mark.parametrize("indent", [None, 2])
def test_json_inside_a_string_stays_valid_and_is_restored(name, indent):
    value = {"n": 4155552671, "x": [1.5, None], "s": "a: 4155552672"}
    rows = [{"id": n, "a": json.dumps(v, indent=indent)} for n, v in enumerate([value, [value]])]
    expected = {"n": "<ID_1>", "x": [1.5, None], "s": "a: <ID_2>"}
    assert [json.loads(row["a"]) for row in masked(name, rows)] == [expected, [expected]]
    prep("restore", name, f"out-{name}", "-o", f"back-{name}")
    assert load(f"back-{name}") == rows


def test_json_inside_json_inside_a_string_stays_valid_and_is_restored():
    rows = [{"a": json.dumps({"arguments": json.dumps({"phone": 4155550100, "n": 1})})}]
    (row,) = masked("a.jsonl", rows)
    assert json.loads(json.loads(row["a"])["arguments"]) == {"phone": "<PHONE_1>", "n": 1}
    prep("restore", "a.jsonl", "out-a.jsonl", "-o", "back.jsonl")
    assert load("back.jsonl") == rows


@pytest.mark.parametrize("before", ["", " ", "\n  "])
@pytest.mark.parametrize("placeholder", ["fake", "<{label}_{hash}>", "({label} {n})"])
def test_json_inside_a_string_stays_valid_with_any_placeholder(placeholder, before, monkeypatch):
    monkeypatch.setenv("PREP_KEY", "sixteen bytes or more")
    rows = [{"a": before + '{"phone": 4155550100, "zip": 94107, "n": 1}'}]
    (row,) = masked("a.jsonl", rows, "--placeholder", placeholder)
    assert list(map(type, json.loads(row["a"]).values())) == [str, str, int]
    prep("restore", "a.jsonl", "out-a.jsonl", "-o", "back.jsonl")
    assert load("back.jsonl") == rows


def test_parquet_with_each_turn_as_json_as_datasets_writes_it():
    import pyarrow as pa
    import pyarrow.parquet as pq

    system = {"role": "system", "content": " ".join(f"rule{n}" for n in range(300))}
    users = [{"role": "user", "content": text} for text in ("Mail k@example.org", "Why is it so?")]
    turns = pa.array([json.dumps(turn) for user in users for turn in (system, user)], pa.json_())
    pq.write_table(pa.table({"m": pa.ListArray.from_arrays([0, 2, 4], turns)}), "a.parquet")
    prep("run", "a.parquet", "-p", "pii", "-p", "dedup near=0.8 fields=m", "-o", "b.parquet")
    contents = [json.loads(row["m"][1])["content"] for row in load("b.parquet")]
    assert contents == ["Mail <EMAIL_1>", "Why is it so?"]
    assert pq.read_schema("b.parquet") == pq.read_schema("a.parquet")


@pytest.mark.parametrize("sender", [{"name": "Kim"}, ["Kim"]])
def test_a_key_that_may_name_a_role_may_also_hold_an_object_or_a_list(name, sender):
    (row,) = masked(name, [{"mails": [{"from": sender, "body": "Mail k@example.org"}]}])
    assert row["mails"][0]["body"] == "Mail <EMAIL_1>"


def test_an_object_under_an_empty_name_is_masked(name):
    assert masked(name, [{"": {"to": "k@example.org"}}]) == [{"": {"to": "<EMAIL_1>"}}]


def test_a_skipped_field_stays(name):
    (row,) = masked(name, [CHAT], "--skip-field", "messages.tool_calls")
    assert "j@b.org" in str(row)
    assert "k@example.org" not in str(row)


def test_a_named_number_is_text(name):
    rows = [{"ref": 4155552671, "n": 1}, {"ref": None, "n": 2}]
    for options in ["--field", "ref"], ["-p", "field name=ref label=ID"]:
        assert masked(name, rows, *options) == [{"ref": "<ID_1>", "n": 1}, rows[1]]


def test_a_binary_column_of_text_is_masked_and_one_of_images_is_not():
    rows = [{"note": b"Mail k@example.org", "image": b"\x89PNG\xff"}]
    assert masked("a.parquet", rows) == [{"note": b"Mail <EMAIL_1>", "image": b"\x89PNG\xff"}]


def test_a_key_that_is_a_value_is_masked():
    assert masked("a.jsonl", [{"seen": {"k@example.org": 3}}]) == [{"seen": {"<EMAIL_1>": 3}}]


def test_editing_one_turn_processes_that_turn(name):
    write("plugin.py", TICKETS)
    options = "--field", "turns.value", "-p", "plugin.py:Tickets"
    run(save(name, [{"turns": [{"value": "OPS-1"}, {"value": "OPS-2"}]}]), *options)
    take_calls()
    run(save(name, [{"turns": [{"value": "OPS-1"}, {"value": "OPS-33"}]}]), *options)
    assert take_calls() == ["OPS-33"]


def test_a_record_names_each_of_its_cells(name):
    options = "--field", "messages.content"
    fields = {"messages[0].content": "Mail <EMAIL_1>", "messages[1].content": ""}
    fields["messages[2].content"] = "Sent to <EMAIL_1>"
    assert records(save(name, [CHAT]), *options)[0]["fields"] == fields
    assert Corpus(name, fields=options[1])[0].fields == fields


@pytest.mark.parametrize(
    "text",
    [
        '[{"a":"Mail k@example.org"},{"a":"caf\\u00e9 \\/"}]',
        ' [\r\n\t{"a" : ["Mail k@example.org"],\r\n "n": 1.50} ,\r\n\t{}\r\n]\r\n',
        '{\n  "a": {"b": "Mail k@example.org"}\n}\n',
        '{"a": "Mail k@example.org"}\n{"a": NaN}\n',
        "[]\n",
    ],
)
def test_json_keeps_its_shape_and_every_other_byte(text):
    Path("a.json").write_bytes(text.encode())
    prep("run", "a.json", "-p", "pii", "-o", "b.json")
    assert Path("b.json").read_bytes().decode() == text.replace("k@example.org", "<EMAIL_1>")


def test_an_array_stays_valid_when_rows_are_dropped_or_converted():
    save("a.json", [{"t": "x"}, {"t": "x"}, {"t": "y"}, {"t": "y"}])
    for output in "b.json", "b.jsonl":
        prep("run", "a.json", "--field", "t", "-p", "dedup", "-o", output)
        assert load(output) == [{"t": "x"}, {"t": "y"}]


def test_an_array_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_ARRAY_BYTES", 1 << 20)
    save("a.json", [{"t": "x" * 1000}] * 2000)
    assert "over 1 MiB of JSON" in prep("run", "a.json", status=1).stderr


@pytest.mark.parametrize("seed", range(3))
def test_any_json_comes_back_byte_for_byte(seed, small_blocks):
    rng = random.Random(seed)
    words = [
        "k@example.org ",
        "é",
        "😀",
        "\n",
        '"',
        "\\",
        "/",
        "<EMAIL_1> ",
        "\u2028",
        " ",
        "[",
        "}",
    ]

    def value(depth):
        kind = rng.randrange(5 if depth else 3)
        if kind == 3:
            return [value(depth - 1) for _ in range(rng.randrange(3))]
        if kind == 4:
            return {key: value(depth - 1) for key in rng.sample(["a", "b.c", "", "é"], 2)}
        text = "".join(rng.choices(words, k=rng.randrange(4)))
        return text if kind else rng.choice([None, True, 1.5, 7])

    rows = [{"id": n, "x": value(3), "y": value(3)} for n in range(60)]
    write("a.jsonl", "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows))
    prep("run", "a.jsonl", "-p", "pii", "-o", "b.jsonl")
    assert "example.org" not in Path("b.jsonl").read_text("utf-8")
    prep("restore", "a.jsonl", "b.jsonl", "-o", "c.jsonl")
    lines = Path("c.jsonl").read_bytes().split(b"\n")[:-1]
    assert list(map(json.loads, lines)) == rows


@pytest.mark.parametrize("header", ["name,mail\r\n", "Export\r\nname,mail\r\n", ""])
def test_a_csv_file_needs_no_field_and_no_header(header):
    text = f'{header}Ann,k@example.org\r\n"Lee, B","see\nj@b.org"\r\n'
    Path("a.csv").write_bytes(text.encode())
    prep("run", "a.csv", "-p", "pii", "-o", "b.csv")
    expected = text.replace("k@example.org", "<EMAIL_1>").replace("j@b.org", "<EMAIL_1>")
    assert Path("b.csv").read_bytes().decode() == expected
    assert prep("restore", "a.csv", "b.csv").stdout_bytes.decode() == text


@pytest.mark.parametrize("rows", [1, 2])
def test_a_first_row_that_passes_for_a_header_is_masked_too(rows):
    write("a.csv", "Maria,Varga\n" * rows)
    output = prep("stream", "a.csv", "-p", "regex pattern=Maria|Tom label=PER").stdout
    assert output == "<PER_1>,Varga\n" * rows
    assert prep("stream", "a.csv", "--limit", 0).stdout == ""


@pytest.mark.parametrize(
    ("spec", "advice"), [("dedup", "fields=PATH"), ("length min=1", "--field")]
)
def test_a_filter_needs_a_field(name, spec, advice):
    assert advice in prep("run", save(name, [CHAT]), "-p", spec, status=2).stderr


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.XLSX", "a workbook"),
        ("a.docx", "a formatted document"),
        ("a.tmx", "TMX"),
        ("a.xlf", "XLIFF"),
        ("a.xml", "XML"),
    ],
)
def test_markup_and_workbooks_are_refused_unless_read_as_lines(name, kind):
    write(name, "<seg>k@example.org</seg>\n")
    assert f"it is {kind}" in prep("run", name, status=2).stderr
    assert prep("stream", name, "--from", "lines").stdout == "<seg><EMAIL_1></seg>\n"


def test_from_lines_overrules_a_suffix_and_is_remembered():
    write("a.jsonl", "not JSON: k@example.org\n")
    run("a.jsonl", "--from", "lines")
    assert prep("stream", "a.jsonl").stdout == "not JSON: <EMAIL_1>\n"


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_a_document_is_one_record(ending):
    letter = f"Maria sued.\r\n\r\nTom denied it. Maria won.{ending}"
    Path("letters").mkdir()
    Path("letters/a.txt").write_bytes(letter.encode())
    people = "regex pattern=Maria|Tom label=PER"
    prep("run", "letters", "--from", "documents", "-p", people, "--output-dir", "shared")
    expected = letter.replace("Maria", "<PER_1>").replace("Tom", "<PER_2>")
    assert Path("shared/a.txt").read_bytes().decode() == expected
    assert prep("restore", "letters/a.txt", "shared/a.txt").stdout_bytes.decode() == letter


@pytest.mark.parametrize("fields", [(), ("b",), ("m.c", "a"), ("m",), ("n", "b")])
def test_a_regular_block_is_read_as_it_is_row_by_row(fields, small_blocks, monkeypatch):
    rng = random.Random(0)
    texts = ["x", "", "é😀", '"\\/', "a\nb\r\n", '", "b": "', "\u2028"]
    odd = [None, 5, True, "s", [], ["t"], {"c": "u"}, float("nan"), "\ud83d"]

    def line():
        a, b, c = (rng.choice(texts) for _ in range(3))
        row = {"a": a, "n": rng.choice([1, -2.5e30]), "m": {"c": c, "d": None}, "b": b, "z": [1]}
        if rng.random() < 0.02:
            row[rng.choice("anbz")] = rng.choice(odd)
        return json.dumps(row, ensure_ascii="\ud83d" in row.values() or rng.random() < 0.3)

    write_lines("a.jsonl", [line() for _ in range(600)])
    source = Source("a.jsonl", errors="replace", table=Table(fields, "jsonl"))
    added, add_regular = [], RowBlocks.add_regular
    monkeypatch.setattr(
        RowBlocks, "add_regular", lambda *given: added.append(add_regular(*given)) or added[-1]
    )
    quickly = list(source.reader())
    assert sum(added) > 20
    monkeypatch.setattr(RowBlocks, "add_regular", lambda *_: False)
    assert quickly == list(source.reader())
