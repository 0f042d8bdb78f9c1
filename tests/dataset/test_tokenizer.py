"""What a tokenizer.json may store, and the `tokenizer` encoder must cope with."""

import json
from pathlib import Path

import pytest
from harness import sentences, write_lines, write_tokenizer
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, processors

from prep_cli import Corpus, PrepError

pytestmark = pytest.mark.usefixtures("folder")

PIPELINE = ["rules", "tokenizer model=t.json"]
LETTERS = {"<unk>": 0, "a": 1, "b": 2, "c": 3}


def save(model, **changes):
    """Save a tokenizer that splits at spaces, with these keys of its model replaced."""
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save("t.json")
    change_model(**changes)


def change_model(**changes):
    saved = json.loads(Path("t.json").read_bytes())
    saved["model"] |= changes
    Path("t.json").write_text(json.dumps(saved))


@pytest.mark.parametrize(
    "model",
    [
        models.WordLevel(LETTERS, "<unk>"),
        models.WordPiece(LETTERS, unk_token="<unk>"),
        models.BPE(LETTERS, [], unk_token="<unk>"),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("ids", [(1, 2, 4), (1, 4, 5), (4, 5, 900), (1, 2, 900)])
def test_a_hole_in_the_ids_costs_no_token_its_own(model, ids, capfd):
    a, b, c = ids
    save(model, vocab={"<unk>": 0, "a": a, "b": b, "c": c})
    write_lines("c.txt", ["a b c", "c 7 b a", "7"])
    corpus = Corpus("c.txt", PIPELINE)
    plain, mixed, (number,) = (record.ids for record in corpus)
    assert (plain, mixed) == ([a, b, c], [c, number, b, a])
    assert c < number < corpus.encoder().id_count
    assert corpus.encoder().decode(mixed).replace(" ", "") == "c<NUMBER_1>ba"
    assert capfd.readouterr().out == ""


def add_ids_outside_the_vocabulary(start, pad):
    tokenizer = Tokenizer.from_file("t.json")
    tokenizer.post_processor = processors.TemplateProcessing("S $A", special_tokens=[("S", start)])
    tokenizer.enable_padding(pad_id=pad, length=9)
    tokenizer.save("t.json")


@pytest.mark.parametrize(("start", "pad"), [(4, 5), (5, 4), (4, 900)])
def test_placeholders_come_after_ids_that_only_the_template_or_the_padding_has(start, pad):
    save(models.WordLevel(LETTERS, "<unk>"))
    add_ids_outside_the_vocabulary(start, pad)
    write_lines("c.txt", ["a 7"])
    corpus = Corpus("c.txt", PIPELINE)
    *before, number = corpus[0].ids
    assert (before, corpus.encoder().pad_id) == ([start, 1], pad)
    assert max(start, pad) < number < corpus.encoder().id_count


def test_a_unigram_model_with_such_an_id_is_refused():
    save(models.Unigram([(letter, -1) for letter in LETTERS], 0))
    add_ids_outside_the_vocabulary(4, 0)
    write_lines("c.txt", ["a 7"])
    with pytest.raises(PrepError, match=r"(?s)t.json gives the id 4 to no token.*added_tokens"):
        Corpus("c.txt", PIPELINE).run()


def test_stored_dropout_and_truncation_are_off():
    write_lines("c.txt", lines := sentences(50))
    write_tokenizer("t.json", lines)
    tokenizer = Tokenizer.from_file("t.json")
    expected = [tokenizer.encode(line).ids for line in lines]
    tokenizer.enable_truncation(2)
    tokenizer.model.dropout = 0.5
    tokenizer.save("t.json")
    assert [record.ids for record in Corpus("c.txt", PIPELINE[1:])] == expected


def test_a_unigram_model_does_not_sample():
    save(models.Unigram([("<unk>", 0), ("a", -1), ("aa", -1.9)], 0), alpha=0.1, nbest_size=9)
    write_lines("c.txt", ["aa " * 50])
    assert Corpus("c.txt", PIPELINE)[0].ids == [2] * 50


def test_added_tokens_that_strip_spaces_leave_a_placeholder_whole():
    save(models.WordLevel(LETTERS, "<unk>"))
    tokenizer = Tokenizer.from_file("t.json")
    tokenizer.add_tokens([AddedToken("!", lstrip=True, rstrip=True, normalized=False)])
    tokenizer.save("t.json")
    write_lines("c.txt", ["7", "a !7! ! 7 ! b"])
    (number,), ids = (record.ids for record in Corpus("c.txt", PIPELINE))
    assert ids == [1, 4, number, 4, 4, number, 4, 2]
