"""The default model against transformers. Downloads it, so runs only beside the reference."""

import gzip

import numpy as np
import pytest
from neural.models import entities, loaded

from preprocessors.bert.checkpoint import fetch_checkpoint
from preprocessors.bert.tokenizer import Tokenizer

pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

MODEL = "dslim/bert-base-NER"


@pytest.fixture(scope="module")
def ner():
    return loaded(MODEL)


def test_words_get_the_labels_that_transformers_gives(ner, shared_data):
    rows = (shared_data / "ner" / "uner_en_pud_test.iob2").read_text("utf-8").split("\n")
    lines = [row.removeprefix("# text = ") for row in rows if row.startswith("# text = ")]
    lines = sorted(lines[:200], key=len)
    folder = str(fetch_checkpoint(MODEL).folder)
    pipeline = transformers.pipeline("ner", folder, aggregation_strategy="first", device="cpu")
    expected = [
        [(entity["start"], entity["end"], entity["entity_group"]) for entity in found]
        for found in pipeline(lines, batch_size=8)
    ]
    found = ner.extract_batch(lines, np)
    assert sum(map(len, expected)) > 200
    assert [[(span.start, span.end, span.label) for span in spans] for spans in found] == expected


def test_a_name_beyond_the_models_window_is_found(ner):
    line = "and so on " * 900 + "said Maria Varga in Berlin"
    assert entities(ner, line) == [("Maria Varga", "PER"), ("Berlin", "LOC")]


@pytest.mark.parametrize("corpus", ["multilingual", "en_social_tweets"])
def test_pieces_are_those_of_transformers(corpus, shared_data):
    with gzip.open(shared_data / "corpora" / f"{corpus}.txt.gz") as file:
        lines = ["", "  a\u00a0b\t ", *file.read().decode().split("\n")[::20], ""]
    folder = fetch_checkpoint(MODEL).folder
    reference = transformers.AutoTokenizer.from_pretrained(folder)
    expected = reference(lines, add_special_tokens=False, return_offsets_mapping=True)
    pieces = Tokenizer(folder, len(reference)).split(lines)
    assert np.diff(pieces.bounds).tolist() == list(map(len, expected.input_ids))
    assert pieces.ids.tolist() == [piece for ids in expected.input_ids for piece in ids]
    offsets = np.array([pair for pairs in expected.offset_mapping for pair in pairs])
    np.testing.assert_array_equal(np.column_stack((pieces.start, pieces.end)), offsets)
