"""Placeholders through real tokenizers and a real translation model, which are downloaded."""

import pytest

from prep_cli import Pipeline

pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

T5, XLM_R = "google-t5/t5-small", "FacebookAI/xlm-roberta-base"
BERTS = "google-bert/bert-base-cased", "google-bert/bert-base-uncased"
LINES = [
    "Pay $1,250.50 by March 5.",
    "Use gates 3 4 (or 7-9).",
    "Write to ana@example.org or call +44 20 7946 0958.",
    "The card 4111 1111 1111 1111 has expired.",
    "The report is at https://example.org/a?b=1 since Monday.",
]


@pytest.mark.parametrize("model", [T5, XLM_R, *BERTS, "openai-community/gpt2"])
def test_a_round_trip_through_a_tokenizer_loses_no_placeholder(model, monkeypatch):
    monkeypatch.setenv("PREP_KEY", "a key that is long enough")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    for template in "<{label}_{n}>", "<{label}_{hash}>", "{label}{n}X":
        for record in map(Pipeline(placeholder=template).mask, LINES):
            ids = tokenizer(record.text, add_special_tokens=False).input_ids
            outputs = [tokenizer.decode(ids), tokenizer.decode(ids, skip_special_tokens=True)]
            if "<" in template:  # Without brackets, "D ATE 1 X" reads as an unknown ATE1X.
                outputs.append(" ".join(tokenizer.convert_ids_to_tokens(ids)))
            for output in outputs:
                line = record.restore(output)
                assert all(entity["text"] in line for entity in record.entities), output
                assert not any([line.missing, line.unknown, "<" in line, ">" in line]), output


def test_t5_translates_and_every_value_comes_back():
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)
    records = list(map(Pipeline().mask, LINES))
    prompts = [f"translate English to German: {record.text}" for record in records]
    ids = model.generate(**tokenizer(prompts, padding=True, return_tensors="pt"), max_new_tokens=60)
    outputs = tokenizer.batch_decode(ids, skip_special_tokens=True)
    for record, output in zip(records, outputs, strict=True):
        line = record.restore(output)
        assert all(entity["text"] in line for entity in record.entities), output
        assert line.repaired
        assert ">" not in line
