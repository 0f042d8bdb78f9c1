import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from harness import (
    TICKETS,
    prep,
    records,
    run,
    sentences,
    status_of,
    take_calls,
    texts,
    write,
    write_lines,
    write_tokenizer,
)

from prep_cli import AlignedCorpus, Corpus, Extractor, PrepError, Span, Stateful

pytestmark = pytest.mark.usefixtures("folder")

VOCAB = "-p", "rules", "-p", "vocab state=v.json"

COMMON = """
from collections import Counter
from prep_cli import Rewriter, Stateful

class Common(Stateful, Rewriter):
    def count(self, texts):
        words = " ".join(texts).split()
        return Counter(word for word in words if 1 / (word != "bad") and word.isalpha())

    def finish(self, counts, kept):
        return counts.most_common(1)[0][0]

    def rewrite(self, text):
        return text.replace(self.fitted, "#")
"""


def state(path="v.json"):
    return json.loads(Path(path).read_text(encoding="utf-8"))["state"]


def fit(options="", *arguments, status=0):
    return prep(
        "fit",
        "c.txt",
        "-p",
        "rules",
        "-p",
        f"vocab state=v.json {options}",
        *arguments,
        status=status,
    )


def test_size_counts_the_reserved_ids_and_the_unknown_rate_is_reported():
    write("c.txt", "b a b $5.\nc 7 or 8 b a\n")
    assert "12 ids; 27.27% of 11 tokens are unknown" in fit("size=12").stderr
    assert state()["overflow"] == {"MONEY": 5, "NUMBER": 7}
    assert state()["placeholders"] == {"<MONEY_1>": 6, "<NUMBER_1>": 8, "<NUMBER_2>": 9}
    assert state()["words"] == {"b": 10, "a": 11}
    assert texts("c.txt", *VOCAB, "--to", "ids") == ["10 11 10 6 1", "1 8 1 9 10 11"]
    assert (run("c.txt", *VOCAB)["tokens"], run("c.txt", *VOCAB)["unknown"]) == (11, 3)
    assert "the 10 ids that are taken" in fit("size=9", status=1).stderr


def test_placeholders_are_one_token_each_and_never_unknown(format):
    write("c.txt", "a 7 a\n")
    fit("", "--placeholder", "[{label} {n}]")
    write("d.txt", "(7, 8)a k@example.org\n\n<pad> [NUMBER 1]\n")
    corpus = Corpus(
        "d.txt",
        ["rules", "vocab state=v.json add_start=1 add_end=1"],
        placeholder="[{label} {n}]",
        format=format,
    )
    expected = [[2, 1, 6, 1, 5, 1, 4, 3], [2, 3], [2, 1, 1, 1, 1, 3]]
    assert [record.ids for record in corpus][:2] == [corpus[0].ids, corpus[1].ids] == expected[:2]
    assert [record["ids"] for record in records("d.txt")][:2] == expected[:2]
    assert 0 not in corpus[2].ids
    encoder = corpus.encoder()
    assert encoder.decode([2, 7, 6, 5, 4, 1, 3, 0]) == "a [NUMBER 1] <NUMBER> <entity> <unk>"
    assert encoder.encode("a[NUMBER 1]") == [2, 7, 6, 3]
    assert "fitted with the placeholder" in prep("run", "d.txt", *VOCAB, status=1).stderr


@pytest.mark.parametrize("seed", range(5))
def test_the_vocabulary_equals_a_plain_counter(seed, small_blocks):
    rng = random.Random(seed)
    pieces = [*"ab\0é北  \t\xa0\u3000\x1c\u2028", "abababa"]
    lines = ["x", *("".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(900))]
    write_lines("c.txt", lines)
    corpus = Corpus("c.txt", ["vocab state=v.json size=405"], encoding="utf-8")
    corpus.fit()
    counts = Counter(" ".join(lines).split())
    ids = dict(
        zip(sorted(counts, key=lambda word: (-counts[word], word)), range(5, 405), strict=False)
    )
    assert state()["words"] == ids
    assert [r.ids for r in corpus] == [[ids.get(w, 1) for w in line.split()] for line in lines]


def test_keeping_the_state_keeps_the_ids():
    write("c.txt", "a a b\n")
    fit("min_count=2")
    before = state()
    write("c.txt", "c c c 7 a\n")
    fit("", "--keep-state")
    assert before["words"] == {"a": 5}
    assert (state()["words"], state()["placeholders"]) == ({"a": 5, "c": 8}, {"<NUMBER_1>": 7})
    fit()
    assert state()["words"] == {"c": 7, "a": 8}


