"""The `transformers` extractor."""

import json
import subprocess
import sys

import numpy as np
import pytest
from neural.models import TINY, entities, loaded, lookup_weights, save_model, save_roberta
from safetensors.numpy import load_file, save_file

from preprocessors.builtins.ner import Transformers
from preprocessors.errors import PrepError

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

LINES = ["Maria Varga said so in Berlin and soon Berliners said Maria", "so on", "", "in Berlin"]


def load(folder, **options):
    extractor = Transformers(model=str(folder), **options)
    extractor.load()
    return extractor


@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta"])
def test_spans_are_those_of_ner_in_long_lines_too(tmp_path, model_type):
    save_model(tmp_path) if model_type == "bert" else save_roberta(tmp_path, model_type)
    lines = [*LINES, "said Maria Varga in Berlin. " * 20]
    found = load(tmp_path, window=40).extract_batch(lines, np)
    assert found == loaded(tmp_path, window=40, truecase=False).extract_batch(lines, np)
    assert found[-1][-1].start > len(lines[-1]) - 30


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
@pytest.mark.parametrize("model_type", ["electra", "gpt2"])  # GPT-2 adds no special tokens.
def test_another_architecture_gives_the_pipelines_spans(tmp_path, model_type):
    save_model(tmp_path) if model_type == "electra" else save_roberta(tmp_path, "roberta")
    (tmp_path / "model.safetensors").unlink()
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=400,
        initializer_range=0.5,
        id2label=dict(enumerate(TINY.tags)),
        **sizes,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForTokenClassification.from_config(config)
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    pipeline = transformers.pipeline(
        "ner", str(tmp_path), aggregation_strategy="first", device="cpu"
    )
    lines = list(filter(None, LINES))
    expected = [
        [(line[e["start"] : e["end"]].strip(), e["entity_group"]) for e in pipeline(line)]
        for line in lines
    ]
    found = zip(lines, load(tmp_path).extract_batch(lines, np), strict=True)
    assert [[(line[s.start : s.end], s.label) for s in spans] for line, spans in found] == expected
    assert all(expected)


def test_the_window_is_capped_at_the_models_limit(tmp_path):
    save_model(tmp_path, tensors=lookup_weights({"Berlin": "B-LOC", "Maria": "B-PER"}))
    line = "and so on " * 200 + "Maria in Berlin"
    assert entities(load(tmp_path, labels=["LOC"]), line) == [("Berlin", "LOC")]


def test_code_that_comes_with_a_model_is_not_run(tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModelForTokenClassification": "own.Model"}
    config = json.loads((save_model(tmp_path) / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": classes}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(PrepError, match="runs no code that comes with a model"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_weights_without_a_classifier_are_refused(tmp_path):
    tensors = load_file(path := save_model(tmp_path) / "model.safetensors")
    save_file({name: t for name, t in tensors.items() if "classifier" not in name}, path)
    with pytest.raises(PrepError, match=r"lack classifier\.bias"):
        load(tmp_path)


def test_the_library_and_the_files_identify_a_model_without_heavy_imports(tmp_path):
    (save_model(tmp_path) / "optimizer.pt").touch()
    code = f"""
import sys
from preprocessors.builtins.ner import Transformers
model = Transformers(model={str(tmp_path)!r})
print(model.revision(), *(path.name for path in model.files()))
print(sys.modules.keys() & {{"numpy", "torch", "transformers"}})
"""
    files = "config.json tokenizer_config.json vocab.txt model.safetensors"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == f"transformers {transformers.__version__} {files}\nset()\n"


def test_a_missing_extra_gives_the_install_line(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(PrepError, match=r"(?s)needs torch.*pip install '\.\[transformers\]'"):
        load(tmp_path)
