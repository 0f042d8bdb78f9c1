import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from neural.models import TINY, VOCABULARY, entities, loaded, lookup_weights, save_model
from safetensors.numpy import load_file, save_file
from tokenizers import BertWordPieceTokenizer

from preprocessors.builtins.ner import TRANSFORMERS_LAYOUT, Ner
from preprocessors.errors import PrepError
from preprocessors.helpers.hub import fetch, find

BERLIN = [("Berlin", "LOC")]


@pytest.fixture
def folder(tmp_path):
    return save_model(tmp_path / "model", tensors=lookup_weights({"Berlin": "B-LOC"}))


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    """An empty cache, and a Hub on which every name is `folder` at the commit `hub.commit`."""
    hub = SimpleNamespace(commit="a" * 40, fetched=[], failing=None)

    def model_info(name, **options):
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=f) for f in os.listdir(folder)])

    def download(name, file, *, revision, cache_dir):
        if file == hub.failing:
            raise ConnectionError("connection reset")
        repository = cache_dir / f"models--{name.replace('/', '--')}"
        snapshot = repository / "snapshots" / hub.commit
        snapshot.mkdir(parents=True, exist_ok=True)
        if revision != hub.commit:
            (repository / "refs").mkdir(exist_ok=True)
            (repository / "refs" / revision).write_text(hub.commit)
        hub.fetched.append(file)
        return shutil.copy(folder / file, snapshot)

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return hub


def python(code, **environment):
    environment = {**os.environ, **environment}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


def test_a_folder_is_known_by_the_files_that_matter(folder):
    (folder / "optimizer.pt").touch()
    ner = Ner(model=str(folder))
    names = ["config.json", "tokenizer_config.json", "vocab.txt", "model.safetensors"]
    assert (ner.revision(), ner.files()) == ("", [folder / name for name in names])


def test_a_hub_model_is_downloaded_once_and_known_by_its_commit(hub):
    ner = Ner(model="acme/ner")
    assert (ner.revision(), ner.files(), hub.fetched) == (None, [], [])
    ner.load()
    assert (ner.revision(), entities(ner, "in Berlin")) == ("a" * 40, BERLIN)
    hub.commit, hub.fetched = "b" * 40, []
    ner = loaded("acme/ner")
    assert (ner.revision(), ner.files(), hub.fetched) == ("a" * 40, [], [])


def test_the_revision_follows_the_local_copy_until_the_weights_are_loaded(hub, tmp_path):
    before = loaded("acme/ner")
    hub.commit = "b" * 40
    loaded("acme/ner@v2")
    (tmp_path / "cache" / "models--acme--ner" / "refs" / "main").write_text(hub.commit)
    assert (before.revision(), Ner(model="acme/ner").revision()) == ("a" * 40, "b" * 40)


def test_a_revision_can_be_pinned(hub):
    loaded("acme/ner")
    hub.commit = "b" * 40
    assert loaded("acme/ner@v2").revision() == "b" * 40
    assert Ner(model=f"acme/ner@{'a' * 40}").revision() == "a" * 40


@pytest.mark.parametrize("file", ["tokenizer_config.json", "vocab.txt", "model.safetensors"])
def test_an_interrupted_download_is_no_local_copy(hub, file):
    hub.failing = file
    with pytest.raises(PrepError, match=r"cannot download acme/ner.*connection reset"):
        loaded("acme/ner")
    assert Ner(model="acme/ner").revision() is None


def test_weights_in_shards_are_a_local_copy_only_once_all_have_come(hub, folder):
    (folder / "model.safetensors").unlink()
    weights = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    weights.append("model.safetensors.index.json")
    for name in *weights, "modeling.py", "pytorch_model.bin":
        (folder / name).touch()
    hub.failing = weights[1]
    with pytest.raises(PrepError, match="connection reset"):
        fetch("acme/ner", TRANSFORMERS_LAYOUT)
    assert find("acme/ner", TRANSFORMERS_LAYOUT) is None
    hub.failing = None
    copy = fetch("acme/ner", TRANSFORMERS_LAYOUT)
    assert find("acme/ner", TRANSFORMERS_LAYOUT) == copy
    assert set(hub.fetched) == {"config.json", "tokenizer_config.json", "vocab.txt", *weights}


def test_a_short_commit_finds_the_only_copy_that_it_fits(hub):
    loaded("acme/ner")
    assert Ner(model="acme/ner@aaaaaaa").revision() == "a" * 40
    assert Ner(model="acme/ner@aaaaaab").revision() is None
    hub.commit = "a" * 7 + "b" * 33
    loaded("acme/ner@v2")
    assert Ner(model="acme/ner@aaaaaaa").revision() is None
    assert Ner(model="acme/ner@aaaaaaab").revision() == hub.commit


def fetch_only_the_config(hub, tmp_path, revision):
    hub.commit = "f" * 40
    cache = tmp_path / "cache"
    huggingface_hub.hf_hub_download("acme/ner", "config.json", revision=revision, cache_dir=cache)
    hub.failing = "config.json"


def test_the_last_complete_copy_stands_in_for_a_partial_main(hub, tmp_path):
    for seconds, letter in enumerate("cab"):
        hub.commit = letter * 40
        weights = loaded(f"acme/ner@{hub.commit}")._loaded.folder / "model.safetensors"
        os.utime(weights, (seconds, seconds))
    assert Ner(model="acme/ner").revision() is None
    fetch_only_the_config(hub, tmp_path, "main")
    assert Ner(model="acme/ner").revision() == "b" * 40
    assert entities(loaded("acme/ner"), "in Berlin") == BERLIN


