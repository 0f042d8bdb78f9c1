"""`language` and `pairs`, with the real identifier."""

import gzip
import json
import os
import random
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from harness import prep, records, run, texts, write, write_lines
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from preprocessors.builtins.filters import language
from preprocessors.builtins.filters.identifier import load_identifier
from preprocessors.builtins.filters.pair_features import measure_pairs, score_pairs
from preprocessors.helpers.user_cache import cache_folder, cached_arrays

pytestmark = pytest.mark.usefixtures("folder")

REFERENCE = cache(lambda: LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True))

SENTENCES = {
    "en": "The ferry leaves the harbour every morning, and 25 people were waiting for it.",
    "de": "Die Fähre verlässt den Hafen jeden Morgen, und 25 Leute warteten auf sie.",
    "ru": "Паром выходит из гавани каждое утро, и его ждали 25 человек.",
    "zh": "渡轮每天早上离开港口，有25个人在等它。",
    "ja": "フェリーは毎朝港を出発し、25人がそれを待っていた。",
}
PAIRS = "pairs languages=en,de"
CRAWL = [
    (SENTENCES["en"], SENTENCES["de"]),
    ("We paid 40 euros for the tickets.", "Im Jahr 1987 war das Wetter schlecht."),
    ("Thank you for your help with the garden.", "Thank you for your help with the garden!"),
    ("The cat sleeps on the sofa all day.", "Le chat dort sur le canapé toute la journée."),
    ("The cat sleeps on the sofa all day.", ""),
    ("The cat sleeps on the sofa all day.", "Die Katze schläft den ganzen Tag auf dem Sofa."),
]


@pytest.mark.parametrize("codes", ["en", "de,ru", "ZH-cn", "ja"])
def test_language_keeps_those_that_are_named(codes):
    write_lines("c.txt", [*SENTENCES.values(), "", "12 345"])
    expected = [SENTENCES[code[:2].lower()] for code in codes.split(",")]
    assert texts("c.txt", "-p", f"language is={codes}") == expected


def test_other_languages_and_scores_process_no_line():
    write_lines("c.txt", SENTENCES.values())
    assert run("c.txt", "-p", "language is=en")["kept"] == 1
    summary = run("c.txt", "-p", "language is=de,ja min_score=0.5")
    assert (summary["kept"], summary["processed"]) == (2, 0)


def test_a_long_record_scores_its_share_in_the_language():
    text = "\n".join([SENTENCES["de"]] * 100 + [SENTENCES["en"]] * 300)
    assert load_identifier(language.CODES).identify([text])[
        0, language.CODES.index("en")
    ] == pytest.approx(0.75, abs=0.08)


@pytest.mark.parametrize("before", range(0, 60, 7))
def test_a_foreign_passage_of_two_pieces_lowers_the_score_anywhere(before):
    english, german = [SENTENCES["en"]], [SENTENCES["de"]] * (1 + 900 // len(SENTENCES["de"]))
    texts = [" ".join(english * before + part + english * (60 - before)) for part in (german, [])]
    mixed, pure = load_identifier(language.CODES).identify(texts)[:, language.CODES.index("en")]
    assert mixed < 0.93 < pure


@pytest.mark.parametrize("codes", [("en", "de"), ("de", "en")])
def test_languages_that_take_turns_by_the_piece_are_both_seen(codes):
    text = "".join((f"{SENTENCES[code]} " * 20)[:399] + "." for code in codes * 4)
    (found,) = load_identifier(language.CODES).identify([text])
    assert found[language.CODES.index("en")] == pytest.approx(0.5, abs=0.02)


def test_the_listed_codes_are_the_models():
    assert sorted(REFERENCE().labels) == sorted(language.CODES)


def test_a_text_gets_the_probabilities_of_py3langid_whatever_its_block():
    rng, words = random.Random(0), " ".join([*SENTENCES.values(), "É e\u0301 ΟΔΟΣ 7 😀"]).split()
    texts = [" ".join(rng.choices(words, k=rng.randrange(9)))[:400].strip() for _ in range(300)]
    found = load_identifier(language.CODES).identify(texts)
    for text, row in zip(texts, found, strict=True):
        expected = dict(REFERENCE().rank(text.lower()))
        assert row.tolist() == pytest.approx([expected[code] for code in language.CODES], abs=1e-4)
        assert (load_identifier(language.CODES).identify([text])[0] == row).all()


def test_the_unpacked_model_is_kept_and_a_damaged_one_is_made_again():
    made = []

    def load():
        return cached_arrays("m", ["a"], lambda: made.append(1) or {"a": np.arange(99)})["a"].sum()

    assert (load(), load(), len(made)) == (4851, 4851, 1)
    os.truncate(os.path.join(cache_folder("m"), "a.npy"), 200)
    assert (load(), load(), len(made)) == (4851, 4851, 2)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("language", "needs is="),
        ("language is=jp", "Did you mean 'ja'?"),
        ("language is=en min_score=30", "from 0 to 1"),
        ("pairs languages=en", "each of the two sides"),
        (PAIRS, "--aligned"),
    ],
)
def test_wrong_options_are_explained(spec, words):
    write("c.txt", "text\n")
    assert words in prep("run", "c.txt", "-p", spec, status=2).stderr


@pytest.fixture(params=["files", "fields"])
def sides(request, folder):
    """A function that writes pairs, and returns the arguments that name them."""

    def write_pairs(pairs):
        if request.param == "fields":
            write_lines("c.tsv", map("\t".join, pairs))
            return "c.tsv", "--field", "1", "--field", "2", "--aligned"
        for name, side in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            write_lines(name, side)
        return "en", "de", "--aligned"

    return write_pairs


def test_pairs_keeps_only_translations(sides):
    kept = texts(*sides(CRAWL), "-p", PAIRS, "--dropped", "why")
    assert kept == ["\t".join(CRAWL[0]), "\t".join(CRAWL[5])]
    reasons = map(json.loads, Path("why").read_text().splitlines())
    assert [(r["line"], r["filter"]) for r in reasons] == [(n, "pairs") for n in (2, 3, 4, 5)]


@pytest.mark.usefixtures("small_blocks")
def test_a_pair_is_scored_again_when_either_side_changes(sides):
    def kept_lines():
        return sorted({record["line"] for record in records(*sides(pairs), "-p", PAIRS)})

    pairs = [(f"{en} ({n})", f"{de} ({n})") for n in range(60) for en, de in CRAWL[:1]]
    assert kept_lines() == list(range(1, 61))
    pairs[20] = "Buy now", pairs[20][1]
    pairs[50] = pairs[50][0], "Jetzt kaufen"
    assert kept_lines() == [line for line in range(1, 61) if line not in (21, 51)]


@pytest.mark.parametrize("code", ["de", "ru", "zh", "ja"])
def test_no_script_is_punished(code):
    languages = [language.parse_language(each, "") for each in ("en", code)]
    assert score_pairs(measure_pairs([SENTENCES["en"], SENTENCES[code]], languages)) > 0.7


@pytest.mark.parametrize(("name", "code"), [("zho-CN", "zh"), ("jpn", "ja"), ("hin", "hi")])
def test_real_translations_in_unseen_languages_are_kept(name, code, shared_data):
    for side in "eng", name:
        packed = (shared_data / f"world/ntrex.{side}.txt.gz").read_bytes()
        Path(side).write_bytes(gzip.decompress(packed))
    assert len(texts("eng", name, "--aligned", "-p", f"pairs languages=en,{code}")) > 850
