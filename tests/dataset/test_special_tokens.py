"""The `tokenizer` encoder's special tokens: which they are, and when text becomes one."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from harness import prep, write, write_lines
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from tokenizers import Tokenizer, models, pre_tokenizers

from prep_cli import Corpus, PrepError
from preprocessors.builtins import tokenizer
from preprocessors.helpers.hub import _hub_cache

pytestmark = pytest.mark.usefixtures("model")

HUB_CACHE = str(_hub_cache())
CONFIG = "m/tokenizer_config.json"
A, USUAL_END, START, END, USUAL_PAD = range(1, 6)


@pytest.fixture
def model(folder):
    native = Tokenizer(models.Unigram([("<unk>", 0), ("a", -1)], 0))
    native.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    native.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<pad>"])
    Path("m").mkdir()
    native.save("m/tokenizer.json")
    write_lines("c.txt", ["a"])


def configure(**roles):
    write(CONFIG, json.dumps(roles))


def encoder(model="m"):
    return Corpus("c.txt", [f"tokenizer model={model}"]).encoder()


def exported_end(model="m"):
    prep("export", "c.txt", "-p", f"tokenizer model={model}", "-o", "t.bin")
    return np.fromfile("t.bin", "<u2")[-1]


@pytest.mark.parametrize("placeholders", ["text", "tokens"])
def test_text_is_a_special_token_only_with_parse_special(placeholders):
    write_lines("c.txt", ["<|im_start|>a 7<|im_end|>"])
    spec = f"tokenizer model=m placeholders={placeholders}"
    assert not {START, END} & {*Corpus("c.txt", ["rules", spec])[0].ids}
    start, a, _, end = Corpus("c.txt", ["rules", f"{spec} parse_special=true"])[0].ids
    assert (start, a, end) == (START, A, END)


@pytest.mark.parametrize(
    ("roles", "end", "pad"),
    [
        ({}, USUAL_END, USUAL_PAD),
        ({"eos_token": "<|im_end|>"}, END, USUAL_PAD),
        ({"eos_token": {"content": "<|im_end|>"}, "pad_token": {"content": "a"}}, END, A),
        ({"eos_token": None, "pad_token": None}, None, USUAL_PAD),
    ],
)
def test_the_config_names_the_end_and_the_padding(roles, end, pad):
    configure(**roles)
    assert (encoder().end_id, encoder().pad_id) == (end, pad)


def test_a_saved_tokenizer_keeps_the_configured_roles():
    roles = {"eos_token": "<|im_end|>", "pad_token": "<|im_end|>", "bos_token": "<|im_start|>"}
    configure(**roles)
    encoder().save("saved")
    assert roles.items() <= json.loads(Path("saved/tokenizer_config.json").read_text()).items()
    assert (encoder("saved").end_id, encoder("saved").pad_id) == (END, END)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{", "cannot read m/tokenizer_config.json.*again"),
        ("[]", "cannot read m/tokenizer_config.json.*again"),
        ('{"eos_token": "<x>"}', "config.json has the eos_token '<x>', which .* lacks.*Correct"),
    ],
)
def test_a_faulty_config_is_refused(text, problem):
    write(CONFIG, text)
    with pytest.raises(PrepError, match=f"(?s){problem}"):
        encoder()


@pytest.mark.parametrize("name", ["m", "m/tokenizer.json"])
def test_an_export_follows_a_config_that_appears_changes_and_goes(name):
    assert exported_end(name) == USUAL_END
    configure(eos_token="<|im_end|>")
    assert exported_end(name) == END
    configure(eos_token="<|im_start|>")
    prep("run", "c.txt", "-p", f"tokenizer model={name}")  # Fresh again, with the same blocks.
    assert exported_end(name) == START
    Path(CONFIG).unlink()
    assert exported_end(name) == USUAL_END


@pytest.mark.parametrize("name", ["m", "m/tokenizer.json"])
def test_a_worker_gets_the_config(name, own_cluster):
    configure(eos_token="<|im_end|>")
    address = own_cluster.start(1).address
    prep("run", "c.txt", "-p", f"tokenizer model={name}", "--scheduler", address)
    prep("export", "c.txt", "-o", "t.bin")
    assert np.fromfile("t.bin", "<u2").tolist() == [A, END]


def test_a_far_config_is_the_same_file_from_another_folder(folder, monkeypatch):
    configure(eos_token="<|im_end|>")
    Path("x/y/z").mkdir(parents=True)
    monkeypatch.chdir("x/y/z")
    write_lines("c.txt", ["a"])
    prep("run", "c.txt", "-p", "tokenizer model=../../../m/tokenizer.json")
    monkeypatch.chdir(folder)
    assert prep("stream", "x/y/z/c.txt", "--cached", "--to", "ids").stdout == f"{A}\n"


def test_a_side_file_from_before_the_config_was_read_opens_and_is_stale(monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(tokenizer.Tokenizer, "version", 3)
        older.setattr(tokenizer.Tokenizer, "files", lambda self: ["m/tokenizer.json"])
        assert exported_end() == USUAL_END
    configure(eos_token="<|im_end|>")
    assert prep("stream", "c.txt", "--cached", "--to", "ids").stdout == f"{A}\n"
    assert exported_end() == END


def test_a_hub_copy_without_the_config_gets_it_or_is_refused(tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub" / "models--acme--chat", "a" * 40
    copy = shutil.copytree("m", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    write(repository / "refs" / "main", commit)
    configure(eos_token="<|im_end|>")
    failures = [LocalEntryNotFoundError("offline"), EntryNotFoundError("no such file")]

    def download(name, file, *, revision, cache_dir):
        assert (name, revision) == ("acme/chat", commit)
        if failures:
            raise failures.pop(0)
        shutil.copy(f"m/{file}", copy)

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(PrepError, match=r"(?s)acme/chat lacks tokenizer_config.json.*connection"):
        encoder("acme/chat")
    assert encoder("acme/chat").end_id == USUAL_END
    (repository / ".no_exist" / commit).mkdir(parents=True)
    write(absent := repository / ".no_exist" / commit / "tokenizer_config.json", "")
    assert encoder("acme/chat").end_id == USUAL_END
    absent.unlink()
    assert encoder("acme/chat@main").end_id == END


@pytest.mark.parametrize(
    "name",
    [
        "openai-community/gpt2",
        "google-t5/t5-small",
        "google-bert/bert-base-cased",
        "FacebookAI/xlm-roberta-base",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_real_tokenizers_agree_with_transformers(name, monkeypatch):
    load = pytest.importorskip("transformers").AutoTokenizer.from_pretrained
    monkeypatch.setenv("HF_HUB_CACHE", HUB_CACHE)
    ours, theirs = encoder(f"{name} parse_special=true"), load(name)
    end = theirs.sep_token_id if theirs.eos_token is None else theirs.eos_token_id
    pad = end if theirs.pad_token is None else theirs.pad_token_id
    text = f"{theirs.bos_token or ''}user\nHello there.{theirs.convert_ids_to_tokens(end)} Bye"
    assert (ours.end_id, ours.pad_id, ours.encode(text)) == (end, pad, theirs(text).input_ids)
    ours.save("saved")
    saved = load("saved")
    assert (saved.eos_token_id, saved.pad_token_id) == (end, pad)
    assert saved(text).input_ids == ours.encode(text)