@pytest.mark.parametrize(("complete", "partial"), [("v2", "main"), ("main", "v2")])
def test_a_copy_of_another_branch_is_offered_but_not_used(hub, tmp_path, complete, partial):
    loaded(f"acme/ner@{complete}")
    fetch_only_the_config(hub, tmp_path, partial)
    with pytest.raises(PrepError, match=f"another revision: model=acme/ner@{'a' * 12}"):
        loaded(f"acme/ner@{partial}")


def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(hub, folder):
    save_model(folder, model_type="electra")
    with pytest.raises(PrepError, match=r"(?s)architecture is 'electra'.*-p 'transformers model="):
        loaded("acme/ner")
    assert hub.fetched == ["config.json"]


def test_a_cache_hit_imports_nothing_heavy(hub):
    loaded("acme/ner")
    done = python("""
import sys
from preprocessors.builtins.ner import Ner
ner = Ner(model="acme/ner")
print(ner.revision(), ner.files(), sys.modules.keys() & {"numpy", "tokenizers", "huggingface_hub"})
""")
    assert done.stdout == f"{hub.commit} [] set()\n"


@pytest.mark.parametrize(
    "variable", ["HOME", "XDG_CACHE_HOME", "HF_HOME", "HUGGINGFACE_HUB_CACHE", "HF_HUB_CACHE"]
)
def test_the_cache_is_where_huggingface_hub_has_it(variable, tmp_path):
    code = """
from huggingface_hub.constants import HF_HUB_CACHE
from preprocessors.helpers.hub import _hub_cache
print(str(_hub_cache()) == HF_HUB_CACHE)
"""
    assert python(code, **{variable: str(tmp_path)}).stdout == "True\n"


def test_no_network_and_no_local_copy(tmp_path):
    code = "from preprocessors.builtins.ner import Ner; Ner().load()"
    done = python(code, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert "cannot download dslim/bert-base-NER, and there is no local copy" in done.stderr
    assert "pass model=FOLDER" in done.stderr


@pytest.mark.parametrize("model", ["./absent", "/absent/model", "a/b/c", ""])
def test_a_mistyped_folder_is_not_looked_up_on_the_hub(hub, model):
    with pytest.raises(PrepError, match="neither a folder nor a public model"):
        loaded(model)


def test_a_missing_extra_gives_the_install_line(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(PrepError, match=r"(?s)needs tokenizers.*pip install '\.\[ner\]'"):
        loaded(folder)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "deberta-v2"}, "its architecture is 'deberta-v2'"),
        ({"hidden_act": "relu"}, "its hidden_act is 'relu'"),
        ({"position_embedding_type": "relative_key"}, "its position_embedding_type is"),
        ({"architectures": ["BertForMaskedLM"]}, "it is a BertForMaskedLM"),
        ({"id2label": {0: "LABEL_0", 1: "LABEL_1"}}, "it has no tag 'O'"),
        ({"id2label": {0: "O", 1: "B-PER"}}, r"shape \(9, 32\), but the config implies \(2, 32\)"),
        ({"num_hidden_layers": 3}, "bert.encoder.layer.2"),
        ({"vocab_size": 50}, "larger than the model's 50 pieces"),
    ],
)
def test_a_config_that_cannot_run_is_refused(tmp_path, config, message):
    with pytest.raises(PrepError, match=message):
        loaded(save_model(tmp_path, **config))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("vocab.txt", None, "has no vocab.txt or tokenizer.json"),
        ("model.safetensors", "a Git LFS pointer", "cannot use the weights"),
        ("config.json", "{", "cannot read"),
        ("config.json", '{"model_type": "bert"}', "lacks 'hidden_size'"),
        ("vocab.txt", "a\nb\n", r"lacks \[CLS\]"),
        ("tokenizer.json", '{"model": {"type": "BPE"}}', "not a WordPiece tokenizer"),
        ("tokenizer_config.json", '{"tokenizer_class": "BertJapaneseTokenizer"}', "BertJapanese"),
        ("added_tokens.json", '{"New York": 200}', "added token 'New York'"),
    ],
)
def test_a_missing_or_unusable_file_is_named(folder, file, content, message):
    (folder / file).write_text(content) if content else (folder / file).unlink()
    assert Ner(model=str(folder)).revision() == ""
    with pytest.raises(PrepError, match=message):
        loaded(folder)


def test_half_precision_weights_with_tensorflows_names_load(folder):
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    halves = {name: tensor.astype(np.float16) for name, tensor in tensors.items()}
    save_file(halves, folder / "model.safetensors")
    assert entities(loaded(folder), "in Berlin") == BERLIN


def test_a_cased_vocabulary_without_settings_stays_cased(folder):
    (folder / "tokenizer_config.json").unlink()
    assert entities(loaded(folder), "in Berlin") == BERLIN


@pytest.mark.parametrize("file", ["tokenizer.json", "added_tokens.json"])
def test_added_tokens_keep_their_ids(tmp_path, file):
    tensors = lookup_weights({VOCABULARY[-1]: "B-ORG"})
    save_model(tmp_path, TINY, tensors, VOCABULARY[:-1])
    if file == "tokenizer.json":
        tokenizer = BertWordPieceTokenizer(str(tmp_path / "vocab.txt"), lowercase=False)
        tokenizer.add_tokens(["AT&T"])
        tokenizer.save(str(tmp_path / file))
        (tmp_path / "vocab.txt").unlink()
    else:
        (tmp_path / file).write_text(json.dumps({"AT&T": len(VOCABULARY) - 1}))
    assert entities(loaded(tmp_path), "said AT&T so") == [("AT&T", "ORG")]
