"""What only a whole record shows: the heading of a value, and its repeats."""

import json
import random
from pathlib import Path

import pytest
from harness import TICKETS, prep, status_of, take_calls, write, write_lines

from prep_cli import Pipeline
from prep_cli.cache import manifest
from prep_cli.masking import repeats

pytestmark = pytest.mark.usefixtures("folder")

PEOPLE = "regex label=PER 'pattern=Maria Varga|Will Smith|Ana de la Cruz|王小明'"


def masked_row(row, *options):
    write_lines("a.jsonl", [json.dumps(row)])
    return json.loads(prep("stream", "a.jsonl", "-p", "pii", *options).stdout)


@pytest.mark.parametrize(
    ("key", "value", "label"),
    [
        ("password", "correct horse battery", "SECRET"),
        ("DB_PASSWORD_PROD", "x7", "SECRET"),
        ("apiKey", "abc", "SECRET"),
        ("db_pass", "open sesame", "SECRET"),
        ("Authorization", "Basic YW5hOmh1bnRlcjJ4", "SECRET"),
        ("session_id", "a8f3k2m9x1q7", "SECRET"),
        ("stripe_key", "Zx81Lq0Pm4Tt", "SECRET"),
        ("pin", 4821, "SECRET"),
        ("Phone Number", "ext. 55 012", "PHONE"),
        ("phone", 4155552671, "PHONE"),
        ("телефон", "55501", "PHONE"),
        ("ssn", 78051120, "ID"),
        ("customer_id", "C-17", "ID"),
        ("username", "Ana", "USER"),
        ("zip", "02139", "ADDRESS"),
        ("date_of_birth", "1985-03-14", "DATE"),
    ],
)
def test_a_key_gives_its_label_to_the_whole_value(key, value, label):
    assert masked_row({"a": [{key: value}]}) == {"a": [{key: f"<{label}_1>"}]}
    write("a.csv", f"n,{key}\n1,{value}\n")
    assert prep("stream", "a.csv", "-p", "pii").stdout == f"n,{key}\n1,<{label}_1>\n"


@pytest.mark.parametrize("spell", [json.dumps, lambda value: json.dumps(json.dumps(value)), repr])
def test_a_key_inside_a_string_gives_its_label_too(spell):
    values = {"dob": "3 May 71", "address": "12 Über den Höfen", "password": "%22a b", "x": "ok"}
    hidden = {"dob": "<DATE_1>", "address": "<ADDRESS_1>", "password": "<SECRET_1>", "x": "ok"}
    assert masked_row({"arguments": spell(values)}) == {"arguments": spell(hidden)}


def test_other_keys_and_empty_values_stay():
    row = {"id": 17, "user": "What is it?", "license": "Apache-2.0", "token": "the", "sin": 0.84}
    row |= {"password": "", "has_password": True, "password_length": 12, "phone": "n/a"}
    row |= {"key": "data/2024/a1b2.json", "pass": "no", "authorization": "not required"}
    assert masked_row(row) == row


def test_a_heading_follows_labels_and_allow():
    row = {"password": "hunter2x", "phone": "55 012"}
    assert masked_row(row, "-p", "allow pattern=hunter2x") == row | {"phone": "<PHONE_1>"}
    assert json.loads(prep("stream", "a.jsonl", "-p", "pii labels=IP").stdout) == row


def test_a_numeric_column_of_parquet_is_masked_and_restored():
    write_lines("a.jsonl", ['{"n": 1, "phone": 4155552671}'])
    prep("run", "a.jsonl", "--placeholder", "none", "-o", "a.parquet")
    prep("run", "a.parquet", "-p", "pii", "-o", "b.jsonl")
    assert json.loads(Path("b.jsonl").read_bytes()) == {"n": 1, "phone": "<PHONE_1>"}
    assert json.loads(prep("restore", "a.parquet", "b.jsonl").stdout)["phone"] == "4155552671"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My password is\n  hunter2x\nThanks", "My password is\n  <SECRET_1>\nThanks"),
        ("Phone\r\n\r\n55 012", "Phone\r\n\r\n<PHONE_1>"),
        ("Your SSN:\n123 45", "Your SSN:\n<ID_1>"),
        ("My date of birth is\n04/12/1987. Call me", "My date of birth is\n<DATE_1>. Call me"),
        ("    pass\n@property", None),
        ("if not password:\n    fail", None),
        ("Forgot your password?\nCall us in 2 days", None),
        ("I lost my phone\n55 012", None),
    ],
)
def test_a_cue_may_end_the_line_before(text, expected):
    assert Pipeline("pii").mask(text).text == (expected or text)


