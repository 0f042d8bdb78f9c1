"""`ner` on text with few capitals, or nothing else."""

import pytest
from neural.models import entities, loaded, lookup_weights, save_model, save_roberta
from tokenizers import Tokenizer, models

from preprocessors.builtins.ner import tokenizer

TAGS = {"Maria": "B-PER", "Var": "I-PER", "Berlin": "B-LOC"}
BY_FREQUENCY = "the in The it river bank said York BBC River May may Bank In".split()  # noqa: SIM905


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("the bank said", "The bank said"),
        ("THE BBC IN YORK", "The BBC in York"),
        ("in the river", "In the river"),
        ("in york river bank, bank", "In York River Bank, bank"),
        ("it's a may i said", "It's a May I said"),
        ("in o'brien's nhs", "In O'Brien's NHS"),
        ("in zoe\u0308l", "In Zoe\u0308l"),
        ("İN ÇİN", "In Çin"),
        ("in ßa ﬁn", "In ßa ﬁn"),
        ("in york, said Maria", "In York, said Maria"),
        ("in york, said Maria Varga", "in york, said Maria Varga"),
        ("12 北京", "12 北京"),
    ],
)
def test_capitals_follow_the_vocabulary_and_the_neighbours(line, expected, monkeypatch):
    monkeypatch.setattr(tokenizer, "COMMON_WORDS", 4)
    vocabulary = {word: n for n, word in enumerate(BY_FREQUENCY)}
    restorer = tokenizer.CaseRestorer(Tokenizer(models.WordPiece(vocabulary)))
    assert restorer.restore(line) == expected


@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("line", ["ﬁ so varga in berlin", "İ SO VARGA IN BERLIN"])
def test_spans_are_those_of_the_original_line(tmp_path, model_type, line):
    if model_type == "bert":
        save_model(tmp_path, tensors=lookup_weights(TAGS))
    else:
        save_roberta(tmp_path, model_type, TAGS)
    assert entities(loaded(tmp_path, truecase=False), line) == []
    expected = [(line[5:10], "PER"), (line[-6:], "LOC")]
    assert entities(loaded(tmp_path), line) == expected


def test_beside_a_capital_a_guess_only_adds_people(tmp_path):
    save_model(tmp_path, tensors=lookup_weights(TAGS))
    line = "So I met varga in berlin, not in Berlin"
    assert sorted(entities(loaded(tmp_path), line)) == [("Berlin", "LOC"), ("varga", "PER")]
