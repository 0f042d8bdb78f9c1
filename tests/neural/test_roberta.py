"""RoBERTa and XLM-R in `ner`, as tiny models with tokenizers in the real formats."""

import json

import numpy as np
import pytest
from neural.models import entities, loaded, roberta_tokenizer, save_roberta

from preprocessors.device import to_host
from preprocessors.errors import PrepError

TAGS = {"Maria": "B-PER", "Var": "I-PER", "ga": "B-ORG", "Berlin": "B-LOC"}
TAGS |= {"北京": "B-LOC", "マリア": "B-PER", "สมชาย": "B-PER"}
MARIA, BERLIN = ("Maria", "PER"), ("Berlin", "LOC")

each_type = pytest.mark.parametrize("model_type", ["roberta", "xlm-roberta"])


@each_type
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("said Maria Varga in Berlin.", [("Maria Varga", "PER"), BERLIN]),
        ("(Berlin),Maria's", [BERLIN, MARIA]),
        ("Berliners soMaria", [("Berliners", "LOC")]),
        ("  so\tMaria\u00a0Berlin  Maria  Varga ", [MARIA, BERLIN, ("Maria  Varga", "PER")]),
        ("😀Maria❤️Berlin™", [MARIA, BERLIN]),
        ("e\u0308 Mariae\u0308 Berlin", [("Mariae\u0308", "PER"), BERLIN]),
        ("", []),
    ],
)
def test_spans_are_whole_words_of_the_original_line(tmp_path, model_type, line, expected):
    assert entities(loaded(save_roberta(tmp_path, model_type, TAGS)), line) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("他在北京了。", [("北京", "LOC")]),
        ("マリア在北京在Berlin了", [("マリア", "PER"), ("北京", "LOC"), BERLIN]),
        ("ไปสมชายไป", [("สมชาย", "PER")]),
    ],
)
def test_a_name_is_found_inside_text_without_spaces(tmp_path, line, expected):
    assert entities(loaded(save_roberta(tmp_path, "xlm-roberta", TAGS)), line) == expected


def test_the_bytes_of_one_character_are_one_word(tmp_path):
    ner = loaded(save_roberta(tmp_path, "roberta", {"\ufffd": "B-PER"}))
    assert entities(ner, "so李雷") == [("李", "PER"), ("雷", "PER")]


@each_type
def test_a_name_beyond_the_models_window_is_found(tmp_path, model_type, xp):
    ner = loaded(save_roberta(tmp_path, model_type, TAGS), xp)
    assert entities(ner, "and so on " * 50 + "Berlin") == [BERLIN]


@pytest.mark.parametrize(
    ("model_type", "prefix"), [("roberta", False), ("roberta", True), ("xlm-roberta", True)]
)
def test_ids_logits_and_spans_are_those_of_transformers(tmp_path, model_type, prefix, xp):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    save_roberta(tmp_path, model_type, add_prefix_space=prefix)
    pipeline = transformers.pipeline(
        "ner", str(tmp_path), aggregation_strategy="first", device="cpu"
    )
    ner = loaded(tmp_path, xp)
    recognizer = ner._recognizer
    for line in "Maria  said,\t他在北京 ❤️ ", " so", " ".join(["so"] * 46):
        ids = pipeline.tokenizer(line).input_ids
        assert recognizer.tokenizer.split([line]).ids.tolist() == ids[1:-1]
        with torch.no_grad():
            expected = pipeline.model(torch.tensor([ids])).logits[0].numpy()
        found = recognizer.network.logits(np.array(ids), np.array([len(ids)]))
        np.testing.assert_allclose(to_host(found), expected, rtol=0, atol=1e-5)

    line = "Maria Varga said so in Berlin and soon Berliners said Maria"
    with pytest.warns(UserWarning, match="real words"):  # It splits words only at spaces.
        spans = [(line[e["start"] : e["end"]], e["entity_group"]) for e in pipeline(line)]
    assert entities(ner, line) == spans != []


def test_a_vocabulary_and_merges_stand_in_for_tokenizer_json(tmp_path):
    save_roberta(tmp_path, "roberta", TAGS)
    (tmp_path / "tokenizer.json").unlink()
    roberta_tokenizer("roberta").model.save(str(tmp_path))
    assert entities(loaded(tmp_path), "Maria in Berlin") == [MARIA, BERLIN]
    (tmp_path / "added_tokens.json").write_text(json.dumps({"AT&T": 1000}))
    with pytest.raises(PrepError, match="larger than the model's"):
        loaded(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("tokenizer.json", "{", "cannot read the tokenizer"),
        ("tokenizer_config.json", '{"tokenizer_class": "PhobertTokenizer"}', "PhobertTokenizer"),
    ],
)
def test_another_tokenizer_is_refused(tmp_path, file, content, message):
    (save_roberta(tmp_path, "roberta") / file).write_text(content)
    with pytest.raises(PrepError, match=f"(?s){message}.*-p 'transformers model="):
        loaded(tmp_path)
