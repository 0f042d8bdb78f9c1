"""Filters that look at a row's fields, and decontamination."""

import json

import pytest
from harness import prep, write, write_lines

pytestmark = pytest.mark.usefixtures("folder")

ROWS = [
    {"text": "a", "score": 2.5, "licence": "MIT", "url": "https://a.org/x", "tags": ["x", "y"]},
    {"text": "b", "score": 3, "licence": "gpl", "url": "https://b.com/y", "tags": []},
    {"text": "c", "score": None, "licence": None, "url": "https://c.org/z", "tags": ["y"]},
]


def save(name, rows):
    write_lines(name, map(json.dumps, rows))


def kept(source, field, spec, *options):
    result = prep("stream", source, "--field", field, "-p", spec, "--to", "text", *options)
    return result.stdout.splitlines()


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ("field=score min=3", "b"),
        ("field=score max=2.9", "a"),
        ("field=score is=3.0", "b"),
        ("field=licence is=mit,bsd", "a"),
        ("field=licence not=GPL", "ac"),
        (r"field=url pattern=\.org/", "ac"),
        ("field=text not=b", "ac"),
    ],
)
def test_where_gives_the_same_in_every_format(name, conditions, expected):
    save("rows.jsonl", ROWS)
    prep("run", "rows.jsonl", "--placeholder", "none", "-o", name)
    assert kept(name, "text", f"where {conditions}") == list(expected)


def test_where_looks_through_a_list():
    save("a.jsonl", ROWS)
    assert kept("a.jsonl", "text", "where field=tags is=y") == ["a", "c"]
    assert kept("a.jsonl", "text", "where field=tags not=x") == ["b", "c"]


def test_where_follows_an_edit_of_a_field_that_is_not_masked():
    save("a.jsonl", ROWS)
    assert kept("a.jsonl", "text", "where field=score min=3") == ["b"]
    save("a.jsonl", [ROWS[0] | {"score": 4}, ROWS[1] | {"score": 1}])
    assert kept("a.jsonl", "text", "where field=score min=3") == ["a"]


@pytest.mark.parametrize(
    ("spec", "status", "message"),
    [
        ("where field=scor min=3", 2, "Did you mean 'score'"),
        ("where field=licence min=3", 1, "row 1: where failed: licence has a value that is not a"),
        ("where field=score", 2, "no condition"),
    ],
)
def test_where_refuses_what_would_drop_every_row(spec, status, message):
    save("a.jsonl", ROWS)
    assert message in prep("run", "a.jsonl", "-p", spec, status=status).stderr


def test_dedup_compares_the_named_fields():
    save("a.jsonl", [{"text": t, "url": u} for t, u in ["a1", "b1", "a2"]])
    assert kept("a.jsonl", "text", "dedup fields=url") == ["a", "a"]
    assert kept("a.jsonl", "text", "dedup fields=url,text") == ["a", "b", "a"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_shared_system_prompt_makes_no_near_duplicates(name):
    system = {"role": "system", "content": " ".join(f"rule{n}" for n in range(300))}
    questions = ["Why is the sky blue at noon?", "How do bees find their way?"] * 2
    save("rows.jsonl", [{"m": [system, {"role": "user", "content": q}]} for q in questions])
    prep("run", "rows.jsonl", "-o", name)
    assert kept(name, "m.content", "dedup near=0.8")[1::2] == questions[:2]


CODE = 'def add(a, b):\n    """Add two numbers.\n    >>> add(1, 2)\n    3\n    """'
QUESTION = "Who painted the blue harbour?"


def test_decontamination_finds_whole_items_inside_documents_and_names_them():
    save("test.jsonl", [{"prompt": p, "answer": "yes"} for p in ["Why?", CODE, QUESTION]])
    texts = ["Why not? Who painted it, yes?", f"Quiz: {QUESTION} Nobody knows.", f"# util\n{CODE}"]
    save("a.jsonl", [{"text": text} for text in texts])
    spec = "dedup against=test.jsonl against_field=prompt"
    options = "--field", "text", "-p", spec, "--dropped", "why.jsonl"
    for _ in "built", "cached":
        result = prep("stream", "a.jsonl", *options)
        assert json.loads(result.stdout) == {"text": texts[0]}
        assert "1 item of under 5 words" in result.stderr
    with open("why.jsonl") as file:
        items = [json.loads(line)["duplicate_of"] for line in file]
    assert items == [{"source": "test.jsonl", "line": 3}, {"source": "test.jsonl", "line": 2}]


def test_the_ngrams_of_a_text_file_cross_its_line_ends():
    write("test.txt", CODE)
    save("a.jsonl", [{"text": CODE}, {"text": "other"}])
    assert kept("a.jsonl", "text", "dedup against=test.txt") == ["other"]


def test_a_test_set_that_is_a_table_needs_its_field():
    save("test.jsonl", [{"prompt": QUESTION}])
    write("a.txt", "text\n")
    result = prep("run", "a.txt", "-p", "dedup against=test.jsonl", status=2)
    assert "against_field=" in result.stderr


def test_a_test_sets_system_prompt_contaminates_nothing():
    system = {"role": "system", "content": "You are a careful assistant who answers in one line."}
    rows = [{"m": [system, {"role": "user", "content": q}]} for q in (QUESTION, "Why?")]
    save("a.jsonl", rows)
    save("test.jsonl", rows[:1])
    spec = "dedup against=test.jsonl against_field=m.content"
    assert kept("a.jsonl", "m.content", spec)[1:] == ["Why?"]
