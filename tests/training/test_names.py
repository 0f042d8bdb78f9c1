"""`names`, with the model that ships."""

import hashlib
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, prep, write, write_lines

from prep_cli import Pipeline, evaluate, train
from preprocessors.block import Block
from preprocessors.builtins.tagger import NAMES_MODEL, Names

pytestmark = pytest.mark.usefixtures("folder")

# When this changes, so do users' results: add a line with the next `Names.version`.
DIGEST_BY_VERSION = {1: "3226b4b428da27ff", 2: "3226b4b428da27ff"}

CASES = [
    "Ask «Dr. J. R. Okafor» about it.",
    "«Venn, Orla»",
    "thanks, this is «maria varga»",
    "Gestern hat «Jürgen Albrecht» die Rechnung an das Finanzamt geschickt.",
    "Вчера «Ирина Соколова» приехала в Москву.",
    "Subject: Refund",
    "My IBAN is below.",
    "We will mark the bill as paid in May.",
    "    result = parse_header(requestBody, max_length=None)",
    "Jun 14 15:16:01 ERROR ConnectionPool: Retry failed",
]
LINES = [case.replace("«", "").replace("»", "") for case in CASES]


def test_the_model_is_small_and_changes_only_with_the_version():
    data = Path(NAMES_MODEL).read_bytes()
    assert len(data) <= 4_000_000
    assert hashlib.sha256(data).hexdigest()[:16] == DIGEST_BY_VERSION[Names.version]


def test_names_are_masked_whole_and_other_words_stay():
    records = Pipeline("names").mask_many(LINES)
    assert [record.text for record in records] == [re.sub("«.*»", "<PER_1>", c) for c in CASES]


@pytest.mark.parametrize("depth", [1, 2])
def test_json_escapes_are_read_as_their_characters(depth):
    value = {
        "name": "«Andreas Klöden»",
        "last_name": "«König»",
        "note": "😀 Call «José Núñez» today",
        "body": 'Hi,\r\n\r\nsay "yes".\nRegards,\n«Sarah»',
        "to": "Customer:\n«Ирина Соколова»\tdone",
    }

    def spelt(text):
        once = json.dumps(json.loads(text))
        return once if depth == 1 else json.dumps(once)

    marked = json.dumps(value, ensure_ascii=False)
    (record,) = Pipeline("names", placeholder="<{label}>").mask_many(
        [spelt(re.sub("[«»]", "", marked))]
    )
    assert record.text == spelt(re.sub("«.*?»", "<PER>", marked))


@pytest.mark.parametrize(
    "case",
    [
        r"Saved in D:\clients\«nancy wilson» today",
        r'{"note": "Saved in D:\\clients\\«nancy wilson» today"}',
        r'{"note": "Thanks,\n«nancy wilson»"}',
        "<p>Dear&nbsp;«J&uuml;rgen M&#252;ller», thanks &foo; more</p>",
    ],
)
def test_a_backslash_in_a_path_is_no_escape_and_a_reference_is_one(case):
    assert Pipeline("names").mask(re.sub("[«»]", "", case)).text == re.sub("«.*»", "<PER_1>", case)


def test_an_escaped_script_that_it_cannot_read_is_refused():
    write_lines("a.txt", [json.dumps("王小明来了")])
    assert "(Han)" in prep("run", "a.txt", "-p", "names", status=1).stderr


def test_a_line_has_the_same_spans_in_any_block_and_on_any_device(xp):
    rng, words = random.Random(0), " ".join(LINES).split()
    lines = [" ".join(rng.choices(words, k=rng.choice([0, 1, 4, 30, 400]))) for _ in range(200)]
    alone, together = Names(), Names()
    alone.xp, together.xp = np, xp
    alone.load()
    together.load()
    found = together.extract_block(Block.of(lines), xp).by_line(len(lines))
    assert found == list(map(alone.extract, lines))
    assert sum(map(bool, found)) > 50


def test_a_lower_min_score_finds_more():
    lines = (ROOT / "sample_data" / "corpus.txt").read_text("utf-8").lower().splitlines()
    pipelines = (Pipeline(f"names min_score={score}") for score in (0.99, 0.5, 0.001))
    counts = [sum(len(r.entities) for r in pipeline.mask_many(lines)) for pipeline in pipelines]
    assert counts == sorted(set(counts))


def test_a_script_that_it_cannot_read_is_refused_until_it_is_allowed():
    write_lines("a.txt", ["Ο Γιώργος Παπαδόπουλος ήρθε.", "So did John Smith."])
    assert "(Greek)" in prep("run", "a.txt", "-p", "names", status=1).stderr
    assert prep("stream", "a.txt", "-p", "names any_script=true").stdout.endswith("<PER_1>.\n")


def test_a_key_for_a_name_gives_its_label_to_the_whole_value():
    row = '{"lastName":"table","name":"search","file_name":"a"}\n'
    masked = prep("stream", "-", "--from", "jsonl", "-p", "names", stdin=row).stdout
    assert masked == row.replace("table", "<PER_1>")


def test_a_key_in_a_line_may_have_spaces_and_a_list():
    line = '{"first_name" :  "table", "last_name": ["chair", "lamp"], "item": ["desk"]}'
    masked = '{"first_name" :  "<PER>", "last_name": ["<PER>", "<PER>"], "item": ["desk"]}'
    assert Pipeline("names", placeholder="<{label}>").mask(line).text == masked


def test_a_column_with_few_names_is_not_masked_whole():
    write("a.csv", "a,b\n1,John Smith\n2,Maria Varga\n3,the printer\n4,a refund\n5,it is late\n")
    assert prep("stream", "a.csv", "-p", "names").stdout.count("<PER_1>") == 2


def test_a_few_names_among_stock_phrases_do_not_hide_the_column():
    subjects = ["Refund", "Late parcel"] * 20 + ["John Smith", "Maria Varga", "Anna Kowalska"]
    write_lines("a.csv", ["id,subject", *(f"1,{subject}" for subject in subjects)])
    masked = prep("stream", "a.csv", "-p", "names").stdout
    assert (masked.count("Late parcel"), masked.count("<PER_1>")) == (20, 3)


def test_training_goes_on_from_the_shipped_model():
    gold = [{"text": f"Ask widget about {n}", "entities": [[4, 10, "PER"]]} for n in range(99)]
    write_lines("gold.jsonl", map(json.dumps, gold))
    train("gold.jsonl", "ours.npz")
    assert evaluate("gold.jsonl", "names").recall == 0
    ours = Pipeline("names model=ours.npz").mask_many(["Ask widget about it", LINES[3]])
    assert [record.entities[0]["text"] for record in ours] == ["widget", "Jürgen Albrecht"]
