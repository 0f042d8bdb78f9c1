"""`--field` on JSON Lines."""

import gzip
import json
import random
from pathlib import Path

import pytest
import zstandard
from harness import (
    TICKETS,
    prep,
    records,
    run,
    sentences,
    status_of,
    take_calls,
    write,
    write_extractor,
    write_lines,
)

pytestmark = pytest.mark.usefixtures("folder")


def masked(*rows, fields=("text",), options=()):
    write_lines("d.jsonl", rows)
    flags = [word for field in fields for word in ("--field", field)]
    return prep("stream", "d.jsonl", *flags, *options).stdout_bytes.decode().split("\n")[:-1]


def write_documents(documents, **more):
    rows = (
        {"id": number, "text": "\n".join(lines), **more} for number, lines in enumerate(documents)
    )
    write_lines("d.jsonl", map(json.dumps, rows))


@pytest.mark.parametrize(
    "row",
    [
        '{"z": 123456789012345678901234567890, "text": "%s", "a": "007", "n": "null", "f": 1.10}',
        '{"text":"%s","copy":"mail a@example.org","inner":{"text":"mail a@example.org"}}',
        ' { "k\\"ey" : [1, {"x": "}"}] ,\t"text" :  "%s" , "e": "\\u00e9\\/" } \r',
        '{"score": NaN, "low": -Infinity, "half": "\\ud83d", "text": "%s", "word": "NaN"}',
    ],
)
def test_all_else_keeps_its_bytes(row):
    assert masked(row % "mail a@example.org") == [row % "mail <EMAIL_1>"]


def test_placeholders_are_numbered_across_a_row():
    row = {"body": '7 "or"\r\n8\n\n7\\\u2028', "meta": {"title": "8 or 9"}}
    (line,) = masked(json.dumps(row), fields=["meta.title", "body"])
    body = '<NUMBER_3> "or"\r\n<NUMBER_1>\n\n<NUMBER_3>\\\u2028'
    assert json.loads(line) == {"body": body, "meta": {"title": "<NUMBER_1> or <NUMBER_2>"}}
    assert len(line.splitlines()) == 1

    (record,) = records("d.jsonl", "--cached")
    assert record["original"] == f"8 or 9\n{row['body']}"
    assert record["fields"] == {"meta.title": "<NUMBER_1> or <NUMBER_2>", "body": body}
    assert [record["original"][e["start"] : e["end"]] for e in record["entities"]] == [*"89787"]


def test_a_number_that_any_line_of_the_row_has_taken_is_skipped():
    rows = masked(r'{"text": "5\n<b>\n< email_1 >\na@example.org"}', '{"text": "a@example.org"}')
    assert [row.count("<EMAIL_2>") for row in rows] == [1, 0]


def test_a_key_with_a_dot_comes_before_a_nested_one():
    assert masked('{"a": {"b": "1"}, "a.b": "2"}', fields=["a.b"]) == [
        '{"a": {"b": "1"}, "a.b": "<NUMBER_1>"}'
    ]


def test_null_and_missing_fields_pass_through_and_are_counted():
    rows = ['{"id": 1}', '{"text": null}', "{}", '{"text": NaN}', '{"text": ""}']
    assert masked(*rows, "", " ", '{"text": "5"}') == [*rows, '{"text": "<NUMBER_1>"}']
    summary = run("d.jsonl", "--field", "text")
    assert (summary["lines"], summary["missing"], summary["rebuilt"]) == (6, 4, False)
    assert "6 rows, 1 entity, 4 null or missing" in prep("run", "d.jsonl", "--field", "text").stderr


@pytest.mark.parametrize("rows", [5, 2000])
@pytest.mark.usefixtures("small_blocks")
def test_a_field_that_no_row_has_gives_no_row(rows):
    write_lines("d.jsonl", ['{"text": "a@example.org", "meta": {"url": "x"}}'] * rows)
    result = prep("stream", "d.jsonl", "--field", "text", "--field", "txt", status=2)
    assert "the field 'txt'" in result.stderr
    assert "Did you mean 'text'? Its fields are: text, meta.url." in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ('{"text": "cut of', "not a JSON object"),
        ('["a list"]', "not a JSON object"),
        ('{"text": "a"} {"text": "b"}', "not a JSON object"),
        pytest.param('{"deep": ' + "[" * 100_000, "nested more than 200", id="deep"),
        pytest.param('{"a": %s}' % ("[" * 201 + "]" * 201), "nested more than 200", id="lists"),
        pytest.param('{"a":' * 500 + "NaN" + "}" * 500, "nested more than 200", id="objects"),
        ('{"text": "a@example.org", "text": "b"}', "the same key twice"),
        ('{"text": "a@example.org", "text": "a@example.org"}', "the same key twice"),
        ('{"text": "\\ud83d"}', "half a character"),
    ],
)
def test_a_broken_row_is_located_and_leaves_no_output(row, problem):
    write_lines("d.jsonl", ['{"text": "fine"}', "", row])
    error = prep("run", "d.jsonl", "--field", "text", "-o", "out.jsonl", status=1).stderr
    assert "d.jsonl:3: " in error
    assert problem in error
    assert [path.name for path in Path().iterdir()] == ["d.jsonl"]