def test_a_cue_does_not_reach_into_the_next_record():
    assert prep("stream", "-", "-p", "pii", stdin="Password:\nhello\n").stdout.endswith("hello\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Maria Varga: thanks, this is maria varga", "<PER_1>: thanks, this is <PER_2>"),
        ("Maria Varga\nVARGA, Ms Varga's, Vargas", "<PER_1>\n<PER_2>, Ms <PER_3>'s, Vargas"),
        ("Will Smith will ask smith, Will", "<PER_1> will ask <PER_2>, <PER_3>"),
        ("Ana de la Cruz de la casa", "<PER_1> de la casa"),
        ("İİ pwd=hunter2x, or HUNTER2X", "İİ pwd=<SECRET_1>, or <SECRET_2>"),
        ("MRN 48213 is 48213, not 482139", "MRN <ID_1> is <ID_1>, not 482139"),
        ("user=root: the root cause", "user=<USER_1>: the root cause"),
        ('user="proxy"; proxy = proxy(1)', 'user="<USER_1>"; proxy = proxy(1)'),
    ],
)
def test_what_is_found_once_is_hidden_everywhere_in_its_record(text, expected):
    record = Pipeline(["pii", PEOPLE]).mask(text)
    assert record.text == expected
    assert record.restore(record.text) == text


def test_repeats_cross_fields_but_not_rows_and_an_allowed_one_stays():
    write("a.csv", "a,b\nMaria Varga,hi maria. Varga\nx,maria\n")
    output = prep("stream", "a.csv", "-p", PEOPLE, "-p", "allow pattern=Varga").stdout
    assert output == "a,b\n<PER_1>,hi <PER_2>. Varga\nx,maria\n"


def test_both_engines_hide_a_repeat(engine):
    output = prep("stream", "-", "-p", "pii", stdin="é user=ana; Ana\nana\n").stdout
    assert output == "é user=<USER_1>; <USER_2>\nana\n"


def test_the_index_of_a_large_record_finds_the_same(monkeypatch):
    rng = random.Random(0)
    words = [
        "user=ana.lee",
        "Ana.Lee",
        "ana",
        "pwd=#a1b-c",
        "x#a1b-c",
        "#A1B-C",
        "王小明",
        "说王小明",
    ]
    texts = [" ".join(rng.choices(words, k=9)) for _ in range(200)]
    expected = Pipeline(["pii", PEOPLE]).mask_many(texts)
    monkeypatch.setattr(repeats, "_MANY_VALUES", 0)
    assert Pipeline(["pii", PEOPLE]).mask_many(texts) == expected


def test_a_side_file_from_before_repeats_is_rebuilt_without_its_extractor(monkeypatch):
    write("t.py", TICKETS.replace('"TICKET"', '"ID"'))
    write("a.txt", "OPS-1 or ops-1\n")
    with monkeypatch.context() as older:
        older.setattr(manifest, "_REPEAT_CHANGES", 0)
        prep("run", "a.txt", "-p", "t.py:Tickets")
    take_calls()
    assert status_of("a.txt")["status"] == "stale"
    assert prep("stream", "a.txt", "-p", "t.py:Tickets").stdout == "<ID_1> or <ID_2>\n"
    assert take_calls() == []


def test_a_repeat_takes_in_its_escapes_and_none_before_it():
    row = {"last_name": r"Zoe K\u00f6nigx", "a": r'{"b": "K\u00f6nigx", "c": "x\nzoe"}'}
    write("a.jsonl", json.dumps(row))
    shown = prep("stream", "a.jsonl", "-p", "field name=last_name label=PER").stdout
    assert json.loads(json.loads(shown)["a"]) == {"b": "<PER_2>", "c": "x\n<PER_3>"}
