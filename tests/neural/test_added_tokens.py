"""The ids that `ner` gives to tokens that were added for fine-tuning, against transformers."""

import json

import pytest
from neural.models import VOCABULARY
from tokenizers import AddedToken

from preprocessors.builtins.ner.tokenizer import WordPieceTokenizer

transformers = pytest.importorskip("transformers")

LINES = ["said AT&T and at&t", "Qq qq aQq", "ww awwa ww.", "so aBerlin Zed in zed"]


def save(folder, layout, lowercase):
    """Save special and plain added tokens in turn, in the files of one version of transformers."""
    vocabulary = {piece: number for number, piece in enumerate(VOCABULARY)}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, do_lower_case=lowercase)
    tokenizer.add_tokens(["[E1]", "[E 2]"], special_tokens=True)
    tokenizer.add_tokens(["AT&T", "Berlin", AddedToken("Qq", normalized=False)])
    tokenizer.add_tokens(["[E3]"], special_tokens=True)
    tokenizer.add_tokens([AddedToken("ww", single_word=True), "Zed"])
    tokenizer.add_tokens(["[LAST]"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    if layout == "tokenizer.json":
        return
    added = json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"]
    added = {token.pop("id"): token for token in added}
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY), encoding="utf-8")
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": lowercase}
    if layout == "tokenizer_config.json":
        settings["added_tokens_decoder"] = added
    else:
        new = {t["content"].replace(" ", ""): n for n, t in added.items() if n >= len(VOCABULARY)}
        (folder / layout).write_text(json.dumps(new, sort_keys=True))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


@pytest.mark.parametrize("layout", ["tokenizer.json", "tokenizer_config.json", "added_tokens.json"])
@pytest.mark.parametrize("lowercase", [False, True])
def test_added_tokens_have_the_ids_that_transformers_gives(tmp_path, layout, lowercase):
    save(tmp_path, layout, lowercase)
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path)
    tokenizer = WordPieceTokenizer(tmp_path, len(reference))
    found = [tokenizer.split([line]).ids.tolist() for line in LINES]
    assert found == reference(LINES, add_special_tokens=False).input_ids


def test_an_added_special_token_is_text_and_needs_no_embedding(tmp_path):
    save(tmp_path, "tokenizer.json", lowercase=False)
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path, split_special_tokens=True)
    line = "so [E1] [SEP] [LAST] Zed"
    pieces = WordPieceTokenizer(tmp_path, len(reference) - 1).split([line])
    assert pieces.ids.tolist() == reference(line, add_special_tokens=False).input_ids