def test_any_number_of_cores_gives_the_same_files(small_blocks):
    write_lines("c.txt", sentences(1500))
    write("p.py", COMMON)
    pipeline = "-p", "vocab state=v.json size=900", "-p", "p.py:Common state=p.json", "-p", "rules"
    files = set()
    for jobs in 1, 3:
        prep("fit", "c.txt", *pipeline, "-p", "truecase state=t.json", "-j", jobs)
        files.add(tuple(Path(name).read_bytes() for name in ("v.json", "p.json", "t.json")))
    assert len(files) == 1
    # Each stage saw what the ones before it gave.
    assert "#" in state()["words"]
    assert state("p.json") not in state()["words"]


def test_fitting_and_running_share_their_spans_and_the_state_is_a_dependency():
    write("t.py", TICKETS)
    write("c.txt", "a OPS-1\nb\n")
    pipeline = "c.txt", "-p", "t.py:Tickets", "-p", "vocab state=v.json"
    assert "Run `prep fit" in prep("run", *pipeline, status=1).stderr
    prep("fit", *pipeline)
    fitted = Path("v.json").read_bytes()
    run(*pipeline)
    prep("fit", *pipeline)
    assert len(take_calls()) == 2
    assert (Path("v.json").read_bytes(), texts("--cached", "--to", "ids")) == (fitted, ["7 6", "8"])
    prep("fit", *pipeline[:-1], "vocab state=v.json size=8")
    assert status_of("c.txt")["reasons"] == ["v.json, which vocab depends on, has changed"]
    assert (texts(*pipeline, "--to", "ids"), take_calls()) == (["7 6", "1"], [])


@pytest.mark.parametrize("split_by", ["hash", "position"])
def test_fitting_takes_the_split(split_by, small_blocks):
    write_lines("c.txt", [f"w{n}" for n in range(500)])
    write_lines("d.txt", [f"v{n}" for n in range(500)])
    split = {"split": "train", "valid_fraction": 0.3, "split_by": split_by}
    both = AlignedCorpus(["c.txt", "d.txt"], ["rules", "vocab state=v.json"])
    (fitted,) = both.fit(**split)
    trained = {record.text for pair in both.stream(**split) for record in pair}
    assert (set(state()["words"]), fitted.lines) == (trained, len(trained))
    assert 600 < len(trained) < 800


def test_a_stateful_extractor_as_an_object_sees_the_original_lines():
    class Longest(Stateful, Extractor):
        def count(self, texts):
            return [max(texts, key=len)]

        def finish(self, counts, kept):
            return max(counts, key=len)

        def extract(self, text):
            return [Span(0, len(text), "LONG")] * (text == self.fitted)

    write("c.txt", "a\npay $5\n")
    corpus = Corpus("c.txt", ["rules", Longest(state="s.json")])
    assert [(fitted.state, fitted.lines) for fitted in corpus.fit()] == [("s.json", 2)]
    assert [record.text for record in corpus] == ["a", "<LONG_1>"]


def test_truecase():
    write(
        "c.txt",
        "The cat saw the iPhone. The end: “The Paris” of Paris, it's so.\nA é\u0301 $5 so\n",
    )
    pipeline = "-p", "rules", "-p", "truecase state=t.json"
    prep("fit", "c.txt", *pipeline)
    cases = {
        "The Cat": "the Cat",
        "“paris,” he": "“Paris,” he",
        "Iphone": "iPhone",
        "It's": "it's",
        "Unseen": "Unseen",
        "SO": "SO",
        "7 The": "<NUMBER_1> The",
        "É\u0301.": "é\u0301.",
        "": "",
    }
    write_lines("d.txt", cases)
    assert texts("d.txt", *pipeline) == list(cases.values())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"the": 0}', "prep did not write it"),
        ('{"format": "corpus-prep state", "version": 2}', "a newer prep"),
        ('{"format": "corpus-prep state", "preprocessor": "Truecase", "state": {}}', "of Truecase"),
        ('{"format": "corpus-prep st', "truncated or not valid JSON"),
    ],
)
def test_another_file_is_neither_used_nor_replaced(content, message):
    write("c.txt", "a\n")
    write("v.json", content)
    for command in "fit", "run":
        assert message in prep(command, "c.txt", *VOCAB, status=1).stderr
    assert Path("v.json").read_text() == content