@pytest.mark.parametrize("output", ["o.jsonl", "o.csv", "o.tsv"])
@pytest.mark.parametrize(("opening", "closing"), ["[]", ('{"a":', "}")])
def test_the_deepest_row_can_be_converted(opening, closing, output):
    deep, wide = f"{opening * 200}1{closing * 200}", json.dumps([{"a": "[[[{"}] * 99)
    write_lines("d.jsonl", [f'{{"text": "5", "deep": {deep}, "wide": {wide}}}'])
    prep("stream", "d.jsonl", "--field", "text", "-o", output)
    assert prep("stream", output, "--field", "text", "--to", "text").stdout.startswith("<NUMBER_1>")


def test_half_a_character_can_be_replaced():
    row = r'{"text": "\ud83d \\ud83d \ud83d\ude00"}'
    (replaced,) = masked(row, options=["--errors", "replace"])
    assert json.loads(replaced) == {"text": "\ufffd \\ud83d 😀"}


@pytest.mark.parametrize(("suffix", "pack"), [("gz", gzip.compress), ("zst", zstandard.compress)])
def test_compressed_files_and_pipes(suffix, pack):
    data, expected = pack(b'{"text": "1\\n2"}'), '{"text": "<NUMBER_1>\\n<NUMBER_2>"}\n'
    Path(f"D.JSON.{suffix}").write_bytes(data)
    assert prep("stream", f"D.JSON.{suffix}", "--field", "text").stdout == expected
    assert prep("stream", "-", "--field", "text", "--from", "jsonl", stdin=data).stdout == expected
    assert "Give --from" in prep("stream", "-", "--field", "text", stdin=data, status=2).stderr


@pytest.mark.usefixtures("small_blocks")
def test_an_edit_reprocesses_only_its_line(format):
    write("tickets.py", TICKETS)
    pipeline = "d.jsonl", "--field", "text", "-p", "tickets.py:Tickets", "--format", format
    documents = [sentences(5, seed) for seed in range(30)]
    write_documents(documents)
    assert run(*pipeline)["processed"] == len(take_calls()) == 150

    documents[17][2] = "now OPS-1"
    write_documents(documents)
    assert (run(*pipeline)["processed"], take_calls()) == (1, ["now OPS-1"])

    write_documents(documents, url="another field, in every row")
    assert run(*pipeline, "-o", "out.jsonl")["processed"] == 0
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert {row["url"] for row in rows} == {"another field, in every row"}
    assert "\nnow <TICKET_" in rows[17]["text"]


def test_other_fields_are_never_served_from_the_cache():
    write_lines("d.jsonl", ['{"a": "1", "b": "2"}'])
    prep("run", "d.jsonl", "--field", "a")
    assert prep("stream", "d.jsonl", "--cached").stdout == '{"a": "<NUMBER_1>", "b": "2"}\n'
    assert status_of("d.jsonl")["fields"] == ["a"]
    error = prep("stream", "d.jsonl", "--cached", "--field", "b", status=3).stderr
    assert "it was read with --field a" in error
    assert "Run: prep run d.jsonl --field b --from jsonl" in error
    assert prep("stream", "d.jsonl", "--field", "b").stdout == '{"a": "1", "b": "<NUMBER_1>"}\n'


def test_a_plugins_failure_names_the_row():
    write_extractor("p.py", "return [] * (1 // len(text))")
    write_documents([["a", "b"], ["c", "d"], ["e", "", "f"], ["g"]])
    error = prep("run", "d.jsonl", "--field", "text", "-p", "p.py:Plugin", status=1).stderr
    assert "d.jsonl: row 3: p.py:Plugin failed: ZeroDivisionError" in error


def test_a_plain_preprocess_takes_only_rows_of_one_line():
    write("p.py", "class P:\n def preprocess(self, text): return text.upper(), []")
    assert masked('{"text": "a"}', options=["-p", "p.py:P"]) == ['{"text": "A"}']
    write_documents([["a", "b"]])
    assert (
        "several lines"
        in prep("run", "d.jsonl", "--field", "text", "-p", "p.py:P", status=2).stderr
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("small_blocks")
def test_a_row_is_masked_and_rewritten_as_its_lines_would_be(seed):
    rng = random.Random(seed)
    lines = [*sentences(40, seed), "", " ", 'ﬁ "q" \\ 100%', "<NUMBER_1> \x85\t é"]
    rows = [
        {
            name: rng.choice(["\n", "\r\n"]).join(rng.choices(lines, k=rng.randrange(4)))
            for name in "ab"
        }
        for _ in range(60)
    ]
    pipeline = "-p", "rules", "-p", "normalize", "--placeholder", "<{label}>"
    write_lines("lines.txt", lines)
    as_lines = dict(zip(lines, (r["text"] for r in records("lines.txt", *pipeline)), strict=True))

    for _ in "built", "cached":
        output = masked(*map(json.dumps, rows), fields="ba", options=pipeline)
        for row, line in zip(rows, output, strict=True):
            for name, text in json.loads(line).items():
                end = "\r\n" if "\r\n" in row[name] else "\n"
                assert text == end.join(map(as_lines.get, row[name].split(end)))
