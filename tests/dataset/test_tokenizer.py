"""What a tokenizer.json may store, and the `tokenizer` encoder must cope with."""

import json
import random
from pathlib import Path

import pytest
from harness import prep, sentences, write_lines, write_tokenizer
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from prep_cli import Corpus, PrepError
from preprocessors.builtins.tokenizer import Tokenizer as TokenizerEncoder

pytestmark = pytest.mark.usefixtures("folder")

PIPELINE = ["rules", "tokenizer model=t.json placeholders=tokens"]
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


SPACED = ["gates 3 4", "7", "7 gates", "gates (7), 3-4 or 5%.", "CDN$5 or 7 ."]
PLAIN = ["gates", "a gate ", " or\tgates  (a).", " ", ""]


@pytest.fixture(params=["t5", "t5-converted-anew", "plain", "mistral", "llama"])
def sentencepiece(request):
    """A tokenizer in each of the layouts that SentencePiece models are converted to."""
    letters = sorted({*"".join(SPACED + PLAIN), "▁", "▁gates", "▁or"} - {" ", "\t"})
    tokenizer = Tokenizer(models.Unigram([(piece, -1) for piece in ["<unk>", *letters]], 0))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    if request.param == "t5":
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    elif request.param == "t5-converted-anew":
        tokenizer.normalizer = normalizers.Strip(left=False)
    elif request.param == "mistral":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    elif request.param == "llama":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Sequence(steps), None
    tokenizer.save("t.json")
    write_lines("c.txt", SPACED + PLAIN)
    return tokenizer


def test_sentencepiece_keeps_the_spaces_around_placeholders_and_all_other_ids(sentencepiece):
    corpus = Corpus("c.txt", PIPELINE)
    spaced, plain = list(corpus)[: len(SPACED)], list(corpus)[len(SPACED) :]
    assert [corpus.encoder().decode(record.ids) for record in spaced] == [r.text for r in spaced]
    assert [record.ids for record in plain] == [sentencepiece.encode(line).ids for line in PLAIN]
    for record in Corpus("c.txt", ["rules", "tokenizer model=t.json placeholders=text"]):
        assert record.ids == sentencepiece.encode(record.text).ids


@pytest.mark.parametrize("own_tokens", [[], ["<NUMBER_1>"]])
def test_a_saved_sentencepiece_tokenizer_gives_the_same_ids(sentencepiece, own_tokens):
    transformers = pytest.importorskip("transformers")
    sentencepiece.add_tokens([AddedToken(token, normalized=False) for token in own_tokens])
    sentencepiece.save("t.json")
    corpus = Corpus("c.txt", PIPELINE)
    expected = [record.ids for record in corpus]
    corpus.encoder().save("saved")
    loaded = transformers.AutoTokenizer.from_pretrained("saved")
    assert [loaded(record.text).input_ids for record in corpus] == expected
    assert [
        r.ids for r in Corpus("c.txt", ["rules", "tokenizer model=saved placeholders=tokens"])
    ] == expected


@pytest.mark.parametrize("has_digits", [False, True])
@pytest.mark.parametrize("options", [{}, {"parse_special": True}, {"placeholders": "tokens"}])
def test_tiktoken_gives_the_ids_of_tokenizers(has_digits, options):
    rng = random.Random(0)
    pieces = [
        *sentences(3),
        *" \t\r\x85\xa0\x1c\u180e\u3000'’_-.7²٣½é語😀",
        "'ll",
        "'S",
        "  ",
        "<s>",
        "[x]",
    ]

    def text():
        odd = chr(rng.choice([rng.randrange(32, 0xD800), rng.randrange(0x10000, 0x32000)]))
        return "".join(rng.choices([*pieces, odd, odd, " 2031"], k=rng.randrange(12)))

    tokenizer = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Digits(True)] * has_digits + [pre_tokenizers.ByteLevel(False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    alphabet = set(pre_tokenizers.ByteLevel.alphabet()) - {"ñ", "Ħ"}
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=["<s>"], initial_alphabet=[*alphabet], show_progress=False
    )
    tokenizer.train_from_iterator([text() for _ in range(2000)], trainer)
    tokenizer.add_tokens(["[x]"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.save("t.json")
    encoder, texts = TokenizerEncoder(model="t.json", **options), [text() for _ in range(2000)]
    texts += ["a<NUMBER_1> b", "\x04\U00040000", "a  \U00011de0.", " " * 1_100_000 + "a"]
    encoder.load()
    assert sum(encoder._quick(text) is not None for text in texts) > 1000
    quickly = list(map(encoder.encode, texts))
    encoder._quick = None
    assert quickly == list(map(encoder.encode, texts))


def test_a_row_that_is_dropped_is_not_encoded_until_it_is_kept():
    save(models.WordLevel(LETTERS, "<unk>"))
    write_lines("c.txt", ["a", "b c a"])
    assert Corpus("c.txt", ["length max=2", "tokenizer model=t.json"]).run().tokens == 1
    assert [r.ids for r in Corpus("c.txt", ["length max=3", "tokenizer model=t.json"])] == [
        [1],
        [2, 3, 1],
    ]


def test_labels_are_refused_where_they_would_get_no_ids():
    refused = prep("stream", "-", "-p", "tokenizer model=t.json labels=ID", status=2)
    assert "Add placeholders=tokens" in refused.stderr