def test_what_cannot_be_fitted_or_encoded():
    write("c.txt", "a\nbad\n")
    write("p.py", COMMON)
    assert "nothing to fit" in prep("fit", "c.txt", status=2).stderr
    assert "read only once" in prep("fit", "-", *VOCAB, "-p", "truecase state=t", status=2).stderr
    assert "no line to fit" in prep("fit", "-", *VOCAB, status=1).stderr
    error = prep("fit", "c.txt", "-p", "p.py:Common state=s", status=1).stderr
    assert "c.txt:2: p.py:Common failed: ZeroDivisionError" in error
    assert "no encoder" in prep("stream", "c.txt", "--to", "ids", status=2).stderr
    prep("fit", "-", *VOCAB, stdin="x y\n")
    assert "both give ids" in prep("run", "c.txt", *VOCAB, *VOCAB, status=2).stderr
    write("v.json", Path("v.json").read_text().replace('"y": 6', '"y": 5'))
    assert "v.json: the state is damaged" in prep("run", "c.txt", *VOCAB, status=1).stderr


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("[*text.encode()]", None),
        ("[-1]", "ids"),
        ("[0.5]", "ids"),
        ("[2**31]", "ids"),
        ("None", "ids"),
    ],
)
def test_an_encoder_plugin(result, expected):
    write("c.txt", "a 7\n\n")
    write(
        "p.py",
        f"from prep_cli import Encoder\nclass P(Encoder):\n def encode(_, text): return {result}",
    )
    pipeline = "c.txt", "-p", "rules", "-p", "p.py:P"
    if expected:
        assert "c.txt:1: p.py:P failed" in prep("run", *pipeline, status=1).stderr
    else:
        assert [record["ids"] for record in records(*pipeline)] == [[*b"a <NUMBER_1>"], []]


def test_a_tokenizer_keeps_placeholders_whole():
    write_lines("c.txt", lines := ["Pay $5, $6 <s> <MONEY_9>!", "", "$1 $2 $3"])
    write_tokenizer("t.json", lines)
    corpus = Corpus("c.txt", ["rules", "tokenizer model=t.json placeholders=tokens per_label=2"])
    encoder = corpus.encoder()
    vocabulary = json.loads(Path("t.json").read_text(encoding="utf-8"))["model"]["vocab"]
    added = [[n for n in record.ids if n >= len(vocabulary)] for record in corpus]
    first = added[0][0]
    assert added == [[first, first + 1], [], [first, first + 1, first + 2]]
    assert vocabulary["<s>"] not in corpus[0].ids
    assert [encoder.decode(record.ids) for record in corpus] == [record.text for record in corpus]
    assert encoder.pad_id == encoder.id_count - 1
    with pytest.raises(PrepError, match="labels=T, or placeholders=text"):
        Corpus(
            "c.txt", ["regex label=T pattern=Pay", "tokenizer model=t.json placeholders=tokens"]
        ).run()
    with pytest.raises(PrepError, match="labels=T,ID,MAC,USER,ADDRESS,SECRET, or"):
        Corpus(
            "c.txt",
            ["regex label=ID pattern=Pay", "tokenizer model=t.json placeholders=tokens labels=T"],
        ).run()
    write_tokenizer("t.json", ["other"])
    assert corpus.run().processed == 3


def test_a_named_tokenizer_gives_transformers_ids(monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.delenv("XDG_CACHE_HOME")
    name, line = "google-bert/bert-base-cased", "Zoë’s tokenizer works."
    write_lines("c.txt", [line])
    expected = transformers.AutoTokenizer.from_pretrained(name)(line).input_ids
    assert Corpus("c.txt", [f"tokenizer model={name}"])[0].ids == expected


def test_the_first_stages_of_a_fitted_pipeline_are_not_served_for_the_whole():
    write("c.txt", "a 7\n")
    fit()
    advice = prep("stream", "c.txt", status=3).stderr
    assert "prep run c.txt -p rules -p 'vocab state=v.json" in advice
    assert "vocab state=v.json" in prep("run", "c.txt", status=3).stderr
    assert run("c.txt", "-p", "rules")["processed"] == 0
    assert texts("--cached") == ["a <NUMBER_1>"]


def test_counts_that_cannot_be_added_up_are_refused(small_blocks):
    class Mean(Stateful, Extractor):
        def count(self, texts):
            return len(texts), sum(map(len, texts))

    write_lines("c.txt", sentences(100))
    with pytest.raises(PrepError, match="Write merge"):
        Corpus("c.txt", [Mean(state="s.json")]).fit()


def test_a_lines_own_special_token_is_not_one_to_a_unigram_model():
    from tokenizers import Tokenizer, models

    native = Tokenizer(models.Unigram([("<pad>", 0), ("<unk>", 0), ("a", -1)], unk_id=1))
    native.add_special_tokens(["<pad>", "<unk>"])
    native.save("t.json")
    write("c.txt", "a<pad>a\n")
    assert texts("c.txt", "-p", "tokenizer model=t.json", "--to", "ids") == ["2 1 2"]


def test_a_failed_fit_releases_the_lock():
    write("common.py", COMMON)
    write_lines("c.txt", ["bad", *(f"line {number} of many" for number in range(600_000))])
    with pytest.raises(PrepError, match=r"c\.txt:1") as _kept_as_a_notebook_would:
        Corpus("c.txt", ["rules", "common.py:Common state=s.json"], jobs=1).fit()
    subprocess.run([sys.executable, "-m", "prep_cli", "run", "c.txt"], check=True, timeout=60)
    assert Corpus("c.txt").run().processed == 0
